//! A credential's current permissions. They are computed from the owner's roles and bans and never
//! stored, so a credential loses whatever its owner loses.

use std::cmp::Reverse;

use keylist::{Fingerprint, Name, PersonName, Time};
use keyvouch_api::people::{Person, Standing};
use keyvouch_api::roles::{HeldRole, Role, Token};
use keyvouch_api::workloads::Workload;

use crate::db::{Db, Maker, WithMaker};
use crate::error::Result;
use crate::grants::rules::outlasts;
use crate::people::names::revocations_of;

#[derive(Debug, Clone, Default)]
pub(crate) struct Permissions {
    pub roles: Vec<HeldRole>,
    /// Clusters in which the person or their key is banned. No role applies there, not even admin.
    pub banned_in: Vec<Name>,
    /// The credential's owner. If `bot` is `None` too, it comes from the host's admin token.
    pub person: Option<PersonName>,
    pub bot: Option<Name>,
    /// The job that got this token, or the one that made it.
    pub workload: Option<Workload>,
    /// When the person's access ends.
    pub expires_at: Option<Time>,
    /// When the person must next have signed in at the identity provider.
    pub sign_in_by: Option<Time>,
    /// Whether a token in the chain has a `role` of its own, which caps the owner's roles.
    is_limited: bool,
    /// The length of the chain of tokens from the owner to this credential.
    pub depth: usize,
}

/// Why a credential does not work at all.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Stopped {
    #[error("its maker has been removed or revoked")]
    Ended,
    #[error("its maker, {0}, is suspended")]
    Suspended(PersonName),
    #[error("its maker, {0}, has expired")]
    Expired(PersonName),
    #[error("its maker, {0}, is held back until they sign in at the identity provider")]
    HeldBack(PersonName),
}

impl Permissions {
    pub fn of_host() -> Self {
        let admin = HeldRole { role: Role::Admin, cluster: None, expires_at: None };
        Self { roles: vec![admin], ..Self::default() }
    }

    /// Loads the permissions of a person who signed in with `key`. Bans of the key count only if
    /// they predate `seq`, so a later ban does not stop a token created with that key.
    pub async fn of_person(
        db: &mut Db,
        name: &PersonName,
        key: Option<Fingerprint>,
        seq: i64,
    ) -> Result<Result<Self, Stopped>> {
        let Some(person) = db.bare_person(name).await? else { return Ok(Err(Stopped::Ended)) };
        match person.standing(db.now) {
            Standing::Active => {}
            Standing::Suspended => return Ok(Err(Stopped::Suspended(person.name))),
            Standing::Expired(_) => return Ok(Err(Stopped::Expired(person.name))),
            Standing::HeldBack(_) => return Ok(Err(Stopped::HeldBack(person.name))),
        }
        let Person { expires_at, sign_in_by, .. } = person;
        let mut banned_in = match key {
            Some(key) => db.clusters_banning(&key, seq).await?,
            None => Vec::new(),
        };
        for revocation in revocations_of(db, name).await? {
            banned_in.extend_from_slice(revocation.scope().unwrap_or_default());
        }
        banned_in.sort();
        banned_in.dedup();
        let roles = db.roles_of(name).await?;
        let mut permissions = Self {
            roles,
            banned_in,
            person: Some(name.clone()),
            expires_at,
            sign_in_by,
            ..Self::default()
        };
        permissions.exclude_banned_clusters(db).await?;
        Ok(Ok(permissions))
    }

    /// Loads the current permissions of whoever made a token, a join token or an invitation.
    pub async fn of_maker(db: &mut Db, maker: &Maker) -> Result<Result<Self, Stopped>> {
        let mut maker = maker.clone();
        let mut above = Vec::new();
        while let Some(id) = &maker.token {
            let Some(WithMaker(token, its_maker)) = db.token(id.as_str()).await? else {
                return Ok(Err(Stopped::Ended));
            };
            above.push(token);
            maker = its_maker;
        }
        let held = match (maker.bot, &maker.person) {
            (Some(bot), _) => {
                Ok(Self { roles: db.roles_of_bot(&bot).await?, bot: Some(bot), ..Self::default() })
            }
            (None, Some(person)) => Self::of_person(db, person, maker.key, maker.seq).await?,
            (None, None) => Ok(Self::of_host()),
        };
        Ok(held.map(|permissions| above.iter().fold(permissions, Self::limited_by)))
    }

    pub async fn of_token(
        db: &mut Db,
        WithMaker(token, maker): &WithMaker<Token>,
    ) -> Result<Result<Self, Stopped>> {
        let mut held =
            Self::of_maker(db, maker).await?.map(|permissions| permissions.limited_by(token));
        if let Ok(permissions) = &mut held {
            permissions.exclude_banned_clusters(db).await?;
        }
        Ok(held)
    }

    /// Whether the roles include at least `role` in `cluster`, or in all clusters for `None`.
    pub fn has(&self, role: Role, cluster: Option<&str>) -> bool {
        self.giving(role, cluster).next().is_some()
    }

