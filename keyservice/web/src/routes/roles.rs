//! REST routes for roles and API tokens.

use keyvouch_api::bots::GiveToBot;
use keyvouch_api::roles::{
    AddRole, CreateToken, NewToken, RoleBinding, RotateToken, RotatedToken, Token, TokenAndMade,
};
use keyvouch_core::roles::RemoveRole;
use keyvouch_core::tokens::{GiveTokenToBot, RemoveToken, ReplaceSecret};

use super::*;

pub fn routes() -> Routes {
    routes! {
        list_roles, add_role, show_role, remove_role, list_tokens, create_token, show_token,
        give_token_to_bot, rotate_token, remove_token
    }
}

/// List the roles of people, groups and bots
#[utoipa::path(get, path = "/v1/roles", params(Paging), responses((status = 200, body = Listing<RoleBinding>)))]
async fn list_roles(api: Api, Query(query): Query<Paging>) -> Reply<Listing<RoleBinding>> {
    Ok(Json(api.app.role_bindings(&api.caller, query).await?))
}

/// Give a person, a group or a bot a role, or move its expiry
#[utoipa::path(post, path = "/v1/roles", responses(
    (status = 201, body = Changed<RoleBinding>),
    (status = 200, body = Changed<RoleBinding>, description = "It was there already, or this is a dry run."),
))]
async fn add_role(api: Api, Json(body): Json<AddRole>) -> Created<Changed<RoleBinding>> {
    let is_real = body.dry_run != Some(true);
    let Changed { item: (item, is_new), effects } = api.run(WithEffects(body)).await?;
    Ok(created_if(is_real && is_new, Changed { item, effects }))
}

/// Show one assignment of a role to a person, a group or a bot
#[utoipa::path(get, path = "/v1/roles/{id}", responses((status = 200, body = RoleBinding)))]
async fn show_role(api: Api, Path(id): Path<String>) -> Reply<RoleBinding> {
    Ok(Json(api.app.role_binding(&api.caller, &id).await?))
}

/// Take a role away
#[utoipa::path(delete, path = "/v1/roles/{id}", responses((status = 204)))]
async fn remove_role(api: Api, Path(id): Path<String>) -> Empty {
    no_content(api.run(RemoveRole(&id)).await)
}

/// List API tokens
#[utoipa::path(get, path = "/v1/tokens", params(Paging), responses((status = 200, body = Listing<Token>)))]
async fn list_tokens(api: Api, Query(query): Query<Paging>) -> Reply<Listing<Token>> {
    Ok(Json(api.app.tokens(&api.caller, query).await?))
}

/// Make an API token
#[utoipa::path(post, path = "/v1/tokens", responses((status = 201, body = NewToken)))]
async fn create_token(api: Api, Json(body): Json<CreateToken>) -> Created<NewToken> {
    Ok(created(api.run(body).await?))
}

/// Show an API token, without its secret
#[utoipa::path(get, path = "/v1/tokens/{id}", responses((status = 200, body = TokenAndMade)))]
async fn show_token(api: Api, Path(id): Path<String>) -> Reply<TokenAndMade> {
    Ok(Json(api.app.token(&api.caller, &id).await?))
}

/// Give an API token to a bot
#[utoipa::path(patch, path = "/v1/tokens/{id}", responses((status = 200, body = Token)))]
async fn give_token_to_bot(
    api: Api,
    Path(id): Path<String>,
    Json(body): Json<GiveToBot>,
) -> Reply<Token> {
    Ok(Json(api.run(GiveTokenToBot(&id, body)).await?))
}

/// Replace an API token's secret
#[utoipa::path(post, path = "/v1/tokens/{id}/rotate", responses((status = 200, body = RotatedToken)))]
async fn rotate_token(
    api: Api,
    Path(id): Path<String>,
    Json(body): Json<RotateToken>,
) -> Reply<RotatedToken> {
    Ok(Json(api.run(ReplaceSecret(&id, body)).await?))
}

/// End an API token, and the credentials that it made
#[utoipa::path(delete, path = "/v1/tokens/{id}", responses((status = 204)))]
async fn remove_token(api: Api, Path(id): Path<String>) -> Empty {
    no_content(api.run(RemoveToken(&id)).await)
}
