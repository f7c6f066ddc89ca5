//! What needs review after a revocation, limited to what the actor may see.

use std::collections::{BTreeSet, HashSet};

use keylist::Fingerprint;
use keyvouch_api::access::Access;
use keyvouch_api::made::{Made, MadeKind};
use keyvouch_api::revocations::{Ban, OtherKey, Revocation};

use super::obstacles::other_keys_in;
use crate::access;
use crate::access::model::{self, Filter};
use crate::people::keys::owns_key;
use crate::prelude::*;

pub struct FollowUp {
    /// The ways in that the revoked keys still have, in clusters that do not ban them.
    pub still_works: Vec<Access>,
    /// Unexpired grants, roles, keys and so on that the revoked person or key added, newest first.
    pub made: Vec<Made>,
    /// Credentials, such as bots' tokens, that the revoked person has seen but does not own.
    pub bot_tokens: Vec<Made>,
    /// Items left out of `made` because they span all clusters and the actor may not view them.
    pub(crate) hidden: Vec<Made>,
}

impl FollowUp {
    pub(crate) async fn of(
        db: &mut Db,
        actor: &Actor,
        revocation: &Revocation,
        bans: &[Ban],
    ) -> Result<Self> {
        let (mut made, mut bot_tokens) = made_under(db, revocation).await?;
        let is_own = owns_key(db, actor, revocation.fingerprint).await?;
        // Any viewer sees registered keys, because a key that a thief added works in every cluster.
        let may_see = |made: &Made| {
            is_own || made.kind == MadeKind::Key || actor.may(Action::view(&made.cluster))
        };
        let mut hidden = Vec::from_iter(made.extract_if(.., |made| !may_see(made)));
        // Leave out a revoked person's credentials, which have no role where the person is banned.
        hidden.retain(|made| {
            made.cluster.is_none() && !(revocation.person.is_some() && made.kind.is_credential())
        });
        bot_tokens.retain(may_see);
        Ok(Self { still_works: still_works(db, actor, bans).await?, made, bot_tokens, hidden })
    }
}

async fn still_works(db: &mut Db, actor: &Actor, bans: &[Ban]) -> Result<Vec<Access>> {
    let keys = Vec::from_iter(BTreeSet::from_iter(bans.iter().map(|ban| ban.fingerprint)));
    let mut found = Vec::new();
    for cluster in db.all_clusters().await? {
        if actor.may(Action::View(Some(cluster.name.as_str()))) {
            let banned = banned_in(db, &cluster.name, &keys).await?;
            let left = Vec::from_iter(keys.iter().filter(|key| !banned.contains(key)).copied());
            let filter = Filter { keys: Some(left), is_settled: true, ..Filter::default() };
            found.extend(model::first(db, &cluster, &filter, limits::PAGE as usize).await?);
        }
    }
    access::describe(db, &mut found).await?;
    Ok(found)
}

async fn banned_in(
    db: &mut Db,
    cluster: &Name,
    keys: &[Fingerprint],
) -> Result<HashSet<Fingerprint>> {
    Ok(db.banned_keys(cluster, keys).await?.into_iter().map(|(key, _)| key).collect())
}

/// Returns the unexpired grants, roles, keys and so on that the revoked person or key created and,
/// separately, the credentials whose secret a revoked person has seen but does not own.
async fn made_under(db: &mut Db, revocation: &Revocation) -> Result<(Vec<Made>, Vec<Made>)> {
    let mut made = Vec::new();
    let mut not_theirs = Vec::new();
    if let Some(key) = revocation.fingerprint {
        made = db.made_by_key(key).await?;
    }
    if let Some(person) = &revocation.person {
        made = db.made_by_person(person).await?;
        if let Some(present) = db.person(person.as_str()).await? {
            // Anything older than this person was created by an earlier person with the same name.
            made.retain(|made| made.created_at >= present.created_at);
        }
        let own = HashSet::<_>::from_iter(db.credentials_of_person(person).await?);
        not_theirs
            .extend(made.extract_if(.., |made| made.kind.is_credential() && !own.contains(made)));
        if revocation.scope().is_none() {
            // Omit the person's own credentials and access: a suspension keeps them, but disabled.
            made.retain(|made| {
                let is_for_them = made.holder.as_deref() == Some(person.as_str());
                !made.kind.is_credential() && !is_for_them
            });
        }
    }
    let mut made = without_banned_keys(db, revocation, made).await?;
    made.sort_by_key(|made| std::cmp::Reverse(made.created_at));
    Ok((made, not_theirs))
}

/// Drops from `made` the grants of banned keys, and keys banned in all the revocation's clusters.
async fn without_banned_keys(
    db: &mut Db,
    revocation: &Revocation,
    mut made: Vec<Made>,
) -> Result<Vec<Made>> {
    let key_of = |made: &Made| match made.kind {
        MadeKind::Key => made.id.parse::<Fingerprint>().ok(),
        MadeKind::KeyGrant => made.holder.as_ref()?.parse().ok(),
        _ => None,
    };
    let mut live_keys = HashSet::new();
    for cluster in db.cluster_names().await? {
        let is_here = |made: &Made| match &made.cluster {
            Some(own) => *own == cluster,
            None => revocation.holds_in(&cluster),
        };
        let keys = Vec::from_iter(made.iter().filter(|made| is_here(made)).filter_map(key_of));
        let banned = banned_in(db, &cluster, &keys).await?;
        made.retain(|made| {
            made.cluster.as_ref() != Some(&cluster)
                || key_of(made).is_none_or(|key| !banned.contains(&key))
        });
        live_keys.extend(
            keys.into_iter().filter(|key| revocation.holds_in(&cluster) && !banned.contains(key)),
        );
    }
    // Keep every registered key if the revocation is for all clusters, since the key can sign in.
    let is_partial = revocation.scope().is_some();
    made.retain(|made| {
        !is_partial
            || made.kind != MadeKind::Key
            || key_of(made).is_some_and(|key| live_keys.contains(&key))
    });
    Ok(made)
}

/// Finds unbanned keys that still open the revoked person's own account, and so may be theirs.
pub(crate) async fn other_keys(
    db: &mut Db,
    actor: &Actor,
    revocation: &Revocation,
) -> Result<Vec<OtherKey>> {
    let mut found = Vec::new();
    for cluster in db.all_clusters().await? {
        if actor.may(Action::View(Some(cluster.name.as_str()))) {
            found.extend(other_keys_in(db, &cluster, revocation).await?);
        }
    }
    found.truncate(limits::OTHER_KEYS);
    Ok(found)
}
