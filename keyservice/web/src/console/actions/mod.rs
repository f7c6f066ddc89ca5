//! Pages that make changes. Each shows a form, then a review of the effect, then makes the change.

pub mod create;
pub mod edit;
pub mod grant;
pub mod people;
pub mod person_keys;
pub mod remove;
pub mod revoke;
pub mod sso;

use std::fmt::Display;

use axum::routing::MethodRouter;
use keyvouch_api::effects::{AccessChange, Effects};
use keyvouch_api::revocations::Revoked;
use keyvouch_core::access::preview::Difference;

use crate::app::App;
use crate::console::field::is_about;
use crate::console::key_proof;
use crate::console::key_proof::KeyChallenge;
use crate::console::prelude::*;
use crate::console::request::{page, posted};

pub trait FormAction: 'static {
    /// Builds the form. It must authorize the user first, so that nobody fills in a form that they
    /// may not submit. The service checks the permission again when the change is made.
    fn form(req: &ConsoleRequest) -> impl Future<Output = Result<Form>> + Send;

    /// Previews the change without making it. Returns `None` if the action has no review step.
    fn review(_: &ConsoleRequest) -> impl Future<Output = Result<Option<Review>>> + Send {
        async { Ok(None) }
    }

    fn perform(req: &ConsoleRequest) -> impl Future<Output = PageResult> + Send;
}

#[derive(Default)]
pub struct Form {
    title: String,
    intro: &'static str,
    button_label: &'static str,
    is_destructive: bool,
    /// Submitting the form makes the change, with no review step.
    is_immediate: bool,
    /// If there are no fields, the page opens at the review step.
    fields: Vec<Field>,
    /// The arguments of the equivalent `keyvouch` command, to which each field adds its flag.
    cli_args: Vec<String>,
    cancel: String,
}

