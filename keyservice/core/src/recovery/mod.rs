//! Recovering after the database has lost history, through a restore or a rollback.

mod export;
mod fork;
mod records;
mod replay;
mod report;
pub mod sql;

use keylist::Digest;
use keyvouch_api::audit::AuditRecord;
use keyvouch_api::clusters::{Resume, Resumed};

use self::export::{Export, Histories};
use self::replay::Replay;
use crate::audit::event::Recovery;
use crate::auth::HOST;
use crate::db::Author;
use crate::events::observations::Observed;
use crate::prelude::*;
use crate::secret;

/// The first version of the database whose release seals exported records.
pub const SEALING_VERSION: u64 = 11;

/// What a restore takes from a backup besides its rows.
pub struct Backup {
    pub database_version: u64,
    pub admin_token: Option<String>,
}

pub struct Restored {
    pub admin_token: String,
    pub notes: Vec<String>,
}

impl Service {
    /// Completes a restore: `db` is the open transaction into which the backup was loaded.
    pub async fn restore(
        &self,
        db: Db,
        backup: Backup,
        export: Option<Vec<AuditRecord>>,
        trust_unsealed: bool,
    ) -> Result<Restored> {
        let mut write = Write::new(self, db, Actor::host());
        let (mut lost, mut whole) = (None, None);
        if let Some(export) = export {
            let is_old = backup.database_version < SEALING_VERSION
                && export.iter().all(|record| record.seal.is_none());
            let export = Export::new(&mut write, export, trust_unsealed || is_old).await?;
            let lost = lost.insert(export.continuation(&mut write.db).await?);
            write.db.insert_audit(lost).await?;
            whole = Some(export);
        }
        write.db.set_newest_keys(self.keyring().rank()).await?;
        write.finish_upgrade().await?;
        let replay = match &lost {
            Some(lost) => Some(Replay::in_trail(&mut write, lost).await?),
            None => write.db.settle().await.map(|()| None)?,
        };
        // What had expired when the service last ran stays so, even if this host's clock is behind.
        self.clock().follow(write.db.believed_time().await?);
        lost.iter().flat_map(|lost| lost.last()).for_each(|last| self.clock().catch_up(last.at));
        (write.db.now, write.origin.at) = (self.now(), self.now());
        let (recovery, mut notes) = write.recover(replay).await?;
        if let Some(export) = whole {
            notes.extend(export.others(&mut write.db).await?);
        }
        for cluster in write.db.all_clusters().await? {
            write.begin_epoch(&cluster, &recovery).await?;
            notes.extend(report::halt_note(write.as_touched(&cluster)));
        }
        let admin_token = match backup.admin_token {
            Some(token) if write.db.find_token(Digest::of(&token)).await?.is_some() => token,
            _ => {
                notes.push(
                    "The backup's admin token had been replaced, so admin.token holds a new one."
                        .into(),
                );
                write.renew_admin_token().await?
            }
        };
        write.commit(None, Event::ServiceRestored(recovery)).await?;
        Ok(Restored { admin_token, notes })
    }
}

/// Accepts the loss in a halted cluster, or replays the lost records of all clusters from an export.
/// A replay ends each halt that it explains.
#[derive(Clone)]
pub struct ResumeCluster<'a>(pub &'a str, pub Resume);

impl Change for ResumeCluster<'_> {
    type Outcome = Resumed;
    const URGENCY: Urgency = Urgency::Long("cluster.resume");
    const ENDS_HALTS: bool = true;

    fn action(&self) -> Action<'_> {
        Action::ResumeCluster(self.0)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Resumed> {
        let Self(name, request) = self;
        let named = write.cluster(name).await?;
        write.check_may_give().await?;
        // No cluster is halted until a witness has spoken, and a replay need not wait for that.
        if named.halted_at.is_none() && request.replay.is_none() {
            return Err(
                Error::conflict("the cluster is not halted").hint("there is nothing to resume")
            );
        }
        let replay = match (request.replay, request.accept_loss) {
            (Some(export), false) => {
                let export = Export::new(write, export, request.trust_unsealed).await?;
                let Histories { open, given_up, has_replayed } =
                    export.histories(&mut write.db, request.even_given_up).await?;
                if open.is_empty() && (named.halted_at.is_none() || !has_replayed) {
                    let outcome = if has_replayed {
                        "The export's lost records have been replayed already"
                    } else {
                        "The export holds nothing that was lost"
                    };
                    if named.halted_at.is_some() || !given_up.is_empty() {
                        let hint = given_up
                            .last()
                            .map_or("use one that was made before the rollback", String::as_str);
                        return Err(Error::invalid("replay", "nothing was replayed").hint(hint));
                    }
                    return Ok(Resumed {
                        cluster: named.into(),
                        notes: vec![format!("{outcome}, so nothing has changed.")],
                    });
                }
                let mut replay = Replay::as_copies(write, &open).await?;
                replay.notes.extend(given_up);
                Some(replay)
            }
            (None, true) => None,
            _ => {
                let cause = "the database has lost changes, revocations among them";
                return Err(Error::invalid("accept_loss", cause)
                    .hint("give either --replay with an audit export, or --accept-loss"));
            }
        };
        let (recovery, mut notes) = write.recover(replay).await?;
        // The replay may have removed the cluster.
        let mut resumed = ClusterRow { halted_at: None, ..named };
        for cluster in write.db.all_clusters().await? {
            let is_named = cluster.name == resumed.name;
            if is_named || recovery.replayed.is_some() {
                write.begin_epoch(&cluster, &recovery).await?;
                let ClusterRow { halted_at, halted_record, has_loss, .. } =
                    *write.as_touched(&cluster);
                let is_explained = match halted_record {
                    Some(record) => write.db.knows_record(record).await? == Some(true),
                    None => true,
                };
                if is_explained && !has_loss && (is_named || halted_at.is_some()) {
                    write.end_halt(&cluster);
                    write.record(Some(&cluster.name), Event::ClusterResumed(recovery)).await?;
                    notes.extend(
                        (!is_named).then(|| format!("Resumed cluster {} too.", cluster.name)),
                    );
                }
            }
            notes.extend(report::halt_note(write.as_touched(&cluster)));
            if is_named {
                resumed = write.as_committed(&cluster);
            }
        }
        write.end_orphaned_short_grants().await?;
        Ok(Resumed { cluster: resumed.into(), notes })
    }
}

