//! Granting any number of keys in one write. They are worked through in parts, so that memory holds
//! little more than the request, and a large batch gives way to a revocation.

use std::collections::HashSet;

use keylist::{Account, Fingerprint, Name, Note, Options, PersonName, Selector, Time};
use keyvouch_api::grants::TeamGrant;
use keyvouch_api::import::Import;
use keyvouch_api::keys::{AddedKey, KeyGrant};
use keyvouch_api::roles::Role;
use keyvouch_api::{ItemProblem, limits};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::attribution::Attribution;
use super::proposal::{Known, Proposal, propose};
use crate::auth::actor::Actor;
use crate::clusters::sql::ClusterRow;
use crate::error::{Code, Error, Result};
use crate::service::Service;
use crate::write::{Write, giving_way_for};

/// Keys in one part.
const PART: usize = 1000;

pub struct Granted<T> {
    /// What was kept of each key that was taken, in the order given.
    pub items: Vec<T>,
    pub skipped: Vec<ItemProblem>,
    /// How many grants to people and groups are new.
    pub team_grants: usize,
}

impl Service {
    /// `keep` gets each key that was taken, with its index in the request.
    pub(crate) async fn grant_keys<T>(
        &self,
        actor: &Actor,
        cluster: &str,
        request: &Import,
        action: &str,
        keep: fn(usize, AddedKey) -> T,
    ) -> Result<Granted<T>> {
        let is_long = request.keys.len() + request.grants.len() > PART;
        let pause =
            if is_long { limits::AFTER_INTERRUPTED_IMPORT } else { limits::AFTER_INTERRUPTION };
        giving_way_for(pause, action, || async {
            let (mut write, cluster) = self.begin_in(actor, Role::Operator, cluster).await?;
            write.db.allow_interruption();
            grant(write, &cluster, request, action, keep).await
        })
        .await
    }
}

async fn grant<T>(
    mut write: Write<'_>,
    cluster: &ClusterRow,
    request: &Import,
    action: &str,
    keep: fn(usize, AddedKey) -> T,
) -> Result<Granted<T>> {
    let (count, mut teams) = (request.keys.len(), request.grants.clone());
    teams.sort_by_key(|team| team.after_keys);
    let first = write.db.next_seq(count + teams.len()).await?;
    let seq_of =
        |index| first + (index + teams.partition_point(|team| team.after_keys <= index)) as i64;

    let (mut items, mut refusals, mut record) =
        (Vec::new(), Refusals::default(), Record::default());
    for (start, keys) in (0..).step_by(PART).zip(request.keys.chunks(PART)) {
        let proposals: Vec<_> = (start..)
            .zip(keys)
            .map(|(index, key)| {
                (index, propose(key.clone(), seq_of(index), cluster, &write.origin))
            })
            .collect();
        let named = keys.iter().filter_map(|key| key.person.clone()).collect();
        let proposed = proposals.iter().flat_map(|(_, proposal)| proposal);
        let keys =
            Vec::from_iter(HashSet::<_>::from_iter(proposed.map(|p| p.row.grant.fingerprint)));
        let attribution = Attribution::load(&mut write.db, &cluster.name, &keys, named).await?;
        let sound = refusals.sift(proposals, &attribution);
        // After a refusal, the rest is read only to name every key that is at fault.
        if refusals.0.is_empty() || request.skip_invalid {
            let taken = store(&mut write, cluster, &keys, sound, &mut record).await?;
            items.extend(taken.into_iter().map(|(index, key)| keep(index, key)));
        }
    }
    let skipped = if request.skip_invalid { refusals } else { refusals.forbid()? };
    let skipped = skipped.0.iter().map(|(index, error)| error.as_item(*index)).collect();

    for (index, placed) in teams.into_iter().enumerate() {
        let seq = first + (placed.after_keys.min(count) + index) as i64;
        let team = write.store_team_grant(cluster, placed.grant, seq).await?;
        if team.is_news {
            let covered = write.db.keys_covered_by(&team.grant.id).await?;
            write.touch(cluster).keys.extend(covered);
            record.grants.push(team.grant);
        }
    }

    let team_grants = record.grants.len();
    if !request.dry_run && record.added.len() + record.renewed.len() + team_grants > 0 {
        write.commit(action, Some(&cluster.name), &record).await?;
    }
    Ok(Granted { items, skipped, team_grants })
}

