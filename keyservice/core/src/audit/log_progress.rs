//! How far the file of `--audit-log` has got.

use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::timeout;

/// How often to look for other replicas' records, and how long a change waits to be in the file.
pub(super) const PERIOD: Duration = Duration::from_millis(250);

/// Without a file, this stays `None`.
#[derive(Default)]
pub(crate) struct LogProgress {
    pub(super) state: watch::Sender<Option<State>>,
    pub(super) is_due: Notify,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    WrittenUpTo(i64),
    Failing,
}

impl LogProgress {
    /// Waits briefly until the record is in the file.
    pub async fn catch_up_with(&self, seq: i64) {
        self.is_due.notify_one();
        let is_behind = |state: &_| matches!(state, Some(State::WrittenUpTo(last)) if *last < seq);
        let _ = timeout(PERIOD, self.state.subscribe().wait_for(|state| !is_behind(state))).await;
    }

    pub fn is_failing(&self) -> bool {
        *self.state.borrow() == Some(State::Failing)
    }
}
