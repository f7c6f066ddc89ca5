//! Probes, which need no token.

use axum::extract::State;
use utoipa_axum::routes;

use super::{App, Json, Reply, Routes};
use crate::api::Health;
use crate::ops::Kind;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(alive)).routes(routes!(ready))
}

/// Whether the process runs
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, body = Health)))]
async fn alive() -> Json<Health> {
    Json(Health { status: "ok".into(), version: env!("CARGO_PKG_VERSION").into() })
}

/// Whether the database answers
#[utoipa::path(get, path = "/readyz", security(()), responses((status = 200, body = Health)))]
async fn ready(State(app): State<App>) -> Reply<Health> {
    if !app.is_ready().await {
        return Err(
            Kind::Unavailable.because("the database does not answer; see the service's log")
        );
    }
    Ok(alive().await)
}
