//! Serving nodes. What they ask most is answered from memory: a node that waits, or finds nothing
//! changed, costs no database connection.

mod credentials;
mod heads;
mod history;
mod pages;
mod replicas;
mod sightings;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use keylist::protocol::{Position, WaitReply, WaitRequest};
use keylist::{Digest, Name, Time};
use moka::sync::Cache;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::{Error, Kind, Result, Service};
use crate::limits;
use crate::store::clusters::ClusterRow;
use crate::store::nodes::NodeRow;

pub(super) struct Fleet {
    clusters: Mutex<HashMap<Name, watch::Sender<Arc<ClusterRow>>>>,
    /// By the digest of the credential.
    nodes: Cache<Digest, Arc<Known>>,
    /// Positions that were found in the history of the cluster with this `seq`.
    history: Cache<(i64, Position), ()>,
    pages: pages::PageCache,
    sightings: sightings::Unsaved,
    last_read: replicas::LastRead,
    /// The rank of the newest keys that the database knows of.
    newest_keys: Mutex<(u64, u64)>,
    stopping: watch::Sender<bool>,
}

struct Known {
    row: NodeRow,
    /// The row is current while its cluster has this `seq` and `nodes_revision`.
    valid_for: (i64, i64),
    /// The node's lease, as far as it is known to be durable.
    lease: Mutex<Time>,
    requests: Arc<Semaphore>,
}

/// A node in the middle of a request, and its cluster as it was when the node was last read.
pub struct Member {
    credential: Digest,
    known: Arc<Known>,
    cluster: Arc<ClusterRow>,
    _request: OwnedSemaphorePermit,
}

impl Member {
    pub(super) fn node(&self) -> &NodeRow {
        &self.known.row
    }
}

impl Default for Fleet {
    fn default() -> Self {
        Self {
            clusters: Mutex::default(),
            nodes: Cache::new(250_000),
            history: Cache::new(10_000),
            pages: pages::PageCache::default(),
            sightings: sightings::Unsaved::default(),
            last_read: replicas::LastRead::default(),
            newest_keys: Mutex::default(),
            stopping: watch::Sender::new(false),
        }
    }
}

impl Fleet {
    /// Makes a committed row the one that nodes are served from, unless a later one is already.
    pub(super) fn publish(&self, cluster: ClusterRow) {
        let cluster = Arc::new(cluster);
        let mut clusters = lock(&self.clusters);
        let sender = clusters
            .entry(cluster.name.clone())
            .or_insert_with(|| watch::Sender::new(cluster.clone()));
        sender.send_if_modified(|known| {
            let is_later = cluster.revision > known.revision;
            if is_later {
                *known = cluster;
            }
            is_later
        });
    }

    pub(super) fn forget(&self, removed: &ClusterRow) {
        lock(&self.clusters).retain(|_, cluster| cluster.borrow().seq != removed.seq);
    }

    fn watch(&self, cluster: &Name) -> Option<watch::Receiver<Arc<ClusterRow>>> {
        lock(&self.clusters).get(cluster).map(watch::Sender::subscribe)
    }

    fn cluster(&self, name: &Name) -> Option<Arc<ClusterRow>> {
        lock(&self.clusters).get(name).map(|cluster| cluster.borrow().clone())
    }
}

fn unknown_node() -> Error {
    Kind::Unauthenticated.because("this node's credential is unknown; enrol it again with --force")
}

impl Service {
    pub async fn authenticate_node(&self, bearer: &str) -> Result<Member> {
        let credential = Digest::of(bearer);
        let (known, cluster) = match self.read_node(credential).await {
            // It may be a new credential, or of a cluster that another replica has just made.
            Err(error) if error.kind == Kind::Unauthenticated => {
                self.promote_credential(credential).await?;
                self.check_may_sign().await?;
                self.read_node(credential).await?
            }
            other => other?,
        };
        let request = known.requests.clone().try_acquire_owned().map_err(|_| {
            Kind::TooMany.because("this node has too many requests open; was its disk cloned?")
        })?;
        Ok(Member { credential, known, cluster, _request: request })
    }

    /// A node and its cluster, the node no older than the cluster: a head of a new generation must
    /// never bear labels or a status from before it.
    async fn read_node(&self, credential: Digest) -> Result<(Arc<Known>, Arc<ClusterRow>)> {
        let cached = self.fleet.nodes.get(&credential);
        if let Some(known) = &cached
            && let Some(cluster) = self.fleet.cluster(&known.row.cluster)
            && known.valid_for == (cluster.seq, cluster.nodes_revision)
        {
            return Ok((known.clone(), cluster));
        }
        let mut db = self.store.read().await?;
        let name = match &cached {
            Some(known) => known.row.cluster.clone(),
            None => db.node_by_credential(credential).await?.ok_or_else(unknown_node)?.cluster,
        };
        let cluster = self.fleet.cluster(&name).ok_or_else(unknown_node)?;
        let row = db.node_by_credential(credential).await?.ok_or_else(unknown_node)?;
        let fresh = || Arc::new(Semaphore::new(limits::REQUESTS_PER_NODE));
        let known = Arc::new(Known {
            valid_for: (cluster.seq, cluster.nodes_revision),
            lease: Mutex::new(row.lease),
            requests: cached.map_or_else(fresh, |known| known.requests.clone()),
            row,
        });
        self.fleet.nodes.insert(credential, known.clone());
        Ok((known, cluster))
    }

    /// Holds the request until the cluster has moved on from what the node has installed.
    pub async fn wait(&self, member: &Member, request: WaitRequest) -> Result<WaitReply> {
        self.report(member, &request.report).await?;
        let mut cluster = self.fleet.watch(&member.cluster.name).ok_or_else(unknown_node)?;
        let mut stopping = self.fleet.stopping.subscribe();
        let changed = tokio::select! {
            _ = cluster.wait_for(|cluster| Some(cluster.position()) != request.report.installed) => true,
            _ = stopping.wait_for(|stopping| *stopping) => false,
            () = tokio::time::sleep(Duration::from_millis(request.timeout_ms).min(limits::WAIT)) => false,
        };
        Ok(WaitReply { changed })
    }

    pub fn stop_waits(&self) {
        self.fleet.stopping.send_replace(true);
    }
}

/// A node's own words, made fit to store and show.
pub(super) fn clipped(text: &str) -> String {
    let text = keylist::printable(text);
    text[..text.floor_char_boundary(keylist::limits::NOTE)].to_owned()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
