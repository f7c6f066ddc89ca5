//! Extractors for a request's caller, path, query and body. The caller is always authenticated
//! first, so that no large unauthenticated body is read.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv6Addr};

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use hyper::body::Body;
use keyvouch_api::limits;
use keyvouch_core::auth::Actor;
use keyvouch_core::change::Change;
use keyvouch_core::error::{Code, Error, Result};
use keyvouch_core::fleet::{AuthenticatedNode, Joiner};
use keyvouch_core::revocations::receipts::ReceiptReader;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::app::App;
use crate::problem::Refused;

/// The client's address.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

impl Peer {
    pub fn of(parts: &Parts) -> IpAddr {
        parts.extensions.get::<Self>().map_or(Ipv6Addr::UNSPECIFIED.into(), |peer| peer.0)
    }
}

impl FromRequestParts<App> for Peer {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self, Infallible> {
        Ok(Self(Self::of(parts)))
    }
}

fn bearer(parts: &Parts) -> &str {
    let header = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let token = header.and_then(|header| header.split_once(' '));
    token
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map_or("", |(_, token)| token.trim())
}

/// The service, and the caller whom the request's bearer token identifies.
pub struct Api<C = Actor> {
    pub app: App,
    pub caller: C,
}

impl Api {
    pub async fn run<C: Change>(&self, change: C) -> Result<C::Outcome> {
        self.app.run(&self.caller, change).await
    }
}

impl<C: Authenticate> FromRequestParts<App> for Api<C> {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Refused> {
        Ok(Self { caller: authenticate(app, parts).await?, app: app.clone() })
    }
}

pub async fn authenticate<C: Authenticate>(app: &App, parts: &Parts) -> Result<C> {
    let token = bearer(parts);
    if token.is_empty() {
        let error = Error::new(Code::Unauthenticated, "send `Bearer TOKEN`");
        return Err(error.field("Authorization").hint("the CLI takes it from KEYVOUCH_TOKEN"));
    }
    app.count_failure(Peer::of(parts), C::authenticate(app, token, parts).await)
}

/// A kind of caller that a bearer token can identify, such as a user, a node or a join token.
pub trait Authenticate: Sized {
    fn authenticate(app: &App, token: &str, _: &Parts)
    -> impl Future<Output = Result<Self>> + Send;
}

impl Authenticate for Actor {
    async fn authenticate(app: &App, token: &str, parts: &Parts) -> Result<Self> {
        let mut actor = app.authenticate(token, Peer::of(parts)).await?;
        actor.warnings = parts.extensions.get().cloned().unwrap_or_default();
        Ok(actor)
    }
}

impl Authenticate for AuthenticatedNode {
    async fn authenticate(app: &App, token: &str, _: &Parts) -> Result<Self> {
        app.authenticate_node(token).await
    }
}

impl Authenticate for Joiner {
    async fn authenticate(app: &App, token: &str, parts: &Parts) -> Result<Self> {
        app.authenticate_joiner(token, Peer::of(parts)).await
    }
}

impl Authenticate for ReceiptReader {
    async fn authenticate(app: &App, token: &str, parts: &Parts) -> Result<Self> {
        // The route's last segment is the revocation's id.
        let id = parts.uri.path().rsplit('/').next().unwrap_or_default();
        app.receipt_reader(token, Peer::of(parts), id).await
    }
}

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<App> for Path<T> {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Refused> {
        // Refuse a NUL here: no name contains one, and some databases fail on a query that does.
        let has_nul = parts.uri.path().contains("%00");
        let path =
            axum::extract::Path::from_request_parts(parts, app).await.ok().filter(|_| !has_nul);
        path.map(|path| Self(path.0))
            .ok_or_else(|| Error::new(Code::NotFound, "a name in the path is not text").into())
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<App> for Query<T> {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self, Refused> {
        let pairs = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let query = serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs));
        query.map(Self).map_err(|error| {
            let (field, message) = (error.path().to_string(), error.inner().to_string());
            match keylist::refuse_private_key(&message) {
                Ok(()) => invalid("the query", &field, format!("{message:.500}")).into(),
                Err(error) => invalid("the query", "", error).into(),
            }
        })
    }
}

/// A JSON body of at most `LIMIT` bytes, whatever its `Content-Type` says.
pub struct Json<T, const LIMIT: usize = { limits::BODY }>(pub T);

impl<T: DeserializeOwned, const LIMIT: usize> FromRequest<App> for Json<T, LIMIT> {
    type Rejection = Refused;

    async fn from_request(request: Request, _: &App) -> Result<Self, Refused> {
        Ok(Self(Self::read(request).await?))
    }
}

impl<T: DeserializeOwned, const LIMIT: usize> Json<T, LIMIT> {
    pub async fn read(request: Request) -> Result<T> {
        Self::from_body(request.into_body()).await
    }

    pub async fn from_body(body: axum::body::Body) -> Result<T> {
        parse(&read_body(body, LIMIT).await?)
    }
}

/// Like [`Json`], for nodes' frequent requests. It tracks the path to a field only after an error.
pub async fn node_json<T: DeserializeOwned>(body: axum::body::Body) -> Result<T> {
    let bytes = read_body(body, limits::BODY).await?;
    let value = bytes.starts_with(b"{").then(|| serde_json::from_slice(&bytes).ok());
    value.flatten().map_or_else(|| parse(&bytes), Ok)
}

/// Reads a body of at most `limit` bytes, with a timeout that grows with `limit`.
pub async fn read_body(body: axum::body::Body, limit: usize) -> Result<axum::body::Bytes> {
    let too_large = || {
        Error::new(Code::TooLarge, format!("the body is cut off or over {limit} bytes"))
            .hint("send less at a time")
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let time = limits::BODY_TIME * limit.div_ceil(4 << 20) as u32;
    tokio::time::timeout(time, axum::body::to_bytes(body, limit))
        .await
        .map_err(|_| {
            Error::new(Code::TooSlow, format!("the body took over {time:?}")).hint("send it faster")
        })?
        .map_err(|_| too_large())
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let text = str::from_utf8(bytes)
        .map_err(|_| Error::new(Code::Malformed, "the body must be JSON in UTF-8"))?;
    let text = text.trim_start_matches('\u{feff}');
    let text = if text.trim().is_empty() { "{}" } else { text.trim_start() };
    if !text.starts_with('{') {
        keylist::refuse_private_key(text).map_err(|error| invalid("the body", "", error))?;
        return Err(Error::new(
            Code::Malformed,
            "the body must be a JSON object, such as {\"name\": \"prod\"}",
        ));
    }
    let mut json = serde_json::Deserializer::from_str(text);
    let (field, error) = match serde_path_to_error::deserialize(&mut json) {
        Ok(value) => match json.end() {
            Ok(()) => return Ok(value),
            Err(error) => (String::new(), error),
        },
        Err(error) => (error.path().to_string(), error.into_inner()),
    };
    // serde's errors quote the input, so check for a private key first.
    keylist::refuse_private_key(text).map_err(|error| invalid("the body", &field, error))?;
    if !error.is_data() {
        return Err(Error::new(Code::Malformed, format!("the body is not JSON: {error}")));
    }
    let message = error.to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
    Err(invalid("the body", &field, format!("{message:.500}")))
}

/// Builds the error for the field at serde's `path`, or for `whole` if `path` is no field.
fn invalid(whole: &str, path: &str, cause: impl std::fmt::Display) -> Error {
    if path.len() > 100 || matches!(path, "" | "." | "?") {
        return Error::new(Code::Invalid, format!("{whole}: {cause}"));
    }
    Error::invalid(path, cause)
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}
