//! Grants to people and groups.

use axum::extract::State;
use utoipa_axum::routes;

use super::{App, Created, Done, Reply, Routes, created_if, done};
use crate::api::Listing;
use crate::api::grants::{AddGrant, AddedGrant, GrantFilter, TeamGrant};
use crate::http::extract::{Json, Path, Query};
use crate::ops::actor::Actor;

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
    app.grants(&actor, &cluster, query).await.map(Json)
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
    app.add_grant(&actor, &cluster, body).await.map(|added| created_if(added.created, added))
}

/// Show a grant
#[utoipa::path(get, path = "/v1/clusters/{cluster}/grants/{id}", responses((status = 200, body = TeamGrant)))]
async fn show_grant(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, id)): Path<(String, String)>,
) -> Reply<TeamGrant> {
    app.grant(&actor, &cluster, &id).await.map(Json)
}

/// Remove a grant
#[utoipa::path(delete, path = "/v1/clusters/{cluster}/grants/{id}", responses((status = 204)))]
async fn remove_grant(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, id)): Path<(String, String)>,
) -> Done {
    app.remove_grant(&actor, &cluster, &id).await.map(done)
}
