//! Calls to other services: with a deadline and a size limit, and following no redirect.

use keyvouch_api::limits;
use reqwest::{Certificate, Client, RequestBuilder};
use url::{Host, Url};

/// Why a call gave no usable answer.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{cause}")]
pub struct Failure {
    pub cause: String,
    /// Whether the other side may have carried the request out all the same.
    pub may_have_acted: bool,
}

impl Failure {
    pub fn new(cause: impl ToString) -> Self {
        Self { cause: keylist::printable(&cause.to_string()).into(), may_have_acted: false }
    }

    pub fn in_doubt(cause: impl ToString) -> Self {
        Self { may_have_acted: true, ..Self::new(cause) }
    }
}

pub struct Answer {
    pub status: u16,
    pub body: Vec<u8>,
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Parses a URL that may be called: HTTPS, or plain HTTP on loopback.
pub fn callable(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    let is_safe = url.scheme() == "https" || url.scheme() == "http" && is_loopback(&url);
    (is_safe && url.username().is_empty() && url.password().is_none()).then_some(url)
}

/// A client for the service at `url`. `ca` replaces the system's certificates.
pub fn client(url: &Url, ca: Option<&str>) -> Result<Client, Failure> {
    let mut client = Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        // A retry could use a refresh token twice.
        .retry(reqwest::retry::never())
        .connect_timeout(limits::CALL_TIME / 2)
        .timeout(limits::CALL_TIME)
        .user_agent("keyvouch");
    if is_loopback(url) {
        client = client.no_proxy();
    }
    if let Some(pem) = ca {
        let found = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
        if found.is_empty() {
            return Err(Failure::new("it holds no certificate in PEM"));
        }
        client = client.tls_certs_only(found);
    }
    client.build().map_err(|error| Failure::new(anyhow::Error::from(error).root_cause()))
}

pub async fn send(request: RequestBuilder) -> Result<Answer, Failure> {
    let failed = |error: reqwest::Error| {
        let may_have_acted = !error.is_connect();
        let url = error.url().map(|url| format!(" from {url}")).unwrap_or_default();
        let cause = format!("no answer{url}: {}", anyhow::Error::from(error).root_cause());
        Failure { may_have_acted, ..Failure::new(cause) }
    };
    let mut response = request.send().await.map_err(failed)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        body.extend_from_slice(&chunk);
        if body.len() > limits::CALL_BODY {
            let cause = format!("{} answers with over {} bytes", response.url(), limits::CALL_BODY);
            return Err(Failure::in_doubt(cause));
        }
    }
    Ok(Answer { status: response.status().as_u16(), body })
}

/// Returns only the answer's status. A failure does not name the URL, which may be a secret.
pub async fn status_of(request: RequestBuilder) -> Result<u16, Failure> {
    let failed = |error: reqwest::Error| {
        Failure::new(format!(
            "no answer: {}",
            anyhow::Error::from(error.without_url()).root_cause()
        ))
    };
    Ok(request.send().await.map_err(failed)?.status().as_u16())
}
