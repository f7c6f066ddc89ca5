//! Serving nodes from memory: a node that waits, or finds nothing changed, costs no database
//! connection. Each write tells the [`Fleet`] what it has committed.

mod clusters;
mod history;
mod nodes;
mod pages;
pub mod queue;
mod removed;
mod reports;

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use keylist::accounts::AccountProblem;
use keylist::head::{Generation, NodeStatus};
use keylist::limits::{ACCOUNT_PROBLEMS, PAGES_PER_REQUEST};
use keylist::protocol::{
    EnrollReply, EnrollRequest, LoginsRequest, PagesReply, PagesRequest, Position, Report,
    WaitReply, WaitRequest,
};
use keylist::{Digest, Time};
use keyvouch_api::limits;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::watch;

use self::queue::Queue;
use crate::clipping::clipped;
use crate::clusters::sql::ClusterRow;
use crate::db::Store;
use crate::error::{Error, Result};
use crate::join_tokens::sql::JoinSecret;
use crate::nodes::sql::{NodeReport, NodeRow};
use crate::workloads::join_rules::RuleMatch;

pub use nodes::AuthenticatedNode;
pub(crate) use queue::{Answers, BATCH};

pub struct Fleet {
    store: Arc<Store>,
    pub(crate) clusters: Arc<clusters::Clusters>,
    pub(crate) nodes: nodes::Nodes,
    pub(crate) history: history::History,
    pages: pages::PageCache,
    removed: removed::RemovedLists,
    pub(crate) reports: reports::Reports,
    pub(crate) queues: Queues,
    /// When this replica last began to read the clusters, and how that went.
    pub(crate) last_read: tokio::sync::Mutex<Option<(Instant, Result<()>)>>,
    /// The root version and serial of the newest signing key that any replica has used.
    pub(crate) newest_keys: Mutex<(u64, u64)>,
    stopping: watch::Sender<bool>,
}

/// Queues in which nodes' requests wait for their turn to use the database.
#[derive(Default)]
pub(crate) struct Queues {
    /// Requests to reload the clusters from the database before a head is signed.
    pub signers: Queue<(), ()>,
    /// Lookups of join tokens, by the digest of their secret.
    pub join_tokens: Queue<Digest, JoinSecret>,
    pub enrolments: Queue<(Joiner, EnrollRequest), EnrollReply>,
    pub logins: Queue<(NodeRow, LoginsRequest), ()>,
    /// Held during a node's unbatched write, so at most one such write waits for the database.
    pub other_writes: tokio::sync::Mutex<()>,
}

/// A machine that wants to enrol.
#[derive(Clone)]
pub struct Joiner {
    pub(crate) ticket: Ticket,
    pub(crate) address: IpAddr,
}

#[derive(Clone)]
pub(crate) enum Ticket {
    /// A known join token, which may still be expired or used up.
    Token(JoinSecret),
    /// An issuer's token, which may have been used.
    Rule(Arc<RuleMatch>),
}

