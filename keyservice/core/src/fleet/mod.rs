//! Serving nodes from memory: a node that waits, or finds nothing changed, costs no database
//! connection. Each write tells the [`Fleet`] what it has committed.

pub(crate) mod bans;
mod clusters;
pub(crate) mod feed;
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
use keylist::head::{Generation, NodeStatus, Position};
use keylist::limits::{ACCOUNT_PROBLEMS, PAGES_PER_REQUEST};
use keylist::protocol::{
    EnrollReply, EnrollRequest, LoginsRequest, PagesReply, PagesRequest, Report,
};
use keylist::{Digest, Time};

use self::feed::Holding;
use self::queue::Queue;
use crate::clipping::clipped;
use crate::clusters::sql::ClusterRow;
use crate::db::Store;
use crate::error::{Error, Result};
use crate::join_tokens::sql::JoinSecret;
use crate::nodes::sql::{NodeReport, NodeRow};
use crate::workloads::join_rules::RuleMatch;

pub use nodes::AuthenticatedNode;
pub(crate) use nodes::unknown_node;
pub(crate) use queue::{Answers, BATCH};

pub struct Fleet {
    store: Arc<Store>,
    pub(crate) clusters: Arc<clusters::Clusters>,
    pub(crate) nodes: nodes::Nodes,
    pub(crate) history: history::History,
    pub(crate) pages: pages::PageCache,
    removed: removed::RemovedLists,
    pub(crate) reports: reports::Reports,
    pub(crate) queues: Queues,
    /// When this replica last began to read the clusters, and how that went.
    pub(crate) last_read: tokio::sync::Mutex<Option<(Instant, Result<()>)>>,
    /// The root version and serial of the newest signing key that any replica has used.
    pub(crate) newest_keys: Mutex<(u64, u64)>,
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

/// A node's report, after the service has looked its lists up in the cluster's history.
pub(crate) struct CheckedReport {
    report: NodeReport,
    pub holding: Holding,
}

impl CheckedReport {
    /// The report to save, if the node's list and notice are as good as this generation.
    pub fn confirming(self, as_good_as: Option<Generation>) -> NodeReport {
        let NodeReport { installed, manages_accounts, accounts_applied, krl_current, .. } =
            self.report;
        let enforced = match manages_accounts && accounts_applied < installed {
            true => accounts_applied,
            false => as_good_as.max(installed),
        };
        let confirmed = enforced.filter(|_| krl_current);
        NodeReport { confirmed, enforcing: confirmed, ..self.report }
    }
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
    ) -> Result<(Digest, Arc<str>)> {
        if node.status == NodeStatus::Active {
            return Ok((cluster.root, self.pages.changed(cluster, have).await?));
        }
        // Boxed so that this rare case does not enlarge every sync's future.
        let list = Box::pin(self.removed.list(cluster, node)).await?;
        Ok((list.root, pages::as_json(&list.changed(have))))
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

    pub async fn report(&self, caller: &AuthenticatedNode, report: Report) -> Result<()> {
        let node_report = self.node_report(&caller.cluster, caller.node(), report).await?;
        self.reports.add(&caller.node().id, node_report);
        Ok(())
    }

    pub(crate) async fn node_report(
        &self,
        cluster: &ClusterRow,
        node: &NodeRow,
        report: Report,
    ) -> Result<NodeReport> {
        let checked = self.check(cluster, node, report).await?;
        let lack = self.clusters.feed(cluster).map(|feed| feed.lack(node, checked.holding));
        Ok(checked.confirming(lack.and_then(|lack| lack.as_good_as)))
    }

    /// A list or a notice that is missing from the cluster's history confirms no revocation.
    pub(crate) async fn check(
        &self,
        cluster: &ClusterRow,
        node: &NodeRow,
        report: Report,
    ) -> Result<CheckedReport> {
        let installed = self.generation_of(cluster, report.installed).await?;
        let accounts = report.accounts.as_ref();
        let accounts_applied =
            self.generation_of(cluster, accounts.and_then(|accounts| accounts.applied)).await?;
        let is_notice_known =
            self.generation_of(cluster, report.noticed.map(|notice| notice.list)).await?.is_some();
        let holding = Holding {
            // A node with a lost notice must sync, which shows it to the service.
            list: installed.filter(|_| is_notice_known || report.noticed.is_none()),
            notice: report.noticed.filter(|_| is_notice_known),
            manages_accounts: accounts.is_some(),
        };
        let problems =
            accounts.into_iter().flat_map(|accounts| &accounts.problems).take(ACCOUNT_PROBLEMS);
        let clip = |problem: &AccountProblem| AccountProblem {
            detail: clipped(&problem.detail),
            ..problem.clone()
        };
        let report = NodeReport {
            node_seq: node.seq,
            at: self.store.clock.now(),
            lease: Time::from_unix_ms(0),
            installed,
            confirmed: None,
            enforcing: None,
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
        };
        Ok(CheckedReport { report, holding })
    }

    pub(crate) async fn generation_of(
        &self,
        cluster: &ClusterRow,
        position: Option<Position>,
    ) -> Result<Option<Generation>> {
        let Some(position) = position else { return Ok(None) };
        Ok(self.history.contains(cluster, position).await?.then_some(position.generation))
    }

    pub(crate) fn is_delivering_bans(&self) -> bool {
        self.clusters.with_feeds().iter().any(|(cluster, feed)| feed.is_delivering(cluster))
    }

    /// Waits briefly while a crowd of nodes is sent bans. Call it before work that would take CPU from that.
    pub(crate) async fn give_way_to_bans(&self) {
        let start = Instant::now();
        while self.is_delivering_bans() && start.elapsed() < feed::DELIVERY_TIME {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    pub fn stop_waits(&self) {
        self.clusters.with_feeds().iter().for_each(|(_, feed)| feed.close());
    }
}
