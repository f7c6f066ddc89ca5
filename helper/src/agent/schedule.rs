//! Schedules the agent's refreshes: right after each long poll, with backoff after a failure.

use std::time::Duration;

use anyhow::{Error, Result};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use keylist::head::Settings;
use keylist::protocol::{Report, WaitReply, WaitRequest};
use tokio::time::{Instant, sleep, sleep_until};

use crate::random::jitter;
use crate::service::ServiceClient;

/// The longest poll. It is short enough that a NAT or proxy does not drop the idle connection.
const MAX_WAIT: Duration = Duration::from_secs(25);
/// If a poll's reply is this much overdue, the connection is assumed to be dead.
const WAIT_GRACE: Duration = Duration::from_secs(3);
/// The minimum time between refreshes, so that a burst of changes causes only a few.
const COALESCE: Duration = Duration::from_millis(100);
pub(super) const MAX_BACKOFF: Duration = Duration::from_secs(10);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(MAX_BACKOFF)
    .without_max_times();

pub struct RefreshSchedule {
    backoff: ExponentialBackoff,
    /// When the latest refresh was due.
    due: Instant,
}

impl Default for RefreshSchedule {
    fn default() -> Self {
        Self { backoff: BACKOFF.build(), due: Instant::now() }
    }
}

impl RefreshSchedule {
    /// Waits until the next refresh is due. After a successful refresh, `installed` is set, and
    /// this long-polls with its report. Otherwise it backs off. A failed poll calls `on_loss`.
    pub async fn pause(
        &mut self,
        service: &ServiceClient,
        installed: Option<(Settings, Report)>,
        on_loss: impl FnOnce(Error),
    ) {
        if let Some((settings, report)) = installed
            && wait(service, settings, report).await.map_err(on_loss).is_ok()
        {
            self.backoff = BACKOFF.build();
        } else {
            // backon's own jitter spans only a factor of 2, and would exceed the maximum.
            sleep(jitter(self.backoff.next().unwrap_or(MAX_BACKOFF), 0.1)).await;
        }
        if self.due.elapsed() < COALESCE {
            sleep_until(self.due + COALESCE).await;
        }
        self.due = Instant::now();
    }
}

/// Long-polls until the list changes, or until the cache must be refreshed to stay fresh.
async fn wait(service: &ServiceClient, settings: Settings, report: Report) -> Result<WaitReply> {
    let Settings { refresh_after, max_offline, .. } = settings;
    // With `refresh_after` at 0, every lookup refreshes anyway, so only the expiry matters.
    let fresh_for =
        if refresh_after.secs() == 0 { max_offline } else { refresh_after.min(max_offline) };
    let time = jitter(MAX_WAIT.min(Duration::from(fresh_for) * 2 / 3), 0.75);
    service.wait(&WaitRequest { report, timeout_ms: time.as_millis() as u64 }, WAIT_GRACE).await
}