impl Fleet {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        let clusters = Arc::<clusters::Clusters>::default();
        Self {
            nodes: nodes::Nodes::new(store.clone(), clusters.clone()),
            history: history::History::new(store.clone()),
            pages: pages::PageCache::new(store.clone()),
            removed: removed::RemovedLists::new(store.clone()),
            reports: reports::Reports::new(store.clone()),
            queues: Queues::default(),
            last_read: Default::default(),
            newest_keys: Mutex::default(),
            stopping: watch::Sender::new(false),
            clusters,
            store,
        }
    }

    /// The root digest of the node's list, and as JSON the pages to send if it has the list `have`.
    pub(crate) async fn list_for(
        &self,
        cluster: &ClusterRow,
        node: &NodeRow,
        have: Option<Digest>,
    ) -> Result<(Digest, Arc<RawValue>)> {
        if node.status == NodeStatus::Active {
            return Ok((cluster.root, self.pages.changed(cluster, have).await?));
        }
        // Boxed so that this rare case does not enlarge every sync's future.
        let list = Box::pin(self.removed.list(cluster, node)).await?;
        Ok((list.root, to_raw_value(&list.changed(have)).map_err(anyhow::Error::from)?.into()))
    }

    pub async fn pages(
        &self,
        caller: &AuthenticatedNode,
        request: PagesRequest,
    ) -> Result<PagesReply> {
        if request.digests.len() > PAGES_PER_REQUEST {
            return Err(Error::invalid("digests", format!("ask for {PAGES_PER_REQUEST} at most")));
        }
        // Read the node again, since it may have been removed while the request's body arrived.
        let (known, cluster) = self.nodes.read(caller.credential).await?;
        match known.row.status {
            NodeStatus::Active => self.pages.get(&cluster, request).await,
            _ => Box::pin(self.removed.get(&self.pages, &cluster, &known.row, request)).await,
        }
    }

    pub async fn report(&self, caller: &AuthenticatedNode, report: &Report) -> Result<()> {
        let node_report = self.node_report(&caller.cluster, report).await?;
        self.reports.add(&caller.node().id, node_report);
        Ok(())
    }

    /// Validates a node's report. A list missing from the cluster's history confirms no revocation.
    pub(crate) async fn node_report(
        &self,
        cluster: &ClusterRow,
        report: &Report,
    ) -> Result<NodeReport> {
        let installed = self.generation_of(cluster, report.installed).await?;
        let accounts = report.accounts.as_ref();
        let accounts_applied =
            self.generation_of(cluster, accounts.and_then(|accounts| accounts.applied)).await?;
        let enforced = if accounts.is_some() { installed.min(accounts_applied) } else { installed };
        let problems =
            accounts.into_iter().flat_map(|accounts| &accounts.problems).take(ACCOUNT_PROBLEMS);
        let clip = |problem: &AccountProblem| AccountProblem {
            detail: clipped(&problem.detail),
            ..problem.clone()
        };
        Ok(NodeReport {
            at: self.store.clock.now(),
            lease: Time::from_unix_ms(0),
            installed,
            confirmed: enforced.filter(|_| report.krl_current),
            manages_accounts: accounts.is_some(),
            accounts_applied,
            account_problems: problems.map(clip).collect(),
            krl_current: installed.is_some() && report.krl_current,
            helper_version: report.helper_version.as_deref().map(clipped),
            error: report.error.as_deref().map(clipped),
            krl_read_by_sshd: report.krl_read_by_sshd,
            records_logins: report.records_logins,
            ends_connections: report.ends_connections,
            signed: None,
        })
    }

    async fn generation_of(
        &self,
        cluster: &ClusterRow,
        position: Option<Position>,
    ) -> Result<Option<Generation>> {
        let Some(position) = position else { return Ok(None) };
        Ok(self.history.contains(cluster, position).await?.then_some(position.generation))
    }

    /// Waits until the cluster's list differs from the node's, or until a timeout.
    pub async fn wait(
        &self,
        caller: &AuthenticatedNode,
        request: WaitRequest,
    ) -> Result<WaitReply> {
        self.report(caller, &request.report).await?;
        let mut cluster =
            self.clusters.watch(&caller.cluster.name).ok_or_else(nodes::unknown_node)?;
        let mut stopping = self.stopping.subscribe();
        let known = request.seen.or(request.report.installed);
        let changed = tokio::select! {
            _ = cluster.wait_for(|cluster| Some(cluster.position()) != known) => true,
            _ = stopping.wait_for(|stopping| *stopping) => false,
            () = tokio::time::sleep(Duration::from_millis(request.timeout_ms).min(limits::WAIT)) => false,
        };
        Ok(WaitReply { changed })
    }

    pub fn stop_waits(&self) {
        self.stopping.send_replace(true);
    }
}
