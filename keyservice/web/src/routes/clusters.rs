//! Clusters.

use axum::extract::State;
use axum::http::StatusCode;
use keyvouch_api::clusters::{Cluster, ClusterSettings, Resume, Resumed};
use keyvouch_api::health::ClusterHealth;
use keyvouch_api::limits::REPLAY_BODY;
use keyvouch_api::{Force, Listing, Paging};
use keyvouch_core::auth::action::Action;
use keyvouch_core::auth::actor::Actor;
use keyvouch_core::clusters::{ChangeCluster, CreateCluster, RemoveCluster};
use keyvouch_core::recovery::ResumeCluster;
use utoipa_axum::routes;

use super::{App, Created, Done, Reply, Routes, created};
use crate::extract::{Json, Path, Query};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(cluster_health))
        .routes(routes!(list_clusters, create_cluster))
        .routes(routes!(show_cluster, change_cluster, remove_cluster))
        .routes(routes!(resume_cluster))
}

/// List clusters
#[utoipa::path(get, path = "/v1/clusters", params(Paging), responses((status = 200, body = Listing<Cluster>)))]
async fn list_clusters(
    State(app): State<App>,
    actor: Actor,
    Query(paging): Query<Paging>,
) -> Reply<Listing<Cluster>> {
    Ok(Json(app.clusters(&actor, paging).await?))
}

/// Create a cluster
#[utoipa::path(post, path = "/v1/clusters", responses((status = 201, body = Cluster)))]
async fn create_cluster(
    State(app): State<App>,
    actor: Actor,
    Json(body): Json<ClusterSettings>,
) -> Created<Cluster> {
    Ok(created(app.run(&actor, CreateCluster(body)).await?))
}

/// Show a cluster
#[utoipa::path(get, path = "/v1/clusters/{cluster}", responses((status = 200, body = Cluster)))]
async fn show_cluster(
    State(app): State<App>,
    actor: Actor,
    Path(cluster): Path<String>,
) -> Reply<Cluster> {
    Ok(Json(app.cluster(&actor, &cluster).await?))
}

/// Change a cluster's settings
#[utoipa::path(patch, path = "/v1/clusters/{cluster}", responses((status = 200, body = Cluster)))]
async fn change_cluster(
    State(app): State<App>,
    actor: Actor,
    Path(cluster): Path<String>,
    Json(body): Json<ClusterSettings>,
) -> Reply<Cluster> {
    Ok(Json(app.run(&actor, ChangeCluster(&cluster, body)).await?))
}

/// Remove a cluster that has no nodes
#[utoipa::path(delete, path = "/v1/clusters/{cluster}", params(Force), responses((status = 204)))]
async fn remove_cluster(
    State(app): State<App>,
    actor: Actor,
    Path(cluster): Path<String>,
    Query(query): Query<Force>,
) -> Done {
    app.run(&actor, RemoveCluster(&cluster, query.force == Some(true))).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Resume a cluster that was halted by a rollback
#[utoipa::path(post, path = "/v1/clusters/{cluster}/resume", request_body = Resume, responses((status = 200, body = Resumed)))]
async fn resume_cluster(
    State(app): State<App>,
    actor: Actor,
    Path(cluster): Path<String>,
    request: axum::extract::Request,
) -> Reply<Resumed> {
    // Authorize before reading such a large body.
    actor.authorize(Action::ResumeCluster(&cluster))?;
    let body = Json::<_, REPLAY_BODY>::read(request).await?;
    Ok(Json(app.run(&actor, ResumeCluster(&cluster, body)).await?))
}

/// Count a cluster's nodes by state, and list what needs attention
#[utoipa::path(get, path = "/v1/clusters/{cluster}/health", responses((status = 200, body = ClusterHealth)))]
async fn cluster_health(
    State(app): State<App>,
    actor: Actor,
    Path(cluster): Path<String>,
) -> Reply<ClusterHealth> {
    Ok(Json(app.health(&actor, &cluster).await?))
}
