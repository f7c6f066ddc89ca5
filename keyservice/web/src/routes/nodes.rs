//! Nodes, and the logins on them.

use axum::extract::State;
use axum::http::StatusCode;
use keyvouch_api::Listing;
use keyvouch_api::logins::{Login, LoginFilter};
use keyvouch_api::nodes::{Node, NodeFilter, Relabel};
use keyvouch_core::auth::actor::Actor;
use keyvouch_core::nodes::{RelabelNode, RemoveNode};
use utoipa_axum::routes;

use super::{App, Done, Reply, Routes};
use crate::extract::{Json, Path, Query};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_nodes))
        .routes(routes!(show_node, relabel_node, remove_node))
        .routes(routes!(list_logins))
}

/// List a cluster's nodes
#[utoipa::path(get, path = "/v1/clusters/{cluster}/nodes", params(NodeFilter), responses((status = 200, body = Listing<Node>)))]
async fn list_nodes(
    State(app): State<App>,
    actor: Actor,
    Path(cluster): Path<String>,
    Query(filter): Query<NodeFilter>,
) -> Reply<Listing<Node>> {
    Ok(Json(app.nodes(&actor, &cluster, filter).await?))
}

/// Show a node, by name or id
#[utoipa::path(get, path = "/v1/clusters/{cluster}/nodes/{node}", responses((status = 200, body = Node)))]
async fn show_node(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, node)): Path<(String, String)>,
) -> Reply<Node> {
    Ok(Json(app.node(&actor, &cluster, &node).await?))
}

/// Change a node's labels
#[utoipa::path(patch, path = "/v1/clusters/{cluster}/nodes/{node}", responses((status = 200, body = Node)))]
async fn relabel_node(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, node)): Path<(String, String)>,
    Json(body): Json<Relabel>,
) -> Reply<Node> {
    Ok(Json(app.run(&actor, RelabelNode(&cluster, &node, body)).await?))
}

/// Remove a node, which then admits break-glass keys only
#[utoipa::path(delete, path = "/v1/clusters/{cluster}/nodes/{node}", responses((status = 204)))]
async fn remove_node(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, node)): Path<(String, String)>,
) -> Done {
    app.run(&actor, RemoveNode(&cluster, &node)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List confirmed logins, newest first
#[utoipa::path(get, path = "/v1/logins", params(LoginFilter), responses((status = 200, body = Listing<Login>)))]
async fn list_logins(
    State(app): State<App>,
    actor: Actor,
    Query(filter): Query<LoginFilter>,
) -> Reply<Listing<Login>> {
    Ok(Json(app.logins(&actor, filter).await?))
}
