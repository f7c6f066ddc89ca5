//! Write priorities. Only one write runs at a time, and removing access must not wait for other
//! writes. So a write yields to higher priorities before it begins, and a long write checks before
//! each statement whether a higher-priority write is waiting on any replica.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::sync::watch;

use crate::error::Interrupted;

/// How long a write runs before it can be interrupted, and how often it checks other replicas.
const PERIOD: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    Ordinary,
    /// Removes access in bulk, which may be slow.
    BulkRemoval,
    /// Takes access away, and is never interrupted.
    Urgent,
}

/// Counts this process's writes that wait for the write lock, by priority.
#[derive(Clone, Default)]
pub(crate) struct Waiting {
    counts: watch::Sender<[usize; 3]>,
    /// For how long in all the lock has been held.
    held_micros: Arc<AtomicU64>,
}

pub(crate) struct Waiter<'a>(&'a Waiting, Priority);

fn any_above(counts: &[usize; 3], priority: Priority) -> bool {
    counts[priority as usize + 1..].iter().any(|&count| count > 0)
}

impl Waiting {
    pub fn join(&self, priority: Priority) -> Waiter<'_> {
        self.counts.send_modify(|counts| counts[priority as usize] += 1);
        Waiter(self, priority)
    }

    pub fn time_held(&self) -> Duration {
        Duration::from_micros(self.held_micros.load(Ordering::Relaxed))
    }

    pub fn has_any_above(&self, priority: Priority) -> bool {
        any_above(&self.counts.borrow(), priority)
    }

    pub async fn until_none_above(&self, priority: Priority) {
        let _ = self.counts.subscribe().wait_for(|counts| !any_above(counts, priority)).await;
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.counts.send_modify(|counts| counts[self.1 as usize] -= 1);
    }
}

/// The state with which the holder of the write lock detects that it must yield.
pub(crate) struct WriteLock {
    waiting: Waiting,
    priority: Priority,
    began: Instant,
    /// When other replicas were last checked. `None` if the write cannot be interrupted.
    asked: Option<Instant>,
}

impl WriteLock {
    pub fn begin(waiting: Waiting, priority: Priority) -> Self {
        Self { waiting, priority, began: Instant::now(), asked: None }
    }

    pub fn is_long(&self) -> bool {
        self.began.elapsed() > 10 * PERIOD
    }

    pub fn allow_interruption(&mut self) {
        self.asked = Some(self.began);
    }

    /// Fails if a higher-priority write is waiting in this process. Otherwise returns this write's
    /// priority when the caller should check other replicas for such a write.
    pub fn check(&mut self) -> Result<Option<Priority>> {
        let Self { waiting, priority, began, asked: Some(asked) } = self else { return Ok(None) };
        ensure!(began.elapsed() < PERIOD || !waiting.has_any_above(*priority), Interrupted);
        if asked.elapsed() < PERIOD {
            return Ok(None);
        }
        *asked = Instant::now();
        Ok(Some(*priority))
    }
}

impl Drop for WriteLock {
    fn drop(&mut self) {
        self.waiting
            .held_micros
            .fetch_add(self.began.elapsed().as_micros() as u64, Ordering::Relaxed);
    }
}
