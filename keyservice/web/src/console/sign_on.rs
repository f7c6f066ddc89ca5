//! Single sign-on in the browser: for the console itself, or on behalf of the command line.

use std::net::IpAddr;

use askama::Template;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Redirect, Response};
use keyvouch_api::sso::{CONFIRM_PATH, START_PATH};
use keyvouch_core::error::{Code, Error, Result};
use keyvouch_core::sign_ins::browsers::OpenConsole;
use keyvouch_core::sso::requests::Asking;
use keyvouch_core::sso::visits::{Callback, Returned, SignOnFor};

use super::field::{Field, Fields, attach_to_field};
use super::input::Input;
use super::request::{PageResult, error_page, layout, with_status};
use super::{paths, security, show};
use crate::app::App;
use crate::extract::Peer;

/// An error page would send someone who is not signed in to the sign-in form, and lose the cause.
fn shown(page: PageResult) -> Response {
    page.unwrap_or_else(|error| match error.code {
        Code::Unauthenticated => error_page(None, &Error { code: Code::Forbidden, ..error }),
        _ => error_page(None, &error),
    })
}

/// The provider returns only to one of the service's own URLs, so the cookie must be set there.
fn move_to_own_url(app: &App, request: &Request, path: &str) -> Option<Response> {
    let host = security::host(request.headers());
    let own = app.audience(host);
    let is_there =
        own.split('/').nth(2) == Some(host) || Input::of_query(request.uri()).has("moved");
    let query = request.uri().query().unwrap_or_default();
    (!is_there).then(|| Redirect::to(&format!("{own}{path}?moved=1&{query}")).into_response())
}

pub async fn start(State(app): State<App>, Peer(address): Peer, request: Request) -> Response {
    if let Some(moved) = move_to_own_url(&app, &request, START_PATH) {
        return moved;
    }
    let input = Input::of_query(request.uri());
    let audience = app.audience(security::host(request.headers()));
    let respond = async {
        let purpose = match input.text("request") {
            "" => SignOnFor::Console(paths::destination(input.text("to")).into()),
            id => {
                SignOnFor::Request(app.count_failure(address, app.asking_with_port(id).await)?.id)
            }
        };
        let departure = app.start_sign_on(audience, purpose).await?;
        Ok(security::with_visit_cookie(&departure.cookie, Redirect::to(&departure.url)))
    };
    shown(respond.await)
}

pub async fn callback(State(app): State<App>, Peer(address): Peer, request: Request) -> Response {
    let input = Input::of_query(request.uri());
    shown(take_back(&app, address, request.headers(), &input).await)
}

async fn take_back(app: &App, address: IpAddr, headers: &HeaderMap, input: &Input) -> PageResult {
    let [state, code, iss, error, error_description] =
        ["state", "code", "iss", "error", "error_description"].map(|name| input.text(name));
    let callback = Callback { state, code, iss, error, error_description };
    let response =
        match app.finish_sign_on(security::visit_cookie(headers), callback, address).await? {
            Returned::Console(new, path) => {
                let actor = app.authenticate(&new.token, address).await?;
                let (secret, _) = app.run(&actor, OpenConsole::Owning).await?;
                security::redirect_with(Some(secret), &path)
            }
            Returned::Request(Some(url)) => Redirect::to(&url).into_response(),
            Returned::Request(None) => layout(None, "Confirmed", ConfirmPage::Done)?,
        };
    Ok(security::with_visit_cookie("", response))
}

#[derive(Template)]
#[template(path = "sso_confirm.html")]
enum ConfirmPage {
    Code {
        fields: Fields,
    },
    /// `url` is the provider's. A form could not lead there, since forms may post only to the console.
    Question {
        asking: Asking,
        is_same_address: bool,
        url: String,
    },
    Done,
}

fn ask_for_code(input: &Input, refusal: Option<&Error>) -> PageResult {
    let code = Field::line("code", "Code").hint("As your terminal shows it.").required();
    let page = ConfirmPage::Code { fields: Fields::fill(vec![code], input, refusal) };
    with_status(refusal, layout(None, "Confirm a sign-in", page))
}

/// The code must be typed, so no link can carry it.
pub async fn open_code_form(State(app): State<App>, request: Request) -> Response {
    move_to_own_url(&app, &request, CONFIRM_PATH)
        .unwrap_or_else(|| shown(ask_for_code(&Input::default(), None)))
}

pub async fn submit_code(
    State(app): State<App>,
    Peer(address): Peer,
    request: Request,
) -> Response {
    shown(show_what_is_asking(&app, address, request).await)
}

async fn show_what_is_asking(app: &App, address: IpAddr, request: Request) -> Result<Response> {
    security::check_same_origin(app, request.headers())?;
    let audience = app.audience(security::host(request.headers()));
    let input = Input::read(app, request).await?;
    let asking = match app.count_failure(address, app.asking_with_code(input.text("code")).await) {
        Ok(asking) => asking,
        Err(error) => return ask_for_code(&input, Some(&attach_to_field("code", error))),
    };
    let departure = app.start_sign_on(audience, SignOnFor::Request(asking.id.clone())).await?;
    let is_same_address = asking.address == address.to_string();
    let page = ConfirmPage::Question { asking, is_same_address, url: departure.url };
    Ok(security::with_visit_cookie(&departure.cookie, layout(None, "Confirm a sign-in", page)?))
}
