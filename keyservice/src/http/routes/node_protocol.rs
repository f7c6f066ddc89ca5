//! What nodes call, as docs/protocol.md describes it.

use axum::extract::State;
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use keylist::protocol::{
    ChainReply, CredentialRequest, EnrollReply, EnrollRequest, LoginsRequest, PagesReply,
    PagesRequest, Report, SyncReply, SyncRequest, WaitReply, WaitRequest,
};
use utoipa_axum::routes;

use super::{App, Done, Json, Reply, Routes, done};
use crate::ops::Result;
use crate::ops::enrolment::Joiner;
use crate::ops::fleet::Member;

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
    joiner: Joiner,
    Json(body): Json<EnrollRequest>,
) -> Reply<EnrollReply> {
    app.enroll(&joiner, body).await.map(Json)
}

/// Get a signed head
#[utoipa::path(post, path = "/v1/node/sync", responses((status = 200, body = SyncReply)))]
async fn node_sync(
    State(app): State<App>,
    member: Member,
    Json(body): Json<SyncRequest>,
) -> Result<impl IntoResponse> {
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
    app.pages(&member, body).await.map(Json)
}

/// Report, then wait for a change
#[utoipa::path(post, path = "/v1/node/wait", responses((status = 200, body = WaitReply)))]
async fn node_wait(
    State(app): State<App>,
    member: Member,
    Json(body): Json<WaitRequest>,
) -> Reply<WaitReply> {
    app.wait(&member, body).await.map(Json)
}

/// Report what is installed
#[utoipa::path(post, path = "/v1/node/report", responses((status = 204)))]
async fn node_report(State(app): State<App>, member: Member, Json(body): Json<Report>) -> Done {
    app.report(&member, &body).await.map(done)
}

/// Report logins
#[utoipa::path(post, path = "/v1/node/logins", responses((status = 204)))]
async fn node_logins(
    State(app): State<App>,
    member: Member,
    Json(body): Json<LoginsRequest>,
) -> Done {
    app.record_logins(&member, body).await.map(done)
}

/// Propose a credential, which replaces the present one at its first use
#[utoipa::path(post, path = "/v1/node/credential", responses((status = 204)))]
async fn node_credential(
    State(app): State<App>,
    member: Member,
    Json(body): Json<CredentialRequest>,
) -> Done {
    app.propose_credential(&member, body).await.map(done)
}
