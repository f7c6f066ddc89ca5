//! Service-wide numbers for monitoring. They contain no names.

use std::time::Duration;

use super::vitals_sql::NodeCounts;
use crate::clock::{ago, now};
use crate::error::Result;
use crate::service::Service;

/// Three runs of the timer that syncs a node without an agent.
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
    pub async fn vitals(&self) -> Result<ServiceMetrics> {
        self.catch_up().await?;
        let mut db = self.store.read().await?;
        let now = now();
        let mut vitals = ServiceMetrics {
            live_strays: db.live_strays(now).await?,
            has_superseded_keys: self.has_superseded_keys(),
            ..ServiceMetrics::default()
        };
        for cluster in db.all_clusters().await? {
            let counts = db.node_counts(&cluster, now, ago(STALE_AFTER)).await?;
            vitals.nodes.current += counts.current;
            vitals.nodes.lagging += counts.lagging;
            vitals.nodes.stale += counts.stale;
            vitals.nodes.expired += counts.expired;
            vitals.halted_clusters += i64::from(cluster.halted_at.is_some());
            let age = db.oldest_unconfirmed(&cluster, now).await?.and_then(|made| now.since(made));
            vitals.oldest_unconfirmed = vitals.oldest_unconfirmed.max(age.unwrap_or_default());
        }
        Ok(vitals)
    }

    /// Fails unless this replica can serve nodes.
    pub async fn check_ready(&self) -> Result<()> {
        self.catch_up().await?;
        self.check_may_sign().await
    }
}
