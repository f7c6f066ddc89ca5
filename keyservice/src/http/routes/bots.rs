//! Bots.

use axum::extract::State;
use utoipa_axum::routes;

use super::{App, Created, Done, Reply, Routes, created, done};
use crate::api::bots::{Bot, CreateBot};
use crate::api::{Listing, Paging};
use crate::http::extract::{Json, Path, Query};
use crate::ops::actor::Actor;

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
    app.bots(&actor, query).await.map(Json)
}

/// Create a bot
#[utoipa::path(post, path = "/v1/bots", responses((status = 201, body = Bot)))]
async fn create_bot(
    State(app): State<App>,
    actor: Actor,
    Json(body): Json<CreateBot>,
) -> Created<Bot> {
    app.create_bot(&actor, body).await.map(created)
}

/// Show a bot, with its roles, grants and tokens
#[utoipa::path(get, path = "/v1/bots/{bot}", responses((status = 200, body = Bot)))]
async fn show_bot(State(app): State<App>, actor: Actor, Path(bot): Path<String>) -> Reply<Bot> {
    app.bot(&actor, &bot).await.map(Json)
}

/// Remove a bot, with its roles, grants and tokens
#[utoipa::path(delete, path = "/v1/bots/{bot}", responses((status = 204)))]
async fn remove_bot(State(app): State<App>, actor: Actor, Path(bot): Path<String>) -> Done {
    app.remove_bot(&actor, &bot).await.map(done)
}
