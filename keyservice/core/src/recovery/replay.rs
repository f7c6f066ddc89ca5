//! Replaying lost audit records, in their order and each as of its own time.

use std::collections::{HashMap, HashSet};

use keylist::Time;
use keylist::head::Generation;

use super::export::Lost;
use super::fork::Fork;
use super::records::{self, Gap};
use super::report::{self, Finding, Halts};
use crate::audit::effect::Reach;
use crate::audit::event::Recovery;
use crate::audit::sql::Entry;
use crate::db::Origin;
use crate::prelude::*;

/// A lost record that cannot go back in its place is appended as a copy. The copy's actor is this,
/// the lost record's hash, a slash and the lost record's actor.
pub(super) const COPY: &str = "replayed:";

#[derive(Default)]
pub(super) struct Replay {
    pub notes: Vec<String>,
    /// The newest epoch that a lost recovery began.
    pub epoch: u64,
    findings: Vec<Finding>,
    /// For each cluster, the last record by which a loss was accepted.
    accepted: HashMap<Name, i64>,
    /// How many records may have changed the list of the named cluster, or of any.
    list_changes: HashMap<Option<String>, u64>,
}

/// Replays the records. The first `in_trail` of them have been put back in the audit trail.
pub(super) async fn replay(write: &mut Write<'_>, lost: &Lost, in_trail: usize) -> Result<Replay> {
    let Some((first, last)) = lost.entries.first().zip(lost.entries.last()) else {
        return Ok(Replay {
            notes: vec!["The export holds no later record.".into()],
            ..Replay::default()
        });
    };
    let fork = match in_trail {
        0 => Fork::after(&mut write.db, first.seq - 1).await?,
        _ => Fork::default(),
    };
    let copied = lost.entries[in_trail..].iter().map(|entry| entry.hash.as_str());
    let hashes =
        Vec::from_iter(lost.entries.iter().flat_map(|entry| originals(entry).0).chain(copied));
    let merged = HashSet::<_>::from_iter(write.db.merged_among(&hashes).await?);
    let before = write.db.all_clusters().await?;

    let (present, mut replay, mut applied) = (write.origin.clone(), Replay::default(), 0);
    write.is_replaying = true;
    for index in in_order_of_effect(&lost.entries) {
        let entry = &lost.entries[index];
        let event = read(entry)?;
        let gives = event.effect().gives;
        let halts = if gives == Reach::Access { Halts::ItsClusters } else { Halts::None };
        if originals(entry).0.into_iter().chain([&*entry.hash]).any(|hash| merged.contains(hash)) {
            continue;
        } else if index >= lost.sealed && gives > Reach::Nothing {
            let why = "it has no valid seal, so it may be forged";
            replay.findings.push(Finding::new(entry, why, Halts::ItsClusters));
        } else if fork.overrules(entry, &event) {
            replay.findings.push(Finding::new(
                entry,
                "a change since the rollback overrules it",
                halts,
            ));
        } else {
            applied += usize::from(replay.one(write, entry, event, index < in_trail).await?);
        }
    }
    (write.is_replaying, write.db.now, write.origin) = (false, present.at, present);
    write.db.insert_merged(&hashes).await?;
    for name in write.db.bound_names().await? {
        write.ban_new_keys(&name).await?;
    }

    let (count, at) = (lost.entries.len(), last.at);
    replay.notes.insert(
        0,
        format!("Applied {applied} of {count} later records again. The last is of {at}."),
    );
    let (warning, gifts) = fork.revived(&mut write.db, first.seq - 1).await?;
    replay.findings.extend(gifts);
    replay.notes.extend(report::listing(&replay.findings).into_iter().chain(warning));
    replay.mark_clusters(write, &before).await?;
    Ok(replay)
}

impl Replay {
    /// Returns whether the record was applied in full.
    async fn one(
        &mut self,
        write: &mut Write<'_>,
        entry: &Entry,
        event: Event,
        is_in_trail: bool,
    ) -> Result<bool> {
        use Event::*;
        let effect = event.effect();
        if effect.takes > Reach::Nothing {
            // Revocations and receipts go by what lists have held, so build those first.
            write.build_lists().await?;
        }
        if effect.gives == Reach::Access
            || effect.takes > Reach::Nothing
            || matches!(event, ClusterCreated { .. } | SigningKeysRotated { .. })
        {
            *self.list_changes.entry(entry.cluster.clone()).or_default() += 1;
        }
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
                cluster.halt(entry.at, held.epoch, record);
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
        Ok(self.findings.len() == found)
    }

    /// Replays a restore, or the end of one cluster's halt.
    async fn recover(
        &mut self,
        write: &mut Write<'_>,
        entry: &Entry,
        recovery: Recovery,
    ) -> Result<()> {
        let epoch = recovery.epoch.unwrap_or(super::seconds(entry.at));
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
            let changes =
                [None, Some(cluster.name.to_string())].map(|name| self.list_changes.get(&name));
            let (now, next) = (write.origin.at, &mut write.touch(&cluster).cluster);
            next.replayed_up_to = Some(Generation {
                epoch: start.epoch.max(next.accepted_epoch),
                counter: start.counter + changes.into_iter().flatten().sum::<u64>(),
            });
            if !to_review.is_empty() {
                (next.halted_at, next.has_loss) = (next.halted_at.or(Some(now)), true);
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

fn read(entry: &Entry) -> Result<Event> {
    let why = match Event::read(&entry.action, &entry.detail) {
        Ok(Some(event)) => return Ok(event),
        Ok(None) => format!("its action {:.64} is unknown", entry.action),
        Err(error) => error.to_string(),
    };
    let cause = format!("record {} cannot be read: {why}", entry.seq);
    Err(Error::invalid("replay", cause).hint("use a newer keyvouch"))
}

/// Returns the hashes of the lost records of which this is a copy, and their actor.
fn originals(entry: &Entry) -> (Vec<&str>, &str) {
    let (mut hashes, mut actor) = (Vec::new(), entry.actor.as_str());
    while let Some((hash, rest)) = actor.strip_prefix(COPY).and_then(|rest| rest.split_once('/')) {
        hashes.push(hash);
        actor = rest;
    }
    (hashes, actor)
}

fn origin(entry: &Entry) -> Origin {
    let (_, actor) = originals(entry);
    let person =
        actor.strip_prefix("person:").and_then(|rest| rest.rsplit_once('/')?.0.parse().ok());
    Origin { at: entry.at, by: actor.into(), person, key: None, token: None }
}

/// The records' indexes, but with an invitation or a revocation before the records of what
/// followed from it, which its write has added first.
fn in_order_of_effect(entries: &[Entry]) -> Vec<usize> {
    let mut order = Vec::<usize>::new();
    for (index, entry) in entries.iter().enumerate() {
        let follows = |earlier: &&usize| {
            let earlier = &entries[**earlier];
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
        order.insert(order.len() - order.iter().rev().take_while(follows).count(), index);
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
