//! Grants to people and groups.

use axum::extract::State;
use axum::http::StatusCode;
use keyvouch_api::Listing;
use keyvouch_api::grants::{AddGrant, AddedGrant, GrantFilter, TeamGrant};
use keyvouch_core::auth::actor::Actor;
use keyvouch_core::grants::{GrantAccess, RemoveGrant};
use utoipa_axum::routes;

use super::{App, Created, Done, Reply, Routes, created_if};
use crate::extract::{Json, Path, Query};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_grants, add_grant)).routes(routes!(show_grant, remove_grant))
}

/// List a cluster's grants to people and groups
#[utoipa::path(get, path = "/v1/clusters/{cluster}/grants", params(GrantFilter), responses((status = 200, body = Listing<TeamGrant>)))]
async fn list_grants(
    State(app): State<App>,
    actor: Actor,
    Path(cluster): Path<String>,
    Query(query): Query<GrantFilter>,
) -> Reply<Listing<TeamGrant>> {
    Ok(Json(app.grants(&actor, &cluster, query).await?))
}

/// Let a person or a group into an account
#[utoipa::path(post, path = "/v1/clusters/{cluster}/grants", responses(
    (status = 201, body = AddedGrant),
    (status = 200, body = AddedGrant, description = "It was there already."),
))]
async fn add_grant(
    State(app): State<App>,
    actor: Actor,
    Path(cluster): Path<String>,
    Json(body): Json<AddGrant>,
) -> Created<AddedGrant> {
    let added = app.run(&actor, GrantAccess(&cluster, body)).await?;
    Ok(created_if(added.created, added))
}

/// Show a grant
#[utoipa::path(get, path = "/v1/clusters/{cluster}/grants/{id}", responses((status = 200, body = TeamGrant)))]
async fn show_grant(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, id)): Path<(String, String)>,
) -> Reply<TeamGrant> {
    Ok(Json(app.grant(&actor, &cluster, &id).await?))
}

/// Remove a grant
#[utoipa::path(delete, path = "/v1/clusters/{cluster}/grants/{id}", responses((status = 204)))]
async fn remove_grant(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, id)): Path<(String, String)>,
) -> Done {
    app.run(&actor, RemoveGrant(&cluster, &id)).await?;
    Ok(StatusCode::NO_CONTENT)
}
