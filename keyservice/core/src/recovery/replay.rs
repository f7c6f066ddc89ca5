//! Replaying lost audit records, in their order and each as of its own time.

use std::collections::{HashMap, HashSet};

use keylist::Time;
use keylist::head::Generation;

use super::export::{COPY, History, originals};
use super::fork::Fork;
use super::records;
use super::report::{self, Finding, Gap, Halts};
use crate::audit::effect::{Effect, Reach};
use crate::audit::event::Recovery;
use crate::audit::sql::Entry;
use crate::db::Origin;
use crate::prelude::*;

#[derive(Default)]
pub(super) struct Replay {
    pub notes: Vec<String>,
    /// The newest epoch that a lost recovery began.
    pub epoch: u64,
    /// How many lost records there were.
    pub records: usize,
    applied: usize,
    findings: Vec<Finding>,
    /// For each cluster, the last record by which a loss was accepted.
    accepted: HashMap<Name, i64>,
    /// For each cluster, the time and actor of each write that changed its list.
    list_changes: HashMap<Name, HashSet<(Time, String)>>,
}

impl Replay {
    /// Replays records that have been put back at the end of the audit trail.
    pub async fn in_trail(write: &mut Write<'_>, lost: &[Entry]) -> Result<Self> {
        let (mut replay, before) = Self::begin(write).await?;
        replay.history(write, lost, None).await?;
        replay.finish(write, lost.last(), &before).await
    }

    /// Replays histories that the audit trail has left behind, and appends copies of their records.
    pub async fn as_copies(write: &mut Write<'_>, lost: &[History]) -> Result<Self> {
        let (mut replay, before) = Self::begin(write).await?;
        for (index, history) in lost.iter().enumerate() {
            let fork = Fork::of(&mut write.db, history, &lost[index + 1..]).await?;
            replay.history(write, history, Some(&fork)).await?;
            let (warning, gifts) = fork.revived(&mut write.db).await?;
            replay.notes.extend(warning);
            replay.findings.extend(gifts);
        }
        replay.finish(write, lost.iter().flatten().last(), &before).await
    }

    async fn begin(write: &mut Write<'_>) -> Result<(Self, Vec<ClusterRow>)> {
        write.extend_leases().await?;
        Ok((Self::default(), write.db.all_clusters().await?))
    }

    /// `fork` is `None` if the records are in the trail.
    async fn history(
        &mut self,
        write: &mut Write<'_>,
        lost: &[Entry],
        fork: Option<&Fork>,
    ) -> Result<()> {
        let copied = lost.iter().filter(|_| fork.is_some()).map(|entry| entry.hash.as_str());
        let hashes = Vec::from_iter(lost.iter().flat_map(|entry| originals(entry).0).chain(copied));
        let merged = HashSet::<_>::from_iter(write.db.merged_among(&hashes).await?);
        let present = write.origin.clone();
        write.is_replaying = true;
        for entry in in_order_of_effect(lost) {
            let event = read(entry)?;
            if originals(entry)
                .0
                .into_iter()
                .chain([&*entry.hash])
                .any(|hash| merged.contains(hash))
            {
                continue;
            }
            self.records += 1;
            match fork.and_then(|fork| fork.overruling(entry, &event)) {
                Some(finding) => self.findings.push(finding),
                None => {
                    let is_whole = self.one(write, entry, event, fork.is_none()).await?;
                    self.applied += usize::from(is_whole);
                }
            }
        }
        (write.is_replaying, write.db.now, write.origin) = (false, present.at, present);
        write.db.insert_merged(&hashes).await?;
        for name in write.db.bound_names().await? {
            write.ban_new_keys(&name).await?;
        }
        Ok(())
    }

    async fn finish(
        mut self,
        write: &mut Write<'_>,
        last: Option<&Entry>,
        before: &[ClusterRow],
    ) -> Result<Self> {
        let Self { applied, records, .. } = self;
        let summary =
            last.map_or("The export holds no later record.".into(), |Entry { at, .. }| {
                format!("Applied {applied} of {records} later records again. The last is of {at}.")
            });
        self.notes.insert(0, summary);
        self.notes.extend(report::listing(&self.findings));
        self.mark_clusters(write, before).await?;
        Ok(self)
    }

