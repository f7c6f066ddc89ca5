//! Authenticating nodes, from a cache or else by a batched query.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use keylist::{Digest, Time};
use keyvouch_api::limits;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Answers;
use crate::clusters::sql::ClusterRow;
use crate::error::{Code, Error, Result};
use crate::nodes::sql::NodeRow;
use crate::service::Service;

pub(super) struct CachedNode {
    pub row: NodeRow,
    /// The row is current while its cluster has this `seq` and `nodes_revision`.
    valid_for: (i64, i64),
    /// The latest lease that is known to be saved.
    pub lease: Mutex<Time>,
    requests: Arc<Semaphore>,
}

/// A node and its cluster. The node row is at least as new as the cluster row, so a head never combines
/// a new generation with old labels or an old status.
pub(super) type NodeInCluster = (Arc<CachedNode>, Arc<ClusterRow>);

/// An authenticated node during a request, with its cluster as of when the node was read.
pub struct Member {
    pub(super) credential: Digest,
    pub(super) known: Arc<CachedNode>,
    pub(super) cluster: Arc<ClusterRow>,
    _request: OwnedSemaphorePermit,
}

impl Member {
    pub(crate) fn node(&self) -> &NodeRow {
        &self.known.row
    }
}

pub(super) fn unknown_node() -> Error {
    Error::new(Code::Unauthenticated, "this node's credential is unknown")
        .hint("enrol it again with --force")
}

impl Service {
    pub async fn authenticate_node(&self, bearer: &str) -> Result<Member> {
        let credential = Digest::of(bearer);
        let (known, cluster) = match self.read_node(credential).await {
            // The credential may be newly proposed, or another replica may have just made its cluster.
            Err(error) if error.code == Code::Unauthenticated => {
                // Boxed so that the write's large future does not enlarge every request's future.
                Box::pin(self.promote_credential(credential)).await?;
                self.check_may_sign().await?;
                self.read_node(credential).await?
            }
            other => other?,
        };
        let request = known.requests.clone().try_acquire_owned().map_err(|_| {
            Error::new(Code::TooMany, "this node has too many requests open")
                .hint("was its disk cloned?")
        })?;
        Ok(Member { credential, known, cluster, _request: request })
    }

    pub(super) async fn read_node(&self, credential: Digest) -> Result<NodeInCluster> {
        if let Some(known) = self.fleet.nodes.get(&credential)
            && let Some(cluster) = self.fleet.cluster(&known.row.cluster)
            && known.valid_for == (cluster.seq, cluster.nodes_revision)
        {
            return Ok((known, cluster));
        }
        self.fleet.node_lookups.ask(credential, |alone| self.read_nodes(alone)).await
    }

    pub(super) async fn read_nodes(&self, credentials: Vec<Digest>) -> Answers<NodeInCluster> {
        let mut db = self.store.read().await?;
        let clusters = self.fleet.clusters();
        let mut found = HashMap::new();
        for (credential, row) in db.nodes_by_credentials(&credentials).await? {
            let Some(cluster) = clusters.get(&row.cluster) else { continue };
            let fresh = || Arc::new(Semaphore::new(limits::REQUESTS_PER_NODE));
            let before = self.fleet.nodes.get(&credential);
            let known = Arc::new(CachedNode {
                valid_for: (cluster.seq, cluster.nodes_revision),
                lease: Mutex::new(row.lease),
                requests: before.map_or_else(fresh, |known| known.requests.clone()),
                row,
            });
            self.fleet.nodes.insert(credential, known.clone());
            found.insert(credential, (known, cluster.clone()));
        }
        Ok(credentials.iter().map(|c| found.get(c).cloned().ok_or_else(unknown_node)).collect())
    }
}
