//! Signing browsers in. A browser's secret refers to an API token or a sign-in, which is looked up
//! at every request. So the browser has that credential's roles, and is signed out when it ends.

use std::net::IpAddr;

use keylist::{Digest, PersonName, Time};
use keyvouch_api::sign_ins::read_invitation;

pub use super::console_secret::ConsoleSecret;
use super::console_secret::OWN;
use super::{SignOut, open_invitation};
use crate::prelude::*;
use crate::secret;

fn ended() -> Error {
    Error::new(Code::Unauthenticated, "the sign-in has ended").hint("sign in again")
}

impl Service {
    pub async fn follow_console_link(&self, link: &str, address: IpAddr) -> Result<ConsoleSecret> {
        // Authenticate before taking the write lock.
        let actor = self.actor_for(link, true, address).await?;
        let mut write = self.begin(&actor).await?;
        if !write.db.delete_console_sign_in(Digest::of(link)).await? {
            return Err(ended());
        }
        let (secret, _) = write.apply(OpenConsole::Sharing).await?;
        write.finish().await.map(|()| secret)
    }

    pub async fn console_actor(&self, secret: &ConsoleSecret, address: IpAddr) -> Result<Actor> {
        self.actor_for(&secret.0, false, address).await
    }

    async fn actor_for(&self, secret: &str, is_link: bool, address: IpAddr) -> Result<Actor> {
        let mut db = self.store.read_credentials().await?;
        let credential = db.console_credential(Digest::of(secret), is_link).await?;
        Actor::identify(&mut db, credential.ok_or_else(ended)?, Some(address)).await
    }

    /// Returns the person whom an invitation is for, without using it up.
    pub async fn invited(&self, invitation: &str) -> Result<PersonName> {
        let token = read_invitation(invitation).map_err(|e| Error::invalid("invitation", e))?;
        let secret = Digest::of(Digest(token.secret).to_string());
        Ok(open_invitation(&mut self.store.read().await?, secret).await?.0.person)
    }

    /// The URL that a sign-in proof must name: the service's URL at `host`, or else its first URL.
    pub fn audience(&self, host: &str) -> &str {
        let urls = &self.endpoints.urls;
        let at_host = urls.iter().find(|url| url.split('/').nth(2) == Some(host));
        at_host.or(urls.first()).map_or("", String::as_str)
    }
}

/// Signs a browser in, or makes a single-use link that does. Returns the secret and its expiry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OpenConsole {
    Link,
    /// The actor's token or sign-in has other uses too.
    Sharing,
    /// The actor's sign-in was made for this browser.
    Owning,
}

impl Change for OpenConsole {
    type Outcome = (ConsoleSecret, Time);
    const MAY_USE_RESERVE: bool = true;

    fn action(&self) -> Action<'_> {
        Action::SelfService
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<(ConsoleSecret, Time)> {
        let credential = write.actor.credential.clone().ok_or_else(ended)?;
        let secret = ConsoleSecret(secret::token(if self == Self::Owning { OWN } else { "kvc" }));
        let is_link = self == Self::Link;
        let end =
            write.open_console(&secret, is_link, &credential.id, credential.expires_at).await?;
        Ok((secret, end))
    }
}

#[derive(Clone)]
pub struct CloseConsole<'a>(pub &'a ConsoleSecret);

impl Change for CloseConsole<'_> {
    type Outcome = ();

    fn action(&self) -> Action<'_> {
        Action::SelfService
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let Self(secret) = self;
        if let Some(own) = write.actor.sign_in().filter(|_| secret.0.starts_with(OWN)).cloned() {
            return write.apply(SignOut(own.id.as_str())).await;
        }
        let ended = u64::from(write.db.delete_console_sign_in(Digest::of(&secret.0)).await?);
        write.record(None, Event::ConsolesClosed { ended }).await
    }
}

/// Ends every console sign-in and link of the actor's credential.
#[derive(Clone)]
pub struct CloseAllConsoles;

impl Change for CloseAllConsoles {
    type Outcome = ();

    fn action(&self) -> Action<'_> {
        Action::SelfService
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let credential = write.actor.credential.as_ref().ok_or_else(ended)?;
        match write.db.delete_console_sign_ins_of(&credential.id).await? {
            0 => Ok(()),
            ended => write.record(None, Event::ConsolesClosed { ended }).await,
        }
    }
}
