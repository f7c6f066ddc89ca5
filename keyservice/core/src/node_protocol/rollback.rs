//! Detecting a database rollback, which would make revoked keys work again.

use keylist::head::SignedHead;
use keylist::protocol::Position;

use crate::nodes::sql::NodeRow;
use crate::prelude::*;

impl Service {
    /// Fails if the cluster is halted. Halts it first if the node's last head proves a rollback.
    pub(super) async fn check_history(
        &self,
        node: &NodeRow,
        cluster: &ClusterRow,
        last: Option<&SignedHead>,
    ) -> Result<()> {
        let keyring = self.keyring();
        if let Some(last) = last
            && let Some(claimed) = last.claims().as_ref().map(Position::from)
            && should_be_known(cluster, claimed)
            && cluster.halted_epoch < Some(claimed.generation.epoch)
            && !self.fleet.history.contains(cluster, claimed).await?
            && let Ok(head) = last.verify(&keyring.trust, node.id.as_str())
            && let rank = (head.rank().root_version, head.rank().serial)
            // A head signed before a key rotation can still prove a rollback, but the old key may
            // be stolen. So trust an old key only for epochs that began before the rotation. Epochs
            // and key serials can be compared because both are Unix times in seconds.
            && (rank >= keyring.rank() || claimed.generation.epoch < keyring.signer.serial)
        {
            // Boxed so that the write's large future does not enlarge every sync's future.
            if let Some(now) = Box::pin(self.handle_lost_position(node, rank, claimed)).await? {
                self.fleet.clusters.publish(now.clone());
                return check_not_halted(&now);
            }
        }
        check_not_halted(cluster)
    }

    /// Halts the cluster because the node has a head for `held`, a change that the database has
    /// lost. `rank` is the root version and serial of the keys that signed that head.
    async fn handle_lost_position(
        &self,
        node: &NodeRow,
        rank: (u64, u64),
        held: Position,
    ) -> Result<Option<ClusterRow>> {
        if rank > self.keyring().rank() {
            // This replica's keys were rolled back too. Record the newer version, to stop signing.
            let mut db = self.store.write().await?;
            let newest = db.newest_keys().await?.max(Some(rank));
            db.set_newest_keys(newest.unwrap_or(rank)).await?;
            db.commit().await?;
        }
        let witness = Actor::named(format!("node:{}/{}", node.name, node.id), None);
        self.halt(witness, &node.cluster, held).await
    }

    /// Halts the cluster if its history has lost the change `held`. Returns the cluster's row.
    pub(super) async fn halt(
        &self,
        witness: Actor,
        name: &Name,
        held: Position,
    ) -> Result<Option<ClusterRow>> {
        let mut write = self.begin(&witness).await?;
        let Some(mut cluster) = write.db.cluster(name.as_str()).await? else { return Ok(None) };
        if should_be_known(&cluster, held) && !write.db.is_in_history(name, &held).await? {
            cluster.halted_at = cluster.halted_at.or(Some(write.origin.at));
            cluster.halted_epoch = cluster.halted_epoch.max(Some(held.generation.epoch));
            write.db.update_cluster(&mut cluster).await?;
            let event =
                Event::ClusterHalted { held: held.generation, database: cluster.generation() };
            write.commit(Some(name), event).await?;
            tracing::error!(witness = %witness.name, held = %held.generation, "{}", halted(&cluster));
        }
        Ok(Some(cluster))
    }
}

pub(super) fn check_not_halted(cluster: &ClusterRow) -> Result<()> {
    if cluster.halted_at.is_some() { Err(halted(cluster)) } else { Ok(()) }
}

/// Whether `position` must be in the history: it is neither from an earlier epoch nor pruned.
pub(super) fn should_be_known(cluster: &ClusterRow, position: Position) -> bool {
    (position.generation.epoch, position.generation.counter) >= (cluster.epoch, cluster.low_water)
}

fn halted(cluster: &ClusterRow) -> Error {
    let name = &cluster.name;
    let cause = format!("the database was rolled back, so nothing is signed for cluster {name}");
    Error::new(Code::Halted, cause).hint(format!("see `keyvouch cluster resume {name}`"))
}
