//! Signing in and out: by a link, a token, an invitation, or a registered key.

use std::net::IpAddr;
use std::time::Duration;

use askama::Template;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use keylist::{Digest, Fingerprint, PersonName};
use keyvouch_api::sign_ins::{REGISTER, SIGN_IN, SignIn};
use keyvouch_core::auth::Actor;
use keyvouch_core::error::{Code, Error, Result};
use keyvouch_core::sent_forms::nonce;
use keyvouch_core::sign_ins::browsers::{CloseConsole, ConsoleSecret, OpenConsole};

use super::field::{Control, Field, Fields, attach_to_field};
use super::input::Input;
use super::key_proof::KeyChallenge;
use super::request::{ConsoleRequest, PageResult, error_page, layout, redirect, with_status};
use super::{key_proof, paths, security, show};
use crate::app::App;
use crate::extract::{Path, Peer};

/// For this long, a proof that is sent again gets the cookie again.
const SECOND_CLICK: Duration = Duration::from_secs(30);

/// Signs in with a one-time link. Always redirects, so that the secret leaves the address bar.
pub async fn follow_link(
    State(app): State<App>,
    Peer(address): Peer,
    Path(link): Path<String>,
    method: Method,
    headers: HeaderMap,
) -> Response {
    let redirect = |why| Redirect::to(&format!("{}?link={why}", paths::SIGN_IN)).into_response();
    // Refuse links from other sites, which could sign the user in as an attacker unnoticed.
    if method != Method::GET || security::check_same_origin(&app, &headers).is_err() {
        return redirect("foreign");
    }
    match app.count_failure(address, app.follow_console_link(&link, address).await) {
        Ok(secret) => {
            // The link may be someone else's, so warn if it changes who is signed in.
            let who = async |secret: Option<&ConsoleSecret>| {
                Some(show::actor(&app.console_actor(secret?, address).await.ok()?.name).to_owned())
            };
            let before = who(security::cookie(&headers).as_ref()).await;
            let is_switch = before.is_some() && before != who(Some(&secret)).await;
            let path = if is_switch { "/console?switched=1" } else { paths::HOME };
            security::redirect_with(Some(secret), path)
        }
        Err(Error { code: Code::Unauthenticated | Code::TooMany, .. }) => redirect("spent"),
        Err(_) => redirect("failed"),
    }
}

pub async fn sign_out(req: ConsoleRequest) -> PageResult {
    req.run(CloseConsole(&req.secret)).await?;
    Ok(security::redirect_with(None, paths::SIGN_IN))
}

pub async fn open(State(app): State<App>, Peer(address): Peer, request: Request) -> Response {
    let sign_in = SignInRequest::new(app, address, request.headers(), request.uri()).await;
    let input = Input::of_query(request.uri());
    let notice = match input.text("link") {
        "spent" => Some("That link was used already, or is over a minute old."),
        "failed" => Some("The service could not check that link. See its log."),
        "foreign" => {
            Some("That link was opened from another site. Paste it into the address bar instead.")
        }
        _ => None,
    };
    let page = match input.text("with") {
        "key" => sign_in.ask_for_proof(None, None),
        _ => sign_in.ask_for_token(notice, None),
    };
    page.unwrap_or_else(|error| error_page(None, &error))
}

pub async fn submit(State(app): State<App>, Peer(address): Peer, request: Request) -> Response {
    let respond = async {
        security::check_same_origin(&app, request.headers())?;
        let mut sign_in = SignInRequest::new(app, address, request.headers(), request.uri()).await;
        sign_in.input = Input::read(&sign_in.app, request).await?;
        // The page's nonce makes this secret, so a second click finds the sign-in of the first.
        let once = sign_in.input.optional::<Digest>("once")?.unwrap_or_else(nonce);
        let secret = ConsoleSecret::own(once.then(sign_in.input.digest().0));
        let page = sign_in.respond(&secret).await;
        let actor = sign_in.app.console_actor(&secret, address).await;
        match actor.as_ref().ok().and_then(Actor::sign_in) {
            Some(made) if sign_in.app.now() < made.created_at + SECOND_CLICK => {
                Ok(security::redirect_with(Some(secret), &sign_in.to))
            }
            _ => page,
        }
    };
    respond.await.unwrap_or_else(|error| error_page(None, &error))
}

/// A request from a user who is not signed in yet.
struct SignInRequest {
    app: App,
    address: IpAddr,
    audience: String,
    /// The path to open after sign-in. It stays in the query, as each form posts to its own URL.
    to: String,
    input: Input,
    has_sso: bool,
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct TokenSignInPage {
    notice: Option<&'static str>,
    to: String,
    has_sso: bool,
    fields: Fields,
}

#[derive(Template)]
#[template(path = "sign_in_by_key.html")]
struct KeySignInPage {
    invited: Option<PersonName>,
    key: Option<Fingerprint>,
    challenge: Option<KeyChallenge>,
    fields: Fields,
}

impl SignInRequest {
    /// Starts with empty input, ignoring form values in the URL: anyone can craft such a link.
    async fn new(app: App, address: IpAddr, headers: &HeaderMap, uri: &Uri) -> Self {
        let audience = app.audience(security::host(headers)).into();
        let to = paths::destination(Input::of_query(uri).text("to")).into();
        let has_sso = app.has_sso().await.unwrap_or_default();
        Self { app, address, audience, to, input: Input::default(), has_sso }
    }

