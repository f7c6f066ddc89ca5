//! A signed-in user's request, and the layout that surrounds every page.

use std::fmt::Display;

use askama::Template;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{Html, IntoResponse, Redirect, Response};
use keylist::{Digest, PersonName};
use keyvouch_api::access::{Access, AccessFilter};
use keyvouch_api::search::Found;
use keyvouch_api::{Cursor, Paging, PartialListing};
use keyvouch_core::auth::{Action, Actor};
use keyvouch_core::change::Change;
use keyvouch_core::error::{Code, Error, Result};
use keyvouch_core::sign_ins::browsers::ConsoleSecret;
use keyvouch_import::named_key::{self, NamedKey};

use super::input::Input;
use super::{assets, paths, security, show};
use crate::app::App;
use crate::extract::Peer;
use crate::problem::Refused;

pub type PageResult = Result<Response>;

#[derive(Clone)]
pub struct ConsoleRequest {
    pub app: App,
    pub actor: Actor,
    pub input: Input,
    /// Why the form in `input` was refused when it was sent.
    pub refusal: Option<Error>,
    pub secret: ConsoleSecret,
    /// The service's URL. A user signs it along with a challenge to prove that they hold a key.
    pub audience: String,
    /// The request's path, still percent-encoded.
    pub path: String,
    query: Input,
    is_post: bool,
}

impl ConsoleRequest {
    /// Authenticates the user by their cookie.
    pub(super) async fn authenticate(app: &App, parts: &Parts) -> Result<Self> {
        let secret = security::cookie(&parts.headers);
        let secret = secret.ok_or_else(|| Error::new(Code::Unauthenticated, "sign in"))?;
        Ok(Self {
            actor: app.console_actor(&secret, Peer::of(parts)).await?,
            audience: app.audience(security::host(&parts.headers)).into(),
            app: app.clone(),
            input: Input::default(),
            refusal: None,
            secret,
            path: parts.uri.path().into(),
            query: Input::of_query(&parts.uri),
            is_post: parts.method == Method::POST,
        })
    }

    /// Reads the parameters, and makes the CSRF checks on a POST.
    pub(super) async fn read(&mut self, request: Request) -> Result<()> {
        if self.is_post {
            security::check_same_origin(&self.app, request.headers())?;
        }
        self.input = Input::read(&self.app, request).await?;
        if self.is_post {
            return security::check_form_token(&self.secret, self.input.text("csrf"));
        }
        self.open_draft();
        Ok(())
    }

    pub fn show(&self, title: impl Display, content: impl Template) -> PageResult {
        layout(Some(self), title, content)
    }

    pub async fn run<C: Change>(&self, change: C) -> Result<C::Outcome> {
        self.app.run(&self.actor, change).await
    }

    /// Reads the key that a field names, as the command line would. See [`Found::key`].
    pub async fn key(&self, field: &str, to_take_away: bool) -> Result<NamedKey> {
        let text = self.input.required::<String>(field)?;
        let invalid = |error| Error::invalid(field, error);
        if let Some(key) = named_key::read(&text).map_err(invalid)? {
            return Ok(key);
        }
        let found = match text.parse().ok().filter(|_| self.may_view_any()) {
            Some(text) => self.app.search(&self.actor, &text).await?,
            None => Found::default(),
        };
        let unknown = || {
            Error::invalid(field, "names no key")
                .hint("paste a public key, a fingerprint, or a log line with one")
        };
        found.key(&text, to_take_away).map_err(invalid)?.map(NamedKey::from).ok_or_else(unknown)
    }

    /// The requested page of the ways in that `filter` selects.
    pub async fn access(&self, filter: AccessFilter) -> Result<PartialListing<Access>> {
        let Paging { limit, after } = self.input.paging()?;
        self.app.access(&self.actor, AccessFilter { limit, after, ..filter }).await
    }

    /// A filter for the ways into the cluster in the path.
    pub fn in_cluster(&self) -> Result<AccessFilter> {
        Ok(AccessFilter {
            cluster: Some(self.input.required("cluster")?),
            ..AccessFilter::default()
        })
    }

    /// The cluster name in the path.
    pub fn cluster(&self) -> &str {
        self.input.text("cluster")
    }

    pub fn csrf(&self) -> Digest {
        security::form_token(&self.secret)
    }

    /// The signed-in person, or `None` if the user signed in with an API token.
    pub fn person(&self) -> Option<&PersonName> {
        self.actor.sign_in().map(|sign_in| &sign_in.person)
    }

    pub fn name(&self) -> &str {
        show::actor(&self.actor.name)
    }

    pub fn may(&self, action: Action) -> bool {
        self.actor.may(action)
    }

    pub fn may_view(&self, cluster: &keylist::Name) -> bool {
        self.may(Action::View(Some(cluster.as_str())))
    }

    pub fn may_view_any(&self) -> bool {
        self.may(Action::ViewAnyCluster)
    }

    /// Whether a sign-in link has just replaced another user's sign-in in this browser.
    pub fn is_switched(&self) -> bool {
        self.query.has("switched")
    }