/// Adds the proposals that are new, renews those that are there with a `ttl`, and attributes those
/// that were nobody's.
async fn store(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    keys: &[Fingerprint],
    proposals: Vec<(usize, Proposal)>,
    record: &mut Record,
) -> Result<Vec<(usize, AddedKey)>> {
    let mut known = Known::load(&mut write.db, cluster, keys).await?;
    let (mut taken, mut new) = (Vec::new(), Vec::new());
    for (index, Proposal { row, mut warnings }) in proposals {
        if let Some(same) = known.same(&row, &write.origin) {
            // The same `ttl` again means that long from now.
            if same.expires_at != row.grant.expires_at
                || same.person.is_none() && row.grant.person.is_some()
            {
                same.expires_at = row.grant.expires_at;
                same.person = same.person.take().or(row.grant.person);
                write.db.update_key_grant(same).await?;
                write.touch(cluster).keys.insert(same.fingerprint);
                record.renewed.push(summary(same)?);
            }
            taken.push((index, AddedKey { grant: same.clone(), created: false, warnings }));
        } else {
            warnings.extend(known.add(&row, &write.origin)?);
            write.touch(cluster).keys.insert(row.grant.fingerprint);
            record.added.push(summary(&row.grant)?);
            taken.push((index, AddedKey { grant: row.grant.clone(), created: true, warnings }));
            new.push(row);
        }
    }
    write.db.insert_key_grants(&cluster.name, &new, &write.origin).await?;
    Ok(taken)
}

/// The keys of a batch that are at fault, each after its index.
#[derive(Default)]
struct Refusals(Vec<(usize, Error)>);

impl Refusals {
    /// Returns the sound proposals, and notes the others.
    fn sift(
        &mut self,
        proposals: Vec<(usize, Result<Proposal>)>,
        attribution: &Attribution,
    ) -> Vec<(usize, Proposal)> {
        let mut sound = Vec::new();
        for (index, proposal) in proposals {
            match proposal.and_then(|proposal| attribution.settle(proposal)) {
                Ok(proposal) => sound.push((index, proposal)),
                Err(error) => self.0.push((index, error)),
            }
        }
        sound
    }

    /// Fails with all of them, if there are any.
    fn forbid(self) -> Result<Self> {
        let Self(items) = self;
        let Some((index, first)) = items.first() else { return Ok(Self(items)) };
        // It is a conflict only if every refusal is one.
        let other = items.iter().rfind(|(_, error)| error.code != Code::Conflict);
        let code = other.map_or(Code::Conflict, |(_, error)| error.code);
        let cause =
            format!("{} ({} refused; nothing was stored)", first.explanation(), items.len());
        let field = first.field.iter().fold(format!("keys[{index}]"), |key, name| key + "." + name);
        Err(Error { items, ..Error::new(code, cause).field(field) })
    }
}

/// The batch's audit record. Grants of keys are held as text, since an import has many.
#[derive(Default, Serialize)]
struct Record {
    added: Vec<Box<RawValue>>,
    renewed: Vec<Box<RawValue>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    grants: Vec<TeamGrant>,
}

/// A grant as the audit trail records it.
pub fn summary(grant: &KeyGrant) -> anyhow::Result<Box<RawValue>> {
    #[derive(Serialize)]
    struct Summary<'a> {
        account: &'a Account,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        break_glass: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        expires_at: Option<Time>,
        fingerprint: Fingerprint,
        id: &'a Name,
        #[serde(skip_serializing_if = "Option::is_none")]
        nodes: &'a Option<Selector>,
        #[serde(skip_serializing_if = "Option::is_none")]
        options: &'a Option<Options>,
        #[serde(skip_serializing_if = "Option::is_none")]
        person: &'a Option<PersonName>,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: &'a Option<Note>,
    }
    let KeyGrant { id, account, options, nodes, person, reason, .. } = grant;
    let &KeyGrant { fingerprint, expires_at, break_glass, .. } = grant;
    Ok(to_raw_value(&Summary {
        account,
        break_glass,
        expires_at,
        fingerprint,
        id,
        nodes,
        options,
        person,
        reason,
    })?)
}
