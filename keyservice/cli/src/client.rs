//! The REST client.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use keylist::Digest;
use keyvouch_api::{PartialListing, Problem, limits};
use reqwest::blocking::{ClientBuilder, RequestBuilder};
use reqwest::{Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::authority::{certificates, is_keyvouch_ca, tls_config};

/// The timeout of a request. It is long because a large import is sent as one request.
const TIMEOUT: Duration = Duration::from_secs(600);

/// A service's URL, and the credentials for it.
#[derive(Clone, Default, Serialize, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    pub url: String,
    pub token: String,
    /// The certificates to trust, in PEM, instead of the system's.
    pub ca: Option<String>,
    /// The key that was last used to sign in to this service.
    pub key: Option<keylist::Fingerprint>,
    /// That key's file, if `login -i` named one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_file: Option<std::path::PathBuf>,
}

#[derive(Clone)]
pub struct ApiClient {
    http: reqwest::blocking::Client,
    url: Url,
    pub endpoint: Endpoint,
    /// Gives each request its bearer token.
    token: Arc<dyn Fn() -> Result<String> + Send + Sync>,
    /// One deadline for all of this client's requests together.
    deadline: Option<Instant>,
}

/// An error response from the service.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.detail)]
pub struct ServiceError(pub Problem);

/// Whether the service was unreachable or failed (5xx), so that a later retry may work.
pub fn is_outage(error: &anyhow::Error) -> bool {
    status_of(error).is_none_or(|status| status >= 500)
}

pub fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(Url::has_host);
    url.with_context(|| format!("{text} is not a URL; write https://HOST:PORT"))
}

/// Prepares a client that may send a token to `url`.
pub fn http_for(url: &Url) -> Result<ClientBuilder> {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_local =
        host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
    ensure!(url.scheme() == "https" || is_local, "{url} would expose the token; use https://");
    let http = reqwest::blocking::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
        .pool_idle_timeout(limits::HEADER_TIME / 2)
        .timeout(TIMEOUT);
    Ok(if is_local { http.no_proxy() } else { http })
}

