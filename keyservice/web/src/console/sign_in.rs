//! Signing in and out: by a link, a token, an invitation, or a registered key.

use std::net::IpAddr;

use askama::Template;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method};
use axum::response::{IntoResponse, Redirect, Response};
use keylist::{Fingerprint, PersonName};
use keyvouch_api::sign_ins::{REGISTER, SIGN_IN, SignIn};
use keyvouch_core::error::{Code, Error, Result};
use keyvouch_core::sign_ins::browsers::{CloseConsole, ConsoleSecret, OpenConsole};

use super::field::{Control, Field, Fields, blame};
use super::input::Input;
use super::proving::Proving;
use super::visit::{Page, Visit, frame, refusal, with_status};
use super::{guard, paths, proving, show};
use crate::App;
use crate::extract::{Path, Peer};

/// Whatever happens, the browser leaves the address that holds the secret.
pub async fn follow_link(
    State(app): State<App>,
    Peer(address): Peer,
    Path(link): Path<String>,
    method: Method,
    headers: HeaderMap,
) -> Response {
    let leave = |why| Redirect::to(&format!("{}?link={why}", paths::SIGN_IN)).into_response();
    // Another site could sign its visitor in as someone else, to register their key there.
    if method != Method::GET || guard::check_own_site(&app, &headers).is_err() {
        return leave("foreign");
    }
    match app.count_failure(address, app.follow_console_link(&link, address).await) {
        Ok(secret) => {
            // A link from a mail or a chat cannot be told from one's own, so a change of person is said.
            let who = async |secret: Option<&ConsoleSecret>| {
                Some(show::actor(&app.console_actor(secret?, address).await.ok()?.name).to_owned())
            };
            let before = who(guard::cookie(&headers).as_ref()).await;
            let is_switch = before.is_some() && before != who(Some(&secret)).await;
            guard::redirect_with(
                Some(secret),
                if is_switch { "/console?switched=1" } else { paths::HOME },
            )
        }
        Err(Error { code: Code::Unauthenticated | Code::TooMany, .. }) => leave("spent"),
        Err(_) => leave("failed"),
    }
}

pub async fn sign_out(v: Visit) -> Page {
    v.app.run(&v.actor, CloseConsole(&v.secret)).await?;
    Ok(guard::redirect_with(None, paths::SIGN_IN))
}

pub async fn open(State(app): State<App>, Peer(address): Peer, request: Request) -> Response {
    let host = guard::host(request.headers()).into();
    let input = Input::of_query(request.uri());
    // Nothing else is taken from an address, which anyone can write for someone to follow.
    let to = paths::destination(input.text("to")).into();
    let door = Door { app, address, host, to, input: Input::default() };
    let page = match (input.text("with"), input.text("link")) {
        ("key", _) => door.ask_for_proof(None, None),
        (_, "spent") => {
            door.start(Some("That link was used already, or is over a minute old."), None)
        }
        (_, "failed") => {
            door.start(Some("The service could not check that link. See its log."), None)
        }
        (_, "foreign") => door.start(
            Some("That link was opened from another site. Paste it into the address bar instead."),
            None,
        ),
        _ => door.start(None, None),
    };
    page.unwrap_or_else(|error| refusal(None, &error))
}

pub async fn submit(State(app): State<App>, Peer(address): Peer, request: Request) -> Response {
    let answer = async {
        guard::check_own_site(&app, request.headers())?;
        let host = guard::host(request.headers()).into();
        let to = paths::destination(Input::of_query(request.uri()).text("to")).into();
        let input = Input::read(&app, request).await?;
        Door { app, address, host, to, input }.answer().await
    };
    answer.await.unwrap_or_else(|error| refusal(None, &error))
}

