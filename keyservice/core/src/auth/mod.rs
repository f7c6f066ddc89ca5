//! Authentication and authorization.

mod action;
mod actor;
pub(crate) mod permissions;

use std::net::IpAddr;

use keylist::Digest;
use keyvouch_api::sign_ins::Caller;

use crate::error::Result;
use crate::service::Service;

pub use action::Action;
pub use actor::Actor;
pub use actor::HOST;

impl Service {
    pub async fn authenticate(&self, bearer: &str, address: IpAddr) -> Result<Actor> {
        let mut db = self.store.read_credentials().await?;
        Actor::identify(&mut db, Digest::of(bearer), Some(address)).await
    }

    pub fn whoami(&self, actor: &Actor) -> Caller {
        Caller {
            actor: actor.name.clone(),
            id: actor.credential.as_ref().map(|credential| credential.id.clone()),
            person: actor.sign_in().map(|sign_in| sign_in.person.clone()),
            fingerprint: actor.sign_in_key(),
            bot: actor.permissions.bot.clone(),
            workload: actor.permissions.workload.clone(),
            roles: actor.permissions.roles.clone(),
            banned_in: actor.permissions.banned_in.clone(),
            expires_at: actor.credential.as_ref().and_then(|credential| credential.expires_at),
            sign_in_by: actor.permissions.sign_in_by,
            pin: self.keyring().tls_authority.pin().ok().filter(|_| self.endpoints.own_tls),
        }
    }
}
