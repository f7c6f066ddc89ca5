//! The approver's inbox, and a request's page.

use keyvouch_api::approvals::{AccessRequest, Decide, RequestFilter, RequestState, describe_step};
use keyvouch_core::approvals::Choices;
use keyvouch_core::approvals::deciding::{Approve, Cancel, Deny};

use crate::console::prelude::*;

#[derive(Template)]
#[template(path = "requests.html")]
struct RequestsPage<'a> {
    req: &'a ConsoleRequest,
    inbox: Vec<AccessRequest>,
    all: Listing<AccessRequest>,
}

pub async fn list(req: ConsoleRequest) -> PageResult {
    let to_decide = RequestFilter { to_decide: Some(true), ..RequestFilter::default() };
    let inbox = req.app.requests(&req.actor, to_decide).await?.items;
    let paging = req.input.paging()?;
    let filter =
        RequestFilter { limit: paging.limit, after: paging.after, ..RequestFilter::default() };
    let all = req.app.requests(&req.actor, filter).await?;
    req.show("Requests", RequestsPage { req: &req, inbox, all })
}

#[derive(Template)]
#[template(path = "request.html")]
struct RequestPage<'a> {
    req: &'a ConsoleRequest,
    facts: Facts,
    request: AccessRequest,
    choices: Choices,
    refusal: Option<&'a Error>,
}

pub async fn show(req: ConsoleRequest) -> PageResult {
    render(&req, None).await
}

async fn render(req: &ConsoleRequest, refusal: Option<&Error>) -> PageResult {
    let (request, choices) = req.app.request_with_choices(&req.actor, req.input.text("id")).await?;
    let title = format!("Request of {}", request.requester());
    let page = RequestPage { req, facts: Facts::of_request(&request), request, choices, refusal };
    with_status(refusal, req.show(title, page))
}

pub async fn decide(req: ConsoleRequest) -> PageResult {
    let id = req.input.text("id");
    let step = req.input.text("decision");
    let note = Vec::from_iter(req.input.text("reason").split_whitespace()).join(" ");
    let reason = (!note.is_empty()).then(|| note.parse()).transpose();
    let decision = Decide { reason: reason.map_err(|error| Error::invalid("reason", error))? };
    let outcome = match step {
        "approve" => req.run(Approve(id, decision)).await,
        "deny" => req.run(Deny(id, decision)).await,
        "cancel" => req.run(Cancel(id)).await,
        _ => Err(Error::invalid("decision", "must be approve, deny or cancel")),
    };
    let Err(error) = outcome else { return redirect(&paths::request(id)) };
    // The second of a double click finds its own work done.
    let request = req.app.request(&req.actor, id).await?;
    let is_done = match step {
        "approve" => {
            request.state.is_open()
                && request.approved_by().any(|person| Some(person) == req.person())
        }
        "deny" => request.state == RequestState::Denied,
        _ => request.state == RequestState::Cancelled,
    };
    if is_done && error.code == Code::Conflict {
        redirect(&paths::request(id))
    } else {
        render(&req, Some(&error)).await
    }
}
