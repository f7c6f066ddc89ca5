//! Removing what a revoked person, or a sign-in with a revoked key, created: a thief's grants, say.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use keylist::Fingerprint;
use keyvouch_api::made::{Made, MadeKind};
use keyvouch_api::revocations::{Ban, Revocation, RevocationKind, Revoke};

use super::bans::{AppliedRevocation, Target, bans_of_key};
use super::follow_up::FollowUp;
use crate::grants::rules::Expiry;
use crate::people::keys::owns_key;
use crate::prelude::*;

#[derive(Default)]
pub(crate) struct TakenBack {
    pub taken: Vec<Made>,
    /// The items that remain because the actor lacks the role to remove them.
    pub not_taken: Vec<Made>,
    pub warning: Option<String>,
}

impl Write<'_> {
    /// Removes what the revoked person or key created, within the request's filters and clusters.
    pub(crate) async fn take_back(
        &mut self,
        applied: &mut AppliedRevocation,
        request: &Revoke,
    ) -> Result<TakenBack> {
        let cause = &applied.revocation;
        let FollowUp { mut made, bot_tokens, hidden, .. } =
            FollowUp::of(&mut self.db, &self.actor, cause, &[]).await?;
        if cause.person.is_some() {
            // A person who leaves has usually invited colleagues and created bots' tokens in good
            // faith. Remove those keys and tokens only if `since` says when the misuse began.
            made.retain(|made| made.kind != MadeKind::Key || request.since.is_some());
            made.extend(bot_tokens.into_iter().filter(|_| request.since.is_some()));
        }
        let only = request.only.as_ref().map(HashSet::<_>::from_iter);
        let is_chosen = |made: &Made| {
            made.cluster.as_ref().is_none_or(|cluster| cause.holds_in(cluster))
                && request.since.is_none_or(|since| made.created_at >= since)
                && only.as_ref().is_none_or(|only| only.contains(made))
        };
        made.retain(is_chosen);

        let unnamed = |made| Made { id: "(hidden)".into(), holder: None, ..made };
        let not_taken = hidden.into_iter().filter(is_chosen).map(unnamed).collect();
        let mut outcome = TakenBack { not_taken, ..TakenBack::default() };
        for made in made {
            let may = self.may_take_back(&made, cause).await?;
            if may { &mut outcome.taken } else { &mut outcome.not_taken }.push(made);
        }
        let mut bans = Vec::new();
        let mut by_cluster = BTreeMap::<_, Vec<_>>::new();
        for made in &outcome.taken {
            if made.kind == MadeKind::Key {
                bans.extend(self.revoke_registered_key(made, cause).await?);
            } else {
                by_cluster.entry(made.cluster.as_ref()).or_default().push(made.clone());
            }
        }
        let mut connected = Vec::new();
        for (cluster, made) in by_cluster {
            self.remove_made(cluster, &made).await?;
            let event = Event::TakenBack { id: cause.id.clone(), made: made.clone() };
            self.record_side_effect(cluster, event).await?;
            if let Some(cluster) = cluster {
                let (stolen, shared) =
                    self.sort_granted_keys(cluster, &made, request.since.is_some()).await?;
                bans.extend(stolen);
                connected.extend(shared.iter().map(ToString::to_string));
            }
        }
        if !connected.is_empty() {
            outcome.warning = Some(format!(
                "these keys have other grants too, so they are not banned, and their open connections go on: {}; revoke any that is a thief's",
                connected.join(", ")
            ));
        }
        // Add the bans to the same revocation, so that its receipt counts their connections.
        applied.keys.extend(self.add_bans(cause, bans).await?);
        self.require_confirmation(cause, &BTreeSet::new()).await?;
        Ok(outcome)
    }

    /// Decides about the keys whose grants were just removed. A key that is registered or has other
    /// grants may be a bystander's, so it is only returned, second, if it is connected. Any other
    /// key gets a ban, returned first, if it is connected or the request had `since` (`is_timed`).
    async fn sort_granted_keys(
        &mut self,
        cluster: &Name,
        made: &[Made],
        is_timed: bool,
    ) -> Result<(Vec<Ban>, Vec<Fingerprint>)> {
        let granted = made.iter().filter(|made| made.kind == MadeKind::KeyGrant);
        let keys = BTreeSet::<Fingerprint>::from_iter(
            granted.filter_map(|made| made.holder.as_ref()?.parse().ok()),
        );
        let keys = Vec::from_iter(keys);
        let connected = HashSet::<_>::from_iter(self.db.connected_keys(cluster, &keys).await?);
        let mut shared = HashSet::<_>::from_iter(
            self.db.key_owners(&keys).await?.into_iter().map(|(key, _)| key),
        );
        let other_grants = self.db.effective_grants(cluster, &keys).await?;
        shared.extend(other_grants.iter().map(|grant| grant.fingerprint));
        let (shared, own): (Vec<_>, Vec<_>) =
            keys.into_iter().partition(|key| shared.contains(key));
        let stolen = own.into_iter().filter(|key| is_timed || connected.contains(key));
        let bans = stolen.map(|fingerprint| Ban { fingerprint, cluster: Some(cluster.clone()) });
        Ok((bans.collect(), shared.into_iter().filter(|key| connected.contains(key)).collect()))
    }

    /// Whether the actor may remove `made`, which needs the same role as removing it directly.
    async fn may_take_back(&mut self, made: &Made, cause: &Revocation) -> Result<bool> {
        if self.actor.may(Action::RevokeEverywhere) {
            return Ok(true);
        }
        Ok(match made.kind {
            MadeKind::Key => {
                let operates = |cluster: &Name| self.actor.may(Action::Revoke(cluster.as_str()));
                cause.scope().is_some_and(|scope| scope.iter().all(operates))
                    || owns_key(&mut self.db, &self.actor, made.id.parse().ok()).await?
            }
            MadeKind::Token => match self.db.token(&made.id).await? {
                Some(token) => self.actor.may(Action::end(&token.0)),
                None => false,
            },
            MadeKind::Role => self.db.role_binding(&made.id).await?.is_some_and(|binding| {
                self.actor.may(Action::hand_out(binding.role, &binding.cluster))
            }),
            MadeKind::JoinToken | MadeKind::JoinRule | MadeKind::KeyGrant | MadeKind::Grant => {
                self.actor.may(Action::ManageGrants(made.cluster.as_ref().map(Name::as_str)))
            }
            MadeKind::Membership
            | MadeKind::Invitation
            | MadeKind::Issuer
            | MadeKind::Trust
            | MadeKind::Webhook => false,
        })
    }

    /// Revokes the registered key `made` separately, so it stays banned if `cause` is lifted.
    async fn revoke_registered_key(&mut self, made: &Made, cause: &Revocation) -> Result<Vec<Ban>> {
        let key = made.id.parse().map_err(anyhow::Error::from)?;
        let reason = format!("registered under what {} revoked", cause.id).parse().ok();
        let revocation = self
            .find_or_draft(RevocationKind::Revocation, Target::Key(key), cause.scope(), reason)
            .await?;
        let applied = self.apply_revocation(revocation, bans_of_key(key, cause.scope())).await?;
        let detail = self.detail(&applied).await?;
        self.record_side_effect(cause.cluster.as_ref(), Event::Revoked(detail)).await?;
        Ok(applied.keys)
    }

    /// Removes the items in `made`, which must all belong to `cluster`, or to none for `None`.
    pub(crate) async fn remove_made(
        &mut self,
        cluster: Option<&Name>,
        made: &[Made],
    ) -> Result<()> {
        let unreadable = |error| Error::invalid("made", error);
        let mut credentials = Vec::new();
        let mut key_grants = Vec::new();
        for made in made {
            let id = || made.id.parse::<Name>().map_err(unreadable);
            match (made.kind, cluster, &made.holder) {
                (MadeKind::Token | MadeKind::JoinToken | MadeKind::Invitation, ..) => {
                    credentials.push(made.clone())
                }
                (MadeKind::Issuer, ..) => self.remove_issuer(&id()?).await?,
                (MadeKind::Trust, ..) => self.remove_trust(&id()?).await?,
                (MadeKind::JoinRule, ..) => self.db.delete_join_rule(&id()?).await?,
                (MadeKind::Webhook, ..) => self.db.delete_webhook(&id()?).await?,
                (MadeKind::KeyGrant, ..) => key_grants.push(id()?),
                (MadeKind::Role, ..) => self.db.delete_role_binding(&id()?).await?,
                (MadeKind::Grant, Some(cluster), _) => {
                    self.remove_team_grant(cluster, &id()?).await?
                }
                (MadeKind::Membership, _, Some(person)) => {
                    self.change_members(
                        &id()?,
                        (&[], Expiry::Unchanged),
                        &[person.parse().map_err(unreadable)?],
                    )
                    .await?;
                }
                (MadeKind::Key | MadeKind::Grant | MadeKind::Membership, ..) => {}
            }
        }
        if let Some(cluster) = cluster {
            self.remove_key_grants(cluster, &key_grants).await?;
        }
        self.end_credentials(&credentials).await
    }
}
