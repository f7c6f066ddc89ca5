//! A request by someone who is signed in, and the frame around the page that answers it.

use std::fmt::Display;

use askama::Template;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{MethodFilter, MethodRouter, on};
use keylist::{Digest, PersonName};
use keyvouch_api::Cursor;
use keyvouch_core::auth::action::Action;
use keyvouch_core::auth::actor::Actor;
use keyvouch_core::error::{Code, Error, Result};
use keyvouch_core::sign_ins::browsers::ConsoleSecret;

use super::input::Input;
use super::{ASSETS_VERSION, guard, paths, show};
use crate::App;
use crate::extract::Peer;
use crate::problem::Refused;

pub type Page = Result<Response>;

#[derive(Clone)]
pub struct Visit {
    pub app: App,
    pub actor: Actor,
    pub input: Input,
    pub secret: ConsoleSecret,
    pub host: String,
    /// As it was sent, so still encoded.
    pub path: String,
    query: Input,
}

pub trait Handler: Fn(Visit) -> Self::Answer + Copy + Send + Sync + 'static {
    type Answer: Future<Output = Page> + Send;
}

impl<A: Future<Output = Page> + Send, F: Fn(Visit) -> A + Copy + Send + Sync + 'static> Handler
    for F
{
    type Answer = A;
}

pub fn page(handler: impl Handler) -> MethodRouter<App> {
    route(MethodFilter::GET, handler)
}

/// The handler runs only for a form that one of this sign-in's own pages sent.
pub fn posted(handler: impl Handler) -> MethodRouter<App> {
    route(MethodFilter::POST, handler)
}

fn route(method: MethodFilter, handler: impl Handler) -> MethodRouter<App> {
    on(method, move |State(app): State<App>, request: Request| async move {
        let sign_in = paths::sign_in(request.uri().path());
        let (mut visit, request) = match Visit::begin(app, request).await {
            Ok(begun) => begun,
            Err(Error { code: Code::Unauthenticated, .. }) if method == MethodFilter::GET => {
                return Redirect::to(&sign_in).into_response();
            }
            Err(error) => return refusal(None, &error),
        };
        let answer = match visit.read(request).await {
            Ok(()) => handler(visit.clone()).await,
            Err(error) => Err(error),
        };
        answer.unwrap_or_else(|error| refusal(Some(&visit), &error))
    })
}

impl Visit {
    /// The caller is established first, so that no stranger's body is read.
    async fn begin(app: App, request: Request) -> Result<(Self, Request)> {
        let (parts, body) = request.into_parts();
        let address = Peer::of(&parts);
        let secret = guard::cookie(&parts.headers);
        let secret = secret.ok_or_else(|| Error::new(Code::Unauthenticated, "sign in"))?;
        let visit = Self {
            actor: app.console_actor(&secret, address).await?,
            app,
            input: Input::default(),
            secret,
            host: guard::host(&parts.headers).into(),
            path: parts.uri.path().into(),
            query: Input::of_query(&parts.uri),
        };
        Ok((visit, Request::from_parts(parts, body)))
    }

    async fn read(&mut self, request: Request) -> Result<()> {
        let is_post = request.method() == Method::POST;
        if is_post {
            guard::check_own_site(&self.app, request.headers())?;
        }
        let input = Input::read(&self.app, request).await?;
        if is_post {
            guard::check_form_token(&self.secret, input.text("csrf"))?;
        }
        self.input = input;
        Ok(())
    }

    pub fn show(&self, title: impl Display, content: impl Template) -> Page {
        frame(Some(self), title, content)
    }

    /// The cluster that the path names.
    pub fn cluster(&self) -> &str {
        self.input.text("cluster")
    }

    pub fn csrf(&self) -> Digest {
        guard::form_token(&self.secret)
    }

    /// None for a token.
    pub fn person(&self) -> Option<&PersonName> {
        self.actor.sign_in().map(|sign_in| &sign_in.person)
    }

    pub fn name(&self) -> &str {
        show::actor(&self.actor.name)
    }

    pub fn may(&self, action: Action) -> bool {
        self.actor.may(action)
    }

    pub fn views(&self, cluster: &keylist::Name) -> bool {
        self.may(Action::View(Some(cluster.as_str())))
    }

    pub fn views_any(&self) -> bool {
        self.may(Action::ViewAnyCluster)
    }

    /// Whether a link has just put this sign-in in the place of someone else's.
    pub fn is_switched(&self) -> bool {
        self.query.has("switched")
    }

    pub fn is_first_page(&self) -> bool {
        !self.query.has("after")
    }

    /// This page's address, at another place in its list.
    pub fn page_from(&self, after: Option<&Cursor>) -> String {
        format!("{}?{}", self.path, self.query.query_from(after))
    }

    /// The links of the header, each with whether this page belongs to it.
    fn sections(&self) -> Vec<(&'static str, &'static str, bool)> {
        let own = self.person().map(paths::person);
        let is_own =
            own.is_some_and(|own| format!("{}/", self.path).starts_with(&format!("{own}/")));
        let here = match self.path.split('/').nth(2).unwrap_or_default() {
            _ if is_own => "/console/me",
            "" | "clusters" | "new-cluster" => paths::HOME,
            "people" | "invite" => "/console/people",
            "revocations" | "revoke" => "/console/revocations",
            _ => &self.path,
        };
        let sections = [
            ("Overview", paths::HOME, self.views_any()),
            ("People", "/console/people", self.views_any()),
            ("Revocations", "/console/revocations", self.views_any()),
            ("Audit", "/console/audit", self.views_any()),
            ("My keys", "/console/me", self.person().is_some()),
        ];
        let open = sections.into_iter().filter(|section| section.2);
        open.map(|(label, path, _)| (label, path, path == here)).collect()
    }
}

#[derive(Template)]
#[template(path = "frame.html")]
struct Frame<'a> {
    visit: Option<&'a Visit>,
    title: String,
    version: &'a str,
    /// Rendered from a template, and so escaped already.
    content: String,
}

pub fn frame(visit: Option<&Visit>, title: impl Display, content: impl Template) -> Page {
    let (title, version) = (title.to_string(), &ASSETS_VERSION);
    let page =
        content.render().and_then(|content| Frame { visit, title, version, content }.render());
    Ok(Html(page.map_err(anyhow::Error::from)?).into_response())
}

/// The page under the status of the refusal that it shows, if any.
pub fn with_status(refusal: Option<&Error>, page: Page) -> Page {
    let status = refusal.and_then(|error| StatusCode::from_u16(error.code.status()).ok());
    Ok((status.unwrap_or(StatusCode::OK), page?).into_response())
}

#[derive(Template)]
#[template(path = "refusal.html")]
struct Refusal<'a> {
    title: &'a str,
    error: &'a Error,
}

pub fn refusal(visit: Option<&Visit>, error: &Error) -> Response {
    let title = match error.code {
        Code::Unauthenticated => return Redirect::to(paths::SIGN_IN).into_response(),
        Code::Forbidden => "Not allowed",
        Code::NotFound | Code::Gone => "Not found",
        _ if error.is_failure() => "The service could not answer",
        _ => "That did not work",
    };
    with_status(Some(error), frame(visit, title, Refusal { title, error }))
        .map_err(Refused)
        .into_response()
}
