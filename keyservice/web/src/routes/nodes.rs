//! REST routes for nodes, their logins and their drift.

use keyvouch_api::drift::{DriftFilter, NodeDrift};
use keyvouch_api::logins::{Login, LoginFilter};
use keyvouch_api::nodes::{Node, NodeFilter, NodeRemoval, Relabel, RenameNode};
use keyvouch_core::nodes::RelabelNode;
use keyvouch_core::nodes::removal::RemoveNode;
use keyvouch_core::nodes::renaming::GiveNodeNewName;

use super::*;

pub fn routes() -> Routes {
    routes![list_nodes, show_node, relabel_node, rename_node, remove_node, list_logins, list_drift]
}

/// List a cluster's nodes
#[utoipa::path(get, path = "/v1/clusters/{cluster}/nodes", params(NodeFilter), responses((status = 200, body = Listing<Node>)))]
async fn list_nodes(
    api: Api,
    Path(cluster): Path<String>,
    Query(filter): Query<NodeFilter>,
) -> Reply<Listing<Node>> {
    Ok(Json(api.app.nodes(&api.caller, &cluster, filter).await?))
}

/// Show a node, by name or id
#[utoipa::path(get, path = "/v1/clusters/{cluster}/nodes/{node}", responses((status = 200, body = Node)))]
async fn show_node(api: Api, Path((cluster, node)): Path<(String, String)>) -> Reply<Node> {
    Ok(Json(api.app.node(&api.caller, &cluster, &node).await?))
}

/// Change a node's labels
#[utoipa::path(patch, path = "/v1/clusters/{cluster}/nodes/{node}", responses((status = 200, body = Changed<Node>)))]
async fn relabel_node(
    api: Api,
    Path((cluster, node)): Path<(String, String)>,
    Json(body): Json<Relabel>,
) -> Reply<Changed<Node>> {
    Ok(Json(api.run(WithEffects(RelabelNode(&cluster, &node, body))).await?))
}

/// Rename a node. The selectors and settings that name it follow
#[utoipa::path(post, path = "/v1/clusters/{cluster}/nodes/{node}/rename", responses((status = 200, body = Changed<Node>)))]
async fn rename_node(
    api: Api,
    Path((cluster, node)): Path<(String, String)>,
    Json(body): Json<RenameNode>,
) -> Reply<Changed<Node>> {
    Ok(Json(api.run(WithEffects(GiveNodeNewName(&cluster, &node, body))).await?))
}

/// Remove a node, which then admits break-glass keys only
#[utoipa::path(delete, path = "/v1/clusters/{cluster}/nodes/{node}", params(NodeRemoval), responses((status = 204)))]
async fn remove_node(
    api: Api,
    Path((cluster, node)): Path<(String, String)>,
    Query(removal): Query<NodeRemoval>,
) -> Empty {
    no_content(api.run(RemoveNode(&cluster, &node, removal)).await)
}

/// List the SSH logins that nodes have reported, newest first
#[utoipa::path(get, path = "/v1/logins", params(LoginFilter), responses((status = 200, body = PartialListing<Login>)))]
async fn list_logins(api: Api, Query(filter): Query<LoginFilter>) -> Reply<PartialListing<Login>> {
    Ok(Json(api.app.logins(&api.caller, filter).await?))
}

/// List each active node's stray keys, and whether its sshd asks the helper and reads the KRL
#[utoipa::path(get, path = "/v1/clusters/{cluster}/drift", params(DriftFilter), responses((status = 200, body = Listing<NodeDrift>)))]
async fn list_drift(
    api: Api,
    Path(cluster): Path<String>,
    Query(filter): Query<DriftFilter>,
) -> Reply<Listing<NodeDrift>> {
    Ok(Json(api.app.drift(&api.caller, &cluster, filter).await?))
}