    /// When the last role ends that makes [`Self::has`] true, unless one has no end.
    pub fn end_of_role(&self, role: Role, cluster: Option<&str>) -> Option<Time> {
        let ends: Option<Vec<_>> = self.giving(role, cluster).map(|held| held.expires_at).collect();
        ends?.into_iter().max()
    }

    /// [`Self::end_of_role`] or the person's expiry, whichever is sooner.
    pub fn ends_at(&self, role: Role, cluster: Option<&str>) -> Option<Time> {
        self.end_of_role(role, cluster).into_iter().chain(self.expires_at).min()
    }

    fn giving(&self, role: Role, cluster: Option<&str>) -> impl Iterator<Item = &HeldRole> {
        let is_it = move |name: &Name| Some(name.as_str()) == cluster;
        let is_banned = self.banned_in.iter().any(is_it);
        self.roles.iter().filter(move |held| {
            !is_banned && held.role.includes(role) && held.cluster.as_ref().is_none_or(is_it)
        })
    }

    pub fn is_provisioner(&self) -> bool {
        self.roles.iter().any(|held| held.role == Role::Provisioner)
    }

    pub fn is_only_provisioner(&self) -> bool {
        self.is_provisioner() && self.roles.iter().all(|held| held.role == Role::Provisioner)
    }

    /// Returns the bot whose on-request grants may be used, unless a token's `role` limits it.
    pub fn bot_with_grants(&self) -> Option<&Name> {
        self.bot.as_ref().filter(|_| !self.is_limited)
    }

    fn limited_by(mut self, token: &Token) -> Self {
        self.depth += 1;
        self.workload = self.workload.or(token.workload.clone());
        let Some(limit) = token.role else { return self };
        let narrowed =
            |held: HeldRole| {
                let is_apart =
                    held.cluster.as_ref().zip(token.cluster.as_ref()).is_some_and(|(a, b)| a != b);
                let cluster = held.cluster.or(token.cluster.clone());
                let role = held.role.min(limit);
                (!is_apart && held.role.includes(role) && limit.includes(role))
                    .then_some(HeldRole { role, cluster, expires_at: held.expires_at })
            };
        self.roles = distinct(self.roles.into_iter().filter_map(narrowed));
        self.is_limited = true;
        self
    }

    /// Splits a viewer or operator role for all clusters into one role per unbanned cluster, so its
    /// holder cannot read a banned cluster's records or give roles there. Admin is not split.
    async fn exclude_banned_clusters(&mut self, db: &mut Db) -> Result<()> {
        if self.banned_in.is_empty() {
            return Ok(());
        }
        let clusters = db.all_clusters().await?;
        let in_each = |held: HeldRole| match held {
            HeldRole { role: Role::Viewer | Role::Operator, cluster: None, .. } => clusters
                .iter()
                .map(|c| HeldRole { cluster: Some(c.name.clone()), ..held })
                .collect(),
            held => vec![held],
        };
        let is_banned =
            |held: &HeldRole| held.cluster.as_ref().is_some_and(|c| self.banned_in.contains(c));
        let roles = std::mem::take(&mut self.roles).into_iter().flat_map(in_each);
        self.roles = distinct(roles.filter(|held| !is_banned(held)));
        Ok(())
    }
}

/// Drops each role that another one includes, in its cluster and for as long.
fn distinct(roles: impl Iterator<Item = HeldRole>) -> Vec<HeldRole> {
    let mut roles = Vec::from_iter(roles);
    roles.sort_by_key(|held| {
        (held.cluster.clone(), Reverse((held.role, held.expires_at.is_none(), held.expires_at)))
    });
    let mut kept = Vec::<HeldRole>::new();
    for held in roles {
        let includes = |other: &HeldRole| {
            other.role >= held.role
                && (other.cluster.is_none() || other.cluster == held.cluster)
                && !outlasts(held.expires_at, other.expires_at)
        };
        if !kept.iter().any(includes) {
            kept.push(held);
        }
    }
    kept
}

/// Returns why a join token or invitation no longer works, or `None` if its maker still has `role`.
pub(crate) async fn why_stopped(
    db: &mut Db,
    maker: &Maker,
    role: Role,
    cluster: Option<&str>,
) -> Result<Option<String>> {
    Ok(match Permissions::of_maker(db, maker).await? {
        Ok(permissions) if permissions.has(role, cluster) => None,
        Ok(_) => Some(format!("its maker no longer has the role {role}")),
        Err(stopped) => Some(stopped.to_string()),
    })
}

/// Whether anyone can act as an admin, as a person who can sign in or by a token. A person or a
/// role that will expire does not count.
pub(crate) async fn has_admin(db: &mut Db) -> Result<bool> {
    for token in db.admin_tokens().await? {
        if Permissions::of_token(db, &token).await?.is_ok_and(|held| {
            held.has(Role::Admin, None) && held.ends_at(Role::Admin, None).is_none()
        }) {
            return Ok(true);
        }
    }
    Ok(db.has_admin_with_a_key().await?)
}
