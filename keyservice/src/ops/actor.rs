//! Who is asking, and what they may do. Whatever no role allows is denied.

use std::net::IpAddr;

use keylist::{Digest, Fingerprint, PersonName, Time};

use super::{Kind, Result, Service, now};
use crate::api::roles::{HeldRole, Role};
use crate::store::{Db, Origin};

#[derive(Debug, Clone)]
pub struct Actor {
    /// As the audit trail names it.
    pub name: String,
    pub address: Option<IpAddr>,
    roles: Vec<HeldRole>,
    /// The digest of the bearer token, to check again once a write has its turn.
    pub(super) credential: Option<Digest>,
    /// The sign-in that this actor's doings go back to.
    by: (Option<PersonName>, Option<Fingerprint>),
}

impl Actor {
    /// Someone with no role: the service itself, or a node.
    pub(super) fn named(name: impl Into<String>, address: Option<IpAddr>) -> Self {
        Self { name: name.into(), address, roles: Vec::new(), credential: None, by: (None, None) }
    }

    pub(super) async fn identify(
        db: &mut Db,
        credential: Digest,
        address: Option<IpAddr>,
    ) -> Result<Self> {
        let token = db.find_token(credential, now()).await?.ok_or_else(|| {
            Kind::Unauthenticated.because(
                "the token is unknown, expired or removed; set KEYVOUCH_TOKEN to a valid one",
            )
        })?;
        Ok(Self {
            name: format!("token:{}/{}", token.name, token.id),
            address,
            roles: vec![HeldRole { role: token.role, cluster: token.cluster }],
            credential: Some(credential),
            by: (token.by_person, token.by_key),
        })
    }

    /// Whether it holds `role` or more in `cluster`; for `None`, in all clusters.
    pub fn has(&self, role: Role, cluster: Option<&str>) -> bool {
        let covers =
            |held: &HeldRole| held.cluster.as_ref().is_none_or(|c| Some(c.as_str()) == cluster);
        self.roles.iter().any(|held| held.role >= role && covers(held))
    }

    pub fn require(&self, role: Role, cluster: Option<&str>) -> Result<()> {
        let scope = match cluster {
            _ if self.has(role, cluster) => return Ok(()),
            _ if role == Role::Admin => String::new(),
            Some(cluster) => format!(" in cluster {cluster:.64}"),
            None => " in all clusters".into(),
        };
        Err(Kind::Forbidden.because(format!("this needs the role {role}{scope}; ask an admin")))
    }

    /// Requires `role` or more in at least one cluster.
    pub fn require_any(&self, role: Role) -> Result<()> {
        if self.roles.iter().any(|held| held.role >= role) {
            return Ok(());
        }
        Err(Kind::Forbidden
            .because(format!("this needs the role {role} in some cluster; ask an admin")))
    }

    pub(super) fn origin(&self, at: Time) -> Origin {
        Origin { at, by: self.name.clone(), person: self.by.0.clone(), key: self.by.1 }
    }
}

impl Service {
    pub async fn authenticate(&self, bearer: &str, address: IpAddr) -> Result<Actor> {
        Actor::identify(&mut self.store.read().await?, Digest::of(bearer), Some(address)).await
    }
}