impl Write<'_> {
    /// Ends what may have ended unseen, after a replay or instead of one. Returns the epoch to
    /// begin, and notes.
    async fn recover(&mut self, replay: Option<Replay>) -> Result<(Recovery, Vec<String>)> {
        let (mut notes, mut epoch, replayed) = match replay {
            Some(Replay { notes, epoch, records, .. }) => (notes, epoch, Some(records)),
            None => (vec![
                "warning: whatever was not replayed is lost. Make such revocations again now, and enrol later nodes again with --force.".into(),
                "If an export has them, `keyvouch cluster resume NAME --replay FILE --even-given-up` still replays them.".into(),
            ], 0, None),
        };
        self.build_lists().await?;
        self.extend_leases().await?;
        // Any of them may have been denied or used in the lost history.
        self.end_requests_if(|_| true).await?;
        self.db.doubt_workloads().await?;
        let missing = serde_json::json!({ "missing": "any logins, receipts and drift that a restore or a rollback has lost" });
        self.db.observe(Observed::Gap, &missing).await?;
        self.db.end_sign_ins_and_invitations().await?;
        self.db.doubt_sign_ons().await?;
        notes.push("Sign-ins, open invitations and open requests have ended.".into());
        for cluster in self.db.all_clusters().await? {
            epoch = epoch.max(cluster.epoch).max(cluster.halted_epoch.unwrap_or(0));
        }
        let epoch = Some(replay::epoch_at(self.origin.at).max(epoch.saturating_add(1)));
        Ok((Recovery { replayed, epoch }, notes))
    }

    /// Starts a new epoch, so that nodes take the cluster's next list as newer than any lost list.
    async fn begin_epoch(&mut self, cluster: &ClusterRow, recovery: &Recovery) -> Result<()> {
        let next = &mut self.touch(cluster).cluster;
        let epoch = recovery.epoch.unwrap_or(next.epoch);
        (next.epoch, next.counter, next.low_water) = (epoch, 0, 0);
        next.nodes_revision += 1;
        if recovery.replayed.is_none() {
            self.accept_loss(cluster, epoch).await?;
        }
        Ok(())
    }

    /// From now on, no head from before `epoch` halts the cluster.
    async fn accept_loss(&mut self, cluster: &ClusterRow, epoch: u64) -> Result<()> {
        self.end_halt(cluster);
        self.touch(cluster).cluster.accepted_epoch = epoch;
        Ok(self.db.settle().await?)
    }

    fn end_halt(&mut self, cluster: &ClusterRow) {
        let next = &mut self.touch(cluster).cluster;
        (next.halted_at, next.halted_epoch, next.halted_record, next.has_loss) =
            (None, None, None, false);
        next.lost_at = None;
    }

    /// Nodes may hold lost lists, which expire later than the database says.
    async fn extend_leases(&mut self) -> Result<()> {
        for cluster in self.db.all_clusters().await? {
            self.db.extend_leases(&cluster).await?;
        }
        Ok(())
    }

    /// Gives the host's admin token a new secret, since no backup has the one that it has. What the
    /// token has made goes on working.
    async fn renew_admin_token(&mut self) -> Result<String> {
        let token = secret::token("kva");
        let digest = Digest::of(&token);
        let event = match self.db.tokens_made_by(HOST).await?.pop() {
            Some(id) => {
                let ended = self.replace_secret(&id, digest, true).await?;
                Event::TokenRotated { id, digest, keep_made: true, ended, by: Author::default() }
            }
            None => {
                let id = secret::id("t");
                self.insert_admin_token(&id, digest).await?;
                Event::AdminTokenReset {
                    token: id,
                    digest: Some(digest),
                    ended: Vec::new(),
                    made: Vec::new(),
                }
            }
        };
        self.record(None, event).await.map(|()| token)
    }
}
