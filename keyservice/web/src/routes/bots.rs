//! REST routes for bots, the identities of programs.

use keyvouch_api::bots::{Bot, CreateBot};
use keyvouch_core::bots::RemoveBot;

use super::*;

pub fn routes() -> Routes {
    routes![list_bots, create_bot, show_bot, remove_bot]
}

/// List bots
#[utoipa::path(get, path = "/v1/bots", params(Paging), responses((status = 200, body = Listing<Bot>)))]
async fn list_bots(api: Api, Query(query): Query<Paging>) -> Reply<Listing<Bot>> {
    Ok(Json(api.app.bots(&api.caller, query).await?))
}

/// Create a bot
#[utoipa::path(post, path = "/v1/bots", responses((status = 201, body = Bot)))]
async fn create_bot(api: Api, Json(body): Json<CreateBot>) -> Created<Bot> {
    Ok(created(api.run(body).await?))
}

/// Show a bot, with its roles, grants and tokens
#[utoipa::path(get, path = "/v1/bots/{bot}", responses((status = 200, body = Bot)))]
async fn show_bot(api: Api, Path(bot): Path<String>) -> Reply<Bot> {
    Ok(Json(api.app.bot(&api.caller, &bot).await?))
}

/// Remove a bot, with its roles, grants and tokens
#[utoipa::path(delete, path = "/v1/bots/{bot}", responses((status = 204)))]
async fn remove_bot(api: Api, Path(bot): Path<String>) -> Empty {
    no_content(api.run(RemoveBot(&bot)).await)
}
