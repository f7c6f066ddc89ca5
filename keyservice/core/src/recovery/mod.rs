//! Recovering after the database has lost history, through a restore or a rollback.

mod records;
mod replay;
pub mod sql;

use std::collections::HashSet;

use keylist::{Digest, Time};
use keyvouch_api::audit::AuditRecord;
use keyvouch_api::clusters::{Resume, Resumed};

use self::replay::Trail;
use crate::audit::sql::Entry;
use crate::prelude::*;
use crate::secret;
use crate::setup::HOST;

pub struct Restored {
    pub admin_token: String,
    pub notes: Vec<String>,
}

impl Service {
    /// Completes a restore: `db` is the open transaction into which the backup was loaded.
    pub async fn restore(
        &self,
        db: Db,
        export: Option<Vec<AuditRecord>>,
        admin_token: Option<String>,
    ) -> Result<Restored> {
        let mut write = Write::new(self, db, Actor::named(HOST, None));
        let lost = match export {
            Some(export) => Some(lost_records(&mut write.db, export).await?),
            None => None,
        };
        if let Some(lost) = &lost {
            let next = write.db.last_audit_seq().await? + 1;
            if lost.first().is_some_and(|first| first.seq != next) {
                let cause = "the export is of another history than the backup";
                return Err(Error::invalid("replay", cause).hint("use the one that goes with it"));
            }
            write.db.insert_audit(lost).await?;
        }
        write.db.set_newest_keys(self.keyring().rank()).await?;
        for cluster in write.db.all_clusters().await? {
            write.begin_epoch(&cluster);
        }
        write.finish_upgrade().await?;
        let mut notes = write.replay_lost_records(lost.as_deref(), Trail::Reinstated).await?;

        let is_valid =
            async |write: &mut Write<'_>, token: &str| write.db.find_token(Digest::of(token)).await;
        let admin_token = match admin_token {
            Some(token) if is_valid(&mut write, &token).await?.is_some() => token,
            _ => {
                let token = secret::token("kva");
                write.set_admin_token(&token).await?;
                notes.push(
                    "The backup's admin token had been replaced, so admin.token holds a new one."
                        .into(),
                );
                token
            }
        };
        let event = Event::ServiceRestored { replayed: lost.map(|lost| lost.len()) };
        write.commit(None, event).await?;
        Ok(Restored { admin_token, notes })
    }
}

/// Resumes a halted cluster. If given an audit export, it replays the lost records of all clusters.
#[derive(Clone)]
pub struct ResumeCluster<'a>(pub &'a str, pub Resume);

impl Change for ResumeCluster<'_> {
    type Outcome = Resumed;

    fn action(&self) -> Action<'_> {
        Action::ResumeCluster(self.0)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Resumed> {
        let Self(name, request) = self;
        let cluster = write.cluster(name).await?;
        // A rollback that loses only token or role changes halts no cluster, yet needs a replay.
        if cluster.halted_at.is_none() && request.replay.is_none() {
            return Err(
                Error::conflict("the cluster is not halted").hint("there is nothing to resume")
            );
        }
        let lost = match (request.replay, request.accept_loss) {
            (Some(export), false) => Some(lost_records(&mut write.db, export).await?),
            (None, true) => None,
            _ => {
                let cause = "the database has lost changes, revocations among them";
                return Err(Error::invalid("accept_loss", cause)
                    .hint("give either --replay with an audit export, or --accept-loss"));
            }
        };
        if lost.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::invalid("replay", "the export holds nothing that was lost")
                .hint("use one that was made before the rollback"));
        }
        write.begin_epoch(&cluster);
        let fork = lost.iter().flatten().next().map(|first| first.seq - 1);
        let acted = write.db.actors_after(fork.unwrap_or(i64::MAX), "").await?;
        let replayed = write.db.actors_after(0, replay::ACTOR).await?;
        let is_new = |entry: &Entry| !replayed.iter().any(|(actor, _)| actor.contains(&entry.hash));
        let lost = lost.map(|lost| Vec::from_iter(lost.into_iter().filter(is_new)));
        let mut notes = write.replay_lost_records(lost.as_deref(), Trail::Forked).await?;
        let acted = acted.iter().filter(|(actor, _)| {
            ["token:", "person:", "bot:"].iter().any(|kind| actor.starts_with(kind))
        });
        let acted: Vec<_> = acted.map(|(actor, count)| format!("{actor} ({count})")).collect();
        if let Some(fork) = fork.filter(|_| !acted.is_empty()) {
            notes.push(format!(
                "warning: the rollback revived old credentials, and these have acted since: {}. Check `keyvouch audit list --after {fork}`.",
                acted.join(", ")
            ));
        }
        let event = Event::ClusterResumed { replayed: lost.map(|lost| lost.len()) };
        write.record(Some(&cluster.name), event).await?;

        Ok(Resumed { cluster: write.as_committed(&cluster).into(), notes })
    }
}

