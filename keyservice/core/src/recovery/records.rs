//! What each kind of lost audit record does when it is replayed after a restore or a rollback.

use keylist::head::{NodeStatus, Settings};
use keylist::{Account, PersonName, Span, Time};
use keyvouch_api::keys::KeyGrant;
use keyvouch_api::people::Person;
use keyvouch_api::revocations::{Ban, Revocation, RevocationKind};

use crate::audit::event::Offboarding;
use crate::audit::sql::Entry;
use crate::grants::rules::outlasts;
use crate::nodes::sql::{NewNode, NodeRow};
use crate::prelude::*;
use crate::revocations::bans::{Target, bans_of_person};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Replayed {
    Wholly,
    /// The access that the record removed is removed again, but what it granted is not restored.
    InPart,
    No,
    /// There is nothing to redo or report, as for a sign-in or the service's own housekeeping.
    Needless,
}

/// Applies one lost record, and appends any notes for the operator to `notes`.
pub(super) async fn replay(
    write: &mut Write<'_>,
    entry: &Entry,
    event: Event,
    notes: &mut Vec<String>,
) -> Result<Replayed> {
    use Event::*;
    let mut found = None;
    if let Some(name) = &entry.cluster {
        found = write.db.cluster(name).await?;
        if found.is_none() {
            let ClusterCreated { settings, login_retention } = event else {
                return Ok(Replayed::No);
            };
            notes.push(recreate_halted(write, name, settings, login_retention, entry.at).await?);
            return Ok(Replayed::Wholly);
        }
    }
    let unplaced = || Error::invalid("replay", format!("record {} names no cluster", entry.seq));
    let cluster = || found.as_ref().ok_or_else(unplaced);
    match event {
        NodeEnrolled { node, replaced } => {
            return enrol(write, cluster()?, entry, node, replaced).await;
        }
        NodeRemoved { id, .. } => {
            return change_node(write, cluster()?, &id, |node| node.status = NodeStatus::Removed)
                .await;
        }
        NodeDestroyed { id, .. } => write.db.mark_gone(&id, entry.at).await?,
        NodeRelabelled { id, labels, .. } => {
            return change_node(write, cluster()?, &id, |node| node.labels = labels).await;
        }
        NodeCredentialReplaced { id, credential } => {
            write.db.set_credential(&id, credential).await?;
            return change_node(write, cluster()?, &id, |_| {}).await;
        }
        // Replay this change, because the old host keys may have been stolen.
        HostKeysChanged { id, host_keys, .. } => {
            let Some(node) = write.db.node(&cluster()?.name, id.as_str()).await? else {
                return Ok(Replayed::No);
            };
            let node = NodeRow { host_keys, held_host_keys: Vec::new(), ..node };
            write.db.update_node_ssh(&node).await?;
        }
        ShortGrantRemoved(grant) => write.unlist_short_grants(cluster()?, &[grant.id]).await?,
        ShortGrantsReleased { grants } | ShortGrantsEnded { grants } => {
            let ids = Vec::from_iter(grants.into_iter().map(|grant| grant.id));
            write.unlist_short_grants(cluster()?, &ids).await?;
        }
        KeyRemoved(grant) => write.remove_key_grants(&cluster()?.name, &[grant.id]).await?,
        KeyExpiryChanged { grant, .. } => {
            let cluster = cluster()?;
            let stored = write.db.key_grant(&cluster.name, grant.id.as_str()).await?;
            let is_longer = |stored: &KeyGrant| outlasts(stored.expires_at, grant.expires_at);
            let Some(stored) = stored.filter(is_longer) else { return Ok(Replayed::No) };
            let shortened = KeyGrant { expires_at: grant.expires_at, ..stored };
            write.update_key_grant(cluster, &shortened, None).await?;
        }
        KeysExpired { ids, .. } => write.remove_key_grants(&cluster()?.name, &ids).await?,
        GrantRemoved(grant) => write.remove_team_grant(&cluster()?.name, &grant.id).await?,
        JoinTokenGivenToBot { id, bot } => {
            restore_bot(write, &bot).await?;
            write.db.give_join_token_to_bot(&id, &bot).await?;
        }
        JoinTokenRemoved { id } => write.db.delete_join_token(&id).await?,
        ClusterChanged { settings, login_retention } => {
            let changed = &mut write.touch(cluster()?).cluster;
            changed.settings = settings;
            changed.login_retention = login_retention;
        }
        ClusterRemoved { .. } => write.remove_cluster(cluster()?).await?,

        Revoked(detail) => revoke(write, detail.revocation, detail.keys, detail.fresh_keys).await?,
        RevocationExtended { id, keys, .. } => {
            if let Some(revocation) = write.db.revocation(id.as_str()).await? {
                let bans = in_known_clusters(write, keys).await?;
                write.add_bans(&revocation, bans).await?;
            }
        }
        TakenBack { made, .. } => {
            write.remove_made(found.as_ref().map(|found| &found.name), &made).await?
        }
        RoleRemoved(binding) => write.db.delete_role_binding(&binding.id).await?,
        TokenRemoved { token, .. } => drop(write.end_tokens(&[token.id]).await?),
        AdminTokenReset { ended, .. } => drop(write.end_tokens(&ended).await?),
        TokenRotated { id, digest, keep_made, .. } => {
            drop(write.replace_secret(&id, digest, keep_made).await?)
        }
        // Without this, the token would regain its old role, and stop when its creator leaves.
        TokenGivenToBot { id, bot, .. } => {
            restore_bot(write, &bot).await?;
            write.db.give_token_to_bot(&id, &bot).await?;
        }
        BotCreated { bot } => restore_bot(write, &bot).await?,
        BotRemoved { bot, .. } => drop(write.remove_bot(&bot).await?),
        GroupRemoved { group, .. } => drop(write.remove_group(&group).await?),
        MembersChanged { group, added, removed } => {
            write.change_members(&group, &[], &removed).await?;
            return Ok(if added.is_empty() { Replayed::Wholly } else { Replayed::InPart });
        }
        KeyUnregistered { fingerprint, .. } => drop(write.unregister(fingerprint).await?),
        PersonChanged { person, login } => drop(set_login(write, &person, login).await?),
        PersonResumed { person, login, .. } => {
            if set_login(write, &person, login).await? {
                return Ok(Replayed::InPart);
            }
        }
        PersonSuspended(Offboarding { person, login, revocation, keys, fresh_keys, .. }) => {
            set_login(write, &person, login).await?;
            match revocation {
                Some(revocation) => revoke(write, revocation, keys, fresh_keys).await?,
                None => offboard(write, RevocationKind::Suspension, person).await?,
            }
        }
        PersonRemoved(Offboarding { person, revocation, bans, fresh_keys, .. }) => match revocation
        {
            Some(revocation) => {
                revoke(write, revocation, bans.unwrap_or_default(), fresh_keys).await?
            }
            None => offboard(write, RevocationKind::Removal, person).await?,
        },

        SigningKeysRotated { root_version, serial } => {
            notes.extend(record_rotation(write, (root_version, serial), entry.at).await?);
            return Ok(Replayed::Needless);
        }
        AuditArchived { .. }
        | ServiceCreated { .. }
        | ServiceUpgraded {}
        | ServiceRestored { .. }
        | Invited { .. }
        | InvitationRemoved(_)
        | SignedIn { .. }
        | SignedOut(_)
        | ConsoleLinkMade { .. }
        | ConsoleOpened { .. }
        | ConsolesClosed { .. } => return Ok(Replayed::Needless),
        // Replaying these could give access, so the operator is only told how many were skipped.
        ClusterCreated { .. }
        | SshSettingsChanged { .. }
        | ClusterHalted { .. }
        | ClusterResumed { .. }
        | GrantAdded { .. }
        | GroupCreated { .. }
        | JoinTokenCreated(_)
        | KeysAdded(_)
        | KeysImported(_)
        | RouteChanged { .. }
        | PersonCreated { .. }
        | KeyRegistered { .. }
        | RevocationLifted { .. }
        | RoleAdded(_)
        | ShortGrantsAdded { .. }
        | TokenCreated(_) => return Ok(Replayed::No),
    }
    Ok(Replayed::Wholly)
}

