//! Pages that make changes. Each shows a form, then a review of the effect, then makes the change.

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
use super::proving::KeyChallenge;
use super::visit::{ConsoleRequest, Page, page, posted, with_status};
use super::{paths, proving, show};
use crate::app::App;

pub trait FormAction: 'static {
    /// Builds the form. It authorizes the user first, so that nobody fills in a form that they may
    /// not submit. The operation authorizes again.
    fn form(v: &ConsoleRequest) -> impl Future<Output = Result<Form>> + Send;

    /// Previews the change without making it. Returns `None` if the action has no review step.
    fn review(_: &ConsoleRequest) -> impl Future<Output = Result<Option<Review>>> + Send {
        async { Ok(None) }
    }

    fn perform(v: &ConsoleRequest) -> impl Future<Output = Page> + Send;
}

#[derive(Default)]
pub struct Form {
    title: String,
    intro: &'static str,
    /// The label of the button that makes the change.
    button_label: &'static str,
    is_destructive: bool,
    /// Submitting the form makes the change, with no review step.
    is_immediate: bool,
    /// If there are no fields, the page opens at the review step.
    fields: Vec<Field>,
    /// The CLI command's arguments after `keyvouch`, without the fields' flags.
    words: Vec<String>,
    cancel: String,
}

#[derive(Default)]
pub struct Review {
    summary: String,
    /// Backticks in it are rendered as code, so unlike the summary it must hold no user input.
    advice: &'static str,
    facts: Facts,
    warnings: Vec<String>,
    /// Tables of affected access, as (heading, rows).
    access: Vec<(&'static str, Listing<Way>)>,
    /// Credentials that end when the person is revoked.
    ended: Vec<Made>,
    made: Vec<Made>,
    bot_tokens: Vec<Made>,
    other_keys: Vec<OtherKey>,
    proving: Option<KeyChallenge>,
    /// Extra fields that the user must fill in to confirm.
    fields: Vec<Field>,
}

fn words(words: &[&dyn Display]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}

pub fn action<A: FormAction>() -> MethodRouter<App> {
    page(open::<A>).merge(posted(submit::<A>))
}

async fn open<A: FormAction>(v: ConsoleRequest) -> Page {
    let form = A::form(&v).await?;
    if form.fields.is_empty() {
        return form.render(&v, A::review(&v).await?, None);
    }
    form.render(&v, None, None)
}

async fn submit<A: FormAction>(mut v: ConsoleRequest) -> Page {
    let form = A::form(&v).await?;
    let step = v.input.text("step");
    if step == "edit" {
        return form.render(&v, None, None);
    }
    let mut refusal = None;
    if step == "confirm" || form.is_immediate {
        let mut error = match A::perform(&v).await {
            Err(error) if error.code != Code::Unauthenticated => error,
            answer => return answer,
        };
        proving::drop_refused_challenge(&mut v.input, &mut error);
        if form.fields.iter().any(|field| is_about(&error, field.name)) {
            return form.render(&v, None, Some(&error));
        }
        refusal = Some(error);
    }
    match A::review(&v).await {
        Ok(review) => form.render(&v, review, refusal.as_ref()),
        Err(error) if form.fields.is_empty() || error.code == Code::Unauthenticated => Err(error),
        Err(error) => form.render(&v, None, Some(&error)),
    }
}

#[derive(Template)]
#[template(path = "action.html")]
struct ActionPage<'a> {
    v: &'a ConsoleRequest,
    form: &'a Form,
    fields: Fields,
    /// The review, and its confirmation fields.
    review: Option<(Review, Fields)>,
    command: String,
}

impl Form {
    fn render(&self, v: &ConsoleRequest, review: Option<Review>, refusal: Option<&Error>) -> Page {
        let fields = Fields::fill(self.fields.clone(), &v.input, refusal);
        let review = review.map(|review| {
            let own = Fields::fill(review.fields.clone(), &v.input, refusal);
            (review, own)
        });
        let flags = fields.flags().chain(review.iter().flat_map(|(_, own)| own.flags()));
        let words = Vec::from_iter(self.words.iter().cloned().chain(flags));
        let command = format!("keyvouch {}", show::command(&words));
        let page = ActionPage { v, form: self, fields, review, command };
        with_status(refusal, v.show(&self.title, page))
    }
}

/// The page that reports a completed change.
#[derive(Default, Template)]
#[template(path = "done.html")]
struct Done {
    title: &'static str,
    summary: String,
    warnings: Vec<String>,
    /// Values to copy, as (label, text). They are shown only once.
    secrets: Vec<(&'static str, String)>,
    /// Links to follow next, as (label, path).
    links: Vec<(String, String)>,
}

impl Done {
    fn show(self, v: &ConsoleRequest) -> Page {
        v.show(self.title, self)
    }
}

fn back_to_cluster(v: &ConsoleRequest, tab: &str) -> (String, String) {
    (format!("Back to {}", v.cluster()), paths::cluster(v.cluster()) + tab)
}
