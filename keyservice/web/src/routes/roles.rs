//! Roles and API tokens.

use axum::extract::State;
use axum::http::StatusCode;
use keyvouch_api::bots::GiveToBot;
use keyvouch_api::roles::{
    AddRole, CreateToken, NewToken, RoleBinding, RotateToken, RotatedToken, Token, TokenAndMade,
};
use keyvouch_api::{Listing, Paging};
use keyvouch_core::auth::actor::Actor;
use keyvouch_core::roles::RemoveRole;
use keyvouch_core::tokens::{GiveTokenToBot, RemoveToken, ReplaceSecret};
use utoipa_axum::routes;

use super::{App, Created, Done, Reply, Routes, created, created_if};
use crate::extract::{Json, Path, Query};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_roles, add_role))
        .routes(routes!(show_role, remove_role))
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(show_token, give_token_to_bot, remove_token))
        .routes(routes!(rotate_token))
}

/// List the roles of people, groups and bots
#[utoipa::path(get, path = "/v1/roles", params(Paging), responses((status = 200, body = Listing<RoleBinding>)))]
async fn list_roles(
    State(app): State<App>,
    actor: Actor,
    Query(query): Query<Paging>,
) -> Reply<Listing<RoleBinding>> {
    Ok(Json(app.role_bindings(&actor, query).await?))
}

/// Give a person, a group or a bot a role
#[utoipa::path(post, path = "/v1/roles", responses(
    (status = 201, body = RoleBinding),
    (status = 200, body = RoleBinding, description = "It was there already."),
))]
async fn add_role(
    State(app): State<App>,
    actor: Actor,
    Json(body): Json<AddRole>,
) -> Created<RoleBinding> {
    let (value, is_new) = app.run(&actor, body).await?;
    Ok(created_if(is_new, value))
}

/// Show who holds a role
#[utoipa::path(get, path = "/v1/roles/{id}", responses((status = 200, body = RoleBinding)))]
async fn show_role(
    State(app): State<App>,
    actor: Actor,
    Path(id): Path<String>,
) -> Reply<RoleBinding> {
    Ok(Json(app.role_binding(&actor, &id).await?))
}

/// Take a role away
#[utoipa::path(delete, path = "/v1/roles/{id}", responses((status = 204)))]
async fn remove_role(State(app): State<App>, actor: Actor, Path(id): Path<String>) -> Done {
    app.run(&actor, RemoveRole(&id)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List API tokens
#[utoipa::path(get, path = "/v1/tokens", params(Paging), responses((status = 200, body = Listing<Token>)))]
async fn list_tokens(
    State(app): State<App>,
    actor: Actor,
    Query(query): Query<Paging>,
) -> Reply<Listing<Token>> {
    Ok(Json(app.tokens(&actor, query).await?))
}

/// Make an API token
#[utoipa::path(post, path = "/v1/tokens", responses((status = 201, body = NewToken)))]
async fn create_token(
    State(app): State<App>,
    actor: Actor,
    Json(body): Json<CreateToken>,
) -> Created<NewToken> {
    Ok(created(app.run(&actor, body).await?))
}

/// Show an API token, without its secret
#[utoipa::path(get, path = "/v1/tokens/{id}", responses((status = 200, body = TokenAndMade)))]
async fn show_token(
    State(app): State<App>,
    actor: Actor,
    Path(id): Path<String>,
) -> Reply<TokenAndMade> {
    Ok(Json(app.token(&actor, &id).await?))
}

/// Give an API token to a bot
#[utoipa::path(patch, path = "/v1/tokens/{id}", responses((status = 200, body = Token)))]
async fn give_token_to_bot(
    State(app): State<App>,
    actor: Actor,
    Path(id): Path<String>,
    Json(body): Json<GiveToBot>,
) -> Reply<Token> {
    Ok(Json(app.run(&actor, GiveTokenToBot(&id, body)).await?))
}

/// Replace an API token's secret
#[utoipa::path(post, path = "/v1/tokens/{id}/rotate", responses((status = 200, body = RotatedToken)))]
async fn rotate_token(
    State(app): State<App>,
    actor: Actor,
    Path(id): Path<String>,
    Json(body): Json<RotateToken>,
) -> Reply<RotatedToken> {
    Ok(Json(app.run(&actor, ReplaceSecret(&id, body)).await?))
}

/// End an API token, and the credentials that it made
#[utoipa::path(delete, path = "/v1/tokens/{id}", responses((status = 204)))]
async fn remove_token(State(app): State<App>, actor: Actor, Path(id): Path<String>) -> Done {
    app.run(&actor, RemoveToken(&id)).await?;
    Ok(StatusCode::NO_CONTENT)
}
