//! A credential's current permissions. They are never stored, but computed from its owner's roles and
//! bans, so they shrink and end with the owner's.

use keylist::{Fingerprint, Name, PersonName};
use keyvouch_api::roles::{HeldRole, Role, Token};

use crate::db::{Db, Maker, WithMaker};
use crate::error::Result;
use crate::people::names::revocations_of;

#[derive(Debug, Clone, Default)]
pub(crate) struct Permissions {
    pub roles: Vec<HeldRole>,
    /// Clusters in which the person or their key is banned. No role applies there, not even admin.
    pub banned_in: Vec<Name>,
    /// The owner is this person, or `bot`, or the service's host if both are `None`.
    pub person: Option<PersonName>,
    pub bot: Option<Name>,
    /// Whether a token's own role limits these permissions.
    is_limited: bool,
    /// The length of the chain of tokens from the owner to this credential.
    pub depth: usize,
}

/// Why a credential does not work at all.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Stopped {
    #[error("its maker has been removed or revoked")]
    MakerEnded,
    #[error("its maker, {0}, is suspended")]
    MakerSuspended(PersonName),
}

impl Permissions {
    /// Loads the permissions of a person who signed in with `key`. Only the key's bans from before
    /// `seq` count.
    pub async fn of_person(
        db: &mut Db,
        name: &PersonName,
        key: Option<Fingerprint>,
        seq: i64,
    ) -> Result<Result<Self, Stopped>> {
        match db.is_suspended(name).await? {
            None => return Ok(Err(Stopped::MakerEnded)),
            Some(true) => return Ok(Err(Stopped::MakerSuspended(name.clone()))),
            Some(false) => {}
        }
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
        let mut permissions =
            Self { roles, banned_in, person: Some(name.clone()), ..Self::default() };
        permissions.exclude_banned_clusters(db).await?;
        Ok(Ok(permissions))
    }

    /// Loads the current permissions of whoever made a token, a join token or an invitation.
    pub async fn of_maker(db: &mut Db, maker: &Maker) -> Result<Result<Self, Stopped>> {
        let mut maker = maker.clone();
        let mut above = Vec::new();
        while let Some(id) = &maker.token {
            let Some(WithMaker(token, its_maker)) = db.token(id.as_str()).await? else {
                return Ok(Err(Stopped::MakerEnded));
            };
            above.push(token);
            maker = its_maker;
        }
        let held = match (maker.bot, &maker.person) {
            (Some(bot), _) => {
                Ok(Self { roles: db.roles_of_bot(&bot).await?, bot: Some(bot), ..Self::default() })
            }
            (None, Some(person)) => Self::of_person(db, person, maker.key, maker.seq).await?,
            (None, None) => Ok(Self {
                roles: vec![HeldRole { role: Role::Admin, cluster: None }],
                ..Self::default()
            }),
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

    /// Whether they hold `role` or more in `cluster`; for `None`, in all clusters.
    pub fn has(&self, role: Role, cluster: Option<&str>) -> bool {
        let is_it = |name: &Name| Some(name.as_str()) == cluster;
        let is_enough =
            |held: &HeldRole| held.role >= role && held.cluster.as_ref().is_none_or(is_it);
        !self.banned_in.iter().any(is_it) && self.roles.iter().any(is_enough)
    }

    /// Returns the bot whose on-request grants apply. A token with its own role gets none.
    pub fn bot_with_grants(&self) -> Option<&Name> {
        self.bot.as_ref().filter(|_| !self.is_limited)
    }

    fn limited_by(mut self, token: &Token) -> Self {
        self.depth += 1;
        let Some(limit) = token.role else { return self };
        let narrowed = |held: HeldRole| {
            let is_apart =
                held.cluster.as_ref().zip(token.cluster.as_ref()).is_some_and(|(a, b)| a != b);
            let cluster = held.cluster.or(token.cluster.clone());
            (!is_apart).then(|| HeldRole { role: held.role.min(limit), cluster })
        };
        self.roles = distinct(self.roles.into_iter().filter_map(narrowed));
        self.is_limited = true;
        self
    }

    /// Replaces a viewer or operator role in all clusters with one in each unbanned cluster, so its
    /// holder cannot read a banned cluster's records or hand out a role there. An admin stays an admin.
    async fn exclude_banned_clusters(&mut self, db: &mut Db) -> Result<()> {
        if self.banned_in.is_empty() {
            return Ok(());
        }
        let clusters = db.all_clusters().await?;
        let in_each = |held: HeldRole| match held {
            HeldRole { role: role @ (Role::Viewer | Role::Operator), cluster: None } => {
                clusters.iter().map(|c| HeldRole { role, cluster: Some(c.name.clone()) }).collect()
            }
            held => vec![held],
        };
        let is_banned =
            |held: &HeldRole| held.cluster.as_ref().is_some_and(|c| self.banned_in.contains(c));
        let roles = std::mem::take(&mut self.roles).into_iter().flat_map(in_each);
        self.roles = distinct(roles.filter(|held| !is_banned(held)));
        Ok(())
    }
}

/// Keeps the highest role for each scope, and drops those implied by a role in all clusters.
fn distinct(roles: impl Iterator<Item = HeldRole>) -> Vec<HeldRole> {
    let mut roles = Vec::from_iter(roles);
    roles.sort_by(|a, b| a.cluster.cmp(&b.cluster).then(b.role.cmp(&a.role)));
    roles.dedup_by(|next, kept| next.cluster == kept.cluster);
    let everywhere = roles.first().filter(|held| held.cluster.is_none()).map(|held| held.role);
    roles.retain(|held| held.cluster.is_none() || Some(held.role) > everywhere);
    roles
}

/// Returns why a join token or invitation is stopped, if its maker no longer has `role`.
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

/// Whether anyone can act as an admin: as a person who can sign in, or by a token.
pub(crate) async fn has_admin(db: &mut Db) -> Result<bool> {
    for token in db.admin_tokens().await? {
        if Permissions::of_token(db, &token)
            .await?
            .is_ok_and(|permissions| permissions.has(Role::Admin, None))
        {
            return Ok(true);
        }
    }
    Ok(db.has_admin_with_a_key().await?)
}
