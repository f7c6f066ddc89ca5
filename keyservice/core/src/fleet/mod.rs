//! Serving nodes. What they ask most is answered from memory: a node that waits, or finds nothing
//! changed, costs no database connection.

mod credentials;
mod heads;
mod history;
mod members;
mod pages;
mod queue;
mod replicas;
mod sightings;
pub mod sql;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use keylist::protocol::{EnrollReply, LoginsRequest, Position, WaitReply, WaitRequest};
use keylist::{Digest, Name};
use keyvouch_api::limits;
use moka::sync::Cache;
use tokio::sync::watch;

use self::members::{CachedNode, NodeInCluster, unknown_node};
use self::queue::Queue;
use crate::clusters::sql::ClusterRow;
use crate::error::Result;
use crate::nodes::enrolment::{Enrolment, JoinTokenInfo};
use crate::nodes::sql::NodeRow;
use crate::service::Service;

pub use members::Member;
pub(crate) use queue::{Answers, BATCH};

pub(crate) struct Fleet {
    clusters: Mutex<HashMap<Name, watch::Sender<Arc<ClusterRow>>>>,
    /// Cached nodes, by the digest of their credential.
    nodes: Cache<Digest, Arc<CachedNode>>,
    /// Positions that were found in the history of the cluster with this `seq`.
    history: Cache<(i64, Position), ()>,
    pages: pages::PageCache,
    reports: sightings::Unsaved,
    last_read: replicas::LastRead,
    /// The rank of the newest keys that the database knows of.
    newest_keys: Mutex<(u64, u64)>,
    /// Batches lookups of credentials that `nodes` lacks.
    node_lookups: Queue<Digest, NodeInCluster>,
    /// Batches lookups of positions that `history` lacks.
    positions: Queue<(Name, (i64, Position)), bool>,
    /// Batches requests to reread the clusters before signing.
    signers: Queue<(), ()>,
    /// Batches lookups of join tokens, by the digest of their secret.
    pub joiners: Queue<Digest, JoinTokenInfo>,
    pub enrolments: Queue<Enrolment, EnrollReply>,
    pub logins: Queue<(NodeRow, LoginsRequest), ()>,
    /// Held during a node's unbatched write, so at most one such write waits for the database.
    pub node_write: tokio::sync::Mutex<()>,
    stopping: watch::Sender<bool>,
}

impl Default for Fleet {
    fn default() -> Self {
        Self {
            clusters: Mutex::default(),
            nodes: Cache::new(250_000),
            history: Cache::new(10_000),
            pages: pages::PageCache::default(),
            reports: sightings::Unsaved::default(),
            last_read: replicas::LastRead::default(),
            newest_keys: Mutex::default(),
            node_lookups: Queue::default(),
            positions: Queue::default(),
            signers: Queue::default(),
            joiners: Queue::default(),
            enrolments: Queue::default(),
            logins: Queue::default(),
            node_write: tokio::sync::Mutex::default(),
            stopping: watch::Sender::new(false),
        }
    }
}

impl Fleet {
    /// Serves nodes from this committed row, unless a later revision is already published.
    pub(crate) fn publish(&self, cluster: ClusterRow) {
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

    pub(crate) fn forget(&self, removed: &ClusterRow) {
        lock(&self.clusters).retain(|_, cluster| cluster.borrow().seq != removed.seq);
    }

    fn watch(&self, cluster: &Name) -> Option<watch::Receiver<Arc<ClusterRow>>> {
        lock(&self.clusters).get(cluster).map(watch::Sender::subscribe)
    }

    fn cluster(&self, name: &Name) -> Option<Arc<ClusterRow>> {
        lock(&self.clusters).get(name).map(|cluster| cluster.borrow().clone())
    }

    fn clusters(&self) -> HashMap<Name, Arc<ClusterRow>> {
        lock(&self.clusters)
            .iter()
            .map(|(name, row)| (name.clone(), row.borrow().clone()))
            .collect()
    }
}

impl Service {
    /// Serves the nodes' queues and saves their reports. Never returns.
    pub(crate) async fn keep_serving_nodes(&self) {
        let Fleet { node_lookups, positions, signers, joiners, enrolments, logins, .. } =
            &self.fleet;
        tokio::join!(
            node_lookups.serve(|_| 1, |credentials| self.read_nodes(credentials)),
            positions.serve(|_| 1, |positions| self.find_positions(positions)),
            signers.serve(|()| 0, |signers| self.catch_up_for(signers)),
            joiners.serve(|_| 1, |secrets| self.find_join_tokens(secrets)),
            enrolments.serve(Enrolment::weight, |enrolments| self.enroll_together(enrolments)),
            logins.serve(|(_, sent)| 4 + 4 * sent.events.len(), |sent| self.save_logins(sent)),
            self.keep_saving_reports(),
        );
    }

    /// Waits until the cluster's list differs from the one that the node has installed.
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

/// Makes text from a node printable, and truncates it.
pub(crate) fn clipped(text: &str) -> String {
    let text = keylist::printable(text);
    text[..text.floor_char_boundary(keylist::limits::NOTE)].to_owned()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
