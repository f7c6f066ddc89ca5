//! Detecting a database rollback, which would make revoked keys work again. Each head names the
//! newest audit record that mattered to its cluster, and a node shows its last head and notice at
//! every sync.

use keylist::Time;
use keylist::head::{Head, Position, Record, SignedHead};
use keylist::notice::{Notice, SignedNotice};
use keylist::trust::Signer;

use crate::nodes::sql::NodeRow;
use crate::prelude::*;

/// A state of a cluster that a node, a replica or the audit log has seen.
pub(crate) struct Seen {
    pub cluster: Name,
    pub position: Position,
    /// `None` if an older release signed the head.
    pub record: Option<Record>,
    pub at: Time,
    /// Whether the witness is a node that the database does not have.
    pub is_forgotten: bool,
}

impl Seen {
    pub fn of_row(cluster: &ClusterRow, at: Time) -> Self {
        let (position, record) = (cluster.position(), cluster.record);
        Self { cluster: cluster.name.clone(), position, record, at, is_forgotten: false }
    }

    fn of_head(head: &Head, is_forgotten: bool) -> Self {
        let Head { cluster, record, issued_at, .. } = head;
        Self {
            cluster: cluster.clone(),
            position: head.into(),
            record: *record,
            at: *issued_at,
            is_forgotten,
        }
    }

    fn of_notice(Notice { cluster, list, record, issued_at, .. }: Notice) -> Self {
        Self { cluster, position: list, record, at: issued_at, is_forgotten: false }
    }

    /// Whether an operator has accepted the loss of this, or the cluster's halt already covers it.
    fn is_dealt_with(&self, cluster: &ClusterRow) -> bool {
        let epoch = self.position.generation.epoch;
        let seq = |record: Option<Record>| record.map(|record| record.seq);
        epoch < cluster.accepted_epoch
            || cluster.halted_epoch >= Some(epoch) && seq(cluster.halted_record) >= seq(self.record)
    }

    /// Whether the database has lost this state. `cluster` is the one of that name, if any.
    pub async fn is_lost(&self, db: &mut Db, cluster: Option<&ClusterRow>) -> anyhow::Result<bool> {
        let is_of_earlier_cluster =
            cluster.is_none_or(|cluster| self.is_forgotten && cluster.created_at > self.at);
        if is_of_earlier_cluster && self.at < db.settled_at().await?
            || cluster.is_some_and(|cluster| self.is_dealt_with(cluster))
        {
            return Ok(false);
        }
        if let Some(record) = self.record
            && let Some(is_known) = db.knows_record(record).await?
        {
            return Ok(!is_known);
        }
        let Some(cluster) = cluster.filter(|_| !is_of_earlier_cluster) else { return Ok(false) };
        let generation = self.position.generation;
        Ok(if self.is_forgotten {
            true
        } else if (generation.epoch, generation.counter) >= (cluster.epoch, cluster.low_water) {
            !db.is_in_history(&cluster.name, &self.position).await?
        } else {
            self.record.is_none() && cluster.replayed_up_to.is_some_and(|most| generation > most)
        })
    }
}

impl Service {
    /// Fails if the cluster is halted. Halts it first if the node's last head or notice proves a
    /// rollback. Their signatures are checked only then.
    pub(super) async fn check_history(
        &self,
        node: &NodeRow,
        cluster: &ClusterRow,
        (head, notice): (Option<SignedHead>, Option<SignedNotice>),
    ) -> Result<()> {
        // The notice goes first, since it is the newer and a halt ends this.
        if let Some(notice) = notice
            && let Some(claimed) = notice.claims().filter(|notice| notice.cluster == cluster.name)
            && let seen = Seen::of_notice(claimed)
            && self.is_in_doubt(cluster, &seen).await?
            && let Ok(signer) = self.keyring().trust.signer(&notice.signer)
            && notice.open(&signer).is_ok()
        {
            // Boxed so that the write's large future does not enlarge every sync's future.
            Box::pin(self.examine(seen, &signer, &node.described())).await?;
        }
        if let Some(head) = head
            && let Some(claimed) = head.claims()
            && let seen = Seen::of_head(&claimed, false)
            && self.is_in_doubt(cluster, &seen).await?
            && let Ok(head) = head.verify(&self.keyring().trust, node.id.as_str())
        {
            Box::pin(self.examine(seen, head.signer(), &head.node)).await?;
        }
        cluster.check_not_halted()
    }

