//! Short grants, host keys and jumps.

use axum::extract::State;
use keylist::protocol::{HostKeysReply, HostKeysRequest};
use utoipa_axum::routes;

use super::{App, Created, Done, Reply, Routes, created, done};
use crate::api::ssh::{
    AcceptHostKeys, Ask, ChangeRoute, ChangeSshSettings, Granted, Host, HostFilter, Release,
    ShortGrant, SshSettings,
};
use crate::api::{Listing, Paging};
use crate::http::extract::{Json, Path, Query};
use crate::ops::actor::Actor;
use crate::ops::fleet::Member;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(ask))
        .routes(routes!(release))
        .routes(routes!(list_short_grants))
        .routes(routes!(show_short_grant, remove_short_grant))
        .routes(routes!(list_hosts))
        .routes(routes!(show_ssh_settings, change_ssh_settings))
        .routes(routes!(change_route))
        .routes(routes!(accept_host_keys))
        .routes(routes!(node_host_keys))
}

/// Ask for short grants on nodes, and learn the way to each
#[utoipa::path(post, path = "/v1/short-grants", responses((status = 201, body = Granted)))]
async fn ask(State(app): State<App>, actor: Actor, Json(body): Json<Ask>) -> Created<Granted> {
    app.ask(&actor, body).await.map(created)
}

/// End your short grants of fresh keys
#[utoipa::path(post, path = "/v1/short-grants/release", responses((status = 204)))]
async fn release(State(app): State<App>, actor: Actor, Json(body): Json<Release>) -> Done {
    app.release(&actor, body).await.map(done)
}

/// List a cluster's short grants that have not expired
#[utoipa::path(get, path = "/v1/clusters/{cluster}/short-grants", params(Paging), responses((status = 200, body = Listing<ShortGrant>)))]
async fn list_short_grants(
    State(app): State<App>,
    actor: Actor,
    Path(cluster): Path<String>,
    Query(paging): Query<Paging>,
) -> Reply<Listing<ShortGrant>> {
    app.short_grants(&actor, &cluster, paging).await.map(Json)
}

/// Show a short grant
#[utoipa::path(get, path = "/v1/clusters/{cluster}/short-grants/{id}", responses((status = 200, body = ShortGrant)))]
async fn show_short_grant(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, id)): Path<(String, String)>,
) -> Reply<ShortGrant> {
    app.short_grant(&actor, &cluster, &id).await.map(Json)
}

/// Remove a short grant
#[utoipa::path(delete, path = "/v1/clusters/{cluster}/short-grants/{id}", responses((status = 204)))]
async fn remove_short_grant(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, id)): Path<(String, String)>,
) -> Done {
    app.remove_short_grant(&actor, &cluster, &id).await.map(done)
}

/// List the addresses, host keys and jumps of the nodes that you have a role or grant for
#[utoipa::path(get, path = "/v1/hosts", params(HostFilter), responses((status = 200, body = Listing<Host>)))]
async fn list_hosts(
    State(app): State<App>,
    actor: Actor,
    Query(filter): Query<HostFilter>,
) -> Reply<Listing<Host>> {
    app.hosts(&actor, filter).await.map(Json)
}

/// Show a cluster's jump, default account and attach template
#[utoipa::path(get, path = "/v1/clusters/{cluster}/ssh", responses((status = 200, body = SshSettings)))]
async fn show_ssh_settings(
    State(app): State<App>,
    actor: Actor,
    Path(cluster): Path<String>,
) -> Reply<SshSettings> {
    app.ssh_settings(&actor, &cluster).await.map(Json)
}

/// Change a cluster's jump, default account and attach template
#[utoipa::path(patch, path = "/v1/clusters/{cluster}/ssh", responses((status = 200, body = SshSettings)))]
async fn change_ssh_settings(
    State(app): State<App>,
    actor: Actor,
    Path(cluster): Path<String>,
    Json(body): Json<ChangeSshSettings>,
) -> Reply<SshSettings> {
    app.change_ssh_settings(&actor, &cluster, body).await.map(Json)
}

/// Change a node's address or jump
#[utoipa::path(patch, path = "/v1/clusters/{cluster}/nodes/{node}/ssh", responses((status = 200, body = Host)))]
async fn change_route(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, node)): Path<(String, String)>,
    Json(body): Json<ChangeRoute>,
) -> Reply<Host> {
    app.change_route(&actor, &cluster, &node, body).await.map(Json)
}

/// Accept the host keys that are held back for a node
#[utoipa::path(post, path = "/v1/clusters/{cluster}/nodes/{node}/host-keys", responses((status = 200, body = Host)))]
async fn accept_host_keys(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, node)): Path<(String, String)>,
    Json(body): Json<AcceptHostKeys>,
) -> Reply<Host> {
    app.accept_host_keys(&actor, &cluster, &node, body).await.map(Json)
}

/// Report host keys
#[utoipa::path(post, path = "/v1/node/host-keys", responses((status = 200, body = HostKeysReply)))]
async fn node_host_keys(
    State(app): State<App>,
    member: Member,
    Json(body): Json<HostKeysRequest>,
) -> Reply<HostKeysReply> {
    app.report_host_keys(&member, body).await.map(Json)
}
