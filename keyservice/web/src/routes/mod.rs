//! The REST routes. The attribute on each handler is also its entry in the OpenAPI document.

/// Makes a router of these handlers, each at the method and path in its attribute.
macro_rules! routes {
    ($($handler:ident),+ $(,)?) => {
        Routes::new()$(.routes(utoipa_axum::routes!($handler)))+
    };
}

pub mod access;
pub mod approvals;
pub mod bootstrap;
pub mod bots;
pub mod clusters;
pub mod config;
pub mod events;
pub mod grants;
pub mod health;
pub mod join_tokens;
pub mod keys;
pub mod node_protocol;
pub mod nodes;
pub mod people;
pub mod revocations;
pub mod roles;
pub mod sign_ins;
pub mod ssh;
pub mod sso;
pub mod workloads;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::NoContent;
use keyvouch_api::effects::Changed;
use keyvouch_api::{Listing, Paging, PartialListing};
use keyvouch_core::access::effects::WithEffects;
use keyvouch_core::error::Result;
use utoipa_axum::router::OpenApiRouter;

use crate::app::App;
use crate::extract::{Api, Json, Path, Query};
use crate::problem::Refused;

pub type Routes = OpenApiRouter<App>;
type Reply<T> = Result<Json<T>, Refused>;
type Created<T> = Result<(StatusCode, Json<T>), Refused>;
type Empty = Result<NoContent, Refused>;

fn created<T>(value: T) -> (StatusCode, Json<T>) {
    (StatusCode::CREATED, Json(value))
}

/// Responds with 201 if the resource is new, and with 200 if it already existed.
fn created_if<T>(is_new: bool, value: T) -> (StatusCode, Json<T>) {
    (if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(value))
}

fn no_content<T>(result: Result<T>) -> Empty {
    result.map(|_| NoContent).map_err(Refused)
}