    async fn is_in_doubt(&self, cluster: &ClusterRow, seen: &Seen) -> Result<bool> {
        Ok(!seen.is_dealt_with(cluster)
            && !match seen.record {
                Some(record) => self.fleet.history.has_record(cluster, record).await?,
                None => self.fleet.history.contains(cluster, seen.position).await?,
            })
    }

    /// Takes the last head of a node whose credential is unknown, as it is after the database has
    /// lost its enrolment. Fails if the head's cluster is halted.
    pub async fn hear_unknown_node(&self, last: &SignedHead) -> Result<()> {
        let verify = |claimed: Head| last.verify(&self.keyring().trust, &claimed.node.id).ok();
        let Some(head) = last.claims().and_then(verify) else { return Ok(()) };
        let node = self.store.read().await?.node(&head.cluster, &head.node.id).await?;
        self.examine(Seen::of_head(&head, node.is_none()), head.signer(), &head.node).await
    }

    /// Halts the cluster if the database has lost what `signer` told the node. Fails if it is halted.
    async fn examine(
        &self,
        mut seen: Seen,
        signer: &Signer,
        node: &keylist::head::Node,
    ) -> Result<()> {
        let keyring = self.keyring();
        let rank = signer.rank();
        if rank < keyring.rank() {
            // A head signed before a key rotation can still prove a rollback, but the old key may be
            // stolen. So believe nothing that it says of later times. Epochs and key serials are
            // both Unix times in seconds.
            if seen.position.generation.epoch > keyring.signer.serial {
                return Ok(());
            }
            seen.at = seen
                .at
                .min(Time::from_unix_ms(keyring.signer.serial.cast_signed().saturating_mul(1000)));
        }
        let mut db = self.store.read().await?;
        let mut cluster = db.cluster(seen.cluster.as_str()).await?;
        let is_lost = seen.is_lost(&mut db, cluster.as_ref()).await?;
        drop(db);
        if is_lost {
            let _guard = self.fleet.queues.other_writes.lock().await;
            if rank > keyring.rank() {
                // This replica's keys were rolled back too. Record the newer version, to stop signing.
                let mut db = self.store.write().await?;
                let newest = db.newest_keys().await?.max(Some(rank));
                db.set_newest_keys(newest.unwrap_or(rank)).await?;
                db.commit().await?;
            }
            let witness = Actor::named(format!("node:{}/{}", node.name, node.id), None);
            cluster = self.halt(witness, &seen).await?;
            cluster.iter().for_each(|cluster| self.fleet.clusters.publish(cluster.clone()));
        }
        cluster.map_or(Ok(()), |cluster| cluster.check_not_halted())
    }

    /// Halts the cluster if the database has lost `seen`. Returns the cluster's row.
    pub(crate) async fn halt(&self, witness: Actor, seen: &Seen) -> Result<Option<ClusterRow>> {
        let mut write = self.begin(&witness).await?;
        let cluster = write.db.cluster(seen.cluster.as_str()).await?;
        if !seen.is_lost(&mut write.db, cluster.as_ref()).await? {
            return Ok(cluster);
        }
        let mut cluster = match cluster {
            Some(cluster) => cluster,
            // The cluster itself is lost. An empty one stands in for it, unless the rollback is known.
            None if write.db.halted_clusters().await?.is_empty() => {
                write.add_cluster(&seen.cluster).await?
            }
            None => return Ok(None),
        };
        let event = Event::ClusterHalted {
            held: seen.position.generation,
            database: cluster.generation(),
            record: seen.record,
            to_review: Vec::new(),
        };
        write.record(Some(&seen.cluster), event).await?;
        cluster = write.build_lists().await?.pop().unwrap_or(cluster);
        cluster.halt(write.origin.at, seen.position.generation.epoch, seen.record, seen.at);
        write.db.update_cluster(&mut cluster).await?;
        write.finish().await?;
        if let Err(halted) = cluster.check_not_halted() {
            tracing::error!(witness = %witness.name, held = %seen.position.generation, "{halted}");
        }
        Ok(Some(cluster))
    }
}

impl ClusterRow {
    /// Marks the cluster as halted by a witness, which saw this epoch and record at `seen_at`.
    pub(crate) fn halt(&mut self, at: Time, epoch: u64, record: Option<Record>, seen_at: Time) {
        self.lost_at = self.lost_at.or(Some(seen_at.min(at)));
        self.halted_at = self.halted_at.or(Some(at));
        self.halted_epoch = self.halted_epoch.max(Some(epoch));
        self.halted_record = self.halted_record.max(record);
    }
}
