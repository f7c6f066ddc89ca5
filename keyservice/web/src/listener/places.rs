//! How many connections the service holds, and how many of them may be nodes that wait.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use keyvouch_api::limits;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

/// Open files left for the database and the runtime.
const SPARE_FILES: u64 = 64;
/// An eighth of the connections, up to this many, are never held by a wait. So a fleet that is too
/// large shuts out neither operators nor its own last nodes, which fall back to polling.
const MOST_KEPT_FREE: usize = 1000;
const WARN_EVERY: Duration = Duration::from_secs(60);

pub struct Places {
    connections: Arc<Semaphore>,
    waits: Semaphore,
    count: usize,
    warned: Mutex<Option<Instant>>,
}

impl Places {
    /// Raises the limit on open files as far as it goes.
    pub fn new() -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let count = files.saturating_sub(SPARE_FILES).clamp(1, limits::CONNECTIONS) as usize;
        let waits = Semaphore::new(count - count.div_ceil(8).min(MOST_KEPT_FREE));
        Self { connections: Semaphore::new(count).into(), waits, count, warned: Mutex::default() }
    }

    pub fn for_connection(&self) -> Option<OwnedSemaphorePermit> {
        self.connections.clone().try_acquire_owned().inspect_err(|_| self.warn()).ok()
    }

    pub fn for_wait(&self) -> Option<SemaphorePermit<'_>> {
        self.waits.try_acquire().inspect_err(|_| self.warn()).ok()
    }

    fn warn(&self) {
        let mut warned = self.warned.lock().unwrap_or_else(PoisonError::into_inner);
        if warned.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            *warned = Some(Instant::now());
            let hint = if (self.count as u64) < limits::CONNECTIONS {
                "raise the limit on open files (LimitNOFILE, or ulimit -n)"
            } else {
                "add a replica"
            };
            tracing::warn!(
                "there is room for only {} connections, so some nodes learn of changes late; {hint}",
                self.count
            );
        }
    }
}
