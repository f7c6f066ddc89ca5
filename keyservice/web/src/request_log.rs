//! Middleware that finds each request's client address, gives it an id, logs it and counts it.
//! It also sends the warnings of the request's changes.

use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use ipnet::IpNet;
use keyvouch_core::warnings::Warnings;
use tracing::Instrument;

use crate::app::App;
use crate::extract::Peer;

pub async fn log_and_count(State(app): State<App>, mut request: Request, next: Next) -> Response {
    let peer = request.extensions().get::<Peer>().map(|peer| peer.0);
    let address = peer.map(|peer| client_address(peer, request.headers(), &app.trusted_proxies));
    address.map(|address| request.extensions_mut().insert(Peer(address)));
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
    app.metrics.observe(method, route, status.as_u16(), took);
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
    if let Ok(id) = HeaderValue::from_str(id.as_str()) {
        response.headers_mut().insert("x-request-id", id);
    }
    for warning in warnings.all().into_iter().filter_map(|text| HeaderValue::try_from(text).ok()) {
        response.headers_mut().append(keyvouch_api::WARNING_HEADER, warning);
    }
    response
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
