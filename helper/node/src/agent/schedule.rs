//! Schedules the agent's refreshes: right after each long poll, with backoff after a failure.

use std::time::Duration;

use anyhow::{Error, Result};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use keylist::head::Settings;
use keylist::protocol::{Position, Report, WaitReply, WaitRequest};
use tokio::time::{Instant, sleep, sleep_until};

use crate::jitter::jitter;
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

/// The longest poll while the disk is full, so that the list is saved soon after there is room.
const MAX_WAIT_FOR_ROOM: Duration = Duration::from_secs(5);

/// What a refresh that reached the service leaves for the next long poll.
pub struct Refreshed {
    pub settings: Settings,
    pub report: Report,
    /// The position of the list that was fetched, if there was no room to install it.
    pub unsaved: Option<Position>,
}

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
    /// Waits until the next refresh is due. If the last one reached the service, this long-polls.
    /// Otherwise it backs off. A failed poll calls `on_loss`.
    pub async fn pause(
        &mut self,
        service: &ServiceClient,
        refreshed: Option<Refreshed>,
        on_loss: impl FnOnce(Error),
    ) {
        if let Some(refreshed) = refreshed
            && wait(service, refreshed).await.map_err(on_loss).is_ok()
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
async fn wait(service: &ServiceClient, refreshed: Refreshed) -> Result<WaitReply> {
    let Refreshed { settings, report, unsaved } = refreshed;
    let Settings { refresh_after, max_offline, .. } = settings;
    // With `refresh_after` at 0, every lookup refreshes anyway, so only the expiry matters.
    let fresh_for =
        if refresh_after.secs() == 0 { max_offline } else { refresh_after.min(max_offline) };
    let longest = if unsaved.is_some() { MAX_WAIT_FOR_ROOM } else { MAX_WAIT };
    let time = jitter(longest.min(Duration::from(fresh_for) * 2 / 3), 0.75);
    let request = WaitRequest { report, seen: unsaved, timeout_ms: time.as_millis() as u64 };
    service.wait(&request, WAIT_GRACE).await
}
