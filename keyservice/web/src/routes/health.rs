//! Health checks and metrics, which need no token.

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use keyvouch_api::Health;

use super::*;

pub fn routes() -> Routes {
    routes![alive, ready, metrics]
}

/// Check that the service's process is running
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, body = Health)))]
async fn alive() -> Json<Health> {
    Json(Health {
        status: "ok".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        warnings: Vec::new(),
    })
}

/// Check that this replica can serve nodes: its database is the writable one, and its keys are current
#[utoipa::path(get, path = "/readyz", security(()), responses((status = 200, body = Health)))]
async fn ready(State(app): State<App>) -> Reply<Health> {
    let warnings = app.check_ready().await?;
    Ok(Json(Health { warnings, ..alive().await.0 }))
}

/// Get Prometheus metrics, which contain no names of clusters, nodes or people
#[utoipa::path(get, path = "/metrics", security(()), responses((status = 200, body = String, content_type = "application/openmetrics-text")))]
async fn metrics(State(app): State<App>) -> impl IntoResponse {
    let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(CONTENT_TYPE, content_type)], app.metrics.render(&app).await)
}
