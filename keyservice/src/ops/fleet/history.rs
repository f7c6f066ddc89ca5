//! Noticing that the database was rolled back, which would bring revoked keys back to life.

use keylist::head::{SignedHead, VerifiedHead};
use keylist::protocol::Position;
use serde_json::json;

use crate::ops::actor::Actor;
use crate::ops::{Error, Kind, Result, Service};
use crate::store::clusters::ClusterRow;
use crate::store::nodes::NodeRow;

impl Service {
    pub(super) async fn is_in_history(
        &self,
        cluster: &ClusterRow,
        position: Position,
    ) -> Result<bool> {
        let key = (cluster.seq, position);
        if position == cluster.position() || self.fleet.history.contains_key(&key) {
            return Ok(true);
        }
        let found = self.store.read().await?.is_in_history(&cluster.name, &position).await?;
        if found {
            self.fleet.history.insert(key, ());
        }
        Ok(found)
    }

    /// Fails if the cluster is halted, or if the node's last head proves that it must be.
    pub(super) async fn check_history(
        &self,
        node: &NodeRow,
        cluster: &ClusterRow,
        last: Option<&SignedHead>,
    ) -> Result<()> {
        if let Some(last) = last
            && let Some(claimed) = last.claims().as_ref().map(Position::from)
            && should_be_known(cluster, claimed)
            && !self.is_in_history(cluster, claimed).await?
            && let Ok(head) = last.verify(&self.keyring.trust, node.id.as_str())
            // A superseded signing key may have been stolen.
            && head.rank().serial >= self.keyring.signer.serial
            && cluster.halted_epoch < Some(head.generation.epoch)
        {
            self.halt(node, &head).await?;
        }
        if cluster.halted_at.is_some() { Err(halted(cluster)) } else { Ok(()) }
    }

    /// Fails once the cluster is halted.
    async fn halt(&self, node: &NodeRow, head: &VerifiedHead) -> Result<()> {
        let mut write =
            self.begin(&Actor::named(format!("node:{}/{}", node.name, node.id), None)).await?;
        let Some(mut cluster) = write.db.cluster(node.cluster.as_str()).await? else {
            return Ok(());
        };
        // It may have been resumed or pruned meanwhile.
        if !should_be_known(&cluster, Position::from(&**head)) {
            return Ok(());
        }
        cluster.halted_at = cluster.halted_at.or(Some(write.origin.at));
        cluster.halted_epoch = cluster.halted_epoch.max(Some(head.generation.epoch));
        write.db.update_cluster(&mut cluster).await?;
        let detail = json!({ "held": head.generation, "database": cluster.generation() });
        write.commit("cluster.halt", Some(&cluster.name), &detail).await?;
        let error = halted(&cluster);
        tracing::error!(node = %node.name, held = %head.generation, "{error}");
        self.fleet.publish(cluster);
        Err(error)
    }
}

/// A head of an earlier epoch, or from below the low-water mark, is merely old.
fn should_be_known(cluster: &ClusterRow, position: Position) -> bool {
    (position.generation.epoch, position.generation.counter) >= (cluster.epoch, cluster.low_water)
}

fn halted(cluster: &ClusterRow) -> Error {
    let name = &cluster.name;
    Kind::Unavailable.because(format!(
        "the database was rolled back, so nothing is signed for cluster {name}; see `keyvouch cluster resume {name}`"
    ))
}