    /// A proof of a key signs the browser in with `secret`.
    async fn respond(&mut self, secret: &ConsoleSecret) -> PageResult {
        let is_invited = self.input.text("secret").starts_with("kvi");
        if !is_invited && !self.input.has("challenge") {
            let page = self.open_console(self.input.text("secret")).await;
            return page
                .or_else(|error| self.ask_for_token(None, Some(&reword_token_error(error))));
        }
        let invited = match is_invited {
            true => match self.count_failure(self.app.invited(self.input.text("secret")).await) {
                Ok(person) => Some(person),
                Err(error) => return self.ask_for_token(None, Some(&reword_token_error(error))),
            },
            false => None,
        };
        if is_invited && self.input.text("step").is_empty() {
            return self.ask_for_key(invited, None);
        }
        if is_invited && let Err(error) = key_proof::pasted_key(&self.input) {
            return self.ask_for_key(invited, Some(&error));
        }
        if !self.input.has("challenge") {
            return self.ask_for_proof(invited, None);
        }
        match self.prove(is_invited, secret).await {
            Ok(()) => redirect(&self.to),
            Err(error) if is_invited && error.is_about("public_key") => {
                self.ask_for_key(invited, Some(&error))
            }
            Err(mut error) => {
                key_proof::drop_refused_challenge(&mut self.input, &mut error);
                self.ask_for_proof(invited, Some(&attach_to_field("signature", error)))
            }
        }
    }

    fn count_failure<T>(&self, result: Result<T>) -> Result<T> {
        self.app.count_failure(self.address, result)
    }

    async fn open_console(&self, token: &str) -> PageResult {
        let actor = self.count_failure(self.app.authenticate(token, self.address).await)?;
        let (secret, _) = self.app.run(&actor, OpenConsole::Sharing).await?;
        Ok(security::redirect_with(Some(secret), &self.to))
    }

    async fn prove(&self, is_invited: bool, secret: &ConsoleSecret) -> Result<()> {
        let (key, note) =
            is_invited.then(|| key_proof::pasted_key(&self.input)).transpose()?.unzip();
        let request = SignIn {
            proof: Some(key_proof::proof(&self.audience, &self.input, key.as_ref())?),
            invitation: is_invited.then(|| self.input.text("secret").into()),
            note: note.flatten(),
            ..SignIn::default()
        };
        self.count_failure(self.app.sign_in(self.address, request, Some(secret)).await).map(drop)
    }

    fn ask_for_token(&self, notice: Option<&'static str>, refusal: Option<&Error>) -> PageResult {
        let secret = Field::new(Control::Secret, "secret", "API token or invitation").required();
        let fields = Fields::fill(vec![secret], &self.input, refusal);
        let page = TokenSignInPage { notice, to: self.to.clone(), has_sso: self.has_sso, fields };
        with_status(refusal, layout(None, "Sign in", page))
    }

    /// The hidden fields that carry an invitation from one step to the next.
    fn hidden_fields(&self) -> Vec<Field> {
        vec![Field::hidden("secret", self.input.text("secret")), Field::hidden("step", "key")]
    }

    fn ask_for_key(&self, invited: Option<PersonName>, refusal: Option<&Error>) -> PageResult {
        let fields = [self.hidden_fields(), vec![Field::public_key()]].concat();
        let fields = Fields::fill(fields, &self.input, refusal);
        let page = KeySignInPage { invited, key: None, challenge: None, fields };
        with_status(refusal, layout(None, "Register your key", page))
    }

    fn ask_for_proof(&self, invited: Option<PersonName>, refusal: Option<&Error>) -> PageResult {
        let namespace = if invited.is_some() { REGISTER } else { SIGN_IN };
        let challenge = KeyChallenge::new(&self.app, &self.audience, &self.input, namespace);
        let mut fields = challenge.fields();
        fields.push(Field::hidden("once", &nonce().to_string()));
        let mut key = None;
        if invited.is_some() {
            fields.extend(self.hidden_fields());
            fields.push(Field::hidden("public_key", self.input.text("public_key")));
            key = Some(key_proof::pasted_key(&self.input)?.0.fingerprint());
        }
        let fields = Fields::fill(fields, &self.input, refusal);
        let page = KeySignInPage { invited, key, challenge: Some(challenge), fields };
        with_status(refusal, layout(None, "Prove your key", page))
    }
}

/// Rewords an error about the pasted token or invitation for the sign-in form.
fn reword_token_error(error: Error) -> Error {
    match error.code {
        _ if error.is_about("invitation") => error.field("secret"),
        Code::Unauthenticated => {
            Error::new(error.code, "this token is unknown, expired or removed")
                .field("secret")
                .hint("paste all of a valid one")
        }
        _ => attach_to_field("secret", error),
    }
}
