//! The routes that nodes call. docs/reference/protocol.md describes them.

use axum::extract::Request;
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use keylist::protocol::{
    ChainReply, CredentialRequest, EnrollReply, EnrollRequest, LoginsRequest, PagesReply,
    PagesRequest, Report, SyncReply, SyncRequest, WaitReply, WaitRequest,
};
use keylist::scan::Scan;
use keyvouch_api::limits::SCAN_BODY;
use keyvouch_core::fleet::{AuthenticatedNode, JoinTokenBearer};

use super::*;

pub fn routes() -> Routes {
    routes![
        node_chain,
        node_enroll,
        node_sync,
        node_pages,
        node_wait,
        node_report,
        node_logins,
        node_credential,
        node_scan
    ]
}

/// Get the root's statements
#[utoipa::path(get, path = "/v1/node/chain", security(()), responses((status = 200, body = ChainReply)))]
async fn node_chain(State(app): State<App>) -> Json<ChainReply> {
    Json(app.chain())
}

/// Enrol, with a join token's secret as the bearer
#[utoipa::path(post, path = "/v1/node/enroll", responses((status = 200, body = EnrollReply)))]
async fn node_enroll(
    api: Api<JoinTokenBearer>,
    Json(body): Json<EnrollRequest>,
) -> Reply<EnrollReply> {
    Ok(Json(api.app.enroll(&api.caller, body).await?))
}

/// Get a signed head
#[utoipa::path(post, path = "/v1/node/sync", responses((status = 200, body = SyncReply)))]
async fn node_sync(
    api: Api<AuthenticatedNode>,
    Json(body): Json<SyncRequest>,
) -> Result<impl IntoResponse, Refused> {
    let reply = api.app.sync_as_json(&api.caller, body).await?;
    Ok(([(CONTENT_TYPE, HeaderValue::from_static("application/json"))], reply))
}

/// Get pages of the list
#[utoipa::path(post, path = "/v1/node/pages", responses((status = 200, body = PagesReply)))]
async fn node_pages(
    api: Api<AuthenticatedNode>,
    Json(body): Json<PagesRequest>,
) -> Reply<PagesReply> {
    Ok(Json(api.app.fleet.pages.get(&api.caller, body).await?))
}

/// Report, then wait for a change
#[utoipa::path(post, path = "/v1/node/wait", responses((status = 200, body = WaitReply)))]
async fn node_wait(api: Api<AuthenticatedNode>, Json(body): Json<WaitRequest>) -> Reply<WaitReply> {
    Ok(Json(api.app.fleet.wait(&api.caller, body).await?))
}

/// Report what is installed
#[utoipa::path(post, path = "/v1/node/report", responses((status = 204)))]
async fn node_report(api: Api<AuthenticatedNode>, Json(body): Json<Report>) -> Empty {
    no_content(api.app.fleet.report(&api.caller, &body).await)
}

/// Report logins
#[utoipa::path(post, path = "/v1/node/logins", responses((status = 204)))]
async fn node_logins(api: Api<AuthenticatedNode>, Json(body): Json<LoginsRequest>) -> Empty {
    no_content(api.app.record_logins(&api.caller, body).await)
}

/// Propose a credential, which replaces the present one at its first use
#[utoipa::path(post, path = "/v1/node/credential", responses((status = 204)))]
async fn node_credential(
    api: Api<AuthenticatedNode>,
    Json(body): Json<CredentialRequest>,
) -> Empty {
    no_content(api.app.propose_credential(&api.caller, body).await)
}

/// Report the keys that sshd would accept without the helper
#[utoipa::path(post, path = "/v1/node/scan", request_body = Scan, responses((status = 204)))]
async fn node_scan(api: Api<AuthenticatedNode>, request: Request) -> Empty {
    no_content(api.app.record_scan(&api.caller, Json::<_, SCAN_BODY>::read(request).await?).await)
}
