//! Who is asking, and what they may do. Whatever no role allows is denied.

use std::net::IpAddr;

use keylist::{Digest, Fingerprint, Name, PersonName, Time};

use super::{Kind, Result, Service, now};
use crate::api::roles::{HeldRole, Role};
use crate::api::sign_ins::{Caller, SignedIn};
use crate::store::{Db, Origin};

#[derive(Debug, Clone)]
pub struct Actor {
    /// As the audit trail names it.
    pub name: String,
    pub address: Option<IpAddr>,
    roles: Vec<HeldRole>,
    pub(super) credential: Option<Credential>,
    /// The sign-in that this actor's doings go back to, also through the tokens that it made.
    by: (Option<PersonName>, Option<Fingerprint>),
}

#[derive(Debug, Clone)]
pub(super) struct Credential {
    pub id: Name,
    /// The digest of the bearer token, to check again once a write has its turn.
    pub digest: Digest,
    pub expires_at: Option<Time>,
    /// None for an API token.
    pub sign_in: Option<SignedIn>,
}

impl Actor {
    /// Someone with no role: the service itself, or a node.
    pub(super) fn named(name: impl Into<String>, address: Option<IpAddr>) -> Self {
        Self { name: name.into(), address, roles: Vec::new(), credential: None, by: (None, None) }
    }

    pub(super) async fn identify(
        db: &mut Db,
        digest: Digest,
        address: Option<IpAddr>,
    ) -> Result<Self> {
        if let Some((token, origin)) = db.find_token(digest, now()).await? {
            return Ok(Self {
                name: format!("token:{}/{}", token.name, token.id),
                address,
                roles: vec![HeldRole { role: token.role, cluster: token.cluster }],
                credential: Some(Credential {
                    id: token.id,
                    digest,
                    expires_at: token.expires_at,
                    sign_in: None,
                }),
                by: (origin.person, origin.key),
            });
        }
        let sign_in = db.find_sign_in(digest, now()).await?.ok_or_else(|| {
            Kind::Unauthenticated.because("the token is unknown, expired or removed; run `keyvouch login`, or set KEYVOUCH_TOKEN")
        })?;
        Ok(Self {
            name: format!("person:{}/{}", sign_in.person, sign_in.id),
            address,
            roles: roles_of_sign_in(db, &sign_in).await?,
            by: (Some(sign_in.person.clone()), Some(sign_in.fingerprint)),
            credential: Some(Credential {
                id: sign_in.id.clone(),
                digest,
                expires_at: Some(sign_in.expires_at),
                sign_in: Some(sign_in),
            }),
        })
    }

    /// Who signed in, unless this is a token.
    pub fn sign_in(&self) -> Option<&SignedIn> {
        self.credential.as_ref()?.sign_in.as_ref()
    }

    pub fn is(&self, person: &str) -> bool {
        self.sign_in().is_some_and(|sign_in| sign_in.person.as_str() == person)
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

    /// Requires the right to hand out a role or take it away: holding it, and being no mere viewer.
    pub(super) fn require_to_hand_out(&self, role: Role, cluster: Option<&Name>) -> Result<()> {
        self.require(role.max(Role::Operator), cluster.map(Name::as_str))
    }

    /// The clusters in which it holds `role` or more; `None` for all, future ones too.
    pub(super) fn scope(&self, role: Role) -> Result<Option<Vec<Name>>> {
        self.require_any(role)?;
        Ok(self
            .roles
            .iter()
            .filter(|held| held.role >= role)
            .map(|held| held.cluster.clone())
            .collect())
    }

    pub(super) fn origin(&self, at: Time) -> Origin {
        Origin { at, by: self.name.clone(), person: self.by.0.clone(), key: self.by.1 }
    }
}

/// Roles are read at every request, so a sign-in loses one at once. A key that is revoked in some
/// clusters may be a thief's: it keeps no role there, nor any that reaches there.
async fn roles_of_sign_in(db: &mut Db, sign_in: &SignedIn) -> Result<Vec<HeldRole>> {
    let (roles, banned) =
        (db.roles_of(&sign_in.person).await?, db.bans_of_key(&sign_in.fingerprint).await?);
    if banned.is_empty() {
        return Ok(roles);
    }
    let in_cluster = |name: Name| {
        let is_here =
            |cluster: &Option<Name>| cluster.as_ref().is_none_or(|cluster| *cluster == name);
        let role =
            roles.iter().filter(|held| is_here(&held.cluster)).map(|held| held.role).max()?;
        (!banned.iter().any(is_here))
            .then(|| HeldRole { role: role.min(Role::Operator), cluster: Some(name) })
    };
    Ok(db
        .all_clusters()
        .await?
        .into_iter()
        .filter_map(|cluster| in_cluster(cluster.name))
        .collect())
}

impl Service {
    pub async fn authenticate(&self, bearer: &str, address: IpAddr) -> Result<Actor> {
        Actor::identify(&mut self.store.read().await?, Digest::of(bearer), Some(address)).await
    }

    pub fn whoami(&self, actor: &Actor) -> Caller {
        Caller {
            actor: actor.name.clone(),
            id: actor.credential.as_ref().map(|credential| credential.id.clone()),
            person: actor.sign_in().map(|sign_in| sign_in.person.clone()),
            fingerprint: actor.sign_in().map(|sign_in| sign_in.fingerprint),
            roles: actor.roles.clone(),
            expires_at: actor.credential.as_ref().and_then(|credential| credential.expires_at),
            pin: self.keyring().tls_authority.pin().ok().filter(|_| self.reach.own_tls),
        }
    }
}
