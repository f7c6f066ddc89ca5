//! The routes of `keyvouch bootstrap`, and of the machines that boot from what it prints.

use axum::body::Bytes;
use axum::extract::State;
use keylist::bootstrap::{Rechecked, SignedBootstrap};
use keyvouch_api::bootstrap::NewBootstrap;
use keyvouch_api::join_tokens::CreateJoinToken;
use keyvouch_core::auth::actor::Actor;
use utoipa_axum::routes;

use super::{App, Created, Reply, Routes, created};
use crate::extract::{Json, Path};
use crate::problem::Refused;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_bootstrap))
        .routes(routes!(download_helper))
        .routes(routes!(node_bootstrap))
}

/// Make a join token, with a signed list of the break-glass keys for its labels
#[utoipa::path(post, path = "/v1/clusters/{cluster}/bootstrap", responses((status = 201, body = NewBootstrap)))]
async fn create_bootstrap(
    State(app): State<App>,
    actor: Actor,
    Path(cluster): Path<String>,
    Json(body): Json<CreateJoinToken>,
) -> Created<NewBootstrap> {
    Ok(created(app.create_bootstrap(&actor, &cluster, body).await?))
}

/// Download the keyvouch-helper binary that has this hash
#[utoipa::path(get, path = "/v1/helpers/{sha256}", security(()), responses((status = 200, body = String, content_type = "application/octet-stream")))]
async fn download_helper(
    State(app): State<App>,
    Path(sha256): Path<String>,
) -> Result<Bytes, Refused> {
    Ok(Bytes::from_owner(app.helper(&sha256).await?))
}

/// Get a bootstrap list back without what has been revoked or removed since
#[utoipa::path(post, path = "/v1/node/bootstrap", security(()), responses((status = 200, body = Rechecked)))]
async fn node_bootstrap(
    State(app): State<App>,
    Json(body): Json<SignedBootstrap>,
) -> Reply<Rechecked> {
    Ok(Json(app.recheck_bootstrap(&body).await?))
}
