//! Short grants, host keys and jump hosts.

use axum::extract::State;
use axum::http::StatusCode;
use keylist::protocol::{HostKeysReply, HostKeysRequest};
use keyvouch_api::ssh::{
    AcceptHostKeys, Ask, ChangeRoute, ChangeSshSettings, Granted, Host, HostFilter, Release,
    ShortGrant, SshSettings,
};
use keyvouch_api::{Listing, Paging};
use keyvouch_core::auth::actor::Actor;
use keyvouch_core::fleet::Member;
use keyvouch_core::ssh::ending::RemoveShortGrant;
use keyvouch_core::ssh::host_keys::TrustHostKeys;
use keyvouch_core::ssh::settings::{SetRoute, SetSshSettings};
use utoipa_axum::routes;

use super::{App, Created, Done, Reply, Routes, created};
use crate::extract::{Json, Path, Query};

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
    Ok(created(app.ask(&actor, body).await?))
}

/// End your short grants of fresh keys
#[utoipa::path(post, path = "/v1/short-grants/release", responses((status = 204)))]
async fn release(State(app): State<App>, actor: Actor, Json(body): Json<Release>) -> Done {
    app.run(&actor, body).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List a cluster's short grants that have not expired
#[utoipa::path(get, path = "/v1/clusters/{cluster}/short-grants", params(Paging), responses((status = 200, body = Listing<ShortGrant>)))]
async fn list_short_grants(
    State(app): State<App>,
    actor: Actor,
    Path(cluster): Path<String>,
    Query(paging): Query<Paging>,
) -> Reply<Listing<ShortGrant>> {
    Ok(Json(app.short_grants(&actor, &cluster, paging).await?))
}

/// Show a short grant
#[utoipa::path(get, path = "/v1/clusters/{cluster}/short-grants/{id}", responses((status = 200, body = ShortGrant)))]
async fn show_short_grant(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, id)): Path<(String, String)>,
) -> Reply<ShortGrant> {
    Ok(Json(app.short_grant(&actor, &cluster, &id).await?))
}

/// Remove a short grant
#[utoipa::path(delete, path = "/v1/clusters/{cluster}/short-grants/{id}", responses((status = 204)))]
async fn remove_short_grant(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, id)): Path<(String, String)>,
) -> Done {
    app.run(&actor, RemoveShortGrant(&cluster, &id)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List the addresses, host keys and jumps of the nodes that you have a role or grant for
#[utoipa::path(get, path = "/v1/hosts", params(HostFilter), responses((status = 200, body = Listing<Host>)))]
async fn list_hosts(
    State(app): State<App>,
    actor: Actor,
    Query(filter): Query<HostFilter>,
) -> Reply<Listing<Host>> {
    Ok(Json(app.hosts(&actor, filter).await?))
}

/// Show a cluster's jump, default account and attach template
#[utoipa::path(get, path = "/v1/clusters/{cluster}/ssh", responses((status = 200, body = SshSettings)))]
async fn show_ssh_settings(
    State(app): State<App>,
    actor: Actor,
    Path(cluster): Path<String>,
) -> Reply<SshSettings> {
    Ok(Json(app.ssh_settings(&actor, &cluster).await?))
}

/// Change a cluster's jump, default account and attach template
#[utoipa::path(patch, path = "/v1/clusters/{cluster}/ssh", responses((status = 200, body = SshSettings)))]
async fn change_ssh_settings(
    State(app): State<App>,
    actor: Actor,
    Path(cluster): Path<String>,
    Json(body): Json<ChangeSshSettings>,
) -> Reply<SshSettings> {
    Ok(Json(app.run(&actor, SetSshSettings(&cluster, body)).await?))
}

/// Change a node's address or jump
#[utoipa::path(patch, path = "/v1/clusters/{cluster}/nodes/{node}/ssh", responses((status = 200, body = Host)))]
async fn change_route(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, node)): Path<(String, String)>,
    Json(body): Json<ChangeRoute>,
) -> Reply<Host> {
    Ok(Json(app.run(&actor, SetRoute(&cluster, &node, body)).await?))
}

/// Accept the host keys that are held back for a node
#[utoipa::path(post, path = "/v1/clusters/{cluster}/nodes/{node}/host-keys", responses((status = 200, body = Host)))]
async fn accept_host_keys(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, node)): Path<(String, String)>,
    Json(body): Json<AcceptHostKeys>,
) -> Reply<Host> {
    Ok(Json(app.run(&actor, TrustHostKeys(&cluster, &node, body)).await?))
}

/// Report host keys
#[utoipa::path(post, path = "/v1/node/host-keys", responses((status = 200, body = HostKeysReply)))]
async fn node_host_keys(
    State(app): State<App>,
    member: Member,
    Json(body): Json<HostKeysRequest>,
) -> Reply<HostKeysReply> {
    Ok(Json(app.report_host_keys(&member, body).await?))
}
