//! The service over HTTP: routes that parse a request, call one operation and write its answer.

mod console;
mod extract;
mod listener;
mod metrics;
mod observe;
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
use ipnet::IpNet;
use keyvouch_api::limits;
use keyvouch_core::error::{Code, Error};
use keyvouch_core::service::Service;
use keyvouch_core::signing::tls::Certificates;

use crate::problem::Refused;

pub use listener::serve;

/// What stands between the service and its clients.
pub struct Front {
    /// None behind a proxy that ends TLS.
    pub certificates: Option<Arc<Certificates>>,
    pub trusted_proxies: Vec<IpNet>,
}

/// The state of every route.
#[derive(Clone)]
struct App {
    service: Arc<Service>,
    failures: Arc<DefaultKeyedRateLimiter<IpAddr>>,
    metrics: Arc<metrics::Metrics>,
    trusted_proxies: Arc<[IpNet]>,
}

impl Deref for App {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.service
    }
}

fn router(service: Arc<Service>, front: Front) -> Router {
    let quota =
        Quota::per_minute(NonZeroU32::new(limits::FAILURES_PER_MINUTE).unwrap_or(NonZeroU32::MIN));
    let (router, document) = routes::all().split_for_parts();
    let document = axum::body::Bytes::from(openapi::finish(document));
    let app = App {
        service,
        failures: Arc::new(RateLimiter::keyed(quota)),
        metrics: Arc::new(metrics::Metrics::new(front.certificates)),
        trusted_proxies: front.trusted_proxies.into(),
    };
    router
        .merge(console::pages())
        .route(
            "/openapi.json",
            get(async move || ([(CONTENT_TYPE, "application/json")], document.clone())),
        )
        .fallback(async || {
            Refused(Error::new(Code::NotFound, "there is no such route").hint("see /openapi.json"))
        })
        .method_not_allowed_fallback(async || {
            Refused(
                Error::new(Code::WrongMethod, "this route does not take that method")
                    .hint("see /openapi.json"),
            )
        })
        .layer(axum::middleware::from_fn_with_state(app.clone(), observe::observe))
        .with_state(app)
}
