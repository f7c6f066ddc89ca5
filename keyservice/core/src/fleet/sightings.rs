//! Nodes' status reports, buffered in memory and saved in batches.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use keylist::protocol::Report;
use keylist::{Name, Time};
use tokio::sync::{Notify, oneshot};

use super::{Member, clipped, lock};
use crate::clock::now;
use crate::clusters::sql::ClusterRow;
use crate::error::Result;
use crate::nodes::sql::NodeReport;
use crate::service::Service;

/// The most reports in one transaction, since operators' writes must wait for it.
const SAVED_AT_ONCE: usize = 2000;

#[derive(Default)]
pub(super) struct Unsaved {
    by_node: Mutex<HashMap<Name, NodeReport>>,
    /// Held while saving, so the next holder knows that all earlier reports are durable.
    saving: tokio::sync::Mutex<()>,
    /// Callers that wait for the next save. Adding one starts the save at once.
    waiting: Mutex<Vec<oneshot::Sender<()>>>,
    is_due: Notify,
}

impl Unsaved {
    pub(super) fn add(&self, node: &Name, mut node_report: NodeReport) {
        let mut by_node = lock(&self.by_node);
        if let Some(other) = by_node.get(node) {
            let lease = node_report.lease.max(other.lease);
            let confirmed = node_report.confirmed.max(other.confirmed);
            let later = if other.at > node_report.at { other.clone() } else { node_report };
            node_report = NodeReport { lease, confirmed, ..later };
        }
        by_node.insert(node.clone(), node_report);
    }
}

/// Returns unsaved reports to the buffer on drop, even if the save is cancelled.
struct Taken<'a>(&'a Unsaved, Vec<(Name, NodeReport)>);

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.1.drain(..).for_each(|(node, node_report)| self.0.add(&node, node_report));
    }
}

impl Service {
    pub async fn report(&self, member: &Member, report: &Report) -> Result<()> {
        let node_report = self.node_report(&member.cluster, report).await?;
        self.fleet.reports.add(&member.node().id, node_report);
        Ok(())
    }

    /// Validates a report. A list that is not in the database's history confirms nothing.
    pub(super) async fn node_report(
        &self,
        cluster: &ClusterRow,
        report: &Report,
    ) -> Result<NodeReport> {
        let installed = match report.installed {
            Some(position) if self.is_in_history(cluster, position).await? => {
                Some(position.generation)
            }
            _ => None,
        };
        Ok(NodeReport {
            at: now(),
            lease: Time::from_unix_ms(0),
            installed,
            confirmed: installed.filter(|_| report.krl_current),
            krl_current: installed.is_some() && report.krl_current,
            helper_version: report.helper_version.as_deref().map(clipped),
            error: report.error.as_deref().map(clipped),
            krl_read_by_sshd: report.krl_read_by_sshd,
        })
    }

    /// Saves reports twice a second, and at once when a caller waits. Never returns.
    pub(super) async fn keep_saving_reports(&self) {
        let unsaved = &self.fleet.reports;
        loop {
            let _ =
                tokio::time::timeout(Duration::from_millis(500), unsaved.is_due.notified()).await;
            let waiting = std::mem::take(&mut *lock(&unsaved.waiting));
            if self.save_reports().await.is_ok() {
                waiting.into_iter().for_each(|waiter| _ = waiter.send(()));
            }
        }
    }

    /// Returns whether all reports so far were saved within `timeout`. A timeout cancels no
    /// transaction.
    pub(crate) async fn wait_for_saved_reports(&self, timeout: Duration) -> bool {
        let (waiter, saved) = oneshot::channel();
        lock(&self.fleet.reports.waiting).push(waiter);
        self.fleet.reports.is_due.notify_one();
        matches!(tokio::time::timeout(timeout, saved).await, Ok(Ok(())))
    }

    /// Returns once all reports so far are durable.
    pub(crate) async fn save_reports(&self) -> Result<()> {
        let unsaved = &self.fleet.reports;
        let _guard = unsaved.saving.lock().await;
        if lock(&unsaved.by_node).is_empty() {
            return Ok(());
        }
        let mut db = self.store.write().await?;
        let mut taken = Taken(unsaved, lock(&unsaved.by_node).drain().collect());
        loop {
            let rest = taken.1.len().saturating_sub(SAVED_AT_ONCE);
            db.record_reports(&taken.1[rest..]).await?;
            db.commit().await?;
            taken.1.truncate(rest);
            if rest == 0 {
                return Ok(());
            }
            db = self.store.write().await?;
        }
    }
}
