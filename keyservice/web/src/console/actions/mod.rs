//! The pages that change something. Each is a form, a review of what it would do, and the deed.

pub mod granting;
pub mod registering;
pub mod removing;
pub mod revoking;
pub mod setting_up;

use std::fmt::Display;

use askama::Template;
use axum::routing::MethodRouter;
use keyvouch_api::Listing;
use keyvouch_api::revocations::{Made, OtherKey};
use keyvouch_core::access::pages::Way;
use keyvouch_core::error::{Code, Error, Result};
use keyvouch_core::page::ROWS;

use super::field::{Field, Fields, is_about};
use super::pages::grant::Facts;
use super::proving::Proving;
use super::visit::{Page, Visit, page, posted, with_status};
use super::{paths, proving, show};
use crate::App;

pub trait FormAction: 'static {
    /// Refuses whoever may not do it, so that nobody fills in a form in vain. The operation checks
    /// again.
    fn sheet(v: &Visit) -> impl Future<Output = Result<Sheet>> + Send;

    /// Changes nothing. None if there is nothing to look at first.
    fn review(_: &Visit) -> impl Future<Output = Result<Option<Review>>> + Send {
        async { Ok(None) }
    }

    fn perform(v: &Visit) -> impl Future<Output = Page> + Send;
}

#[derive(Default)]
pub struct Sheet {
    title: String,
    intro: &'static str,
    /// On the button that does it.
    verb: &'static str,
    takes_away: bool,
    /// The form's own button does it.
    is_immediate: bool,
    /// With none, the review comes at once.
    fields: Vec<Field>,
    /// What follows `keyvouch`, without the fields' flags.
    words: Vec<String>,
    cancel: String,
}

#[derive(Default)]
pub struct Review {
    summary: String,
    /// Unlike the summary, it holds no user's text, and may set `code` apart.
    advice: &'static str,
    facts: Facts,
    warnings: Vec<String>,
    /// Ways in, each list under its heading.
    access: Vec<(&'static str, Listing<Way>)>,
    /// Credentials that stop with a person.
    ended: Vec<Made>,
    made: Vec<Made>,
    bot_tokens: Vec<Made>,
    other_keys: Vec<OtherKey>,
    proving: Option<Proving>,
    /// What must be ticked or pasted before it is done.
    fields: Vec<Field>,
}

fn words(words: &[&dyn Display]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}

pub fn action<A: FormAction>() -> MethodRouter<App> {
    page(open::<A>).merge(posted(submit::<A>))
}

async fn open<A: FormAction>(v: Visit) -> Page {
    let sheet = A::sheet(&v).await?;
    if sheet.fields.is_empty() {
        return sheet.render(&v, A::review(&v).await?, None);
    }
    sheet.render(&v, None, None)
}

async fn submit<A: FormAction>(mut v: Visit) -> Page {
    let sheet = A::sheet(&v).await?;
    let step = v.input.text("step");
    if step == "edit" {
        return sheet.render(&v, None, None);
    }
    let mut refusal = None;
    if step == "confirm" || sheet.is_immediate {
        let mut error = match A::perform(&v).await {
            Err(error) if error.code != Code::Unauthenticated => error,
            answer => return answer,
        };
        proving::forget_spent(&mut v.input, &mut error);
        if sheet.fields.iter().any(|field| is_about(&error, field.name)) {
            return sheet.render(&v, None, Some(&error));
        }
        refusal = Some(error);
    }
    match A::review(&v).await {
        Ok(review) => sheet.render(&v, review, refusal.as_ref()),
        Err(error) if sheet.fields.is_empty() || error.code == Code::Unauthenticated => Err(error),
        Err(error) => sheet.render(&v, None, Some(&error)),
    }
}

#[derive(Template)]
#[template(path = "action.html")]
struct ActionPage<'a> {
    v: &'a Visit,
    sheet: &'a Sheet,
    fields: Fields,
    /// With its own fields.
    review: Option<(Review, Fields)>,
    command: String,
}

impl Sheet {
    fn render(&self, v: &Visit, review: Option<Review>, refusal: Option<&Error>) -> Page {
        let fields = Fields::fill(self.fields.clone(), &v.input, refusal);
        let review = review.map(|review| {
            let own = Fields::fill(review.fields.clone(), &v.input, refusal);
            (review, own)
        });
        let flags = fields.flags().chain(review.iter().flat_map(|(_, own)| own.flags()));
        let words = Vec::from_iter(self.words.iter().cloned().chain(flags));
        let command = format!("keyvouch {}", show::command(&words));
        let page = ActionPage { v, sheet: self, fields, review, command };
        with_status(refusal, v.show(&self.title, page))
    }
}

/// The page after a deed.
#[derive(Default, Template)]
#[template(path = "done.html")]
struct Done {
    title: &'static str,
    summary: String,
    warnings: Vec<String>,
    /// Text to copy, each under its label. It is shown this once.
    secrets: Vec<(&'static str, String)>,
    /// Where to go next, each path after its label.
    links: Vec<(String, String)>,
}

impl Done {
    fn show(self, v: &Visit) -> Page {
        v.show(self.title, self)
    }
}

fn back_to_cluster(v: &Visit, tab: &str) -> (String, String) {
    (format!("Back to {}", v.cluster()), paths::cluster(v.cluster()) + tab)
}
