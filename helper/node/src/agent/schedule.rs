//! Schedules the agent's refreshes, and listens for notices between them.

use std::time::Duration;

use anyhow::{Error, Result};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use keylist::head::{Position, Settings};
use keylist::notice::SignedNotice;
use keylist::protocol::{Report, WaitRequest};
use tokio::time::{Instant, sleep_until};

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

/// How a refresh ended.
pub enum Refreshed {
    Installed(Settings, Report),
    /// There was no room to install the list at this position.
    Unsaved(Settings, Report, Position),
    /// It failed, as in a halt or on an overloaded service, which may still send notices.
    Stale {
        report: Report,
        is_halted: bool,
    },
    /// It failed, and there is no list for a notice to add to.
    Failed,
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
    /// Waits until the next refresh is due, which is after a backoff if the last one or a poll
    /// failed. A failed poll calls `on_loss`. `take` must enforce a notice and
    /// return the next report, or else return `None`.
    pub async fn pause(
        &mut self,
        service: &ServiceClient,
        refreshed: Refreshed,
        take: impl FnMut(&SignedNotice) -> Option<Report>,
        on_loss: impl FnOnce(Error),
    ) {
        let request = |report, seen: Option<_>, cannot_sync| WaitRequest {
            report,
            seen,
            timeout_ms: 0,
            notices: seen.is_none(),
            cannot_sync,
        };
        let poll = match refreshed {
            Refreshed::Installed(settings, report) => {
                Some((request(report, None, false), renewal(settings, MAX_WAIT)))
            }
            Refreshed::Unsaved(settings, report, seen) => {
                Some((request(report, Some(seen), false), renewal(settings, MAX_WAIT_FOR_ROOM)))
            }
            Refreshed::Stale { report, is_halted } => {
                let end = self.end_of_backoff();
                let _ = listen(service, request(report, None, is_halted), end, take).await;
                sleep_until(end).await;
                return self.coalesce().await;
            }
            Refreshed::Failed => None,
        };
        if let Some((request, end)) = poll
            && listen(service, request, end, take).await.map_err(on_loss).is_ok()
        {
            self.backoff = BACKOFF.build();
        } else {
            sleep_until(self.end_of_backoff()).await;
        }
        self.coalesce().await;
    }

    fn end_of_backoff(&mut self) -> Instant {
        // backon's own jitter spans only a factor of 2, and would exceed the maximum.
        Instant::now() + jitter(self.backoff.next().unwrap_or(MAX_BACKOFF), 0.1)
    }

    async fn coalesce(&mut self) {
        if self.due.elapsed() < COALESCE {
            sleep_until(self.due + COALESCE).await;
        }
        self.due = Instant::now();
    }
}

/// When the cache must be refreshed to stay fresh. Its jitter spreads a fleet's syncs after a notice.
fn renewal(Settings { refresh_after, max_offline, .. }: Settings, longest: Duration) -> Instant {
    // With `refresh_after` at 0, every lookup refreshes anyway, so only the expiry matters.
    let fresh_for =
        if refresh_after.secs() == 0 { max_offline } else { refresh_after.min(max_offline) };
    Instant::now() + jitter(longest.min(Duration::from(fresh_for) * 2 / 3), 0.75)
}

/// Long-polls until `end`, or until the node should sync. Each poll confirms the last notice.
async fn listen(
    service: &ServiceClient,
    mut request: WaitRequest,
    end: Instant,
    mut take: impl FnMut(&SignedNotice) -> Option<Report>,
) -> Result<()> {
    loop {
        request.timeout_ms = end.saturating_duration_since(Instant::now()).as_millis() as u64;
        let reply = service.wait(&request, WAIT_GRACE).await?;
        match reply.notice.as_ref().and_then(&mut take) {
            Some(report) if !reply.changed => request.report = report,
            _ => return Ok(()),
        }
    }
}