impl Write<'_> {
    async fn replay_lost_records(
        &mut self,
        lost: Option<&[Entry]>,
        trail: Trail,
    ) -> Result<Vec<String>> {
        self.db.end_sign_ins_and_invitations().await?;
        // Nodes may hold lost lists, which expire later than the database says.
        self.extend_leases().await?;
        let mut notes = match lost {
            Some(lost) => replay::apply(self, lost, trail).await?,
            None => vec![
                "warning: later changes are lost. Make later revocations again now, and enrol later nodes again with --force.".into(),
            ],
        };
        self.extend_leases().await?;
        notes.push("Sign-ins and open invitations have ended.".into());
        Ok(notes)
    }

    /// Starts a new epoch, so that nodes take the cluster's next list as newer than any lost list.
    fn begin_epoch(&mut self, cluster: &ClusterRow) {
        let seconds = self.origin.at.unix_ms().unsigned_abs() / 1000;
        let next = &mut self.touch(cluster).cluster;
        next.epoch = seconds.max(next.epoch.max(next.halted_epoch.unwrap_or(0)).saturating_add(1));
        (next.counter, next.low_water, next.halted_at, next.halted_epoch) = (0, 0, None, None);
        next.nodes_revision += 1;
    }

    async fn extend_leases(&mut self) -> Result<()> {
        for cluster in self.db.all_clusters().await? {
            let until: Time = self.origin.at + self.as_touched(&cluster).settings.max_offline;
            self.db.extend_leases(&cluster, until).await?;
        }
        Ok(())
    }
}

/// Returns the exported records that the database lacks. Fails unless they continue its hash chain.
async fn lost_records(db: &mut Db, export: Vec<AuditRecord>) -> Result<Vec<Entry>> {
    let mut entries: Vec<_> = export.into_iter().map(Entry::from).collect();
    // An export that was appended to by several runs repeats records.
    entries.sort_by_key(|entry| entry.seq);
    entries.dedup_by(|a, b| a.hash == b.hash && a.detail == b.detail);
    let (Some(first), Some(last)) = (entries.first(), entries.last()) else {
        return Err(Error::invalid("replay", "the export is empty")
            .hint("make it with `keyvouch audit list -o jsonl`"));
    };
    let (last, (archived, _)) = (last.seq, db.audit_base().await?);
    // Skip records that the database has. An export may hold both the lost and the new history.
    let kept = HashSet::<_>::from_iter(db.audit_hashes_from(first.seq).await?);
    let mut lost = entries;
    lost.retain(|entry| entry.seq > archived && !kept.contains(&entry.hash));
    if lost.is_empty() && last < db.last_audit_seq().await? {
        let cause = format!("the export ends at record {last}, before the database does");
        return Err(Error::invalid("replay", cause).hint("use a newer one"));
    }
    let mut seq = lost.first().map_or(0, |first| first.seq - 1);
    let mut hash = db.audit_hash(seq).await?.and_then(|hash| hash.parse().ok());
    for entry in &lost {
        seq += 1;
        hash = hash
            .map(|hash| entry.link(hash))
            .filter(|hash| entry.seq == seq && hash.to_string() == entry.hash);
        if hash.is_none() {
            let cause = format!(
                "record {seq} does not follow from the database's trail; use a whole, unfiltered export of this service"
            );
            return Err(Error::invalid("replay", cause));
        }
    }
    Ok(lost)
}