impl ApiClient {
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        let url = parse_url(&endpoint.url)?;
        let mut http = http_for(&url)?;
        if let Some(ca) = &endpoint.ca {
            http = http.tls_backend_preconfigured(tls_config(ca)?);
        }
        let token = endpoint.token.clone();
        let token = Arc::new(move || Ok(token.clone()));
        Ok(Self { http: http.build()?, url, endpoint: endpoint.clone(), token, deadline: None })
    }

    pub fn with_token_from(
        self,
        token: impl Fn() -> Result<String> + Send + Sync + 'static,
    ) -> Self {
        Self { token: Arc::new(token), ..self }
    }

    /// Returns a copy of this client whose requests must all end within `timeout` from now.
    pub fn within(&self, timeout: Duration) -> Self {
        Self { deadline: Some(Instant::now() + timeout), ..self.clone() }
    }

    /// Builds a request for the route under `/v1` that has these path segments.
    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            // The URL parser would resolve `.` or `..` to another route, so send a blank name.
            let named = path
                .iter()
                .map(|segment| if segment.trim_matches('.').is_empty() { " " } else { segment });
            segments.pop_if_empty().push("v1").extend(named);
        }
        let left = self
            .deadline
            .map_or(TIMEOUT, |deadline| deadline.saturating_duration_since(Instant::now()));
        self.http.request(method, url).timeout(left)
    }

    /// The service's identity: the digest of its own CA, or else its URL. A user signs this along
    /// with a challenge, so that no other service accepts the signature.
    pub fn audience(&self) -> String {
        let certificates = certificates(self.endpoint.ca.as_deref().unwrap_or_default());
        match &certificates[..] {
            [only] if is_keyvouch_ca(only) && self.url.scheme() == "https" => {
                Digest::of(only).to_string()
            }
            _ => self.url.as_str().trim_end_matches('/').to_owned(),
        }
    }

    /// The URL of a console page whose path the service has sent.
    pub fn page_url(&self, path: &str) -> Result<String> {
        // Without a leading slash, the path could change the URL's host.
        ensure!(path.starts_with('/'), "the service sent no link; check the URL");
        Ok(format!("{}{path}", self.endpoint.url.trim_end_matches('/')))
    }

    fn send<R: DeserializeOwned>(&self, request: RequestBuilder) -> Result<R> {
        let response =
            request.bearer_auth((self.token)()?).send().map_err(|error| self.unreachable(error))?;
        let status = response.status();
        for warning in response.headers().get_all(keyvouch_api::WARNING_HEADER) {
            crate::output::warn(String::from_utf8_lossy(warning.as_bytes()));
        }
        let body = response.bytes().map_err(|error| self.unreachable(error))?;
        let url = &self.url;
        let not_keyvouch = || format!("{url} answered {status}, {}", not_from_the_service(status));
        if !status.is_success() {
            bail!(ServiceError(serde_json::from_slice(&body).ok().with_context(not_keyvouch)?));
        }
        serde_json::from_slice(if status == StatusCode::NO_CONTENT { b"null" } else { &body })
            .with_context(not_keyvouch)
    }

    fn unreachable(&self, error: reqwest::Error) -> anyhow::Error {
        let cause = anyhow::Error::from(error).root_cause().to_string();
        let hint = if cause.contains("certificate") {
            "trust the service's ca.pem (KEYVOUCH_CA, --ca or --pin), and use a host that its --url names"
        } else {
            "check the URL, and that `keyvouch serve` is running"
        };
        anyhow!("cannot reach {}: {cause}; {hint}", self.url)
    }

    pub fn get<R: DeserializeOwned>(&self, path: &[&str]) -> Result<R> {
        self.send(self.request(Method::GET, path))
    }

    pub fn query<R: DeserializeOwned>(&self, path: &[&str], query: &impl Serialize) -> Result<R> {
        self.send(self.request(Method::GET, path).query(query))
    }

    pub fn post<R: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<R> {
        self.send(self.request(Method::POST, path).json(body))
    }

    pub fn post_with<R: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
        body: &impl Serialize,
    ) -> Result<R> {
        self.send(self.request(Method::POST, path).query(query).json(body))
    }

    pub fn put<R: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<R> {
        self.send(self.request(Method::PUT, path).json(body))
    }

    pub fn patch<R: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<R> {
        self.send(self.request(Method::PATCH, path).json(body))
    }

    pub fn delete(&self, path: &[&str], query: &impl Serialize) -> Result<()> {
        self.send(self.request(Method::DELETE, path).query(query))
    }

    /// Fetches every page of a listing. `filter` holds the query parameters, or is `()` for none.
    pub fn list<T: DeserializeOwned>(
        &self,
        path: &[&str],
        filter: &impl Serialize,
    ) -> Result<PartialListing<T>> {
        let mut items = Vec::new();
        let PartialListing { next, left_out, .. } = self.pages(path, filter, |page| {
            items.extend(page);
            Ok(true)
        })?;
        Ok(PartialListing { items, next, left_out })
    }

    /// Passes each page of a listing to `on_page` until it returns false, and returns the
    /// rest of the listing. `filter` holds the query parameters; its `limit` applies across all pages.
    pub fn pages<T: DeserializeOwned>(
        &self,
        path: &[&str],
        filter: &impl Serialize,
        mut on_page: impl FnMut(Vec<T>) -> Result<bool>,
    ) -> Result<PartialListing<T>> {
        let mut query = serde_json::to_value(filter)?;
        if let Some(fields) = query.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        let mut max_items = query["limit"].as_u64().unwrap_or(u64::MAX);
        let mut left_out = None;
        loop {
            query["limit"] = max_items.min(limits::PAGE.into()).into();
            let page: PartialListing<T> = self.query(path, &query)?;
            let PartialListing { items, next, .. } = page;
            left_out = left_out.or(page.left_out);
            max_items = max_items.saturating_sub(items.len() as u64);
            let wants_more = on_page(items)? && max_items > 0;
            match next {
                Some(next) if wants_more => query["after"] = String::from(next).into(),
                _ => return Ok(PartialListing { items: Vec::new(), next, left_out }),
            }
        }
    }
}

/// Explains an answer that the service did not write.
fn not_from_the_service(status: StatusCode) -> &'static str {
    match status {
        StatusCode::PAYLOAD_TOO_LARGE => {
            "so the request is over the body limit of a proxy in front of the service; raise that limit, which is `client_max_body_size` in nginx"
        }
        StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE => {
            "so a proxy in front of the service cannot reach it; check that `keyvouch serve` is running"
        }
        StatusCode::GATEWAY_TIMEOUT => {
            "so a proxy in front of the service gave up waiting, though a change may yet be made; raise its timeout, which is `proxy_read_timeout` in nginx"
        }
        _ => "which is not a keyvouch response; check the URL",
    }
}

/// The HTTP status, if the error is a response from the service.
pub fn status_of(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<ServiceError>().map(|error| error.0.status)
}
