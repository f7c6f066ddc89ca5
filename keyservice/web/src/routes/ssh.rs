//! REST routes for short grants, host keys and jump hosts.

use keylist::protocol::{HostKeysReply, HostKeysRequest};
use keyvouch_api::ssh::{
    AcceptHostKeys, Ask, ChangeRoute, ChangeSshSettings, Granted, Host, HostFilter, Release,
    ShortGrant, SshSettings,
};
use keyvouch_core::fleet::AuthenticatedNode;
use keyvouch_core::ssh::ending::RemoveShortGrant;
use keyvouch_core::ssh::host_keys::TrustHostKeys;
use keyvouch_core::ssh::settings::{SetRoute, SetSshSettings};

use super::*;

pub fn routes() -> Routes {
    routes! {
        ask, release, list_short_grants, show_short_grant, remove_short_grant, list_hosts,
        show_ssh_settings, change_ssh_settings, change_route, accept_host_keys, node_host_keys
    }
}

/// Request short grants on nodes, and get each node's address, host keys and jump hosts
#[utoipa::path(post, path = "/v1/short-grants", responses((status = 201, body = Granted)))]
async fn ask(api: Api, Json(body): Json<Ask>) -> Created<Granted> {
    Ok(created(api.app.ask(&api.caller, body).await?))
}

/// End your short grants for the given single-use keys before they expire
#[utoipa::path(post, path = "/v1/short-grants/release", responses((status = 204)))]
async fn release(api: Api, Json(body): Json<Release>) -> Empty {
    no_content(api.run(body).await)
}

/// List a cluster's short grants that have not expired
#[utoipa::path(get, path = "/v1/clusters/{cluster}/short-grants", params(Paging), responses((status = 200, body = Listing<ShortGrant>)))]
async fn list_short_grants(
    api: Api,
    Path(cluster): Path<String>,
    Query(paging): Query<Paging>,
) -> Reply<Listing<ShortGrant>> {
    Ok(Json(api.app.short_grants(&api.caller, &cluster, paging).await?))
}

/// Show a short grant
#[utoipa::path(get, path = "/v1/clusters/{cluster}/short-grants/{id}", responses((status = 200, body = ShortGrant)))]
async fn show_short_grant(
    api: Api,
    Path((cluster, id)): Path<(String, String)>,
) -> Reply<ShortGrant> {
    Ok(Json(api.app.short_grant(&api.caller, &cluster, &id).await?))
}

/// Remove a short grant
#[utoipa::path(delete, path = "/v1/clusters/{cluster}/short-grants/{id}", responses((status = 204)))]
async fn remove_short_grant(api: Api, Path((cluster, id)): Path<(String, String)>) -> Empty {
    no_content(api.run(RemoveShortGrant(&cluster, &id)).await)
}

/// List the addresses, host keys and jump hosts of the nodes that you have a role or grant for
#[utoipa::path(get, path = "/v1/hosts", params(HostFilter), responses((status = 200, body = Listing<Host>)))]
async fn list_hosts(api: Api, Query(filter): Query<HostFilter>) -> Reply<Listing<Host>> {
    Ok(Json(api.app.hosts(&api.caller, filter).await?))
}

/// Show a cluster's jump host, default account, and command for entering containers
#[utoipa::path(get, path = "/v1/clusters/{cluster}/ssh", responses((status = 200, body = SshSettings)))]
async fn show_ssh_settings(api: Api, Path(cluster): Path<String>) -> Reply<SshSettings> {
    Ok(Json(api.app.ssh_settings(&api.caller, &cluster).await?))
}

/// Change a cluster's jump host, default account, or command for entering containers
#[utoipa::path(patch, path = "/v1/clusters/{cluster}/ssh", responses((status = 200, body = SshSettings)))]
async fn change_ssh_settings(
    api: Api,
    Path(cluster): Path<String>,
    Json(body): Json<ChangeSshSettings>,
) -> Reply<SshSettings> {
    Ok(Json(api.run(SetSshSettings(&cluster, body)).await?))
}

/// Change a node's SSH address or jump host
#[utoipa::path(patch, path = "/v1/clusters/{cluster}/nodes/{node}/ssh", responses((status = 200, body = Host)))]
async fn change_route(
    api: Api,
    Path((cluster, node)): Path<(String, String)>,
    Json(body): Json<ChangeRoute>,
) -> Reply<Host> {
    Ok(Json(api.run(SetRoute(&cluster, &node, body)).await?))
}

/// Accept the host keys that a node has reported
#[utoipa::path(post, path = "/v1/clusters/{cluster}/nodes/{node}/host-keys", responses((status = 200, body = Host)))]
async fn accept_host_keys(
    api: Api,
    Path((cluster, node)): Path<(String, String)>,
    Json(body): Json<AcceptHostKeys>,
) -> Reply<Host> {
    Ok(Json(api.run(TrustHostKeys(&cluster, &node, body)).await?))
}

/// Report the node's SSH host keys
#[utoipa::path(post, path = "/v1/node/host-keys", responses((status = 200, body = HostKeysReply)))]
async fn node_host_keys(
    api: Api<AuthenticatedNode>,
    Json(body): Json<HostKeysRequest>,
) -> Reply<HostKeysReply> {
    Ok(Json(api.app.report_host_keys(&api.caller, body).await?))
}
