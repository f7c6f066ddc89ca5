//! Applying a revocation, which suspending or removing a person and replaying a record also do.

use std::collections::BTreeSet;

use keylist::{Fingerprint, Note, PersonName};
use keyvouch_api::made::Made;
use keyvouch_api::revocations::{Ban, Revocation, RevocationKind};

use super::made_sql::token_ids;
use crate::audit::event::RevocationDetail;
use crate::lists::sql::EffectiveGrant;
use crate::people::names;
use crate::prelude::*;
use crate::secret;

#[derive(Clone)]
pub(crate) enum Target {
    Key(Fingerprint),
    Person(PersonName),
}

pub(crate) struct AppliedRevocation {
    pub revocation: Revocation,
    /// All of the revocation's bans, including those from before this write.
    pub keys: Vec<Ban>,
    /// The ids of the grants that covered the banned keys.
    pub grants: Vec<Name>,
    /// The grants under which a newly banned key was a certificate authority (CA).
    pub authorities: Vec<EffectiveGrant>,
    /// The person's tokens, join tokens and invitations that no longer work.
    pub ended: Vec<Made>,
    /// The people whose link to the identity provider was made with the key, and so stops working.
    pub unlinked: Vec<PersonName>,
    pub is_new: bool,
    pub has_changed: bool,
}

