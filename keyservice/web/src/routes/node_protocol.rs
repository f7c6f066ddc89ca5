//! The routes that nodes call. docs/reference/protocol.md describes them.

use axum::extract::Request;
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::response::Response;
use keylist::protocol::{
    ChainReply, CredentialRequest, EnrollReply, EnrollRequest, LoginsRequest, PagesReply,
    PagesRequest, Report, SyncReply, SyncRequest, WaitReply, WaitRequest,
};
use keylist::scan::Scan;
use keyvouch_api::limits::{SCAN_BODY, SIGN_IN_BODY};
use keyvouch_core::error::Code;
use keyvouch_core::fleet::{AuthenticatedNode, Joiner};

use super::*;
use crate::extract::{authenticate, node_json};

fn json(text: String) -> Response {
    let mut response = Response::new(text.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// The listener calls [`sync`] and [`wait`] itself. They are listed here for the OpenAPI document.
pub fn routes() -> Routes {
    routes! {
        node_chain, node_enroll, node_sync, node_pages, node_wait, node_report, node_logins,
        node_credential, node_scan, node_leave
    }
}

/// Get the chain of statements signed by the root key, by which a node follows key rotations
#[utoipa::path(get, path = "/v1/node/chain", security(()), responses((status = 200, body = ChainReply)))]
async fn node_chain(State(app): State<App>) -> Json<ChainReply> {
    Json(app.chain())
}

/// Enrol a machine as a node, with a join token's secret or an issuer's token as the bearer token
#[utoipa::path(post, path = "/v1/node/enroll", responses((status = 200, body = EnrollReply)))]
async fn node_enroll(api: Api<Joiner>, Json(body): Json<EnrollRequest>) -> Reply<EnrollReply> {
    Ok(Json(api.app.enroll(&api.caller, body).await?))
}

/// Get the signed head of the cluster's latest list
#[utoipa::path(post, path = "/v1/node/sync", request_body = SyncRequest, responses((status = 200, body = SyncReply)))]
async fn node_sync(State(app): State<App>, request: Request) -> Result<Response, Refused> {
    sync(&app, request).await
}

pub async fn sync(app: &App, request: Request) -> Result<Response, Refused> {
    let (parts, body) = request.into_parts();
    let caller = match authenticate::<AuthenticatedNode>(app, &parts).await {
        Ok(caller) => caller,
        Err(error) => {
            // The database may have lost the node, which its last head would prove.
            if matches!(error.code, Code::Unauthenticated | Code::TooMany)
                && let Ok(SyncRequest { last_head: Some(head), .. }) =
                    Json::<_, SIGN_IN_BODY>::from_body(body).await
            {
                Box::pin(app.hear_unknown_node(&head)).await?;
            }
            return Err(error.into());
        }
    };
    let request = node_json::<SyncRequest>(body).await?;
    Ok(json(app.sync_as_json(&caller, request).await?))
}

/// Get pages of the cluster's list, by their digests
#[utoipa::path(post, path = "/v1/node/pages", responses((status = 200, body = PagesReply)))]
async fn node_pages(
    api: Api<AuthenticatedNode>,
    Json(body): Json<PagesRequest>,
) -> Reply<PagesReply> {
    Ok(Json(api.app.fleet.pages(&api.caller, body).await?))
}

/// Report the node's state, then wait until a change concerns it
#[utoipa::path(post, path = "/v1/node/wait", request_body = WaitRequest, responses((status = 200, body = WaitReply)))]
async fn node_wait(State(app): State<App>, request: Request) -> Result<Response, Refused> {
    wait(&app, request).await
}

pub async fn wait(app: &App, request: Request) -> Result<Response, Refused> {
    // Boxed, so that the request is freed before the wait begins.
    let (caller, request) = Box::pin(async move {
        let (parts, body) = request.into_parts();
        let caller = authenticate::<AuthenticatedNode>(app, &parts).await?;
        Ok::<_, Refused>((caller, node_json::<WaitRequest>(body).await?))
    })
    .await?;
    Ok(json(app.wait_as_json(&caller, request).await?))
}

/// Report which list the node has installed
#[utoipa::path(post, path = "/v1/node/report", responses((status = 204)))]
async fn node_report(api: Api<AuthenticatedNode>, Json(body): Json<Report>) -> Empty {
    no_content(api.app.fleet.report(&api.caller, body).await)
}

/// Report the SSH logins on the node
#[utoipa::path(post, path = "/v1/node/logins", responses((status = 204)))]
async fn node_logins(api: Api<AuthenticatedNode>, Json(body): Json<LoginsRequest>) -> Empty {
    no_content(api.app.record_logins(&api.caller, body).await)
}

/// Propose a new credential for the node. It replaces the current one when it is first used
#[utoipa::path(post, path = "/v1/node/credential", responses((status = 204)))]
async fn node_credential(
    api: Api<AuthenticatedNode>,
    Json(body): Json<CredentialRequest>,
) -> Empty {
    no_content(api.app.propose_credential(&api.caller, body).await)
}

/// Report the node's scan for stray keys, which bypass the helper
#[utoipa::path(post, path = "/v1/node/scan", request_body = Scan, responses((status = 204)))]
async fn node_scan(api: Api<AuthenticatedNode>, request: Request) -> Empty {
    no_content(api.app.record_scan(&api.caller, Json::<_, SCAN_BODY>::read(request).await?).await)
}

/// Say that this ephemeral node has dropped its list, and is being powered off
#[utoipa::path(post, path = "/v1/node/leave", responses((status = 204)))]
async fn node_leave(api: Api<AuthenticatedNode>) -> Empty {
    no_content(api.app.leave(&api.caller).await)
}