async fn change_node(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    id: &Name,
    change: impl FnOnce(&mut NodeRow),
) -> Result<Replayed> {
    let Some(mut node) = write.db.node(&cluster.name, id.as_str()).await? else {
        return Ok(Replayed::No);
    };
    change(&mut node);
    write.change_node(cluster, &node).await.map(|()| Replayed::Wholly)
}

/// Recreates a lost cluster as halted, so that its nodes keep their cached lists until the grants
/// are added again. An empty list would lock everybody out.
async fn recreate_halted(
    write: &mut Write<'_>,
    name: &str,
    settings: Settings,
    login_retention: Span,
    created_at: Time,
) -> Result<String> {
    let name = name.parse().map_err(|error| Error::invalid("replay", error))?;
    let cluster = write.db.insert_cluster(&name, login_retention, created_at).await?;
    let banned = write.db.keys_banned_everywhere().await?;
    let now = write.origin.at;
    let made = write.touch(&cluster);
    made.keys.extend(banned);
    (made.cluster.settings, made.cluster.halted_at) = (settings, Some(now));
    Ok(format!(
        "warning: cluster {name} is back without its grants, and halted. Add them, then run `keyvouch cluster resume {name} --accept-loss`."
    ))
}

/// Records a lost key rotation, so that the service stops signing with keys that nodes now refuse.
async fn record_rotation(
    write: &mut Write<'_>,
    rotated: (u64, u64),
    at: Time,
) -> Result<Option<String>> {
    let newest = write.db.newest_keys().await?.unwrap_or_default();
    if rotated.0 > newest.0 {
        let cause = format!("the root, TLS authority or URLs changed at {at}");
        return Err(
            Error::invalid("replay", cause).hint("restore the backup made then, or a later one")
        );
    }
    write.db.set_newest_keys(rotated.max(newest)).await?;
    Ok((rotated > newest).then(|| "warning: a newer signing key was lost, so nothing is signed until you run `keyvouch rotate signing-key`.".into()))
}

