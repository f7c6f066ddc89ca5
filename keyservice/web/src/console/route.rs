//! Turns a page's handler into a route, which only a signed-in user reaches.

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Redirect};
use axum::routing::{MethodFilter, MethodRouter, on};
use keyvouch_core::error::{Code, Error};

use super::request::{ConsoleRequest, PageResult, error_page};
use super::{done, paths};
use crate::app::App;

/// The future that a page's async handler returns.
pub trait PageFuture: Future<Output = PageResult> + Send + 'static {}

impl<F: Future<Output = PageResult> + Send + 'static> PageFuture for F {}

pub fn page<F: PageFuture>(handler: fn(ConsoleRequest) -> F) -> MethodRouter<App> {
    route(MethodFilter::GET, handler)
}

/// A POST route. The handler runs only if the form passes the CSRF checks.
pub fn posted<F: PageFuture>(handler: fn(ConsoleRequest) -> F) -> MethodRouter<App> {
    route(MethodFilter::POST, handler)
}

fn route<F: PageFuture>(
    method: MethodFilter,
    handler: fn(ConsoleRequest) -> F,
) -> MethodRouter<App> {
    on(method, move |State(app): State<App>, request: Request| async move {
        let (parts, body) = request.into_parts();
        let authenticated = ConsoleRequest::authenticate(&app, &parts).await;
        let request = Request::from_parts(parts, body);
        let mut req = match authenticated {
            Ok(req) => req,
            Err(Error { code: Code::Unauthenticated, .. }) if method == MethodFilter::GET => {
                return Redirect::to(&paths::sign_in(request.uri().path())).into_response();
            }
            Err(Error { code: Code::Unauthenticated, .. }) => {
                let answer = done::after_sign_in(&app, request).await;
                return answer.unwrap_or_else(|error| error_page(None, &error));
            }
            Err(error) => return error_page(None, &error),
        };
        let answer = match req.read(request).await {
            Ok(()) => handler(req.clone()).await,
            Err(error) => Err(error),
        };
        answer.unwrap_or_else(|error| error_page(Some(&req), &error))
    })
}
