//! What each kind of lost audit record does when it is replayed.
//!
//! A record's change was checked when it was first made, so it is only stored here. After a
//! rollback, part of it may be there already, or what it needs may be gone. An error that is no
//! failure then leaves the record out, so check before changing anything.

mod credentials;
mod grants;
mod nodes;
mod people;
mod provider;
mod revocations;
mod workloads;

use keylist::head::NodeStatus;
use keyvouch_api::sign_ins::SignInMethod;

use super::report::Applied;
use crate::accounts::ids::AccountChange;
use crate::audit::event::Offboarding;
use crate::audit::sql::Entry;
use crate::grants::rules::Expiry;
use crate::prelude::*;
use crate::{bots, groups};

pub(super) async fn apply(write: &mut Write<'_>, entry: &Entry, event: Event) -> Applied {
    use Event::*;
    let found = match (&entry.cluster, &event) {
        (Some(name), ClusterCreated { .. }) if write.db.cluster(name).await?.is_none() => Some(
            write
                .add_cluster(&name.parse().map_err(|error| Error::invalid("cluster", error))?)
                .await?,
        ),
        (Some(name), _) => Some(write.cluster(name).await?),
        (None, _) => None,
    };
    let cluster = || found.as_ref().ok_or_else(|| Error::invalid("cluster", "it names no cluster"));
    match event {
        ClusterCreated { settings, login_retention }
        | ClusterChanged { settings, login_retention } => {
            let changed = &mut write.touch(cluster()?).cluster;
            (changed.settings, changed.login_retention) = (settings, login_retention);
        }
        ClusterRemoved { .. } => write.remove_cluster(cluster()?).await?,
        SshSettingsChanged { settings, .. } => {
            write.db.put_ssh_settings(&cluster()?.name, &settings).await?
        }

        NodeEnrolled { node, replaced } => nodes::enrol(write, cluster()?, node, replaced).await?,
        NodeRemoved { id, .. } => {
            nodes::change(write, cluster()?, &id, |node| node.status = NodeStatus::Removed).await?
        }
        NodeDestroyed { id, .. } => write.db.mark_gone(&id, entry.at).await?,
        NodeRelabelled { id, labels, .. } => {
            nodes::change(write, cluster()?, &id, |node| node.labels = labels).await?
        }
        NodeRenamed { id, name, .. } => nodes::rename(write, cluster()?, &id, name).await?,
        NodeCredentialReplaced { id, credential } => {
            nodes::set_credential(write, cluster()?, &id, credential).await?
        }
        HostKeysChanged { id, host_keys, .. } => {
            nodes::set_host_keys(write, cluster()?, &id, host_keys).await?
        }
        RouteChanged { id, own, .. } => return nodes::set_route(write, cluster()?, &id, own).await,

        KeysAdded(batch) | KeysImported(batch) => {
            return grants::add_keys(write, cluster()?, batch).await;
        }
        KeyChanged { grant, .. } => grants::change_key(write, cluster()?, grant).await?,
        GrantChanged { grant, .. } => write.update_team_grant(cluster()?, &grant).await?,
        KeyRemoved(grant) => write.remove_key_grants(&cluster()?.name, &[grant.id]).await?,
        GrantAdded { grant, renewed_from, by } => {
            grants::add_to_team(write, cluster()?, grant, renewed_from.is_some(), by).await?
        }
        GrantRemoved(grant) => write.remove_team_grant(&cluster()?.name, &grant.id).await?,
        ShortGrantsAdded { grants, by, .. } => {
            return grants::add_short(write, cluster()?, grants, by).await;
        }
        ShortGrantsReleased { grants } => grants::release_short(write, cluster()?, grants).await?,
        ShortGrantRemoved(grant) => write.unlist_short_grants(cluster()?, &[grant.id]).await?,
        ShortGrantsEnded { grants } => grants::end_short(write, cluster()?, grants).await?,
        KeysExpired { ids, short_grants } => {
            write.remove_key_grants(&cluster()?.name, &ids).await?;
            grants::end_short(write, cluster()?, short_grants).await?;
        }

        PersonCreated { person, login, uid } => people::add(write, &person, login, uid).await?,
        Invited { invitation, login, new_person: true, uid } => {
            people::add(write, &invitation.person, login, uid).await?
        }
        PersonChanged { person, login } => drop(people::set_login(write, &person, login).await?),
        PersonExpiryChanged { person, expires_at, .. } => {
            let mut person = crate::people::find(&mut write.db, person.as_str()).await?;
            write.set_expiry(&mut person, expires_at).await?;
        }
        PersonAccountChanged { person, uid, gid, shell } => {
            let mut person = crate::people::find(&mut write.db, person.as_str()).await?;
            write.change_account(&mut person, AccountChange { uid, gid, shell }, true).await?;
        }
        PersonResumed { person, login, .. } => {
            let mut person = people::set_login(write, &person, login).await?;
            write.resume(&mut person).await?;
        }
        KeyRegistered { person, fingerprint, key } => {
            return people::register(write, person, fingerprint, key).await;
        }
        SignedIn { invitation: Some(invitation), sign_in, registered } => {
            let Some(fingerprint) = sign_in.fingerprint else { return Ok(None) };
            write.origin.by = format!("invitation:{invitation}");
            write.origin.person = None;
            return people::register(write, sign_in.person, fingerprint, registered).await;
        }
        KeyUnregistered { fingerprint, .. } => drop(write.unregister(fingerprint).await?),
        GroupCreated { group } if write.db.group(group.as_str()).await?.is_none() => {
            write.db.insert_group(&group, &write.origin).await?
        }
        MembersChanged { group, added, renewed, expires_at, removed, by } => {
            write.origin = write.origin.by(by);
            write.store_members(&group, (&[], Expiry::Unchanged), &removed).await?;
            let staying = [added, renewed].concat();
            if !staying.is_empty() {
                groups::find(&mut write.db, group.as_str()).await?;
                let staying = groups::existing(&mut write.db, &staying).await?;
                write.store_members(&group, (&staying, Expiry::Set(expires_at)), &[]).await?;
            }
        }
        GroupRemoved { group, .. } => drop(write.remove_group(&group).await?),

        GroupRenamed { before, group } => provider::rename_group(write, &before, &group).await?,
        GroupSet { group, from_provider } => {
            write.db.set_from_provider(&group, from_provider.as_ref()).await?
        }

        SsoSet(sso) => write.db.put_sso(&sso).await?,
        SsoRemoved { .. } => write.db.delete_sso().await?,
        PersonLinked { person, identity, key } => {
            provider::link(write, &person, identity, key).await?
        }
        PersonUnlinked { person } => write.unlink(&person).await?,
        PersonHeldBack { person, reason } => {
            drop(write.set_held_back(&person, Some(reason)).await?)
        }
        PersonReleased { person } => drop(write.set_held_back(&person, None).await?),
        PersonRenamed { before, person } => {
            provider::rename_person(write, &before, &person).await?
        }
        SignedIn { sign_in, .. } if sign_in.method == SignInMethod::Sso => {
            write.renew_lease(&sign_in.person).await?
        }
        RefusalsDismissed { people } => write.put_on_lease(&people).await?,
        ScimUserSet(user) => provider::put_user(write, user).await?,
        ScimGroupSet(group) => provider::put_group(write, group).await?,

        Revoked(detail) => {
            revocations::revoke(write, detail.revocation, detail.keys, detail.fresh_keys).await?
        }
        PersonSuspended(Offboarding { person, login, revocation, keys, fresh_keys, .. }) => {
            revocations::suspend(
                write,
                person,
                login,
                revocation.map(|found| (found, keys, fresh_keys)),
            )
            .await?
        }
        PersonRemoved(Offboarding { person, revocation, bans, fresh_keys, .. }) => {
            let recorded = revocation.map(|found| (found, bans.unwrap_or_default(), fresh_keys));
            revocations::remove(write, person, recorded).await?
        }
        RevocationExtended { id, keys, .. } => revocations::extend(write, &id, keys).await?,
        RevocationLifted { id, keys, reason, keep_keys } => {
            revocations::lift(write, &id, keys, reason, keep_keys).await?
        }
        TakenBack { made, .. } => {
            write.remove_made(found.as_ref().map(|found| &found.name), &made).await?
        }

        RoleAdded { binding, by } => credentials::add_role(write, binding, by).await?,
        RoleExpiryChanged { before, binding } => {
            credentials::move_role_expiry(write, before, binding).await?
        }
        RoleRemoved(binding) => write.db.delete_role_binding(&binding.id).await?,
        BotCreated { bot } if write.db.bot(bot.as_str()).await?.is_none() => {
            write.db.insert_bot(&bot, &write.origin).await?
        }
        BotRemoved { bot, .. } => drop(write.remove_bot(&bot).await?),
        IssuerAdded { issuer, by } => workloads::add_issuer(write, issuer, by).await?,
        IssuerKeysSet { issuer, by } => workloads::set_issuer_keys(write, issuer, by).await?,
        IssuerRemoved { name } => write.remove_issuer(&name).await?,
        TrustAdded { trust, by } => workloads::add_trust(write, trust, by).await?,
        TrustRemoved(trust) => write.remove_trust(&trust.id).await?,
        JoinRuleAdded { rule, by } => workloads::add_join_rule(write, rule, by).await?,
        JoinRuleRemoved { id } => write.db.delete_join_rule(&id).await?,
        // The recovery makes it expire, but what it has made needs it.
        BotSignedIn(new) => {
            workloads::check_trust(write, &new.token).await?;
            return credentials::add_token(write, new).await;
        }
        TokenCreated(new) => return credentials::add_token(write, new).await,
        TokenRotated { id, digest, keep_made, by, .. } => {
            write.replace_secret(&id, digest, keep_made).await?;
            write.db.set_token_seen_by(&id, &write.origin.by(by)).await?;
        }
        TokenGivenToBot { id, bot, .. } => {
            bots::find(&mut write.db, bot.as_str()).await?;
            write.db.give_token_to_bot(&id, &bot).await?;
        }
        TokenRemoved { token, .. } => drop(write.end_tokens(&[token.id]).await?),
        AdminTokenReset { token, digest, ended, .. } => {
            write.end_tokens(&ended).await?;
            if let Some(digest) = digest {
                write.insert_admin_token(&token, digest).await?;
            }
        }
        JoinTokenCreated(new) => return credentials::add_join_token(write, cluster()?, new).await,
        JoinTokenGivenToBot { id, bot } => {
            bots::find(&mut write.db, bot.as_str()).await?;
            write.db.give_join_token_to_bot(&id, &bot).await?;
        }
        JoinTokenRemoved { id } => write.db.delete_join_token(&id).await?,

        ApprovalRuleChanged { rule, .. } => {
            write.db.set_approval_rule(&cluster()?.name, &rule).await?
        }
        RequestFiled { request, by } => {
            write.db.insert_request(&request, &write.origin.by(by)).await?
        }
        RequestApproved(request)
        | RequestDenied(request)
        | RequestCancelled(request)
        | RequestEnded(request)
        | RequestUsed(request) => write.db.update_request(&request).await?,
        WebhookAdded { webhook, by } => {
            write.db.insert_webhook(&webhook, Some(entry.seq), &write.origin.by(by)).await?
        }
        WebhookRemoved { id } => write.db.delete_webhook(&id).await?,

        ConfigApplied { source, owned, released, .. } => {
            write.db.set_owner_of(&released, None).await?;
            write.db.set_owner_of(&owned, Some(&source)).await?;
        }
        ClockReset { .. } => write.db.reset_time(entry.at).await?,
        SignedOut(sign_in) => write.db.delete_sign_in(&sign_in.id).await?,
        // One of that name has been made since the rollback.
        GroupCreated { .. } | BotCreated { .. } => {}
        // Every recovery ends all sign-ins and invitations.
        Invited { new_person: false, .. }
        | InvitationRemoved(_)
        | SignedIn { invitation: None, .. } => {}
        ConsoleLinkMade { .. } | ConsoleOpened { .. } | ConsolesClosed { .. } => {}
        // These change nothing that a recovery must bring back.
        AuditArchived { .. }
        | RefusalsConfirmed { .. }
        | ServiceCreated { .. }
        | ServiceUpgraded {} => {}
        // These are about recoveries and signing keys, which `replay.rs` deals with.
        ClusterHalted { .. }
        | ClusterResumed(_)
        | ServiceRestored(_)
        | SigningKeysRotated { .. } => {}
    }
    Ok(None)
}
