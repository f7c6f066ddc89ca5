//! REST routes for grants to people, groups and bots.

use keyvouch_api::grants::{AddGrant, AddedGrant, ChangeGrant, GrantFilter, TeamGrant};
use keyvouch_core::grants::editing::EditGrant;
use keyvouch_core::grants::{GrantAccess, RemoveGrant};

use super::*;

pub fn routes() -> Routes {
    routes![list_grants, add_grant, show_grant, set_grant, remove_grant]
}

/// List a cluster's grants to people, groups and bots
#[utoipa::path(get, path = "/v1/clusters/{cluster}/grants", params(GrantFilter), responses((status = 200, body = Listing<TeamGrant>)))]
async fn list_grants(
    api: Api,
    Path(cluster): Path<String>,
    Query(query): Query<GrantFilter>,
) -> Reply<Listing<TeamGrant>> {
    Ok(Json(api.app.grants(&api.caller, &cluster, query).await?))
}

/// Let a person, a group or a bot into an account
#[utoipa::path(post, path = "/v1/clusters/{cluster}/grants", responses(
    (status = 201, body = AddedGrant),
    (status = 200, body = AddedGrant, description = "It was there already."),
))]
async fn add_grant(
    api: Api,
    Path(cluster): Path<String>,
    Json(body): Json<AddGrant>,
) -> Created<AddedGrant> {
    let added = api.run(GrantAccess(&cluster, body)).await?;
    Ok(created_if(added.created, added))
}

/// Show a grant
#[utoipa::path(get, path = "/v1/clusters/{cluster}/grants/{id}", responses((status = 200, body = TeamGrant)))]
async fn show_grant(api: Api, Path((cluster, id)): Path<(String, String)>) -> Reply<TeamGrant> {
    Ok(Json(api.app.grant(&api.caller, &cluster, &id).await?))
}

/// Change a grant's expiry, nodes, options or reason
#[utoipa::path(patch, path = "/v1/clusters/{cluster}/grants/{id}", responses((status = 200, body = Changed<TeamGrant>)))]
async fn set_grant(
    api: Api,
    Path((cluster, id)): Path<(String, String)>,
    Json(body): Json<ChangeGrant>,
) -> Reply<Changed<TeamGrant>> {
    Ok(Json(api.run(WithEffects(EditGrant(&cluster, &id, body))).await?))
}

/// Remove a grant
#[utoipa::path(delete, path = "/v1/clusters/{cluster}/grants/{id}", responses((status = 204)))]
async fn remove_grant(api: Api, Path((cluster, id)): Path<(String, String)>) -> Empty {
    no_content(api.run(RemoveGrant(&cluster, &id)).await)
}
