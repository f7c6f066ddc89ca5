//! The service over HTTP: routes that parse a request, call one operation and write its answer.

mod extract;
mod listener;
mod openapi;
mod problem;
mod routes;

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::ops::Deref;
use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};

pub use listener::serve;

use crate::limits;
use crate::ops::{Kind, Service};

/// The state of every route.
#[derive(Clone)]
struct App {
    service: Arc<Service>,
    failures: Arc<DefaultKeyedRateLimiter<IpAddr>>,
}

impl Deref for App {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.service
    }
}

fn router(service: Arc<Service>) -> Router {
    let quota =
        Quota::per_minute(NonZeroU32::new(limits::FAILURES_PER_MINUTE).unwrap_or(NonZeroU32::MIN));
    let (router, document) = routes::all().split_for_parts();
    let document = axum::body::Bytes::from(openapi::finish(document));
    router
        .route(
            "/openapi.json",
            get(async move || ([(CONTENT_TYPE, "application/json")], document.clone())),
        )
        .fallback(async || Kind::NotFound.because("there is no such route; see /openapi.json"))
        .method_not_allowed_fallback(async || {
            Kind::WrongMethod.because("this route does not take that method; see /openapi.json")
        })
        .with_state(App { service, failures: Arc::new(RateLimiter::keyed(quota)) })
}
