//! Finding a node by its credential, in a cache or else by a batched query.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use keylist::head::Generation;
use keylist::{Digest, Time};
use keyvouch_api::limits;
use moka::sync::Cache;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::clusters::Clusters;
use super::queue::{Answers, Queue};
use crate::clusters::sql::ClusterRow;
use crate::db::Store;
use crate::error::{Code, Error, Result};
use crate::lock::lock;
use crate::nodes::sql::NodeRow;

pub(crate) struct CachedNode {
    pub row: NodeRow,
    /// The cached row is valid while the node's cluster has this `seq` and `nodes_revision`.
    valid_for: (i64, i64),
    /// The node's lease as saved in the database: no head signed for the node may expire later.
    pub lease: Mutex<Time>,
    /// The newest bans that the node has confirmed to this replica.
    confirmed: Mutex<Generation>,
    requests: Arc<Semaphore>,
}

impl CachedNode {
    /// Whether the node confirms the bans of this generation for the first time.
    pub fn newly_confirms(&self, bans: Generation) -> bool {
        let mut confirmed = lock(&self.confirmed);
        let is_new = bans > *confirmed;
        *confirmed = bans.max(*confirmed);
        is_new
    }
}

/// A node and its cluster. The node row is at least as new as the cluster row, so a head never
/// combines a new generation with the node's old labels or old status.
pub(crate) type NodeInCluster = (Arc<CachedNode>, Arc<ClusterRow>);

/// The node that sent a request, and its cluster as it was when the node was authenticated.
pub struct AuthenticatedNode {
    pub(crate) credential: Digest,
    pub(crate) known: Arc<CachedNode>,
    pub(crate) cluster: Arc<ClusterRow>,
    _request: OwnedSemaphorePermit,
}

impl AuthenticatedNode {
    pub(crate) fn node(&self) -> &NodeRow {
        &self.known.row
    }
}

pub(crate) fn unknown_node() -> Error {
    Error::new(Code::Unauthenticated, "this node's credential is unknown")
        .hint("enrol it again with --force")
}

pub(crate) struct Nodes {
    store: Arc<Store>,
    clusters: Arc<Clusters>,
    /// Nodes, keyed by the digest of their credential.
    pub cached: Cache<Digest, Arc<CachedNode>>,
    lookups: Queue<Digest, NodeInCluster>,
}

impl Nodes {
    pub fn new(store: Arc<Store>, clusters: Arc<Clusters>) -> Self {
        Self { store, clusters, cached: Cache::new(250_000), lookups: Queue::default() }
    }

    pub async fn authenticate(&self, credential: Digest) -> Result<AuthenticatedNode> {
        let (known, cluster) = self.read(credential).await?;
        let request = known.requests.clone().try_acquire_owned().map_err(|_| {
            Error::new(Code::TooMany, "this node has too many requests open")
                .hint("was its disk cloned?")
        })?;
        Ok(AuthenticatedNode { credential, known, cluster, _request: request })
    }

    pub async fn read(&self, credential: Digest) -> Result<NodeInCluster> {
        if let Some(known) = self.cached.get(&credential)
            && let Some(cluster) = self.clusters.get(&known.row.cluster)
            && known.valid_for == (cluster.seq, cluster.nodes_revision)
        {
            return Ok((known, cluster));
        }
        self.lookups.ask(credential).await
    }

    pub async fn serve(&self) {
        self.lookups.serve(|_| 1, |credentials| self.look_up(credentials)).await
    }

    async fn look_up(&self, credentials: Vec<Digest>) -> Answers<NodeInCluster> {
        let mut db = self.store.read_for_nodes().await?;
        let clusters = self.clusters.all();
        let mut found = HashMap::new();
        for row in db.nodes_by_credentials(&credentials).await? {
            let credential = row.credential;
            let Some(cluster) = clusters.get(&row.cluster) else { continue };
            let fresh = || Arc::new(Semaphore::new(limits::REQUESTS_PER_NODE));
            let before = self.cached.get(&credential);
            let known = Arc::new(CachedNode {
                valid_for: (cluster.seq, cluster.nodes_revision),
                lease: Mutex::new(row.lease),
                confirmed: Mutex::default(),
                requests: before.map_or_else(fresh, |known| known.requests.clone()),
                row,
            });
            self.cached.insert(credential, known.clone());
            found.insert(credential, (known, cluster.clone()));
        }
        Ok(credentials.iter().map(|c| found.get(c).cloned().ok_or_else(unknown_node)).collect())
    }
}
