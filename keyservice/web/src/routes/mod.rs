//! Every route. The attribute on each handler is also its entry in the OpenAPI document.

mod answers;
mod bootstrap;
mod bots;
mod clusters;
mod console;
mod drift;
mod grants;
mod health;
mod join_tokens;
mod keys;
mod node_protocol;
mod nodes;
mod people;
mod revocations;
mod roles;
mod sign_ins;
mod ssh;

use axum::http::StatusCode;
use utoipa_axum::router::OpenApiRouter;

use crate::App;
use crate::extract::Json;
use crate::problem::Refused;

type Routes = OpenApiRouter<App>;
type Reply<T> = Result<Json<T>, Refused>;
type Created<T> = Result<(StatusCode, Json<T>), Refused>;
type Done = Result<StatusCode, Refused>;

pub fn all() -> Routes {
    let parts = [
        health::routes(),
        clusters::routes(),
        keys::routes(),
        revocations::routes(),
        join_tokens::routes(),
        bootstrap::routes(),
        nodes::routes(),
        drift::routes(),
        people::routes(),
        grants::routes(),
        roles::routes(),
        bots::routes(),
        sign_ins::routes(),
        console::routes(),
        answers::routes(),
        ssh::routes(),
        node_protocol::routes(),
    ];
    parts.into_iter().fold(Routes::new(), Routes::merge)
}

fn created<T>(value: T) -> (StatusCode, Json<T>) {
    created_if(true, value)
}

/// 201 for something new, and 200 for what was there already.
fn created_if<T>(is_new: bool, value: T) -> (StatusCode, Json<T>) {
    (if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(value))
}