    pub fn lease_warning(&self) -> Option<String> {
        self.actor.lease_warning(self.app.now())
    }

    /// What this request's changes have to say, as sentences.
    fn warnings(&self) -> Vec<String> {
        self.actor
            .warnings
            .all()
            .iter()
            .map(|warning| show::sentence(&warning.replace('`', "")))
            .collect()
    }

    pub fn is_first_page(&self) -> bool {
        !self.query.has("after")
    }

    /// This page's URL, changed to list the rows after the cursor `after`, or from the start.
    pub fn page_url(&self, after: Option<&Cursor>) -> String {
        format!("{}?{}", self.path, self.query.query_with_cursor(after))
    }

    /// The navigation links, as (label, path, is current).
    fn sections(&self) -> Vec<(&'static str, &'static str, bool)> {
        let own = self.person().map(paths::person);
        let is_own =
            own.is_some_and(|own| format!("{}/", self.path).starts_with(&format!("{own}/")));
        let here = match self.path.split('/').nth(2).unwrap_or_default() {
            _ if is_own => "/console/me",
            "" | "clusters" | "new-cluster" => paths::HOME,
            "people" | "invite" | "import-people" | "groups" | "new-group" | "roles"
            | "add-role" | "tokens" | "new-token" | "invitations" | "bots" | "new-bot"
            | "issuers" | "new-issuer" | "sso" => "/console/people",
            "revocations" | "revoke" => "/console/revocations",
            "requests" | "new-request" => "/console/requests",
            "webhooks" | "new-webhook" => "/console/audit",
            _ => &self.path,
        };
        let sections = [
            ("Overview", paths::HOME, self.may_view_any()),
            ("Team", "/console/people", self.may_view_any()),
            ("Requests", "/console/requests", true),
            ("Revocations", "/console/revocations", self.may_view_any()),
            ("Access review", "/console/review", self.may_view_any()),
            ("Audit", "/console/audit", self.may_view_any()),
            ("My keys", "/console/me", self.person().is_some()),
        ];
        let visible = sections.into_iter().filter(|section| section.2);
        visible.map(|(label, path, _)| (label, path, path == here)).collect()
    }

    /// The tabs of the section "Team", in the same form.
    pub fn team_tabs(&self) -> Vec<(&'static str, &'static str, bool)> {
        let tabs = [
            ("People", "/console/people", true),
            ("Groups", "/console/groups", true),
            ("Roles", "/console/roles", true),
            ("Invitations", "/console/invitations", self.may(Action::ManagePeople)),
            ("Tokens", "/console/tokens", true),
            ("Bots", "/console/bots", true),
            ("Single sign-on", "/console/sso", self.may(Action::ManageSso)),
        ];
        let visible = tabs.into_iter().filter(|tab| tab.2);
        visible.map(|(label, path, _)| (label, path, path == self.path)).collect()
    }
}

#[derive(Template)]
#[template(path = "layout.html")]
struct Layout<'a> {
    req: Option<&'a ConsoleRequest>,
    title: String,
    version: &'a str,
    /// HTML from a template, which is already escaped.
    content: String,
}

pub fn layout(
    req: Option<&ConsoleRequest>,
    title: impl Display,
    content: impl Template,
) -> PageResult {
    let title = title.to_string();
    let version = &assets::VERSION;
    let page =
        content.render().and_then(|content| Layout { req, title, version, content }.render());
    Ok(Html(page.map_err(anyhow::Error::from)?).into_response())
}

pub fn redirect(path: &str) -> PageResult {
    Ok(Redirect::to(path).into_response())
}

/// Gives the page the HTTP status of the error that it shows, if any.
pub fn with_status(refusal: Option<&Error>, page: PageResult) -> PageResult {
    let status = refusal.and_then(|error| StatusCode::from_u16(error.code.status()).ok());
    Ok((status.unwrap_or(StatusCode::OK), page?).into_response())
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    title: &'a str,
    error: &'a Error,
}

#[derive(Template)]
#[template(path = "ended.html")]
struct EndedPage {
    sign_in: String,
}

/// The answer to a form at `path` that came too late.
pub(super) fn sign_in_ended(path: &str) -> PageResult {
    let page = layout(None, "Nothing was done", EndedPage { sign_in: paths::sign_in(path) })?;
    Ok((StatusCode::UNAUTHORIZED, page).into_response())
}

pub fn error_page(req: Option<&ConsoleRequest>, error: &Error) -> Response {
    let title = match error.code {
        Code::Unauthenticated => {
            let page = req.filter(|req| req.is_post).map(|req| sign_in_ended(&req.path));
            return page
                .unwrap_or_else(|| redirect(paths::SIGN_IN))
                .map_err(Refused)
                .into_response();
        }
        Code::Forbidden => "Not allowed",
        Code::NotFound | Code::Gone => "Not found",
        _ if error.is_failure() => "The service could not answer",
        _ => "That did not work",
    };
    let page = layout(req, title, ErrorPage { title, error });
    with_status(Some(error), page).map_err(Refused).into_response()
}
