//! Bots.

use axum::extract::State;
use axum::http::StatusCode;
use keyvouch_api::bots::{Bot, CreateBot};
use keyvouch_api::{Listing, Paging};
use keyvouch_core::auth::actor::Actor;
use keyvouch_core::bots::RemoveBot;
use utoipa_axum::routes;

use super::{App, Created, Done, Reply, Routes, created};
use crate::extract::{Json, Path, Query};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_bots, create_bot)).routes(routes!(show_bot, remove_bot))
}

/// List bots
#[utoipa::path(get, path = "/v1/bots", params(Paging), responses((status = 200, body = Listing<Bot>)))]
async fn list_bots(
    State(app): State<App>,
    actor: Actor,
    Query(query): Query<Paging>,
) -> Reply<Listing<Bot>> {
    Ok(Json(app.bots(&actor, query).await?))
}

/// Create a bot
#[utoipa::path(post, path = "/v1/bots", responses((status = 201, body = Bot)))]
async fn create_bot(
    State(app): State<App>,
    actor: Actor,
    Json(body): Json<CreateBot>,
) -> Created<Bot> {
    Ok(created(app.run(&actor, body).await?))
}

/// Show a bot, with its roles, grants and tokens
#[utoipa::path(get, path = "/v1/bots/{bot}", responses((status = 200, body = Bot)))]
async fn show_bot(State(app): State<App>, actor: Actor, Path(bot): Path<String>) -> Reply<Bot> {
    Ok(Json(app.bot(&actor, &bot).await?))
}

/// Remove a bot, with its roles, grants and tokens
#[utoipa::path(delete, path = "/v1/bots/{bot}", responses((status = 204)))]
async fn remove_bot(State(app): State<App>, actor: Actor, Path(bot): Path<String>) -> Done {
    app.run(&actor, RemoveBot(&bot)).await?;
    Ok(StatusCode::NO_CONTENT)
}
