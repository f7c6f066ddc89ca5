//! Join tokens.

use axum::extract::State;
use utoipa_axum::routes;

use super::{App, Created, Done, Reply, Routes, created, done};
use crate::api::bots::GiveToBot;
use crate::api::join_tokens::{CreateJoinToken, JoinToken, NewJoinToken};
use crate::api::{Listing, Paging};
use crate::http::extract::{Json, Path, Query};
use crate::ops::actor::Actor;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_join_tokens, create_join_token)).routes(routes!(
        show_join_token,
        give_join_token_to_bot,
        remove_join_token
    ))
}

/// List a cluster's join tokens
#[utoipa::path(get, path = "/v1/clusters/{cluster}/join-tokens", params(Paging), responses((status = 200, body = Listing<JoinToken>)))]
async fn list_join_tokens(
    State(app): State<App>,
    actor: Actor,
    Path(cluster): Path<String>,
    Query(paging): Query<Paging>,
) -> Reply<Listing<JoinToken>> {
    app.join_tokens(&actor, &cluster, paging).await.map(Json)
}

/// Make a token with which nodes enrol
#[utoipa::path(post, path = "/v1/clusters/{cluster}/join-tokens", responses((status = 201, body = NewJoinToken)))]
async fn create_join_token(
    State(app): State<App>,
    actor: Actor,
    Path(cluster): Path<String>,
    Json(body): Json<CreateJoinToken>,
) -> Created<NewJoinToken> {
    app.create_join_token(&actor, &cluster, body).await.map(created)
}

/// Show a join token, without its secret
#[utoipa::path(get, path = "/v1/clusters/{cluster}/join-tokens/{id}", responses((status = 200, body = JoinToken)))]
async fn show_join_token(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, id)): Path<(String, String)>,
) -> Reply<JoinToken> {
    app.join_token(&actor, &cluster, &id).await.map(Json)
}

/// Withdraw a join token
#[utoipa::path(delete, path = "/v1/clusters/{cluster}/join-tokens/{id}", responses((status = 204)))]
async fn remove_join_token(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, id)): Path<(String, String)>,
) -> Done {
    app.remove_join_token(&actor, &cluster, &id).await.map(done)
}

/// Give a join token to a bot
#[utoipa::path(patch, path = "/v1/clusters/{cluster}/join-tokens/{id}", responses((status = 200, body = JoinToken)))]
async fn give_join_token_to_bot(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, id)): Path<(String, String)>,
    Json(body): Json<GiveToBot>,
) -> Reply<JoinToken> {
    app.give_join_token_to_bot(&actor, &cluster, &id, body).await.map(Json)
}