impl Write<'_> {
    /// Finds the revocation in force with this kind, target and scope, or drafts an unsaved one.
    pub(crate) async fn find_or_draft(
        &mut self,
        kind: RevocationKind,
        target: Target,
        scope: Option<&[Name]>,
        reason: Option<Note>,
    ) -> Result<Revocation> {
        let (standing, fingerprint, person, own_account) = match target {
            Target::Key(key) => {
                let mut standing = self.db.revocations_banning(&key).await?;
                standing.retain(|other| other.fingerprint == Some(key));
                (standing, Some(key), None, None)
            }
            Target::Person(name) => {
                let login = match self.db.person(name.as_str()).await? {
                    Some(person) => person.login,
                    None => name.as_str().parse().ok(),
                };
                (names::revocations_of(&mut self.db, &name).await?, None, Some(name), login)
            }
        };
        let is_same = |other: &Revocation| {
            let is_within = |a: &[Name], b: &[Name]| a.iter().all(|name| b.contains(name));
            let has_same_scope = match (other.scope(), scope) {
                (Some(a), Some(b)) => is_within(a, b) && is_within(b, a),
                (a, b) => a == b,
            };
            other.kind == kind && has_same_scope && other.person == person
        };
        let (cluster, clusters) = match scope {
            Some([only]) => (Some(only.clone()), None),
            several => (None, several.map(<[_]>::to_vec)),
        };
        Ok(standing.into_iter().find(is_same).unwrap_or_else(|| Revocation {
            id: secret::id("r"),
            kind,
            cluster,
            clusters,
            fingerprint,
            binds_person: person.is_some() && kind != RevocationKind::Removal,
            person,
            meant_for_all: false,
            own_account,
            reason,
            grants_matched: 0,
            created_at: self.origin.at,
            created_by: self.origin.by.clone(),
            lifted_at: None,
            lifted_by: None,
            lift_reason: None,
        }))
    }

    /// Stores the revocation if new, adds the bans that it lacks, and removes the target's access.
    pub(crate) async fn apply_revocation(
        &mut self,
        mut revocation: Revocation,
        bans: Vec<Ban>,
    ) -> Result<AppliedRevocation> {
        let id = revocation.id.clone();
        let rows_before = self.db.rows_changed;
        let is_new = self.db.revocation(id.as_str()).await?.is_none();
        let mut keys = self.db.bans(&id).await?;
        let added = missing(bans, &keys);
        keys.extend_from_slice(&added);

        // Note which grants and clusters the keys could use, before this loop removes their grants.
        let mut grants = BTreeSet::new();
        let mut authorities = Vec::new();
        let mut had_access = BTreeSet::new();
        let owner = self.owner(&revocation).await?;
        let stopped = self.db.person_ids(revocation.person.as_slice()).await?;
        self.touch_accounts(None, revocation.person.as_slice()).await?;
        for cluster in self.db.all_clusters().await? {
            if !revocation.holds_in(&cluster.name) {
                continue;
            }
            let banned = keys_in(&keys, &cluster);
            let newly = keys_in(&added, &cluster);
            if self.db.had_access(&cluster.name, &banned, owner.as_ref()).await? {
                had_access.insert(cluster.name.clone());
            }
            // Only the `marks` table holds a multi-cluster revocation's clusters, and it gets a row
            // for each cluster that is passed to `touch`.
            let has_account = !self.db.listed_accounts(&cluster.name, &stopped).await?.is_empty();
            if !newly.is_empty() || (is_new && (revocation.clusters.is_some() || has_account)) {
                self.touch(&cluster).keys.extend(&newly);
            }
            let newly = BTreeSet::from_iter(newly);
            for effective in self.db.effective_grants(&cluster.name, &banned).await? {
                grants.insert(effective.id.clone());
                if newly.contains(&effective.fingerprint)
                    && effective.refusal(&cluster, self.origin.at).is_none()
                    && effective.grant().is_authority()
                {
                    authorities.push(effective);
                }
            }
            if revocation.kind != RevocationKind::Suspension {
                let own = self.db.key_grants_of(&cluster.name, &banned).await?;
                let own = Vec::from_iter(own.into_iter().map(|row| row.grant.id));
                self.remove_key_grants(&cluster.name, &own).await?;
            }
        }

        if is_new {
            if !self.is_replaying {
                revocation.grants_matched = grants.len() as u64;
            }
            let made_with = self.actor.credential.as_ref().map(|credential| credential.digest);
            self.db.insert_revocation(&revocation, made_with).await?;
        } else {
            self.db.set_meant_for_all(&revocation).await?;
        }
        self.db.insert_bans(&id, &added).await?;
        if let (Some(name), None) = (&revocation.person, revocation.scope())
            && revocation.kind != RevocationKind::Suspension
        {
            // Lift any suspension: this revocation replaces it, and bans the same keys.
            let reason = format!("replaced by {id}").parse().ok();
            self.lift_suspensions(name, reason.as_ref()).await?;
        }
        let ended_short_grants = self.revoke_short_grants(&revocation).await?;
        if revocation.kind != RevocationKind::Suspension {
            let everywhere = keys.iter().filter(|ban| ban.cluster.is_none());
            self.db
                .delete_person_keys(&Vec::from_iter(everywhere.map(|ban| ban.fingerprint)))
                .await?;
        }
        // A thief of the key may have linked their own account at the identity provider.
        let unlinked = match &revocation.fingerprint {
            Some(key) => self.db.end_sign_ons_linked_by(key).await?,
            None => Vec::new(),
        };
        let ended = match &revocation.person {
            Some(name) => self.stop_person(name, &revocation).await?,
            None => Vec::new(),
        };
        let has_changed = ended_short_grants || self.db.rows_changed > rows_before;
        self.require_confirmation(&revocation, &had_access).await?;
        let grants = grants.into_iter().collect();
        Ok(AppliedRevocation {
            revocation,
            keys,
            grants,
            authorities,
            ended,
            unlinked,
            is_new,
            has_changed,
        })
    }

    /// Returns the revoked person, or the owner of the revoked key.
    pub(crate) async fn owner(&mut self, revocation: &Revocation) -> Result<Option<PersonName>> {
        Ok(match revocation.fingerprint {
            Some(key) => self.db.person_key(&key).await?.map(|key| key.person),
            None => revocation.person.clone(),
        })
    }

    /// Ends the person's roles, grants and credentials (tokens, join tokens and invitations), as
    /// far as the revocation's kind and scope demand. Returns the unexpired credentials that stop.
    async fn stop_person(
        &mut self,
        name: &PersonName,
        revocation: &Revocation,
    ) -> Result<Vec<Made>> {
        let mut credentials = self.db.credentials_of_person(name).await?;
        let person = self.db.person(name.as_str()).await?;
        match (revocation.kind, revocation.scope()) {
            (_, Some(clusters)) => {
                // A token for all clusters is kept, but has no role in these clusters.
                credentials
                    .retain(|made| made.cluster.as_ref().is_some_and(|c| clusters.contains(c)));
                for cluster in clusters {
                    self.db.delete_grants_and_roles_of(name, Some(cluster)).await?;
                }
            }
            (RevocationKind::Revocation, None) => {
                self.db.delete_grants_and_roles_of(name, None).await?
            }
            (RevocationKind::Suspension, None) => {}
            (RevocationKind::Removal, None) => {
                self.db.remember_external_id(name).await?;
                self.db.delete_person(name).await?
            }
        }
        if let Some(mut person) = person.filter(|person| person.suspended_at.is_none())
            && revocation.scope().is_none()
        {
            person.suspended_at = Some(revocation.created_at);
            self.db.update_person(&person).await?;
        }
        if revocation.kind != RevocationKind::Suspension {
            self.end_credentials(&credentials).await?;
        }
        credentials.retain(|made| made.is_live(self.origin.at));
        Ok(credentials)
    }

    /// Deletes these tokens, join tokens and invitations, and any that the tokens created. Also
    /// ends the short grants that the deleted tokens requested, and those grants' connections.
    pub(crate) async fn end_credentials(&mut self, credentials: &[Made]) -> Result<()> {
        let ids = Vec::from_iter(credentials.iter().filter_map(|made| made.id.parse().ok()));
        self.end_made_by_tokens(&token_ids(credentials)).await?;
        Ok(self.db.delete_credentials(&ids).await?)
    }

    /// Deletes the credentials that these tokens created, but keeps the tokens. Ends the short
    /// grants that any of them requested. Returns the deleted credentials that had not expired.
    pub(crate) async fn end_made_by_tokens(&mut self, tokens: &[Name]) -> Result<Vec<Made>> {
        let mut made = self.db.credentials_under(tokens).await?;
        self.revoke_short_grants_of_tokens(&[tokens, &token_ids(&made)].concat()).await?;
        let ids = Vec::from_iter(made.iter().filter_map(|made| made.id.parse().ok()));
        self.db.delete_credentials(&ids).await?;
        made.retain(|made| made.is_live(self.origin.at));
        Ok(made)
    }

    /// In each cluster that this write changes, records which list nodes must have to confirm.
    pub(crate) async fn require_confirmation(
        &mut self,
        revocation: &Revocation,
        had_access: &BTreeSet<Name>,
    ) -> Result<()> {
        for cluster in self.touched().iter().filter(|cluster| revocation.holds_in(&cluster.name)) {
            let had_access = had_access.contains(&cluster.name);
            self.db.put_generation_to_confirm(&revocation.id, cluster, had_access).await?;
            self.touch(cluster).audience.has_receipt = true;
        }
        Ok(())
    }

    /// Bans the keys that the person has gained since being revoked or suspended. The keys' grants
    /// stay, and work again if the revocation is lifted. Returns whether any key was banned.
    pub(crate) async fn ban_new_keys(&mut self, name: &PersonName) -> Result<bool> {
        let mut has_changed = false;
        for revocation in names::revocations_of(&mut self.db, name).await? {
            let bans = bans_of_person(&mut self.db, name, revocation.scope()).await?;
            let added = self.add_bans(&revocation, bans).await?;
            if !added.is_empty() {
                let event = Event::RevocationExtended {
                    id: revocation.id.clone(),
                    person: name.clone(),
                    keys: added,
                };
                self.record_side_effect(revocation.cluster.as_ref(), event).await?;
                has_changed = true;
            }
        }
        Ok(has_changed)
    }

    /// Adds bans to the revocation, and returns the bans that it did not have yet.
    pub(crate) async fn add_bans(
        &mut self,
        revocation: &Revocation,
        bans: Vec<Ban>,
    ) -> Result<Vec<Ban>> {
        let added = missing(bans, &self.db.bans(&revocation.id).await?);
        self.db.insert_bans(&revocation.id, &added).await?;
        self.touch_banned(&added).await?;
        if !added.is_empty() {
            self.require_confirmation(revocation, &BTreeSet::new()).await?;
        }
        Ok(added)
    }

    /// Makes the commit rebuild each banned key's entry in the lists where its ban applies.
    pub(crate) async fn touch_banned(&mut self, bans: &[Ban]) -> Result<()> {
        for cluster in self.db.all_clusters().await? {
            let keys = keys_in(bans, &cluster);
            if !keys.is_empty() {
                self.touch(&cluster).keys.extend(keys);
            }
        }
        Ok(())
    }

    pub(crate) async fn lift(&mut self, id: &Name, reason: Option<&Note>) -> Result<Vec<Ban>> {
        let person = self.db.revocation(id.as_str()).await?.and_then(|lifted| lifted.person);
        self.touch_accounts(None, person.as_slice()).await?;
        self.db.lift_revocation(id, reason, &self.origin).await?;
        self.db.release_fresh_keys(id).await?;
        let bans = [self.db.bans(id).await?, self.db.fresh_key_bans(id).await?].concat();
        self.touch_banned(&bans).await?;
        Ok(bans)
    }

    /// Frees the revocation's person, and keeps their old keys banned.
    pub(crate) async fn unbind(&mut self, revocation: &Revocation) -> Result<()> {
        self.touch_accounts(None, revocation.person.as_slice()).await?;
        Ok(self.db.unbind_person(&revocation.id).await?)
    }

    pub(crate) async fn lift_suspensions(
        &mut self,
        name: &PersonName,
        reason: Option<&Note>,
    ) -> Result<Vec<Name>> {
        let mut lifted = Vec::new();
        for revocation in self.db.revocations_binding(std::slice::from_ref(name)).await? {
            if revocation.kind == RevocationKind::Suspension
                && revocation.person.as_ref() == Some(name)
            {
                self.lift(&revocation.id, reason).await?;
                lifted.push(revocation.id);
            }
        }
        Ok(lifted)
    }

    /// Builds the audit record's detail, which holds everything needed to replay the revocation.
    pub(crate) async fn detail(&mut self, applied: &AppliedRevocation) -> Result<RevocationDetail> {
        let AppliedRevocation { revocation, keys, grants, ended, .. } = applied;
        Ok(RevocationDetail {
            revocation: revocation.clone(),
            keys: keys.clone(),
            grants: grants.clone(),
            ended: ended.clone(),
            short_grants: self.revoked_short_grants(&revocation.id).await?,
            fresh_keys: self.db.fresh_key_bans(&revocation.id).await?,
        })
    }
}

