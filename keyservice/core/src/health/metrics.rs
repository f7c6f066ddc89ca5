//! Service-wide numbers for monitoring. They contain no names.

use std::time::Duration;

use keyvouch_api::health::NodeCounts;

use crate::error::Result;
use crate::service::Service;

/// How long a node may be out of contact before the metrics count it as silent. This allows for
/// three runs of the timer that syncs a node without an agent.
const STALE_AFTER: Duration = Duration::from_secs(20 * 60);

#[derive(Default)]
pub struct ServiceMetrics {
    pub nodes: NodeCounts,
    pub halted_clusters: i64,
    pub oldest_unconfirmed: Duration,
    pub live_strays: i64,
    pub has_superseded_keys: bool,
}

impl Service {
    pub async fn metrics(&self) -> Result<ServiceMetrics> {
        self.catch_up().await?;
        let mut db = self.store.read().await?;
        let now = db.now;
        let mut metrics = ServiceMetrics {
            live_strays: db.live_strays().await?,
            has_superseded_keys: self.has_superseded_keys(),
            ..ServiceMetrics::default()
        };
        for cluster in db.all_clusters().await? {
            let counts = db.count_node_states(&cluster, STALE_AFTER).await?;
            metrics.nodes.current += counts.current;
            metrics.nodes.lagging += counts.lagging;
            metrics.nodes.silent += counts.silent;
            metrics.nodes.expired += counts.expired;
            metrics.halted_clusters += i64::from(cluster.halted_at.is_some());
            let age = db.oldest_unconfirmed(&cluster).await?.and_then(|made| now.since(made));
            metrics.oldest_unconfirmed = metrics.oldest_unconfirmed.max(age.unwrap_or_default());
        }
        Ok(metrics)
    }

    /// Fails unless this replica can serve nodes.
    pub async fn check_ready(&self) -> Result<()> {
        self.catch_up().await?;
        self.check_may_sign().await
    }
}
