//! REST routes for `keyvouch bootstrap`, and for new machines that boot with its config.

use axum::body::Bytes;
use keylist::bootstrap::{Rechecked, SignedBootstrap};
use keyvouch_api::bootstrap::{BootstrapQuery, NewBootstrap};
use keyvouch_api::join_tokens::CreateJoinToken;

use super::*;

pub fn routes() -> Routes {
    routes![create_bootstrap, download_helper, node_bootstrap]
}

/// Make a join token, and a signed bootstrap list of the break-glass grants for the token's labels
#[utoipa::path(post, path = "/v1/clusters/{cluster}/bootstrap", params(BootstrapQuery), responses((status = 201, body = NewBootstrap)))]
async fn create_bootstrap(
    api: Api,
    Path(cluster): Path<String>,
    Query(query): Query<BootstrapQuery>,
    Json(body): Json<CreateJoinToken>,
) -> Created<NewBootstrap> {
    Ok(created(api.app.create_bootstrap(&api.caller, &cluster, query, body).await?))
}

/// Download the keyvouch-helper or keyvouch-node binary that has this hash
#[utoipa::path(get, path = "/v1/helpers/{sha256}", security(()), responses((status = 200, body = String, content_type = "application/octet-stream")))]
async fn download_helper(
    State(app): State<App>,
    Path(sha256): Path<String>,
) -> Result<Bytes, Refused> {
    Ok(Bytes::from_owner(app.helper(&sha256).await?))
}

/// Sign a bootstrap list again, without the grants that have been revoked or removed since
#[utoipa::path(post, path = "/v1/node/bootstrap", security(()), responses((status = 200, body = Rechecked)))]
async fn node_bootstrap(
    State(app): State<App>,
    Json(body): Json<SignedBootstrap>,
) -> Reply<Rechecked> {
    Ok(Json(app.recheck_bootstrap(&body).await?))
}
