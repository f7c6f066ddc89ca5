//! What keeps other sites out: the cookie, the checks on a post, and every answer's headers.

use axum::http::header::{CACHE_CONTROL, COOKIE, HOST, ORIGIN, SET_COOKIE};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use axum::response::{IntoResponse, Redirect, Response};
use keylist::Digest;
use keyvouch_core::error::{Code, Error, Result};
use keyvouch_core::sign_ins::browsers::ConsoleSecret;

use crate::App;

/// With this prefix, a browser takes it from no other host of the domain, nor over plain HTTP.
const NAME: &str = "__Host-keyvouch";
/// `Lax`, so that a link to a receipt works from a chat. No GET changes who gets in.
const ATTRIBUTES: &str = "Path=/; Secure; HttpOnly; SameSite=Lax";

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    // Not `no-referrer`, under which a browser would also hide a post's origin from this service.
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub async fn confine(mut response: Response) -> Response {
    let headers = response.headers_mut();
    for (name, value) in HEADERS {
        headers.insert(HeaderName::from_static(name), HeaderValue::from_static(value));
    }
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

pub fn cookie(headers: &HeaderMap) -> Option<ConsoleSecret> {
    let lines = headers.get_all(COOKIE).into_iter();
    // Another program's cookie on this host need not be ASCII.
    let mut pairs = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    let secret = pairs
        .find_map(|pair| str::from_utf8(pair).ok()?.trim().strip_prefix(NAME)?.strip_prefix('='));
    secret.map(|secret| ConsoleSecret(secret.into()))
}

/// Goes to a page with this cookie, or with none.
pub fn redirect_with(secret: Option<ConsoleSecret>, path: &str) -> Response {
    let cookie = match secret {
        Some(secret) => format!("{NAME}={}; {ATTRIBUTES}", secret.0),
        None => format!("{NAME}=; {ATTRIBUTES}; Max-Age=0"),
    };
    ([(SET_COOKIE, cookie)], Redirect::to(path)).into_response()
}

/// What each form of a sign-in sends back. Only who can read its pages or its cookie knows it.
pub fn form_token(secret: &ConsoleSecret) -> Digest {
    Digest::of("keyvouch form").then(&secret.0)
}

pub fn check_form_token(secret: &ConsoleSecret, given: &str) -> Result<()> {
    // Digests of both, so that the comparison's timing tells nothing.
    if Digest::of(given) == Digest::of(form_token(secret).to_string()) {
        return Ok(());
    }
    Err(Error::new(
        Code::Forbidden,
        "this form is not from your present sign-in, so nothing was done",
    )
    .hint("open its page again"))
}

pub fn host(headers: &HeaderMap) -> &str {
    headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default()
}

/// Refuses a request that a browser says another site has started. It is all that guards the
/// sign-in, which has no cookie to make a token from.
pub fn check_own_site(app: &App, headers: &HeaderMap) -> Result<()> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_own = match (text("sec-fetch-site"), text(ORIGIN.as_str())) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin
            .split_once("://")
            .is_some_and(|(_, from)| from == host(headers) || app.audience(from) == origin),
        (None, None) => true,
    };
    if is_own {
        return Ok(());
    }
    Err(Error::new(Code::Forbidden, "another site sent this, so nothing was done")
        .hint("use the console's own page"))
}
