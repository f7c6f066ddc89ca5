//! Replaying revocations, suspensions and removals of people, and lifts.

use keylist::{Account, Note, PersonName};
use keyvouch_api::revocations::{Ban, Revocation, RevocationKind};

use super::people::set_login;
use crate::prelude::*;
use crate::revocations::bans::{Target, bans_of_person};
use crate::revocations::find;

/// A revocation, its bans, and its bans of throwaway keys. An old record of a person has none.
type Recorded = Option<(Revocation, Vec<Ban>, Vec<Ban>)>;

pub async fn revoke(
    write: &mut Write<'_>,
    mut revocation: Revocation,
    bans: Vec<Ban>,
    fresh_keys: Vec<Ban>,
) -> Result<()> {
    let known = write.db.revocation(revocation.id.as_str()).await?;
    if known.is_some_and(|known| known.lifted_at.is_some()) {
        return Ok(());
    }
    let mut bans = in_known_clusters(write, bans).await?;
    if let Some(person) = &revocation.person {
        // Also ban the keys that the person has gained since a rollback.
        bans.extend(bans_of_person(&mut write.db, person, revocation.scope()).await?);
        revocation.binds_person = revocation.kind != RevocationKind::Removal;
    }
    // The other keys of a key's revocation were taken back with it, which only bans them.
    let is_other = |ban: &mut Ban| revocation.fingerprint.is_some_and(|key| key != ban.fingerprint);
    let others = Vec::from_iter(bans.extract_if(.., is_other));
    let revocation = write.apply_revocation(revocation, bans).await?.revocation;
    write.add_bans(&revocation, others).await?;
    let id = revocation.id;

    // Also ban the throwaway keys of short grants that were left out, whose connections may be open.
    let banned = write.db.fresh_key_bans(&id).await?;
    let mut fresh_keys = in_known_clusters(write, fresh_keys).await?;
    fresh_keys.retain(|ban| !banned.contains(ban));
    write.db.insert_fresh_key_bans(&id, &fresh_keys).await?;
    write.touch_banned(&fresh_keys).await
}

pub async fn suspend(
    write: &mut Write<'_>,
    name: PersonName,
    login: Option<Account>,
    recorded: Recorded,
) -> Result<()> {
    if write.db.person(name.as_str()).await?.is_some() {
        set_login(write, &name, login).await?;
    }
    stop(write, RevocationKind::Suspension, name, recorded).await
}

pub async fn remove(write: &mut Write<'_>, name: PersonName, recorded: Recorded) -> Result<()> {
    stop(write, RevocationKind::Removal, name, recorded).await
}

async fn stop(
    write: &mut Write<'_>,
    kind: RevocationKind,
    name: PersonName,
    recorded: Recorded,
) -> Result<()> {
    let (revocation, bans, fresh_keys) = match recorded {
        Some(recorded) => recorded,
        None => (
            write.find_or_draft(kind, Target::Person(name), None, None).await?,
            Vec::new(),
            Vec::new(),
        ),
    };
    revoke(write, revocation, bans, fresh_keys).await
}

pub async fn extend(write: &mut Write<'_>, id: &Name, bans: Vec<Ban>) -> Result<()> {
    let revocation = find(&mut write.db, id.as_str()).await?;
    let bans = in_known_clusters(write, bans).await?;
    if revocation.lifted_at.is_none() {
        write.add_bans(&revocation, bans).await?;
    }
    Ok(())
}

pub async fn lift(
    write: &mut Write<'_>,
    id: &Name,
    keys: Vec<Ban>,
    reason: Option<Note>,
    keep_keys: bool,
) -> Result<()> {
    let revocation = find(&mut write.db, id.as_str()).await?;
    match (keys.first(), reason) {
        // A removed person's key was registered again.
        (Some(ban), None) if revocation.kind == RevocationKind::Removal => {
            write.release_key(id, ban.fingerprint).await?;
        }
        _ if keep_keys => write.unbind(&revocation).await?,
        (_, reason) => drop(write.lift(id, reason.as_ref()).await?),
    }
    if let Some(name) = revocation.person.filter(|_| revocation.binds_person) {
        write.keep_suspended(&name).await?;
    }
    Ok(())
}

async fn in_known_clusters(write: &mut Write<'_>, mut bans: Vec<Ban>) -> Result<Vec<Ban>> {
    let clusters = write.db.cluster_names().await?;
    bans.retain(|ban| ban.cluster.as_ref().is_none_or(|name| clusters.contains(name)));
    Ok(bans)
}
