//! Service-wide numbers for monitoring. They contain no names.

use std::time::Duration;

use keyvouch_api::health::NodeCounts;

use crate::error::Result;
use crate::revocations::standing::open_revocations;
use crate::service::Service;
use crate::sso::settings::SsoAlerts;

#[derive(Default)]
pub struct ServiceMetrics {
    pub nodes: NodeCounts,
    pub halted_clusters: i64,
    pub oldest_unconfirmed: Duration,
    pub live_strays: u64,
    pub has_superseded_keys: bool,
    pub is_writable: bool,
    pub clock_behind: Duration,
    /// On SQLite's disk. PostgreSQL does not say.
    pub free_bytes: Option<u64>,
    pub is_audit_log_failing: bool,
    pub sso: SsoAlerts,
    pub failing_webhooks: u64,
}

/// A clock that is less behind than this is not worth a warning.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(60);

impl Service {
    pub async fn metrics(&self) -> Result<ServiceMetrics> {
        self.catch_up().await?;
        let sso = self.sso_alerts().await?;
        let mut db = self.store.read().await?;
        let now = db.now;
        let mut metrics = ServiceMetrics {
            has_superseded_keys: self.has_superseded_keys(),
            is_writable: self.store.fault().is_none(),
            clock_behind: self.clock_behind(&mut db).await?,
            free_bytes: self.store.free_bytes(),
            is_audit_log_failing: self.audit_log.is_failing(),
            sso,
            failing_webhooks: db.count_failing_webhooks().await?,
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

    /// For how long in all this replica has held the write lock.
    pub fn time_writing(&self) -> Duration {
        self.store.time_writing()
    }

    /// Fails unless this replica can serve nodes. Returns its [`Self::warnings`].
    pub async fn check_ready(&self) -> Result<Vec<String>> {
        self.catch_up().await?;
        self.check_may_sign().await?;
        self.warnings().await
    }

    /// What is wrong, though it is no reason to send nodes and revocations to another replica.
    pub(crate) async fn warnings(&self) -> Result<Vec<String>> {
        let behind = self.clock_behind(&mut self.store.read_credentials().await?).await?;
        let warnings = [
            self.store.fault().map(|fault| format!("{fault}; {}", fault.fix())),
            (behind > CLOCK_TOLERANCE).then(|| format!(
                "this host's clock is {} s behind a time that the service has already seen, so the service counts on from that; \
                 set the clock, or if it is right run `keyvouch reset-clock`",
                behind.as_secs()
            )),
            self.audit_log.is_failing()
                .then(|| "the audit log cannot be written; see the service's log".into()),
        ];
        Ok(warnings.into_iter().flatten().collect())
    }
}
