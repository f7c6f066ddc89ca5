//! Granting any number of keys in one write. Keys are processed in chunks, which bounds memory and
//! lets a revocation interrupt a large batch.

use std::collections::HashSet;

use keyvouch_api::import::Import;
use keyvouch_api::keys::{AddKey, AddedKey};
use serde_json::value::{RawValue, to_raw_value};

use super::attribution::Attribution;
use super::proposal::{ExistingGrants, Proposal, propose};
use crate::audit::event::{KeyBatch, KeySummary};
use crate::grants::selection::Selection;
use crate::prelude::*;
use crate::secret::Ids;

const CHUNK: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Add,
    /// An import copies what its source allows, however redundant, and may come before the nodes.
    Import,
}

pub struct Granted<T> {
    /// What the caller's `keep` function returned for each accepted key, in request order.
    pub items: Vec<T>,
    pub skipped: Vec<(usize, Error)>,
    /// The indexes of the grants to people and groups that were created or renewed.
    pub team_grants: Vec<usize>,
}

pub(crate) fn urgency(name: &'static str, count: usize) -> Urgency {
    if count > CHUNK { Urgency::Import(name) } else { Urgency::Long(name) }
}

pub(super) async fn grant<T>(
    write: &mut Write<'_>,
    cluster: &str,
    request: &Import,
    kind: Kind,
    keep: fn(usize, AddedKey) -> T,
) -> Result<Granted<T>> {
    let cluster = &write.cluster(cluster).await?;
    let count = request.keys.len();
    let mut teams = request.grants.clone();
    let mut indexes = Vec::from_iter(0..teams.len());
    indexes.sort_by_key(|&index| teams[index].after_keys);
    teams.sort_by_key(|team| team.after_keys);
    let first = write.db.next_seq(count + teams.len()).await?;
    let seq_of =
        |index| first + (index + teams.partition_point(|team| team.after_keys <= index)) as i64;

    let selectors =
        request.keys.iter().map(|key| &key.nodes).chain(teams.iter().map(|team| &team.grant.nodes));
    let selectors = Vec::from_iter(selectors.flatten());
    let mut selection = Selection::load(&mut write.db, &cluster.name, &selectors).await?;

    let ids = Ids::random();
    let mut items = Vec::new();
    let mut refusals = Refusals::default();
    let mut record = KeyBatch { by: write.origin.author(), ..KeyBatch::default() };
    for (start, keys) in (0..).step_by(CHUNK).zip(request.keys.chunks(CHUNK)) {
        let proposal = |index, key: &AddKey| {
            propose(key.clone(), (ids.get("g", index), seq_of(index)), cluster, &write.origin)
        };
        let proposals = Vec::from_iter((start..).zip(keys).map(|(i, key)| (i, proposal(i, key))));
        let named = keys.iter().filter_map(|key| key.person.clone()).collect();
        let proposed = proposals.iter().flat_map(|(_, proposal)| proposal);
        let keys =
            Vec::from_iter(HashSet::<_>::from_iter(proposed.map(|p| p.row.grant.fingerprint)));
        let attribution = Attribution::load(&mut write.db, &cluster.name, &keys, named).await?;
        let mut existing = ExistingGrants::load(&mut write.db, cluster, &keys).await?;
        let valid = refusals.keep_valid(proposals, |proposal| {
            let mut proposal = attribution.attribute(proposal)?;
            let Proposal { row, force, warnings } = &mut proposal;
            let nodes = row.grant.nodes.as_ref();
            if existing.same(row, &write.origin).is_none() {
                selection.check(nodes, *force)?;
                if kind == Kind::Add && !*force {
                    existing.check_not_outlasted(&row.grant, &cluster.name)?;
                }
            }
            warnings.extend(selection.warning(nodes).filter(|_| kind == Kind::Add));
            Ok(proposal)
        });
        // After a refusal, later keys are only checked, so the error can list every bad key.
        if refusals.0.is_empty() || request.skip_invalid {
            for (index, mut key) in store(write, cluster, existing, valid, &mut record).await? {
                key.grant.nodes_matched =
                    (kind == Kind::Add).then(|| selection.count(key.grant.nodes.as_ref()));
                items.push(keep(index, key));
            }
        }
    }
    let Refusals(skipped) = if request.skip_invalid { refusals } else { refusals.fail_if_any()? };

    let mut team_grants = Vec::new();
    for (index, placed) in teams.into_iter().enumerate() {
        let seq = first + (placed.after_keys.min(count) + index) as i64;
        let team = write.store_team_grant(cluster, placed.grant, seq, &mut selection).await?;
        if team.created || team.renewed_from.is_some() {
            let covered = write.db.keys_covered_by(&team.grant.id).await?;
            write.touch(cluster).keys.extend(covered);
            record.grants.push(team.grant);
            team_grants.push(indexes[index]);
        }
    }

    if record.added.len() + record.renewed.len() + team_grants.len() > 0 {
        let event = if kind == Kind::Add { Event::KeysAdded } else { Event::KeysImported };
        write.record(Some(&cluster.name), event(record)).await?;
    }
    Ok(Granted { items, skipped, team_grants })
}

