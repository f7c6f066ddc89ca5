//! Revoking keys and people, and lifting a revocation.

use std::collections::BTreeSet;

use keylist::{Fingerprint, Line, PersonName};
use serde_json::json;

use super::actor::Actor;
use super::write::Write;
use super::{Error, Kind, Result, Service, viewable, window};
use crate::api::Listing;
use crate::api::revocations::{Ban, Lift, Revocation, RevocationFilter, Revoke, Revoked};
use crate::secret;
use crate::store::Db;
use crate::store::clusters::ClusterRow;
use crate::store::lists::Cover;

enum Target {
    Key(Fingerprint),
    Person(PersonName),
}

impl Service {
    /// Those of one cluster, with those for all clusters; or all that the actor may see.
    pub async fn revocations(
        &self,
        actor: &Actor,
        cluster: Option<&str>,
        filter: RevocationFilter,
    ) -> Result<Listing<Revocation>> {
        let mut db = self.store.read().await?;
        let clusters = viewable(&mut db, actor, cluster).await?;
        Ok(db
            .revocations(&clusters, filter.fingerprint, window(filter.limit, filter.after)?)
            .await?)
    }

    /// Revokes in one cluster, or in all.
    pub async fn revoke(
        &self,
        actor: &Actor,
        cluster: Option<&str>,
        request: Revoke,
    ) -> Result<Revoked> {
        let (mut write, scope) = self.begin_urgently(actor, cluster).await?;
        let (fingerprint, person, bans, seen) = match target(&request)? {
            Target::Key(key) => {
                let keys = vec![Ban { fingerprint: key, cluster: scope.clone() }];
                if let Some(revocation) = write.db.same_revocation(&key, scope.as_ref()).await? {
                    return write.outcome(revocation, keys, false, true).await;
                }
                (Some(key), None, keys, write.db.knows_key(&key).await?)
            }
            Target::Person(person) => {
                let bans = write.bans_of_person(&person, scope.as_ref()).await?;
                (None, Some(person), bans, true)
            }
        };

        let had_admin = write.db.has_admin(write.origin.at).await?;
        let (mut matched, mut marked) = (BTreeSet::new(), Vec::new());
        for (cluster, keys) in by_cluster(&mut write.db, &bans).await? {
            let covers = write.db.covers(&cluster.name, &keys).await?;
            if request.force != Some(true) {
                check_harm(&mut write, &cluster, &covers).await?;
            }
            matched.extend(covers.into_iter().map(|cover| cover.id));
            write.touch(&cluster).keys.extend(keys);
            marked.push(cluster);
        }
        let matched = Vec::from_iter(matched);
        let revocation = Revocation {
            id: secret::id("r"),
            cluster: scope,
            fingerprint,
            person,
            reason: request.reason,
            grants_matched: matched.len() as u64,
            created_at: write.origin.at,
            created_by: write.origin.by.clone(),
            lifted_at: None,
            lifted_by: None,
            lift_reason: None,
        };
        write.db.delete_key_grants(&matched).await?;
        write.db.insert_revocation(&revocation, &bans).await?;
        for cluster in &marked {
            write.db.insert_mark(&revocation.id, cluster).await?;
        }

        write.shut_out(&revocation, &bans).await?;
        if request.force != Some(true) && had_admin && !write.db.has_admin(write.origin.at).await? {
            return Err(Kind::Conflict.because(
                "force: this is the last admin's last key; make another admin first, or add --force \
                 and then run `keyvouch token reset-admin` on the service's host",
            ));
        }

        let revoked = write.outcome(revocation, bans, request.dry_run != Some(true), seen).await?;
        if revoked.created {
            let detail = json!({
                "revocation": revoked.revocation, "keys": revoked.keys, "grants": matched,
                "short_grants": write.revoked_short_grants(&revoked.revocation.id).await?,
                "fresh_keys": write.db.fresh_key_bans(&revoked.revocation.id).await?,
            });
            write.commit("revocation.create", revoked.revocation.cluster.as_ref(), &detail).await?;
        }
        Ok(revoked)
    }