#[derive(Default)]
pub struct Review {
    summary: String,
    /// Fixed text only: backticks in it are rendered as code, so user input belongs in `summary`.
    advice: &'static str,
    facts: Facts,
    warnings: Vec<String>,
    /// Tables of affected access, as (heading, rows).
    access: Vec<(&'static str, Vec<Access>)>,
    /// The same for a change that may both begin and end access.
    changes: Vec<(&'static str, Vec<AccessChange>)>,
    /// The dry run of a revocation, which lists the credentials that end and those that remain.
    revoked: Option<Revoked>,
    challenge: Option<KeyChallenge>,
    /// Extra fields that the user must fill in to confirm the change.
    fields: Vec<Field>,
}

impl Review {
    /// Adds the ways in that the change ends.
    fn ending(self, difference: Difference) -> Self {
        self.with_difference(["Access that ends", "Access that remains"], difference)
    }

    fn beginning(self, difference: Difference) -> Self {
        self.with_difference(["Access that begins", "Access that they have already"], difference)
    }

    /// Adds the ways in that the change begins, and those that it ends.
    fn with_effects(mut self, effects: Option<Effects>) -> Self {
        let Effects { gains, losses, left_out } = effects.unwrap_or_default();
        self.changes = vec![("Access that begins", gains), ("Access that ends", losses)];
        self.warnings.extend(left_out.map(|what| format!("this leaves out {what}")));
        self
    }

    fn with_difference(
        mut self,
        [changed, unchanged]: [&'static str; 2],
        difference: Difference,
    ) -> Self {
        self.access.push((changed, difference.changed));
        self.access
            .extend(Some((unchanged, difference.unchanged)).filter(|(_, ways)| !ways.is_empty()));
        self.warnings.extend(difference.left_out.map(|what| format!("this leaves out {what}")));
        let partial =
            "there are more ways in than a preview examines; `keyvouch access` lists them all";
        self.warnings.extend(difference.is_partial.then(|| partial.into()));
        self
    }
}

fn cli_args(args: &[&dyn Display]) -> Vec<String> {
    args.iter().map(ToString::to_string).collect()
}

pub fn action<A: FormAction>() -> MethodRouter<App> {
    page(open::<A>).merge(posted(submit::<A>))
}

async fn open<A: FormAction>(req: ConsoleRequest) -> PageResult {
    let form = A::form(&req).await?;
    if form.fields.is_empty() {
        return form.render(&req, A::review(&req).await?, None);
    }
    form.render(&req, None, None)
}

async fn submit<A: FormAction>(mut req: ConsoleRequest) -> PageResult {
    let form = A::form(&req).await?;
    let step = req.input.text("step");
    if step == "edit" {
        return form.render(&req, None, None);
    }
    let mut refusal = None;
    if step == "confirm" || form.is_immediate {
        let mut error = match A::perform(&req).await {
            Err(error) if error.code != Code::Unauthenticated => error,
            answer => return answer,
        };
        key_proof::drop_refused_challenge(&mut req.input, &mut error);
        if form.fields.iter().any(|field| is_about(&error, field.name)) {
            return form.render(&req, None, Some(&error));
        }
        refusal = Some(error);
    }
    match A::review(&req).await {
        Ok(review) => form.render(&req, review, refusal.as_ref()),
        Err(error) if form.fields.is_empty() || error.code == Code::Unauthenticated => Err(error),
        Err(error) => form.render(&req, None, Some(&error)),
    }
}

#[derive(Template)]
#[template(path = "action.html")]
struct ActionPage<'a> {
    req: &'a ConsoleRequest,
    form: &'a Form,
    fields: Fields,
    /// The preview of the change with its confirmation fields, or `None` before the review step.
    review: Option<(Review, Fields)>,
    command: String,
}

impl Form {
    fn render(
        &self,
        req: &ConsoleRequest,
        review: Option<Review>,
        refusal: Option<&Error>,
    ) -> PageResult {
        let fields = Fields::fill(self.fields.clone(), &req.input, refusal);
        let review = review.map(|review| {
            let own = Fields::fill(review.fields.clone(), &req.input, refusal);
            (review, own)
        });
        let flags = fields.flags().chain(review.iter().flat_map(|(_, own)| own.flags()));
        let words = Vec::from_iter(self.cli_args.iter().cloned().chain(flags));
        let command = format!("keyvouch {}", show::command(&words));
        let page = ActionPage { req, form: self, fields, review, command };
        with_status(refusal, req.show(&self.title, page))
    }
}

/// The page that reports a completed change.
#[derive(Default, Template)]
#[template(path = "done.html")]
struct DonePage {
    title: &'static str,
    summary: String,
    warnings: Vec<String>,
    /// Secrets and commands for the user to copy, as (label, text). They are shown only once.
    secrets: Vec<(&'static str, String)>,
    /// Links to follow next, as (label, path).
    links: Vec<(String, String)>,
}

/// Checks that the actor may perform `action`, and that the cluster in the path exists.
async fn authorize(req: &ConsoleRequest, action: Action<'_>) -> Result<()> {
    req.actor.authorize(action)?;
    req.app.cluster(&req.actor, req.cluster()).await.map(drop)
}

/// What was typed into a field that is an argument of the command, or else a stand-in for it.
fn argument(req: &ConsoleRequest, field: &str) -> String {
    Some(req.input.echo(field))
        .filter(|text| !text.is_empty())
        .map_or(field.to_uppercase(), Into::into)
}

/// The fields that say when something ends. With all three empty, that stays as it is.
fn expiry_fields() -> Vec<Field> {
    vec![
        Field::line("ttl", "Ends after").hint("From now, such as 8h or 14d."),
        Field::line("expires_at", "Or ends at").hint("Such as 2030-01-31T18:00:00Z."),
        Field::check("never_expires", "Or never ends"),
    ]
}

fn back_to_cluster(req: &ConsoleRequest, tab: &str) -> (String, String) {
    (format!("Back to {}", req.cluster()), paths::cluster(req.cluster()) + tab)
}
