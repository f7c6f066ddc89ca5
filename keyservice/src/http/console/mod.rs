//! The web console.

use axum::Router;

use super::App;

pub fn pages(_: &App) -> Router<App> {
    Router::new()
}