    /// The keys may be granted again. The grants that the revocation removed stay removed.
    pub async fn lift(&self, actor: &Actor, id: &str, request: Lift) -> Result<Revocation> {
        let mut write = self.begin_as_admin(actor).await?;
        let found = find(&mut write.db, id).await?;
        if request.reason.as_str().trim().is_empty() {
            return Err(Error::invalid("reason", "is empty; say why the key is safe after all"));
        }
        if let Some(at) = found.lifted_at {
            return Err(
                Kind::Conflict.because(format!("it was lifted at {at}; there is nothing to do"))
            );
        }
        let lifted = write.db.lift_revocation(&found.id, &request.reason, &write.origin).await?;
        let mut bans = write.db.bans(&found.id).await?;
        bans.extend(write.db.fresh_key_bans(&found.id).await?);
        for (cluster, keys) in by_cluster(&mut write.db, &bans).await? {
            write.touch(&cluster).keys.extend(keys);
        }
        let detail = json!({ "id": lifted.id, "reason": request.reason, "keys": bans });
        write.commit("revocation.lift", lifted.cluster.as_ref(), &detail).await?;
        Ok(lifted)
    }
}

pub(super) async fn find(db: &mut Db, id: &str) -> Result<Revocation> {
    db.revocation(id).await?.ok_or_else(|| Error::not_found("revocation", id, "revocation list"))
}

fn target(request: &Revoke) -> Result<Target> {
    match (request.fingerprint, &request.public_key, &request.person) {
        (Some(key), None, None) => Ok(Target::Key(key)),
        (None, Some(line), None) => {
            let line = Line::parse(line).map_err(|error| Error::invalid("public_key", error))?;
            if line.hides_a_key() {
                return Err(Error::invalid(
                    "public_key",
                    "the line holds two keys; revoke each by itself",
                ));
            }
            Ok(Target::Key(line.offer.fingerprint()))
        }
        (None, None, Some(person)) => Ok(Target::Person(person.clone())),
        _ => Err(Error::invalid(
            "fingerprint",
            "give exactly one of `fingerprint`, `public_key` and `person`",
        )),
    }
}

/// Each cluster that the bans concern, with the keys banned there.
pub(super) async fn by_cluster(
    db: &mut Db,
    bans: &[Ban],
) -> Result<Vec<(ClusterRow, Vec<Fingerprint>)>> {
    let with_keys = |cluster: ClusterRow| {
        let here =
            bans.iter().filter(|ban| ban.cluster.as_ref().is_none_or(|name| *name == cluster.name));
        let keys: Vec<_> = here.map(|ban| ban.fingerprint).collect();
        (!keys.is_empty()).then_some((cluster, keys))
    };
    Ok(db.all_clusters().await?.into_iter().filter_map(with_keys).collect())
}

/// Refuses a revocation that would lock out more than one key's holder.
async fn check_harm(write: &mut Write<'_>, cluster: &ClusterRow, covers: &[Cover]) -> Result<()> {
    let now = write.origin.at;
    let is_live = |cover: &&Cover| cover.holds(now, cluster.settings.min_rsa_bits);
    let refuse = |key: &Cover, what| {
        let (key, name) = (key.fingerprint, &cluster.name);
        Err(Kind::Conflict.because(format!(
            "force: {key} is {what} of cluster {name}; if you mean it, add --force"
        )))
    };
    if let Some(key) = covers.iter().filter(is_live).find(|cover| cover.grant().is_authority()) {
        return refuse(key, "a CA");
    }
    let Some(key) = covers.iter().filter(is_live).find(|cover| cover.break_glass) else {
        return Ok(());
    };
    let all = write.db.break_glass_covers(&cluster.name).await?;
    let mut others: Vec<_> = all.iter().filter(is_live).map(|cover| cover.fingerprint).collect();
    others.retain(|other| covers.iter().all(|cover| cover.fingerprint != *other));
    let banned = write.db.banned_keys(&cluster.name, &others).await?;
    if others.iter().all(|other| banned.iter().any(|ban| ban.0 == *other)) {
        return refuse(key, "the last break-glass key");
    }
    Ok(())
}
