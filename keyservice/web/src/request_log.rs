//! Middleware that finds each request's client address, gives it an id, logs it and counts it.
//! It also sends the warnings of the request's changes.

use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use ipnet::IpNet;
use keylist::Name;
use keyvouch_core::secret::Ids;
use keyvouch_core::warnings::Warnings;
use tracing::Instrument;

use crate::app::App;
use crate::extract::Peer;
use crate::problem::Refused;

pub async fn log_and_count(State(app): State<App>, mut request: Request, next: Next) -> Response {
    let address = set_client_address(&app, &mut request);
    let id = keyvouch_core::secret::id("q");
    let warnings = Warnings::default();
    request.extensions_mut().insert(warnings.clone());
    let started = Instant::now();
    let method = request.method().clone();
    let route = request.extensions().get::<MatchedPath>().cloned();

    let span = tracing::info_span!("request", request_id = %id);
    let mut response = next.run(request).instrument(span.clone()).await;
    let status = response.status();
    let took = started.elapsed();
    // Label metrics only with matched routes: a client could invent endless paths and methods.
    let route = route.as_ref().filter(|_| status != StatusCode::METHOD_NOT_ALLOWED);
    let (method, route) =
        route.map_or(("other", "other"), |route| (method.as_str(), route.as_str()));
    app.metrics.observe(
        [method, route].map(|label| label.to_owned().into()),
        status.as_u16(),
        took,
    );
    // Log only API calls, and skip node traffic, sign-ins and 4xx, which could flood the log.
    let is_routine = !route.starts_with("/v1/")
        || route.starts_with("/v1/node/")
        || route.starts_with("/v1/sso/requests")
        || matches!(route, "/v1/challenges" | "/v1/authority" | "/v1/sign-ins");
    if !is_routine && !status.is_client_error() {
        let address = address.map(tracing::field::display);
        let ms = took.as_millis() as u64;
        let status = status.as_u16();
        span.in_scope(|| tracing::info!(method, route, status, ms, address, "answered"));
    }
    set_id(&mut response, &id);
    for warning in warnings.all().into_iter().filter_map(|text| HeaderValue::try_from(text).ok()) {
        response.headers_mut().append(keyvouch_api::WARNING_HEADER, warning);
    }
    response
}

/// What [`log_and_count`] does, for a POST that does not go through the router. A span would cost
/// more than a node's wait does, so only a failure is logged with its id, after its cause.
pub async fn count<F: Future<Output = Result<Response, Refused>>>(
    app: &App,
    route: &'static str,
    mut request: Request,
    handler: impl FnOnce(Request) -> F,
) -> Response {
    static IDS: LazyLock<Ids> = LazyLock::new(Ids::random);
    static ANSWERED: AtomicUsize = AtomicUsize::new(0);
    set_client_address(app, &mut request);
    let started = Instant::now();
    let mut response = handler(request).await.into_response();
    let status = response.status();
    app.metrics.observe(["POST", route].map(Into::into), status.as_u16(), started.elapsed());
    let id = IDS.get("q", ANSWERED.fetch_add(1, Ordering::Relaxed));
    if status == StatusCode::INTERNAL_SERVER_ERROR {
        tracing::error!(request_id = %id, route, "failed");
    }
    set_id(&mut response, &id);
    response
}

fn set_id(response: &mut Response, id: &Name) {
    if let Ok(id) = HeaderValue::from_str(id.as_str()) {
        response.headers_mut().insert("x-request-id", id);
    }
}

fn set_client_address(app: &App, request: &mut Request) -> Option<IpAddr> {
    let Peer(peer) = *request.extensions().get()?;
    let address = client_address(peer, request.headers(), &app.trusted_proxies);
    if address != peer {
        request.extensions_mut().insert(Peer(address));
    }
    Some(address)
}

/// The client's address: the nearest hop that is not a trusted proxy. Earlier hops can be forged.
fn client_address(peer: IpAddr, headers: &HeaderMap, trusted: &[IpNet]) -> IpAddr {
    let values = headers.get_all("x-forwarded-for").into_iter();
    let mut hops = values.flat_map(|value| value.to_str().unwrap_or_default().split(',')).rev();
    let mut address = peer;
    while trusted.iter().any(|network| network.contains(&address))
        && let Some(hop) = hops.next().and_then(|hop| parse_hop(hop.trim()))
    {
        address = hop.to_canonical();
    }
    address
}

/// Some proxies add the client's port, and put an IPv6 address in brackets.
fn parse_hop(hop: &str) -> Option<IpAddr> {
    let bare = || hop.trim_matches(['[', ']']).parse().ok();
    hop.parse().ok().map(|address: SocketAddr| address.ip()).or_else(bare)
}