    /// Returns whether the record was applied in full.
    async fn one(
        &mut self,
        write: &mut Write<'_>,
        entry: &Entry,
        event: Event,
        is_in_trail: bool,
    ) -> Result<bool> {
        use Event::*;
        let Effect { gives, takes } = event.effect();
        (write.origin, write.db.now) = (origin(entry), entry.at);
        let found = self.findings.len();
        match event {
            // The present halt is another than the one that a lost history went through.
            ClusterHalted { .. } if !is_in_trail => return Ok(true),
            ClusterResumed(recovery) | ServiceRestored(recovery) if !is_in_trail => {
                self.epoch = self.epoch.max(recovery.epoch.unwrap_or(0));
                return Ok(true);
            }
            ClusterHalted { held, record, to_review, .. } => {
                let name = entry
                    .cluster
                    .as_deref()
                    .unwrap_or_default()
                    .parse()
                    .map_err(anyhow::Error::from)?;
                let cluster = match write.db.cluster(Name::as_str(&name)).await? {
                    Some(cluster) => cluster,
                    None => write.add_cluster(&name).await?,
                };
                let cluster = &mut write.touch(&cluster).cluster;
                cluster.halt(entry.at, held.epoch, record, entry.at);
                cluster.has_loss |= !to_review.is_empty();
            }
            ClusterResumed(recovery) | ServiceRestored(recovery) => {
                self.recover(write, entry, recovery).await?
            }
            SigningKeysRotated { root_version, serial } => {
                self.notes.extend(record_rotation(write, (root_version, serial), entry.at).await?);
            }
            event => match records::apply(write, entry, event).await {
                Ok(None) => {}
                Ok(Some(Gap { lacks, halts })) => {
                    let why = format!("an older release wrote it, without {lacks}");
                    self.findings.push(Finding::new(entry, &why, halts));
                }
                Err(error) if error.is_failure() => return Err(error),
                Err(error) => self.findings.push(Finding::new(entry, &error.cause, Halts::None)),
            },
        }
        write.check_pending().await?;
        if is_in_trail {
            write.follow(entry).await?;
        } else {
            write
                .append(Entry {
                    actor: format!("{COPY}{}/{}", entry.hash, entry.actor),
                    ..entry.clone()
                })
                .await?;
        }
        // Revocations and receipts go by what lists have held, so build each list that there was.
        let built = write.build_lists().await?.into_iter().map(|cluster| cluster.name);
        let named = entry.cluster.iter().filter(|_| gives.max(takes) == Reach::Access);
        for name in built.chain(named.filter_map(|name| name.parse().ok())) {
            self.list_changes.entry(name).or_default().insert((entry.at, entry.actor.clone()));
        }
        Ok(self.findings.len() == found)
    }

    /// Replays a restore, or the end of one cluster's halt.
    async fn recover(
        &mut self,
        write: &mut Write<'_>,
        entry: &Entry,
        recovery: Recovery,
    ) -> Result<()> {
        let epoch = recovery.epoch.unwrap_or(epoch_at(entry.at));
        self.epoch = self.epoch.max(epoch);
        // An older release accepted whatever a replay left out.
        let is_accepted = recovery.replayed.is_none() || recovery.epoch.is_none();
        for cluster in write.db.all_clusters().await? {
            if entry.cluster.as_ref().map_or(is_accepted, |name| name == cluster.name.as_str()) {
                write.end_halt(&cluster);
                if is_accepted {
                    write.accept_loss(&cluster, epoch).await?;
                    self.accepted.insert(cluster.name, entry.seq);
                }
            }
        }
        Ok(())
    }

    /// Halts the clusters that the findings concern. `before` has the clusters before the replay.
    async fn mark_clusters(&self, write: &mut Write<'_>, before: &[ClusterRow]) -> Result<()> {
        for cluster in write.db.all_clusters().await? {
            let mut to_review = Vec::new();
            for finding in &self.findings {
                if self.accepted.get(&cluster.name) < Some(&finding.seq)
                    && finding.halts(&mut write.db, &cluster.name).await?
                {
                    to_review.push(finding.seq);
                }
            }
            let old = before.iter().find(|old| old.seq == cluster.seq);
            let start = old.map_or(Generation { epoch: 1, counter: 0 }, |old| {
                old.replayed_up_to.unwrap_or(old.generation())
            });
            let changes = self.list_changes.get(&cluster.name).map_or(0, HashSet::len);
            let (now, next) = (write.origin.at, &mut write.touch(&cluster).cluster);
            next.replayed_up_to = Some(Generation {
                epoch: start.epoch.max(next.accepted_epoch),
                counter: start.counter + changes as u64,
            });
            if !to_review.is_empty() {
                (next.halted_at, next.has_loss) = (next.halted_at.or(Some(now)), true);
                next.lost_at = next.lost_at.or(Some(now));
                let generation = next.generation();
                let event = Event::ClusterHalted {
                    database: generation,
                    held: generation,
                    record: None,
                    to_review,
                };
                write.record(Some(&cluster.name), event).await?;
            }
        }
        Ok(())
    }
}

/// An epoch is a Unix time in seconds.
pub(super) fn epoch_at(at: Time) -> u64 {
    at.unix_ms().unsigned_abs() / 1000
}

fn read(entry: &Entry) -> Result<Event> {
    let why = match Event::read(&entry.action, &entry.detail) {
        Ok(Some(event)) => return Ok(event),
        Ok(None) => format!("its action {:.64} is unknown", entry.action),
        Err(error) => error.to_string(),
    };
    let cause = format!("record {} cannot be read: {why}", entry.seq);
    Err(Error::invalid("replay", cause).hint("use a newer keyvouch"))
}

fn origin(entry: &Entry) -> Origin {
    let (_, actor) = originals(entry);
    let person =
        actor.strip_prefix("person:").and_then(|rest| rest.rsplit_once('/')?.0.parse().ok());
    Origin { at: entry.at, by: actor.into(), person, key: None, token: None }
}

/// The records, but with an invitation or a revocation before the records of what followed from it,
/// which its write has added first.
fn in_order_of_effect(entries: &[Entry]) -> Vec<&Entry> {
    let mut order = Vec::<&Entry>::new();
    for entry in entries {
        let follows = |earlier: &&&Entry| {
            (earlier.at, &earlier.actor) == (entry.at, &entry.actor)
                && match (&*entry.action, &*earlier.action) {
                    ("invitation.create", action) => action == "group.members",
                    ("revocation.create", action) => matches!(
                        action,
                        "revocation.create" | "revocation.take_back" | "short_grant.end"
                    ),
                    _ => false,
                }
        };
        order.insert(order.len() - order.iter().rev().take_while(follows).count(), entry);
    }
    order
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
