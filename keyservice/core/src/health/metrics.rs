//! Service-wide numbers for monitoring. They contain no names.

use std::time::Duration;

use keyvouch_api::health::NodeCounts;

use crate::error::Result;
use crate::revocations::standing::open_revocations;
use crate::service::Service;

#[derive(Default)]
pub struct ServiceMetrics {
    pub nodes: NodeCounts,
    pub halted_clusters: i64,
    pub oldest_unconfirmed: Duration,
    pub live_strays: u64,
    pub has_superseded_keys: bool,
}

impl Service {
    pub async fn metrics(&self) -> Result<ServiceMetrics> {
        self.catch_up().await?;
        let mut db = self.store.read().await?;
        let now = db.now;
        let mut metrics = ServiceMetrics {
            has_superseded_keys: self.has_superseded_keys(),
            ..ServiceMetrics::default()
        };
        for cluster in db.all_clusters().await? {
            let counts = db.count_node_states(&cluster).await?;
            metrics.nodes.current += counts.current;
            metrics.nodes.lagging += counts.lagging;
            metrics.nodes.silent += counts.silent;
            metrics.nodes.expired += counts.expired;
            metrics.halted_clusters += i64::from(cluster.halted_at.is_some());
            metrics.live_strays += db.count_strays(&cluster.name).await?.0;
            let open = open_revocations(&mut db, &cluster).await?;
            let age = open.first().and_then(|(_, made)| now.since(*made));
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
