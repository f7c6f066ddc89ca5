//! Combines the REST routes, SCIM, the console and the OpenAPI document into one router.

use std::num::NonZeroU32;
use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use governor::{Quota, RateLimiter};
use ipnet::IpNet;
use keyvouch_api::limits;
use keyvouch_core::error::{Code, Error};
use keyvouch_core::service::Service;
use keyvouch_core::signing::tls::Certificates;

use crate::app::App;
use crate::problem::Refused;
use crate::routes::Routes;
use crate::{console, metrics, openapi, request_log, routes, scim};

pub struct ServerSettings {
    /// The server's TLS certificates, or `None` when a proxy terminates TLS.
    pub certificates: Option<Arc<Certificates>>,
    pub trusted_proxies: Vec<IpNet>,
}

pub fn app(service: Arc<Service>, settings: ServerSettings) -> App {
    let failures = NonZeroU32::new(limits::FAILURES_PER_MINUTE).unwrap_or(NonZeroU32::MIN);
    App {
        service,
        failures: Arc::new(RateLimiter::keyed(Quota::per_minute(failures))),
        metrics: Arc::new(metrics::Metrics::new(settings.certificates)),
        trusted_proxies: settings.trusted_proxies.into(),
    }
}

pub fn router(app: App) -> Router {
    let parts = [
        routes::health::routes(),
        routes::clusters::routes(),
        routes::keys::routes(),
        routes::revocations::routes(),
        routes::join_tokens::routes(),
        routes::bootstrap::routes(),
        routes::nodes::routes(),
        routes::people::routes(),
        routes::grants::routes(),
        routes::roles::routes(),
        routes::bots::routes(),
        routes::workloads::routes(),
        routes::approvals::routes(),
        routes::events::routes(),
        routes::sign_ins::routes(),
        routes::sso::routes(),
        routes::config::routes(),
        routes::access::routes(),
        routes::ssh::routes(),
        routes::node_protocol::routes(),
    ];
    let rest = parts.into_iter().fold(Routes::new(), Routes::merge);
    let (router, document) = rest.split_for_parts();
    let document = Arc::new(LazyLock::new(|| axum::body::Bytes::from(openapi::finish(document))));
    let refuse = |code, cause: &str| Refused(Error::new(code, cause).hint("see /openapi.json"));
    let openapi = get(async move || ([(CONTENT_TYPE, "application/json")], (**document).clone()));
    router
        .merge(console::pages())
        .nest("/scim/v2", scim::routes())
        .route("/openapi.json", openapi)
        .fallback(async move || refuse(Code::NotFound, "there is no such route"))
        .method_not_allowed_fallback(async move || {
            refuse(Code::WrongMethod, "this route does not take that method")
        })
        .layer(axum::middleware::from_fn_with_state(app.clone(), request_log::log_and_count))
        .with_state(app)
}
