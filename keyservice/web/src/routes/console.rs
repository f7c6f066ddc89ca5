//! The routes of `keyvouch console`.

use axum::extract::State;
use axum::http::StatusCode;
use keyvouch_api::console::ConsoleLink;
use keyvouch_core::auth::actor::Actor;
use keyvouch_core::sign_ins::browsers::{CloseAllConsoles, MakeConsoleLink};
use utoipa_axum::routes;

use super::{App, Created, Done, Routes, created};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(console_link, end_console_sign_ins))
}

/// Make a link that signs a browser in to the console as the caller, once and within a minute
#[utoipa::path(post, path = "/v1/console-sign-ins", responses((status = 201, body = ConsoleLink)))]
async fn console_link(State(app): State<App>, actor: Actor) -> Created<ConsoleLink> {
    let (secret, expires_at) = app.run(&actor, MakeConsoleLink).await?;
    Ok(created(ConsoleLink { path: format!("/console/link/{secret}"), expires_at }))
}

/// Sign out every browser that acts as the caller's token or sign-in
#[utoipa::path(delete, path = "/v1/console-sign-ins", responses((status = 204)))]
async fn end_console_sign_ins(State(app): State<App>, actor: Actor) -> Done {
    app.run(&actor, CloseAllConsoles).await?;
    Ok(StatusCode::NO_CONTENT)
}
