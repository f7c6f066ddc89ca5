//! REST routes for join tokens, with which machines enrol as nodes.

use keyvouch_api::bots::GiveToBot;
use keyvouch_api::join_tokens::{CreateJoinToken, JoinToken, NewJoinToken};
use keyvouch_core::join_tokens::{GiveJoinTokenToBot, MakeJoinToken, RemoveJoinToken};

use super::*;

pub fn routes() -> Routes {
    routes! {
        list_join_tokens, create_join_token, show_join_token, remove_join_token,
        give_join_token_to_bot
    }
}

/// List a cluster's join tokens
#[utoipa::path(get, path = "/v1/clusters/{cluster}/join-tokens", params(Paging), responses((status = 200, body = Listing<JoinToken>)))]
async fn list_join_tokens(
    api: Api,
    Path(cluster): Path<String>,
    Query(paging): Query<Paging>,
) -> Reply<Listing<JoinToken>> {
    Ok(Json(api.app.join_tokens(&api.caller, &cluster, paging).await?))
}

/// Make a token with which nodes enrol
#[utoipa::path(post, path = "/v1/clusters/{cluster}/join-tokens", responses((status = 201, body = NewJoinToken)))]
async fn create_join_token(
    api: Api,
    Path(cluster): Path<String>,
    Json(body): Json<CreateJoinToken>,
) -> Created<NewJoinToken> {
    Ok(created(api.run(MakeJoinToken(&cluster, body)).await?))
}

/// Show a join token, without its secret
#[utoipa::path(get, path = "/v1/clusters/{cluster}/join-tokens/{id}", responses((status = 200, body = JoinToken)))]
async fn show_join_token(
    api: Api,
    Path((cluster, id)): Path<(String, String)>,
) -> Reply<JoinToken> {
    Ok(Json(api.app.join_token(&api.caller, &cluster, &id).await?))
}

/// Withdraw a join token
#[utoipa::path(delete, path = "/v1/clusters/{cluster}/join-tokens/{id}", responses((status = 204)))]
async fn remove_join_token(api: Api, Path((cluster, id)): Path<(String, String)>) -> Empty {
    no_content(api.run(RemoveJoinToken(&cluster, &id)).await)
}

/// Give a join token to a bot
#[utoipa::path(patch, path = "/v1/clusters/{cluster}/join-tokens/{id}", responses((status = 200, body = JoinToken)))]
async fn give_join_token_to_bot(
    api: Api,
    Path((cluster, id)): Path<(String, String)>,
    Json(body): Json<GiveToBot>,
) -> Reply<JoinToken> {
    Ok(Json(api.run(GiveJoinTokenToBot(&cluster, &id, body)).await?))
}
