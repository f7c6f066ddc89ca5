//! A browser's visit to the provider. What the service must remember meanwhile is in an encrypted
//! cookie, so any replica can take the browser back, and a stranger stores nothing.

use std::net::IpAddr;

use keylist::{Digest, Time};
use keyvouch_api::sign_ins::NewSignIn;
use keyvouch_api::sso::CALLBACK_PATH;
use serde::{Deserialize, Serialize};

use super::admission::Assertion;
use super::provider::Attempt;
use super::settings;
use crate::prelude::*;
use crate::sign_ins::sign_in_lifetime;

const VISIT: &str = "sign-on visit";

#[derive(Serialize, Deserialize)]
pub enum SignOnFor {
    /// The browser itself, which then opens this path.
    Console(String),
    /// The command line's request with this id.
    Request(Name),
}

#[derive(Serialize, Deserialize)]
struct Visit {
    attempt: Attempt,
    client: Digest,
    purpose: SignOnFor,
    expires_at: Time,
}

pub struct Departure {
    pub url: String,
    pub cookie: String,
}

/// The parameters with which the provider sends a browser back. Absent ones are empty.
pub struct Callback<'a> {
    pub state: &'a str,
    pub code: &'a str,
    pub iss: &'a str,
    pub error: &'a str,
    pub error_description: &'a str,
}

pub enum Returned {
    /// The sign-in, and the path to open.
    Console(NewSignIn, String),
    /// The address on the command line's machine to go to, if it has one.
    Request(Option<String>),
}

impl Service {
    /// `audience` is the service's URL that the browser uses.
    pub async fn start_sign_on(&self, audience: &str, purpose: SignOnFor) -> Result<Departure> {
        let sso = settings::find(&mut self.store.read().await?).await?;
        let attempt = Attempt::new(format!("{audience}{CALLBACK_PATH}"));
        let url = self.recent_provider(&sso).await?.authorization_url(&attempt).into();
        let visit = Visit {
            attempt,
            client: sso.client(),
            purpose,
            expires_at: self.now() + limits::SIGN_ON_TIME,
        };
        Ok(Departure { url, cookie: self.keyring().encrypt(VISIT, &visit)? })
    }

    pub async fn finish_sign_on(
        &self,
        cookie: &str,
        callback: Callback<'_>,
        address: IpAddr,
    ) -> Result<Returned> {
        let is_ours = |visit: &Visit| {
            visit.expires_at > self.now()
                && Digest::of(&visit.attempt.state) == Digest::of(callback.state)
        };
        let visit = self.keyring().decrypt(VISIT, cookie).filter(is_ours).ok_or_else(|| {
            Error::forbidden(
                "this browser did not start that sign-in, or did so over ten minutes ago",
            )
            .hint("start again")
        })?;
        let assertion = self.redeem(&visit, callback).await;
        match visit.purpose {
            SignOnFor::Console(path) => {
                let (write, new) =
                    self.admit(assertion?, None, sign_in_lifetime(None)?, address).await?;
                write.finish().await.map(|()| Returned::Console(new, path))
            }
            SignOnFor::Request(id) => {
                let address = self.answer_request(&id, &assertion).await?;
                assertion.map(|_| Returned::Request(address))
            }
        }
    }

    async fn redeem(&self, visit: &Visit, callback: Callback<'_>) -> Result<Assertion> {
        let Callback { code, iss, error, error_description, .. } = callback;
        let sso = settings::find(&mut self.store.read().await?).await?;
        if sso.client() != visit.client || !["", &sso.settings.issuer].contains(&iss) {
            return Err(Error::forbidden("the answer is from another issuer").hint("start again"));
        } else if !error.is_empty() || code.is_empty() {
            let said = keylist::printable(&format!("{error:.100} {error_description:.300}"))
                .trim()
                .to_owned();
            return Err(Error::forbidden(format!(
                "the identity provider did not sign you in: {said}"
            )));
        }
        let provider = self.recent_provider(&sso).await?;
        let (claims, refresh_token) =
            provider.redeem(code, &visit.attempt, self.now()).await.map_err(|failure| {
                tracing::warn!("a sign-on failed: {failure}");
                Error::forbidden(format!(
                    "the identity provider's answer cannot be used: {failure}"
                ))
                .hint("start again, or tell an admin")
            })?;
        Ok(Assertion { client: visit.client, claims, refresh_token })
    }
}