/// Inserts the new grants. If a grant already exists, updates its expiry and any missing person.
async fn store(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    mut existing: ExistingGrants,
    proposals: Vec<(usize, Proposal)>,
    record: &mut KeyBatch,
) -> Result<Vec<(usize, AddedKey)>> {
    let mut taken = Vec::new();
    let mut new = Vec::new();
    for (index, Proposal { row, mut warnings, .. }) in proposals {
        if let Some(same) = existing.same(&row, &write.origin) {
            // Repeating a `ttl` restarts it from now.
            let renewed_from = same.expires_at.filter(|_| same.expires_at != row.grant.expires_at);
            if renewed_from.is_some() || same.person.is_none() && row.grant.person.is_some() {
                same.reason = row.grant.reason.or(same.reason.take());
                same.expires_at = row.grant.expires_at;
                same.person = same.person.take().or(row.grant.person);
                write.update_key_grant(cluster, same, row.ttl).await?;
                record.renewed.push(raw(&KeySummary::of(same, row.ttl))?);
            }
            taken.push((
                index,
                AddedKey { grant: same.clone(), created: false, renewed_from, warnings },
            ));
        } else {
            warnings.extend(existing.add(&row, &write.origin)?);
            write.touch(cluster).keys.insert(row.grant.fingerprint);
            record.added.push(raw(&KeySummary::of_new(&row))?);
            taken.push((
                index,
                AddedKey { grant: row.grant.clone(), created: true, renewed_from: None, warnings },
            ));
            new.push(row);
        }
    }
    write.db.insert_key_grants(&cluster.name, &new, &write.origin).await?;
    Ok(taken)
}

/// The index and error of each refused key in a batch.
#[derive(Default)]
struct Refusals(Vec<(usize, Error)>);

impl Refusals {
    /// Returns the valid proposals, and collects the errors of the others.
    fn keep_valid(
        &mut self,
        proposals: Vec<(usize, Result<Proposal>)>,
        mut check: impl FnMut(Proposal) -> Result<Proposal>,
    ) -> Vec<(usize, Proposal)> {
        let mut valid = Vec::new();
        for (index, proposal) in proposals {
            match proposal.and_then(&mut check) {
                Ok(proposal) => valid.push((index, proposal)),
                Err(error) => self.0.push((index, error)),
            }
        }
        valid
    }

    fn fail_if_any(self) -> Result<Self> {
        let Self(items) = self;
        let Some((index, first)) = items.first() else { return Ok(Self(items)) };
        // The batch's error code is `Conflict` only if every refusal has that code.
        let other = items.iter().rfind(|(_, error)| error.code != Code::Conflict);
        let code = other.map_or(Code::Conflict, |(_, error)| error.code);
        let cause =
            format!("{} ({} refused; nothing was stored)", first.explanation(), items.len());
        let field = first.field.iter().fold(format!("keys[{index}]"), |key, name| key + "." + name);
        Err(Error { items, ..Error::new(code, cause).field(field) })
    }
}

fn raw(summary: &KeySummary) -> anyhow::Result<Box<RawValue>> {
    Ok(to_raw_value(summary)?)
}
