//! The access review, and its download.

use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use keyvouch_api::review::{ReviewFilter, ReviewRow};
use keyvouch_api::{Paging, csv, limits};

use crate::console::input::Input;
use crate::console::prelude::*;

#[derive(Template)]
#[template(path = "review.html")]
struct ReviewPage<'a> {
    req: &'a ConsoleRequest,
    command: String,
    filter: Fields,
    rows: PartialListing<ReviewRow>,
}

fn filter(input: &Input) -> Result<ReviewFilter> {
    Ok(ReviewFilter {
        cluster: input.optional("cluster")?,
        account: input.optional("account")?,
        ..Default::default()
    })
}

pub async fn show(req: ConsoleRequest) -> PageResult {
    let clusters = req.app.cluster_names(&req.actor).await?;
    let Paging { limit, after } = req.input.paging()?;
    let (rows, refusal) = match filter(&req.input) {
        Ok(filter) => {
            (req.app.review(&req.actor, ReviewFilter { limit, after, ..filter }).await?, None)
        }
        Err(error) => (PartialListing::default(), Some(error)),
    };
    let fields = vec![Field::cluster(&clusters, Some("Any")), Field::line("account", "Account")];
    let filter = Fields::fill(fields, &req.input, refusal.as_ref());
    let words =
        ["keyvouch", "review", "-o", "csv"].map(String::from).into_iter().chain(filter.flags());
    let page =
        ReviewPage { req: &req, command: show::command(&Vec::from_iter(words)), filter, rows };
    with_status(refusal.as_ref(), req.show("Access review", page))
}

pub async fn download(req: ConsoleRequest) -> PageResult {
    req.actor.authorize(Action::ViewAnyCluster)?;
    let mut filter = ReviewFilter { limit: Some(limits::PAGE), ..filter(&req.input)? };
    let mut rows = Vec::new();
    let is_partial = loop {
        let page = req.app.review(&req.actor, filter.clone()).await?;
        rows.extend(page.items);
        filter.after = page.next;
        if filter.after.is_none() {
            break page.left_out.is_some();
        }
    };
    let partial = if is_partial { "partial-" } else { "" };
    let file =
        format!("attachment; filename=\"{partial}review-{}.csv\"", show::day(&req.app.now()));
    let headers =
        [(CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()), (CONTENT_DISPOSITION, file)];
    Ok((headers, csv::write(&rows)?).into_response())
}