async fn enrol(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    entry: &Entry,
    node: NewNode,
    replaced: Option<Name>,
) -> Result<Replayed> {
    if write.db.node(&cluster.name, node.id.as_str()).await?.is_some() {
        return Ok(Replayed::Wholly);
    }
    if let Some(mut holder) = write.db.active_node(&cluster.name, node.name.as_str()).await? {
        // Another machine has enrolled under the name since the rollback.
        if replaced.as_ref() != Some(&holder.id) {
            return Ok(Replayed::No);
        }
        holder.status = NodeStatus::Replaced;
        write.change_node(cluster, &holder).await?;
    }
    if !write.db.nodes_by_credentials(&[node.credential]).await?.is_empty() {
        return Ok(Replayed::No);
    }
    write.db.insert_nodes(&cluster.name, &[node], entry.at).await?;
    if let Some(token) = entry.actor.rsplit_once("join-token:").and_then(|(_, id)| id.parse().ok())
    {
        write.db.add_join_token_uses(&token, 1).await?;
    }
    Ok(Replayed::Wholly)
}

/// Recreates a lost bot, with no roles or grants.
async fn restore_bot(write: &mut Write<'_>, name: &Name) -> Result<()> {
    if write.db.bot(name.as_str()).await?.is_none() {
        write.db.insert_bot(name, &write.origin).await?;
    }
    Ok(())
}

/// Sets the person's login name. Returns false if there is no such person.
async fn set_login(
    write: &mut Write<'_>,
    name: &PersonName,
    login: Option<Account>,
) -> Result<bool> {
    let Some(person) = write.db.person(name.as_str()).await? else { return Ok(false) };
    write.before_changing(&person.name).await?;
    write.db.update_person(&Person { login, ..person }).await?;
    Ok(true)
}

/// Replays a suspension or removal from an old-format audit record, which holds no revocation.
async fn offboard(write: &mut Write<'_>, kind: RevocationKind, name: PersonName) -> Result<()> {
    let Some(person) = write.db.person(name.as_str()).await? else { return Ok(()) };
    let revocation =
        write.find_or_draft(kind, Target::Person(person.name.clone()), None, None).await?;
    let bans = bans_of_person(&mut write.db, &person.name, None).await?;
    write.apply_revocation(revocation, bans).await.map(drop)
}

async fn in_known_clusters(write: &mut Write<'_>, mut bans: Vec<Ban>) -> Result<Vec<Ban>> {
    let clusters = write.db.all_clusters().await?;
    bans.retain(|ban| {
        ban.cluster.is_none() || clusters.iter().any(|cluster| ban.holds_in(&cluster.name))
    });
    Ok(bans)
}

async fn revoke(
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
        // Also ban keys that the person had dropped by then, but that the restore has brought back.
        bans.extend(bans_of_person(&mut write.db, person, revocation.scope()).await?);
        revocation.binds_person = revocation.kind != RevocationKind::Removal;
    }
    let id = write.apply_revocation(revocation, bans).await?.revocation.id;

    // Also ban the throwaway keys of lost short grants, whose connections may still be open.
    let banned = write.db.fresh_key_bans(&id).await?;
    let mut fresh_keys = in_known_clusters(write, fresh_keys).await?;
    fresh_keys.retain(|ban| !banned.contains(ban));
    write.db.insert_fresh_key_bans(&id, &fresh_keys).await?;
    write.touch_banned(&fresh_keys).await
}
