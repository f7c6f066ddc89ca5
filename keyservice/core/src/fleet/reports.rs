//! Nodes' status reports, buffered in memory and saved in batches. On PostgreSQL that takes no write
//! lock. A receipt counts only saved reports, so a crash takes back nothing that it has shown.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use keylist::Name;
use tokio::sync::{Notify, oneshot, watch};

use crate::db::{Priority, Store};
use crate::error::Result;
use crate::lock::lock;
use crate::nodes::sql::{NodeLists, NodeReport};

/// The most reports saved in one transaction. On SQLite an operator's write may wait for one.
const SAVED_AT_ONCE: usize = 1000;

/// How long a read waits for the latest reports to be saved before it answers without them.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Reports {
    store: Arc<Store>,
    by_node: Mutex<HashMap<Name, NodeReport>>,
    /// Held while saving, so the next holder knows that all earlier reports are durable.
    saving: tokio::sync::Mutex<()>,
    /// Callers that wait for the next save. Adding one starts the save at once.
    waiting: Mutex<Vec<oneshot::Sender<()>>>,
    is_due: Notify,
    /// Whether a buffered report confirms a new ban.
    is_hurried: watch::Sender<bool>,
}

/// Returns unsaved reports to the buffer on drop, even if the save is cancelled.
struct Taken<'a>(&'a Reports, Vec<(Name, NodeReport)>);

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.1.drain(..).for_each(|(node, node_report)| self.0.add(&node, node_report));
    }
}

impl Reports {
    pub fn new(store: Arc<Store>) -> Self {
        let (by_node, saving, waiting, is_due, is_hurried) = Default::default();
        Self { store, by_node, saving, waiting, is_due, is_hurried }
    }

    /// Makes the next save go before ordinary writes and interrupt long ones, for a receipt's sake.
    pub fn hurry(&self) {
        self.is_hurried.send_replace(true);
    }

    /// What the node has by its unsaved report, if there is one.
    pub fn lists_of(&self, node: &Name) -> Option<NodeLists> {
        lock(&self.by_node).get(node).map(|report| NodeLists {
            installed: report.installed,
            in_accounts: report.manages_accounts.then_some(report.accounts_applied),
        })
    }

    pub fn add(&self, node: &Name, node_report: NodeReport) {
        let mut by_node = lock(&self.by_node);
        let Some(known) = by_node.get_mut(node) else {
            by_node.insert(node.clone(), node_report);
            return;
        };
        let lease = node_report.lease.max(known.lease);
        let confirmed = node_report.confirmed.max(known.confirmed);
        let signed = node_report.signed.max(known.signed);
        if node_report.at >= known.at {
            *known = node_report;
        }
        (known.lease, known.confirmed, known.signed) = (lease, confirmed, signed);
    }

    /// Saves reports twice a second, and at once when a caller waits. Never returns.
    pub async fn keep_saving(&self) {
        loop {
            let _ = tokio::time::timeout(Duration::from_millis(500), self.is_due.notified()).await;
            let waiting = std::mem::take(&mut *lock(&self.waiting));
            if self.save().await.is_ok() {
                waiting.into_iter().for_each(|waiter| _ = waiter.send(()));
            }
        }
    }

    /// Waits briefly for buffered reports to be saved. Call it before reading nodes' state.
    pub async fn flush_for_read(&self) {
        self.wait_until_saved(READ_TIMEOUT).await;
    }

    /// Returns whether all reports so far were saved within `timeout`. The save continues anyway.
    pub async fn wait_until_saved(&self, timeout: Duration) -> bool {
        let (waiter, saved) = oneshot::channel();
        lock(&self.waiting).push(waiter);
        self.is_due.notify_one();
        matches!(tokio::time::timeout(timeout, saved).await, Ok(Ok(())))
    }

    /// Returns once all reports so far are durable.
    pub async fn save(&self) -> Result<()> {
        let _guard = self.saving.lock().await;
        let was_hurried = self.is_hurried.send_replace(false);
        let mut taken = Taken(self, lock(&self.by_node).drain().collect());
        // Neighbouring rows share the pages that a commit must write.
        taken.1.sort_unstable_by_key(|(_, report)| report.node_seq);
        while !taken.1.is_empty() {
            let rest = taken.1.len().saturating_sub(SAVED_AT_ONCE);
            match self.save_batch(&taken.1[rest..], was_hurried).await {
                Err(error) if is_row_locked(&error) => continue,
                saved => saved?,
            }
            taken.1.truncate(rest);
        }
        Ok(())
    }

    async fn save_batch(
        &self,
        batch: &[(Name, NodeReport)],
        is_hurried: bool,
    ) -> anyhow::Result<()> {
        let mut db = match self.store.write_beside().await? {
            Some(db) => db,
            None => {
                let mut later = self.is_hurried.subscribe();
                let until_hurried = later.wait_for(|is_later| is_hurried || *is_later).map(drop);
                let mut db = tokio::select! {
                    biased;
                    () = until_hurried => self.store.write_at(Priority::BulkRemoval).await?,
                    db = self.store.write() => db?,
                };
                db.save_time(&self.store.clock).await.map(|()| db)?
            }
        };
        db.record_reports(batch).await?;
        db.commit().await
    }
}

/// Whether PostgreSQL gave up waiting for a row that another write has changed.
fn is_row_locked(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref().and_then(sqlx::Error::as_database_error);
    error.and_then(|error| error.code()).is_some_and(|code| code == "55P03")
}
