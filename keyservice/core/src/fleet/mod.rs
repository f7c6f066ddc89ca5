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

use self::members::{Known, Placed, unknown_node};
use self::queue::Queue;
use crate::clusters::sql::ClusterRow;
use crate::error::Result;
use crate::nodes::enrolment::{Applicant, Joinable};
use crate::nodes::sql::NodeRow;
use crate::service::Service;

pub use members::Member;
pub(crate) use queue::{Answers, BATCH};

pub(crate) struct Fleet {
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
    /// Credentials that `nodes` does not hold.
    strangers: Queue<Digest, Placed>,
    /// Positions that `history` does not hold, each with its cluster.
    positions: Queue<(Name, (i64, Position)), bool>,
    /// Who needs a new read of the clusters before signing.
    signers: Queue<(), ()>,
    /// The digests of join tokens' secrets.
    pub joiners: Queue<Digest, Joinable>,
    pub applicants: Queue<Applicant, EnrollReply>,
    pub logins: Queue<(NodeRow, LoginsRequest), ()>,
    /// Held for a node's write that no queue takes, so that a fleet stands in the writers' line once.
    pub turn: tokio::sync::Mutex<()>,
    stopping: watch::Sender<bool>,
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
            strangers: Queue::default(),
            positions: Queue::default(),
            signers: Queue::default(),
            joiners: Queue::default(),
            applicants: Queue::default(),
            logins: Queue::default(),
            turn: tokio::sync::Mutex::default(),
            stopping: watch::Sender::new(false),
        }
    }
}

impl Fleet {
    /// Makes a committed row the one that nodes are served from, unless a later one is already.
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
    /// Never returns. It does the database's work that nodes wait for.
    pub(crate) async fn keep_serving_nodes(&self) {
        let Fleet { strangers, positions, signers, joiners, applicants, logins, .. } = &self.fleet;
        tokio::join!(
            strangers.serve(|_| 1, |credentials| self.read_nodes(credentials)),
            positions.serve(|_| 1, |positions| self.find_positions(positions)),
            signers.serve(|()| 0, |signers| self.catch_up_for(signers)),
            joiners.serve(|_| 1, |secrets| self.find_join_tokens(secrets)),
            applicants.serve(Applicant::weight, |applicants| self.enroll_together(applicants)),
            logins.serve(|(_, sent)| 4 + 4 * sent.events.len(), |sent| self.save_logins(sent)),
            self.keep_saving_sightings(),
        );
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
pub(crate) fn clipped(text: &str) -> String {
    let text = keylist::printable(text);
    text[..text.floor_char_boundary(keylist::limits::NOTE)].to_owned()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