/// Bans the person's registered keys in all of `scope`, but an attributed key only in the cluster
/// that attributes it. So mislabelling someone else's key cannot get it banned elsewhere.
pub(crate) async fn bans_of_person(
    db: &mut Db,
    name: &PersonName,
    scope: Option<&[Name]>,
) -> Result<Vec<Ban>> {
    // Include the person's former keys, whose connections may still be open.
    let registered = db.keys_owned_by(name).await?;
    let mut bans = Vec::from_iter(registered.iter().flat_map(|key| bans_of_key(*key, scope)));
    for spelling in names::spellings(db, name).await? {
        for (fingerprint, cluster) in db.attributed_keys(&spelling).await? {
            if scope.is_none_or(|scope| scope.contains(&cluster))
                && !registered.contains(&fingerprint)
            {
                bans.push(Ban { fingerprint, cluster: Some(cluster) });
            }
        }
    }
    Ok(bans)
}

pub(crate) fn bans_of_key(fingerprint: Fingerprint, scope: Option<&[Name]>) -> Vec<Ban> {
    match scope {
        Some(clusters) => {
            clusters.iter().map(|name| Ban { fingerprint, cluster: Some(name.clone()) }).collect()
        }
        None => vec![Ban { fingerprint, cluster: None }],
    }
}

fn keys_in(bans: &[Ban], cluster: &ClusterRow) -> Vec<Fingerprint> {
    bans.iter().filter(|ban| ban.holds_in(&cluster.name)).map(|ban| ban.fingerprint).collect()
}

/// Returns the bans that are not in `known`, without duplicates.
fn missing(mut bans: Vec<Ban>, known: &[Ban]) -> Vec<Ban> {
    let mut seen = BTreeSet::from_iter(known.iter().cloned());
    bans.retain(|ban| seen.insert(ban.clone()));
    bans
}
