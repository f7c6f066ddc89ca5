//! Holding a node's wait until a change concerns it, and sending it bans as a notice.

use std::time::Duration;

use keylist::protocol::WaitRequest;

use crate::fleet::bans::NoticeToSend;
use crate::fleet::feed::{Feed, Holding, Lack};
use crate::fleet::{AuthenticatedNode, unknown_node};
use crate::prelude::*;

impl Service {
    /// Returns a [`keylist::protocol::WaitReply`].
    pub async fn wait_as_json(
        &self,
        caller: &AuthenticatedNode,
        request: WaitRequest,
    ) -> Result<String> {
        let Self { fleet, .. } = self;
        let WaitRequest { report, seen, timeout_ms, notices, cannot_sync } = request;
        let (node, cluster) = (caller.node(), &caller.cluster);
        // Boxed, like all else that is not needed during the wait.
        let checked = Box::pin(fleet.check(cluster, node, report)).await?;
        let holding = match seen {
            Some(_) => {
                let list = Box::pin(fleet.generation_of(cluster, seen)).await?;
                Holding { list, notice: None, ..checked.holding }
            }
            None => checked.holding,
        };
        let feed = fleet.clusters.feed(cluster).ok_or_else(unknown_node)?;
        let timeout = tokio::time::sleep(Duration::from_millis(timeout_ms).min(limits::WAIT));
        let mut timeout = std::pin::pin!(timeout);
        let mut unsaved = Some(checked);
        loop {
            let (lack, woken) = feed.listen(node, holding, !cannot_sync);
            if let Some(checked) = unsaved.take() {
                let as_good_as = lack.as_good_as.filter(|_| seen.is_none());
                fleet.reports.add(&node.id, checked.confirming(as_good_as));
                // Only once for each ban, or one node could keep every import from finishing.
                if lack.has_new_bans.is_some_and(|bans| caller.known.newly_confirms(bans)) {
                    fleet.reports.hurry();
                }
            }
            let notice = notices.then(|| self.notice(&lack, holding, cannot_sync)).flatten();
            if let Some(NoticeToSend { json, is_whole }) = notice {
                let changed = !cannot_sync && (lack.list || !is_whole);
                return Ok(format!(r#"{{"changed":{changed},"notice":{json}}}"#));
            }
            if let Some(woken) = woken {
                tokio::select! { _ = woken => continue, () = &mut timeout => {} }
            }
            return Ok(format!(r#"{{"changed":{}}}"#, !cannot_sync && lack.is_any()));
        }
    }

    fn notice(&self, lack: &Lack, holding: Holding, cannot_sync: bool) -> Option<NoticeToSend> {
        let bans = lack.bans.as_ref()?;
        // In a halt the node syncs first, so that the service sees its last notice before the next.
        let may_send = (cannot_sync || !lack.is_halted) && !self.has_superseded_keys();
        may_send.then(|| bans.notice(holding.list.unwrap_or_default(), &self.keyring()))
    }

    /// Brings each cluster's feed up to date after a change. Never returns.
    pub(crate) async fn follow_clusters(&self) {
        loop {
            self.fleet.clusters.moved.notified().await;
            // A feed that stays behind is noticed again at the next poll of the database.
            for (cluster, feed) in self.fleet.clusters.with_feeds() {
                if feed.is_behind(&cluster) {
                    let _ = self.follow(&cluster, &feed).await;
                }
            }
        }
    }

    async fn follow(&self, cluster: &ClusterRow, feed: &Feed) -> Result<()> {
        let news = feed.read_news(&mut self.store.snapshot_for_nodes().await?, cluster).await?;
        let Some(news) = news else { return Ok(()) };
        // A node drops a notice for its next head, so no head may be older than the feed.
        let is_cached = || {
            let cached = self.fleet.clusters.get(&cluster.name);
            cached.is_some_and(|cached| cached.revision >= news.cluster.revision)
        };
        if !is_cached() && !self.catch_up().await.map(|()| is_cached())? {
            return Ok(());
        }
        self.fleet.history.remember(&news.cluster);
        feed.tell(news);
        Ok(())
    }
}
