//! Telling which node a credential belongs to: from memory, or else for many at once.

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

pub(super) struct Known {
    pub row: NodeRow,
    /// The row is current while its cluster has this `seq` and `nodes_revision`.
    valid_for: (i64, i64),
    /// The node's lease, as far as it is known to be durable.
    pub lease: Mutex<Time>,
    requests: Arc<Semaphore>,
}

/// A node and its cluster, the node no older than the cluster: a head of a new generation must
/// never bear labels or a status from before it.
pub(super) type Placed = (Arc<Known>, Arc<ClusterRow>);

/// A node in the middle of a request, and its cluster as it was when the node was last read.
pub struct Member {
    pub(super) credential: Digest,
    pub(super) known: Arc<Known>,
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
            // It may be a new credential, or of a cluster that another replica has just made.
            Err(error) if error.code == Code::Unauthenticated => {
                // Boxed, or every request of every node would carry a write's state around.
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

    pub(super) async fn read_node(&self, credential: Digest) -> Result<Placed> {
        if let Some(known) = self.fleet.nodes.get(&credential)
            && let Some(cluster) = self.fleet.cluster(&known.row.cluster)
            && known.valid_for == (cluster.seq, cluster.nodes_revision)
        {
            return Ok((known, cluster));
        }
        self.fleet.strangers.ask(credential, |alone| self.read_nodes(alone)).await
    }

    pub(super) async fn read_nodes(&self, credentials: Vec<Digest>) -> Answers<Placed> {
        let mut db = self.store.read().await?;
        let clusters = self.fleet.clusters();
        let mut found = HashMap::new();
        for (credential, row) in db.nodes_by_credentials(&credentials).await? {
            let Some(cluster) = clusters.get(&row.cluster) else { continue };
            let fresh = || Arc::new(Semaphore::new(limits::REQUESTS_PER_NODE));
            let before = self.fleet.nodes.get(&credential);
            let known = Arc::new(Known {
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
