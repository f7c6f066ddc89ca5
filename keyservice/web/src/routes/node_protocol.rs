//! The routes that nodes call. docs/reference/protocol.md describes them.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::IntoResponse;
use keylist::protocol::{
    ChainReply, CredentialRequest, EnrollReply, EnrollRequest, LoginsRequest, PagesReply,
    PagesRequest, Report, SyncReply, SyncRequest, WaitReply, WaitRequest,
};
use keyvouch_core::fleet::Member;
use keyvouch_core::nodes::enrolment::JoinTokenBearer;
use utoipa_axum::routes;

use super::{App, Done, Json, Reply, Routes};
use crate::problem::Refused;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(node_chain))
        .routes(routes!(node_enroll))
        .routes(routes!(node_sync))
        .routes(routes!(node_pages))
        .routes(routes!(node_wait))
        .routes(routes!(node_report))
        .routes(routes!(node_logins))
        .routes(routes!(node_credential))
}

/// Get the root's statements
#[utoipa::path(get, path = "/v1/node/chain", security(()), responses((status = 200, body = ChainReply)))]
async fn node_chain(State(app): State<App>) -> Json<ChainReply> {
    Json(app.chain())
}

/// Enrol, with a join token's secret as the bearer
#[utoipa::path(post, path = "/v1/node/enroll", responses((status = 200, body = EnrollReply)))]
async fn node_enroll(
    State(app): State<App>,
    joiner: JoinTokenBearer,
    Json(body): Json<EnrollRequest>,
) -> Reply<EnrollReply> {
    Ok(Json(app.enroll(&joiner, body).await?))
}

/// Get a signed head
#[utoipa::path(post, path = "/v1/node/sync", responses((status = 200, body = SyncReply)))]
async fn node_sync(
    State(app): State<App>,
    member: Member,
    Json(body): Json<SyncRequest>,
) -> Result<impl IntoResponse, Refused> {
    let reply = app.sync_as_json(&member, body).await?;
    Ok(([(CONTENT_TYPE, HeaderValue::from_static("application/json"))], reply))
}

/// Get pages of the list
#[utoipa::path(post, path = "/v1/node/pages", responses((status = 200, body = PagesReply)))]
async fn node_pages(
    State(app): State<App>,
    member: Member,
    Json(body): Json<PagesRequest>,
) -> Reply<PagesReply> {
    Ok(Json(app.pages(&member, body).await?))
}

/// Report, then wait for a change
#[utoipa::path(post, path = "/v1/node/wait", responses((status = 200, body = WaitReply)))]
async fn node_wait(
    State(app): State<App>,
    member: Member,
    Json(body): Json<WaitRequest>,
) -> Reply<WaitReply> {
    Ok(Json(app.wait(&member, body).await?))
}

/// Report what is installed
#[utoipa::path(post, path = "/v1/node/report", responses((status = 204)))]
async fn node_report(State(app): State<App>, member: Member, Json(body): Json<Report>) -> Done {
    app.report(&member, &body).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Report logins
#[utoipa::path(post, path = "/v1/node/logins", responses((status = 204)))]
async fn node_logins(
    State(app): State<App>,
    member: Member,
    Json(body): Json<LoginsRequest>,
) -> Done {
    app.record_logins(&member, body).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Propose a credential, which replaces the present one at its first use
#[utoipa::path(post, path = "/v1/node/credential", responses((status = 204)))]
async fn node_credential(
    State(app): State<App>,
    member: Member,
    Json(body): Json<CredentialRequest>,
) -> Done {
    app.propose_credential(&member, body).await?;
    Ok(StatusCode::NO_CONTENT)
}
