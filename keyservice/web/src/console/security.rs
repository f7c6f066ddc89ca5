//! Protection against other sites: the sign-in cookie, CSRF checks and security headers.

use axum::http::header::{CACHE_CONTROL, COOKIE, HOST, ORIGIN, SET_COOKIE};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use keylist::Digest;
use keyvouch_api::limits::SIGN_ON_TIME;
use keyvouch_core::error::{Code, Error, Result};
use keyvouch_core::sign_ins::browsers::ConsoleSecret;

use crate::app::App;

/// The sign-in cookie's name. `__Host-` makes browsers accept it only from this host, over HTTPS.
const NAME: &str = "__Host-keyvouch";
const VISIT: &str = "__Host-keyvouch-sso";
/// `Lax` sends the cookie with links from other sites, which is safe as no GET changes access.
const ATTRIBUTES: &str = "Path=/; Secure; HttpOnly; SameSite=Lax";

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    // Not `no-referrer`, which would blank the `Origin` header that the CSRF check reads.
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub async fn add_security_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    for (name, value) in HEADERS {
        headers.insert(HeaderName::from_static(name), HeaderValue::from_static(value));
    }
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

pub fn cookie(headers: &HeaderMap) -> Option<ConsoleSecret> {
    find_cookie(headers, NAME).map(|secret| ConsoleSecret(secret.into()))
}

fn find_cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let lines = headers.get_all(COOKIE).into_iter();
    // Split as bytes, because another program's cookie on this host may not be ASCII.
    let mut pairs = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    pairs.find_map(|pair| str::from_utf8(pair).ok()?.trim().strip_prefix(name)?.strip_prefix('='))
}

pub fn visit_cookie(headers: &HeaderMap) -> &str {
    find_cookie(headers, VISIT).unwrap_or_default()
}

/// Sets the cookie of a visit to the identity provider, or clears it if `value` is empty.
pub fn with_visit_cookie(value: &str, response: impl IntoResponse) -> Response {
    let age = if value.is_empty() { 0 } else { SIGN_ON_TIME.as_secs() };
    let cookie = format!("{VISIT}={value}; {ATTRIBUTES}; Max-Age={age}");
    (AppendHeaders([(SET_COOKIE, cookie)]), response).into_response()
}

/// Redirects to `path` and sets the sign-in cookie, or clears it if `secret` is `None`.
pub fn redirect_with(secret: Option<ConsoleSecret>, path: &str) -> Response {
    let cookie = match secret {
        Some(secret) => format!("{NAME}={}; {ATTRIBUTES}", secret.0),
        None => format!("{NAME}=; {ATTRIBUTES}; Max-Age=0"),
    };
    ([(SET_COOKIE, cookie)], Redirect::to(path)).into_response()
}

/// The CSRF token in every form. It derives from the cookie, which other sites cannot read.
pub fn form_token(secret: &ConsoleSecret) -> Digest {
    Digest::of("keyvouch form").then(&secret.0)
}

pub fn check_form_token(secret: &ConsoleSecret, given: &str) -> Result<()> {
    // Compare digests, so that timing reveals nothing about the token.
    if Digest::of(given) == Digest::of(form_token(secret).to_string()) {
        return Ok(());
    }
    let cause = "this form is not from your present sign-in, so nothing was done";
    Err(Error::new(Code::Forbidden, cause).hint("open its page again"))
}

pub fn host(headers: &HeaderMap) -> &str {
    headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default()
}

/// Refuses a request that the browser marks as cross-site. This is the sign-in form's only CSRF
/// protection, because there is no cookie yet to derive a token from.
pub fn check_same_origin(app: &App, headers: &HeaderMap) -> Result<()> {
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
