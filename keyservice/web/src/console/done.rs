//! The answer to a form whose change is made. It is saved, so that the same form gets the same answer
//! when it is sent again, on any replica, and even if the change has ended the sign-in.

use std::fmt::Display;

use axum::extract::{Request, State};
use axum::response::Response;
use keylist::Digest;
use keyvouch_core::sent_forms::{Answer, nonce};
use keyvouch_core::sign_ins::browsers::ConsoleSecret;
use serde::{Deserialize, Serialize};

use super::input::Input;
use super::prelude::*;
use super::request::{error_page, layout, sign_in_ended};
use super::security;
use crate::app::App;

#[derive(Default, Serialize, Deserialize, Template)]
#[template(path = "done.html")]
pub struct Done {
    title: String,
    summary: String,
    warnings: Vec<String>,
    /// What the user is to copy, as (label, text).
    texts: Vec<(String, String)>,
    /// The same for secrets, which are saved apart, and not for long.
    #[serde(skip)]
    secrets: Vec<(String, String)>,
    has_secrets: bool,
    /// Links to follow next, as (label, path).
    links: Vec<(String, String)>,
    /// Whether the browser goes straight on to the first link.
    leads_on: bool,
    /// Whether the secrets are shown although the sign-in has ended.
    ends_sign_in: bool,
}

impl Done {
    pub fn new(title: &str, summary: impl Display) -> Self {
        Self { title: title.into(), summary: summary.to_string(), ..Self::default() }
    }

    /// For a change that the page at `path` shows best.
    pub fn shown_at(title: &str, path: impl Display) -> Self {
        Self { leads_on: true, ..Self::new(title, "That is done.").link("See the result", path) }
    }

    pub fn link(mut self, label: impl Display, path: impl Display) -> Self {
        self.links.push((label.to_string(), path.to_string()));
        self
    }

    pub fn text(mut self, label: &str, text: impl Display) -> Self {
        self.texts.push((label.into(), text.to_string()));
        self
    }

    pub fn secret(mut self, label: &str, text: impl Display) -> Self {
        self.secrets.push((label.into(), text.to_string()));
        Self { has_secrets: true, ..self }
    }

    pub fn ending_sign_in(self, ends_sign_in: bool) -> Self {
        Self { ends_sign_in, ..self }
    }

    pub fn warnings(mut self, warnings: impl IntoIterator<Item = String>) -> Self {
        self.warnings.extend(warnings);
        self
    }
}

/// One form, as it was shown once to one browser.
pub struct SentForm {
    /// Names it in an address.
    ticket: Digest,
    pub id: Digest,
}

impl SentForm {
    /// A review confirms fixed values. Any other form may have been changed since it was last sent.
    pub fn of(secret: &ConsoleSecret, path: &str, input: &Input) -> Self {
        let once = input.optional::<Digest>("once").ok().flatten().unwrap_or_else(nonce);
        let ticket = once.then(path);
        let is_reviewed = matches!(input.text("step"), "review" | "confirm");
        Self::with_ticket(secret, if is_reviewed { ticket } else { ticket.then(input.digest().0) })
    }

    fn with_ticket(secret: &ConsoleSecret, ticket: Digest) -> Self {
        Self { ticket, id: ticket.then(&secret.0) }
    }

    pub async fn answer(&self, req: &ConsoleRequest, done: Done) -> PageResult {
        let done = done.warnings(req.actor.warnings.take());
        match req.app.save_answer(self.id, &done, &done.secrets).await {
            Ok(()) => self.redirect(&done),
            // The change is made, so its secrets must not be lost.
            Err(_) => req.show(&done.title, &done),
        }
    }

    /// `None` unless the form's change is stored.
    pub async fn saved_answer(&self, app: &App) -> Result<Option<Done>> {
        let lost = || {
            Done::new(
                "Done",
                "The change is stored, but its answer is lost. The audit trail has its record.",
            )
        };
        let done = |Answer { page, secrets }| Done {
            secrets: secrets.unwrap_or_default(),
            ..page.unwrap_or_else(lost)
        };
        Ok(app.answer_to::<Done, Vec<_>>(self.id).await?.map(done))
    }

    pub fn redirect(&self, done: &Done) -> PageResult {
        match done.links.first().filter(|_| done.leads_on && done.warnings.is_empty()) {
            Some((_, path)) => redirect(path),
            None => redirect(&format!("/console/done/{}", self.ticket)),
        }
    }
}

/// The page is shown even once the sign-in has ended, which the change may have done.
pub async fn show(State(app): State<App>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let req = ConsoleRequest::authenticate(&app, &parts).await.ok();
    let request = Request::from_parts(parts, body);
    let page = async {
        let Some(secret) = security::cookie(request.headers()) else {
            return redirect(paths::SIGN_IN);
        };
        let ticket = Input::read(&app, request).await?.required("ticket")?;
        match (SentForm::with_ticket(&secret, ticket).saved_answer(&app).await?, &req) {
            (Some(done), Some(req)) => req.show(&done.title, &done),
            (Some(done), None) if done.ends_sign_in => layout(None, &done.title, &done),
            (Some(done), None) => {
                layout(None, done.title.clone(), Done { secrets: Vec::new(), ..done })
            }
            (None, None) => redirect(paths::SIGN_IN),
            (None, _) => Err(Error::new(Code::NotFound, "this answer is from another sign-in")
                .hint("see the audit trail")),
        }
    };
    page.await.unwrap_or_else(|error| error_page(req.as_ref(), &error))
}

/// Answers a form that comes when the sign-in has ended, which its first sending may have done.
pub(super) async fn after_sign_in(app: &App, request: Request) -> PageResult {
    let (path, secret) = (request.uri().path().to_owned(), security::cookie(request.headers()));
    if path == paths::SIGN_OUT {
        return redirect(paths::SIGN_IN);
    }
    if let Some((secret, input)) = secret.zip(Input::read(app, request).await.ok()) {
        let sent = SentForm::of(&secret, &path, &input);
        if let Some(done) = sent.saved_answer(app).await? {
            return sent.redirect(&done);
        }
    }
    sign_in_ended(&path)
}
