//! The REST client.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use keylist::Digest;
use keyvouch_api::{Cursor, Listing, Problem, limits};
use reqwest::blocking::RequestBuilder;
use reqwest::{Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::authority::{certificates, is_own_authority, trusting};

/// A large import is one request.
const TIMEOUT: Duration = Duration::from_secs(600);

/// A service, and how to be known to it.
#[derive(Clone, Serialize, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    pub url: String,
    pub token: String,
    /// The certificates to trust, in PEM, instead of the system's.
    pub ca: Option<String>,
    /// The key that last signed in there.
    pub key: Option<keylist::Fingerprint>,
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::blocking::Client,
    url: Url,
    pub endpoint: Endpoint,
    /// For all of its requests together.
    pub deadline: Option<Instant>,
}

/// The service's refusal.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.detail)]
pub struct Refused(pub Problem);

/// Whether trying again later may help.
pub fn is_outage(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refused>().is_none_or(|refused| refused.0.status >= 500)
}

impl Client {
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        let url = Url::parse(&endpoint.url).ok().filter(Url::has_host);
        let url =
            url.with_context(|| format!("{} is no URL; write https://HOST:PORT", endpoint.url))?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local =
            host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
        ensure!(url.scheme() == "https" || is_local, "{url} would expose the token; use https://");
        let mut http = reqwest::blocking::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(10))
            .pool_idle_timeout(limits::HEADER_TIME / 2)
            .timeout(TIMEOUT);
        if is_local {
            http = http.no_proxy();
        }
        if let Some(ca) = &endpoint.ca {
            http = http.tls_backend_preconfigured(trusting(ca)?);
        }
        Ok(Self { http: http.build()?, url, endpoint: endpoint.clone(), deadline: None })
    }

    /// A request for the route under `/v1` with these segments.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            // The URL's parser would drop a dot segment, and so reach another route.
            let named = path
                .iter()
                .map(|segment| if segment.trim_matches('.').is_empty() { " " } else { segment });
            segments.pop_if_empty().push("v1").extend(named);
        }
        let left = self
            .deadline
            .map_or(TIMEOUT, |deadline| deadline.saturating_duration_since(Instant::now()));
        self.http.request(method, url).bearer_auth(&self.endpoint.token).timeout(left)
    }

    /// This service as this client has verified it, for a signature to name.
    pub fn audience(&self) -> String {
        let certificates = certificates(self.endpoint.ca.as_deref().unwrap_or_default());
        match &certificates[..] {
            [only] if is_own_authority(only) && self.url.scheme() == "https" => {
                Digest::of(only).to_string()
            }
            _ => self.url.as_str().trim_end_matches('/').to_owned(),
        }
    }

    pub fn send<R: DeserializeOwned>(&self, request: RequestBuilder) -> Result<R> {
        let response = request.send().map_err(|error| self.unreachable(error))?;
        let status = response.status();
        let body = response.bytes().map_err(|error| self.unreachable(error))?;
        let stranger =
            || format!("{} answered {status}, and not as keyvouch does; check the URL", self.url);
        if !status.is_success() {
            return Err(Refused(serde_json::from_slice(&body).ok().with_context(stranger)?).into());
        }
        serde_json::from_slice(if status == StatusCode::NO_CONTENT { b"null" } else { &body })
            .with_context(stranger)
    }

    fn unreachable(&self, error: reqwest::Error) -> anyhow::Error {
        let cause = anyhow::Error::from(error).root_cause().to_string();
        let cure = if cause.contains("certificate") {
            "trust the service's ca.pem (KEYVOUCH_CA, --ca or --pin), and use a host that its --url names"
        } else {
            "check the URL, and that `keyvouch serve` is running"
        };
        anyhow!("cannot reach {}: {cause}; {cure}", self.url)
    }

    pub fn get<R: DeserializeOwned>(&self, path: &[&str]) -> Result<R> {
        self.send(self.request(Method::GET, path))
    }

    pub fn post<R: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<R> {
        self.send(self.request(Method::POST, path).json(body))
    }

    pub fn patch<R: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<R> {
        self.send(self.request(Method::PATCH, path).json(body))
    }

    pub fn delete(&self, path: &[&str]) -> Result<()> {
        self.send(self.request(Method::DELETE, path))
    }

    /// The first `most` items of a listing, over as many pages as that takes.
    pub fn list<T: DeserializeOwned>(
        &self,
        path: &[&str],
        filter: &impl Serialize,
        most: usize,
    ) -> Result<Listing<T>> {
        let mut items = Vec::new();
        let next = self.pages(path, filter, most, |page| {
            items.extend(page);
            Ok(true)
        })?;
        Ok(Listing { items, next })
    }

    /// Hands a listing over page by page, `most` items at most, while `take` wants more. Returns
    /// where the rest begins.
    pub fn pages<T: DeserializeOwned>(
        &self,
        path: &[&str],
        filter: &impl Serialize,
        mut most: usize,
        mut take: impl FnMut(Vec<T>) -> Result<bool>,
    ) -> Result<Option<Cursor>> {
        let mut query = serde_json::to_value(filter)?;
        query
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|_, value| !value.is_null()));
        loop {
            query["limit"] = most.min(limits::PAGE as usize).into();
            let Listing { items, next } =
                self.send(self.request(Method::GET, path).query(&query))?;
            most = most.saturating_sub(items.len());
            let wants_more = take(items)? && most > 0;
            match next {
                Some(next) if wants_more => query["after"] = String::from(next).into(),
                _ => return Ok(next),
            }
        }
    }
}
