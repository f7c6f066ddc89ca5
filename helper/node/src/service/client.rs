//! The HTTP client: requests with deadlines and size limits, and failover between URLs.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use keylist::limits;
use keylist::protocol::{ChainReply, WaitReply, WaitRequest};
use keylist::trust::Trust;
use keyvouch_lookup::config::Config;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::tls::SharedTrust;
use super::{resolver, tls};

/// The timeout for requests that no login is waiting on.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for one URL before also trying the next.
const HEAD_START: Duration = Duration::from_millis(250);
/// How long to wait for a URL that has just announced a change before also trying the next. That
/// server is up but busy, so failing over would only add a handshake per node. If it does hang, a
/// revocation must still arrive within a second.
const BUSY_HEAD_START: Duration = Duration::from_millis(700);

pub struct ServiceClient {
    http: Client,
    config: Config,
    bearer: String,
    trust: SharedTrust,
    /// The index of the URL that answered last.
    preferred: AtomicUsize,
    /// Whether the last long poll announced a change, which means that every node is now syncing.
    is_busy: AtomicBool,
}

/// An HTTP error response. It is unsigned, so it never affects who can log in.
#[derive(Debug)]
pub struct ErrorResponse {
    origin: String,
    pub status: StatusCode,
    pub detail: Option<String>,
    is_halt: bool,
}

impl ErrorResponse {
    /// Whether the service has looked at the request, and its cluster is halted.
    pub fn is_halt(error: &anyhow::Error) -> bool {
        error.downcast_ref::<Self>().is_some_and(|response| response.is_halt)
    }
}

/// The cause comes first, since a table of nodes shows only the start.
impl std::fmt::Display for ErrorResponse {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { origin, status, .. } = self;
        match &self.detail {
            Some(detail) => write!(f, "{detail:.500} ({origin} answered {status})"),
            None => write!(f, "{origin} answered {status}"),
        }
    }
}

impl std::error::Error for ErrorResponse {}

impl ServiceClient {
    pub fn new(config: &Config, trust: Trust, bearer: &str) -> Result<Self> {
        let trust = SharedTrust(Arc::new(Mutex::new(trust)));
        let http = client(config, tls::verified(config, trust.clone())?)?;
        let config = config.clone();
        let bearer = bearer.to_owned();
        Ok(Self { http, config, bearer, trust, preferred: 0.into(), is_busy: false.into() })
    }

