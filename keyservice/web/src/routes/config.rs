//! REST routes for access as code.

use axum::extract::Request;
use keyvouch_api::config::{Apply, ConfigFilter, ExportedConfig, Plan};
use keyvouch_api::limits::CONFIG_BODY;
use keyvouch_core::auth::Action;

use super::*;

pub fn routes() -> Routes {
    routes![export_config, plan_config, apply_config]
}

/// Show the present state as a configuration
#[utoipa::path(get, path = "/v1/config", params(ConfigFilter), responses((status = 200, body = ExportedConfig)))]
async fn export_config(api: Api, Query(filter): Query<ConfigFilter>) -> Reply<ExportedConfig> {
    Ok(Json(api.app.export_config(&api.caller, filter).await?))
}

/// Say what applying a configuration would change, and who would gain and lose access
#[utoipa::path(post, path = "/v1/config/plan", request_body = Apply, responses((status = 200, body = Plan)))]
async fn plan_config(api: Api, request: Request) -> Reply<Plan> {
    // Authorize first, so that a caller without permission cannot make us read a large body.
    api.caller.authorize(Action::ViewAnyCluster)?;
    let body = Json::<_, CONFIG_BODY>::read(request).await?;
    Ok(Json(api.app.plan_config(&api.caller, &body).await?))
}

/// Apply a configuration, in one transaction
#[utoipa::path(post, path = "/v1/config/apply", request_body = Apply, responses((status = 200, body = Plan)))]
async fn apply_config(api: Api, request: Request) -> Reply<Plan> {
    api.caller.authorize(Action::OperateAnyCluster)?;
    let body = Json::<_, CONFIG_BODY>::read(request).await?;
    Ok(Json(api.app.apply_config(&api.caller, &body).await?))
}