/// A request by someone who is not signed in yet.
struct Door {
    app: App,
    address: IpAddr,
    host: String,
    /// Where they were going. The forms post to their page's own address, which holds it.
    to: String,
    input: Input,
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct Start {
    notice: Option<&'static str>,
    to: String,
    fields: Fields,
}

#[derive(Template)]
#[template(path = "sign_in_by_key.html")]
struct ByKey {
    invited: Option<PersonName>,
    key: Option<Fingerprint>,
    proving: Option<Proving>,
    fields: Fields,
}

impl Door {
    async fn answer(mut self) -> Page {
        let is_invited = self.input.text("secret").starts_with("kvi");
        if !is_invited && !self.input.has("challenge") {
            let entered = self.enter(self.input.text("secret")).await;
            return entered.or_else(|error| self.start(None, Some(&not_a_token(error))));
        }
        let invited = match is_invited {
            true => match self.counted(self.app.invited(self.input.text("secret")).await) {
                Ok(person) => Some(person),
                Err(error) => return self.start(None, Some(&not_a_token(error))),
            },
            false => None,
        };
        if is_invited && self.input.text("step").is_empty() {
            return self.ask_for_key(invited, None);
        }
        if is_invited && let Err(error) = proving::pasted_key(&self.input) {
            return self.ask_for_key(invited, Some(&error));
        }
        if !self.input.has("challenge") {
            return self.ask_for_proof(invited, None);
        }
        match self.prove(is_invited).await {
            Ok(entered) => Ok(entered),
            Err(error) if is_invited && error.is_about("public_key") => {
                self.ask_for_key(invited, Some(&error))
            }
            Err(mut error) => {
                proving::forget_spent(&mut self.input, &mut error);
                self.ask_for_proof(invited, Some(&blame("signature", error)))
            }
        }
    }

    fn counted<T>(&self, result: Result<T>) -> Result<T> {
        self.app.count_failure(self.address, result)
    }

    async fn enter(&self, token: &str) -> Page {
        let actor = self.counted(self.app.authenticate(token, self.address).await)?;
        Ok(guard::redirect_with(Some(self.app.run(&actor, OpenConsole).await?), &self.to))
    }

    async fn prove(&self, is_invited: bool) -> Page {
        let (key, note) = is_invited.then(|| proving::pasted_key(&self.input)).transpose()?.unzip();
        let request = SignIn {
            proof: proving::proof(&self.app, &self.host, &self.input, key.as_ref())?,
            invitation: is_invited.then(|| self.input.text("secret").into()),
            note: note.flatten(),
            ttl: None,
        };
        self.enter(&self.counted(self.app.sign_in(self.address, request).await)?.token).await
    }

    fn start(&self, notice: Option<&'static str>, refusal: Option<&Error>) -> Page {
        let secret = Field::new(Control::Secret, "secret", "API token or invitation").required();
        let fields = Fields::fill(vec![secret], &self.input, refusal);
        with_status(refusal, frame(None, "Sign in", Start { notice, to: self.to.clone(), fields }))
    }

    /// What each step under an invitation sends on.
    fn carried(&self) -> Vec<Field> {
        vec![Field::hidden("secret", self.input.text("secret")), Field::hidden("step", "key")]
    }

    fn ask_for_key(&self, invited: Option<PersonName>, refusal: Option<&Error>) -> Page {
        let fields = [self.carried(), vec![Field::public_key()]].concat();
        let fields = Fields::fill(fields, &self.input, refusal);
        let page = ByKey { invited, key: None, proving: None, fields };
        with_status(refusal, frame(None, "Register your key", page))
    }

    fn ask_for_proof(&self, invited: Option<PersonName>, refusal: Option<&Error>) -> Page {
        let namespace = if invited.is_some() { REGISTER } else { SIGN_IN };
        let proving = Proving::new(&self.app, &self.host, &self.input, namespace);
        let (mut fields, mut key) = (proving.fields(), None);
        if invited.is_some() {
            fields.extend(self.carried());
            fields.push(Field::hidden("public_key", self.input.text("public_key")));
            key = Some(proving::pasted_key(&self.input)?.0.fingerprint());
        }
        let fields = Fields::fill(fields, &self.input, refusal);
        let page = ByKey { invited, key, proving: Some(proving), fields };
        with_status(refusal, frame(None, "Prove your key", page))
    }
}

/// The refusal of what was pasted, in words for someone at a browser.
fn not_a_token(error: Error) -> Error {
    match error.code {
        _ if error.is_about("invitation") => error.field("secret"),
        Code::Unauthenticated => {
            Error::new(error.code, "this token is unknown, expired or removed")
                .field("secret")
                .hint("paste all of a valid one")
        }
        _ => blame("secret", error),
    }
}
