//! Join tokens.

use axum::extract::State;
use axum::http::StatusCode;
use keyvouch_api::bots::GiveToBot;
use keyvouch_api::join_tokens::{CreateJoinToken, JoinToken, NewJoinToken};
use keyvouch_api::{Listing, Paging};
use keyvouch_core::auth::actor::Actor;
use keyvouch_core::join_tokens::{GiveJoinTokenToBot, MakeJoinToken, RemoveJoinToken};
use utoipa_axum::routes;

use super::{App, Created, Done, Reply, Routes, created};
use crate::extract::{Json, Path, Query};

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
    Ok(Json(app.join_tokens(&actor, &cluster, paging).await?))
}

/// Make a token with which nodes enrol
#[utoipa::path(post, path = "/v1/clusters/{cluster}/join-tokens", responses((status = 201, body = NewJoinToken)))]
async fn create_join_token(
    State(app): State<App>,
    actor: Actor,
    Path(cluster): Path<String>,
    Json(body): Json<CreateJoinToken>,
) -> Created<NewJoinToken> {
    Ok(created(app.run(&actor, MakeJoinToken(&cluster, body)).await?))
}

/// Show a join token, without its secret
#[utoipa::path(get, path = "/v1/clusters/{cluster}/join-tokens/{id}", responses((status = 200, body = JoinToken)))]
async fn show_join_token(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, id)): Path<(String, String)>,
) -> Reply<JoinToken> {
    Ok(Json(app.join_token(&actor, &cluster, &id).await?))
}

/// Withdraw a join token
#[utoipa::path(delete, path = "/v1/clusters/{cluster}/join-tokens/{id}", responses((status = 204)))]
async fn remove_join_token(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, id)): Path<(String, String)>,
) -> Done {
    app.run(&actor, RemoveJoinToken(&cluster, &id)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Give a join token to a bot
#[utoipa::path(patch, path = "/v1/clusters/{cluster}/join-tokens/{id}", responses((status = 200, body = JoinToken)))]
async fn give_join_token_to_bot(
    State(app): State<App>,
    actor: Actor,
    Path((cluster, id)): Path<(String, String)>,
    Json(body): Json<GiveToBot>,
) -> Reply<JoinToken> {
    Ok(Json(app.run(&actor, GiveJoinTokenToBot(&cluster, &id, body)).await?))
}
