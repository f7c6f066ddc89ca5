//! Routes that receive nodes' scans and list the drift that they found.

use axum::extract::State;
use axum::http::StatusCode;
use keylist::scan::Scan;
use keyvouch_api::Listing;
use keyvouch_api::drift::{DriftFilter, NodeDrift};
use keyvouch_api::limits::SCAN_BODY;
use keyvouch_core::auth::actor::Actor;
use keyvouch_core::fleet::Member;
use utoipa_axum::routes;

use super::{App, Done, Reply, Routes};
use crate::extract::{Json, Path, Query};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(node_scan)).routes(routes!(list_drift))
}

/// Report the keys that sshd would accept without the helper
#[utoipa::path(post, path = "/v1/node/scan", request_body = Scan, responses((status = 204)))]
async fn node_scan(
    State(app): State<App>,
    member: Member,
    request: axum::extract::Request,
) -> Done {
    app.record_scan(&member, Json::<_, SCAN_BODY>::read(request).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List each active node's stray keys, and how its sshd is wired
#[utoipa::path(get, path = "/v1/clusters/{cluster}/drift", params(DriftFilter), responses((status = 200, body = Listing<NodeDrift>)))]
async fn list_drift(
    State(app): State<App>,
    actor: Actor,
    Path(cluster): Path<String>,
    Query(filter): Query<DriftFilter>,
) -> Reply<Listing<NodeDrift>> {
    Ok(Json(app.drift(&actor, &cluster, filter).await?))
}
