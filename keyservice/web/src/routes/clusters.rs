//! REST routes for clusters.

use axum::extract::Request;
use keyvouch_api::Force;
use keyvouch_api::clusters::{Cluster, ClusterSettings, Resume, Resumed};
use keyvouch_api::health::ClusterHealth;
use keyvouch_api::limits::REPLAY_BODY;
use keyvouch_core::auth::Action;
use keyvouch_core::clusters::{ChangeCluster, CreateCluster, RemoveCluster};
use keyvouch_core::recovery::ResumeCluster;

use super::*;

pub fn routes() -> Routes {
    routes! {
        list_clusters, create_cluster, show_cluster, change_cluster, remove_cluster, resume_cluster,
        cluster_health
    }
}

/// List clusters
#[utoipa::path(get, path = "/v1/clusters", params(Paging), responses((status = 200, body = Listing<Cluster>)))]
async fn list_clusters(api: Api, Query(paging): Query<Paging>) -> Reply<Listing<Cluster>> {
    Ok(Json(api.app.clusters(&api.caller, paging).await?))
}

/// Create a cluster
#[utoipa::path(post, path = "/v1/clusters", responses((status = 201, body = Cluster)))]
async fn create_cluster(api: Api, Json(body): Json<ClusterSettings>) -> Created<Cluster> {
    Ok(created(api.run(CreateCluster(body)).await?))
}

/// Show a cluster
#[utoipa::path(get, path = "/v1/clusters/{cluster}", responses((status = 200, body = Cluster)))]
async fn show_cluster(api: Api, Path(cluster): Path<String>) -> Reply<Cluster> {
    Ok(Json(api.app.cluster(&api.caller, &cluster).await?))
}

/// Change a cluster's settings
#[utoipa::path(patch, path = "/v1/clusters/{cluster}", responses((status = 200, body = Cluster)))]
async fn change_cluster(
    api: Api,
    Path(cluster): Path<String>,
    Json(body): Json<ClusterSettings>,
) -> Reply<Cluster> {
    Ok(Json(api.run(ChangeCluster(&cluster, body)).await?))
}

/// Remove a cluster that has no nodes
#[utoipa::path(delete, path = "/v1/clusters/{cluster}", params(Force), responses((status = 204)))]
async fn remove_cluster(
    api: Api,
    Path(cluster): Path<String>,
    Query(query): Query<Force>,
) -> Empty {
    no_content(api.run(RemoveCluster(&cluster, query.force == Some(true))).await)
}

/// Resume a cluster that was halted by a rollback
#[utoipa::path(post, path = "/v1/clusters/{cluster}/resume", request_body = Resume, responses((status = 200, body = Resumed)))]
async fn resume_cluster(api: Api, Path(cluster): Path<String>, request: Request) -> Reply<Resumed> {
    // Authorize first, so that a caller without permission cannot make us read a large body.
    api.caller.authorize(Action::ResumeCluster(&cluster))?;
    let body = Json::<_, REPLAY_BODY>::read(request).await?;
    Ok(Json(api.run(ResumeCluster(&cluster, body)).await?))
}

/// Count a cluster's nodes by state, and list what needs attention
#[utoipa::path(get, path = "/v1/clusters/{cluster}/health", responses((status = 200, body = ClusterHealth)))]
async fn cluster_health(api: Api, Path(cluster): Path<String>) -> Reply<ClusterHealth> {
    Ok(Json(api.app.health(&api.caller, &cluster).await?))
}