    pub fn trust(&self) -> MutexGuard<'_, Trust> {
        self.trust.lock()
    }

    fn urls(&self) -> Vec<String> {
        let mut urls = self.config.urls.clone();
        let trust = self.trust();
        urls.extend(trust.latest().urls.iter().filter(|u| !self.config.urls.contains(u)).cloned());
        let first = self.preferred.load(Ordering::Relaxed) % urls.len();
        urls.rotate_left(first);
        urls
    }

    pub fn url(&self) -> String {
        self.urls().swap_remove(0)
    }

    pub fn request_timeout(&self) -> Duration {
        TIMEOUT.max(self.config.timeout())
    }

    /// Runs `attempt` on each URL in turn and returns the first success. The next URL starts as
    /// soon as one fails or stalls, and a stalled attempt keeps running.
    pub async fn any<T, F>(&self, attempt: impl Fn(String) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let urls = self.urls();
        let first = self.preferred.load(Ordering::Relaxed);
        let count = urls.len();
        let head_start = if self.is_busy.swap(false, Ordering::Relaxed) {
            BUSY_HEAD_START
        } else {
            HEAD_START.min(self.config.timeout() / 2 / count as u32)
        };
        let mut waiting = urls.into_iter().enumerate();
        let mut running = FuturesUnordered::new();
        let mut errors = Vec::new();
        loop {
            if let Some((index, url)) = waiting.next() {
                let attempt = attempt(url.clone());
                let with_url = |error: anyhow::Error| match error.is::<ErrorResponse>() {
                    true => error,
                    false => error.context(url),
                };
                running.push(async move { (index, attempt.await.map_err(with_url)) });
            }
            let finished = tokio::select! {
                finished = running.next() => finished,
                () = tokio::time::sleep(head_start), if waiting.len() > 0 => continue,
            };
            match finished {
                Some((index, Ok(value))) => {
                    self.preferred.store((first + index) % count, Ordering::Relaxed);
                    return Ok(value);
                }
                Some((_, Err(error))) => errors.push(error),
                None => break,
            }
        }
        // Prefer an HTTP error to a connection error: it says more, and callers check for it.
        errors.sort_by_key(|error| error.is::<ErrorResponse>());
        let last = errors.pop().context("no URL is configured")?;
        Err(errors.iter().fold(last, |all, error| all.context(format!("{error:#}; and"))))
    }

    pub async fn call<R: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<R> {
        self.any(|url| self.post(url, path, body, self.request_timeout())).await
    }

    /// Long-polls the URL that answered last, allowing `grace` beyond the requested timeout.
    pub async fn wait(&self, request: &WaitRequest, grace: Duration) -> Result<WaitReply> {
        let timeout = Duration::from_millis(request.timeout_ms) + grace;
        let reply: WaitReply = self.post(self.url(), "wait", request, timeout).await?;
        self.is_busy.store(reply.changed, Ordering::Relaxed);
        Ok(reply)
    }

    pub async fn post<R: DeserializeOwned>(
        &self,
        url: String,
        path: &str,
        body: &impl Serialize,
        timeout: Duration,
    ) -> Result<R> {
        let body = serde_json::to_vec(body)?;
        let request = || {
            let request = self.http.post(endpoint(&url, path)).bearer_auth(&self.bearer);
            request.header(CONTENT_TYPE, "application/json").body(body.clone()).timeout(timeout)
        };
        match send(request()).await {
            Err(error) if tls::is_unknown_authority(&error) => {
                // The service may have replaced its TLS authority while this node was off, so
                // update the pins and try again.
                let followed = self.follow_chain(&url).await.unwrap_or(false);
                ensure!(followed, "its TLS certificate is not from the pinned authority");
                send(request()).await
            }
            other => other,
        }
    }

    /// Fetches new root statements, and returns whether there were any. TLS is not verified, which
    /// is safe because the statements are signed and public.
    async fn follow_chain(&self, url: &str) -> Result<bool> {
        let request = client(&self.config, tls::unverified()?)?.get(endpoint(url, "chain"));
        let reply: ChainReply = send(request.timeout(self.request_timeout())).await?;
        let mut trust = self.trust();
        let before = trust.latest().version;
        trust.extend(&reply.chain)?;
        Ok(trust.latest().version > before)
    }
}

fn endpoint(url: &str, path: &str) -> String {
    format!("{}/v1/node/{path}", url.trim_end_matches('/'))
}

fn client(config: &Config, tls: rustls::ClientConfig) -> Result<Client> {
    let mut builder = Client::builder()
        .tls_backend_preconfigured(tls)
        .dns_resolver(resolver::Resolver)
        .https_only(true)
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy();
    if let Some(proxy) = &config.proxy {
        builder = builder.proxy(reqwest::Proxy::all(proxy).ok().context("`proxy` is not a URL")?);
    }
    Ok(builder.build()?)
}

async fn send<R: DeserializeOwned>(request: RequestBuilder) -> Result<R> {
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    let status = response.status();
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        ensure!(body.len() + chunk.len() <= limits::REPLY, "the reply is too large");
        body.extend_from_slice(&chunk);
    }
    if !status.is_success() {
        let problem: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        return Err(ErrorResponse {
            origin: response.url().origin().ascii_serialization(),
            status,
            detail: problem["detail"].as_str().map(Into::into),
            is_halt: problem["code"] == "halted",
        }
        .into());
    }
    let json = if status == StatusCode::NO_CONTENT { b"null" } else { &body[..] };
    serde_json::from_slice(json).map_err(|_| anyhow!("the reply is not a keyvouch service's"))
}

/// Runs async work on this thread. On return it abandons any DNS lookup that is still hanging.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}
