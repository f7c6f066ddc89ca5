//! Limits the number of connections, and how many of them nodes may use for long polls.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use keyvouch_api::limits;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

/// File descriptors reserved for the database and the runtime.
const SPARE_FILES: u64 = 64;
/// An eighth of the connections, up to this many, are kept free of long polls. A fleet that is too
/// large then cannot lock out operators, or the nodes that have to fall back to periodic polling.
const MAX_RESERVED: usize = 1000;
const WARN_EVERY: Duration = Duration::from_secs(60);

pub struct ConnectionLimits {
    connections: Arc<Semaphore>,
    long_polls: Semaphore,
    count: usize,
    warned: Mutex<Option<Instant>>,
}

impl ConnectionLimits {
    /// Raises the soft limit on open files to the hard limit, and sizes the limits to fit.
    pub fn new() -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let count = files.saturating_sub(SPARE_FILES).clamp(1, limits::CONNECTIONS) as usize;
        let long_polls = Semaphore::new(count - count.div_ceil(8).min(MAX_RESERVED));
        Self {
            connections: Semaphore::new(count).into(),
            long_polls,
            count,
            warned: Mutex::default(),
        }
    }

    pub fn acquire_connection(&self) -> Option<OwnedSemaphorePermit> {
        self.connections.clone().try_acquire_owned().inspect_err(|_| self.warn()).ok()
    }

    pub fn acquire_long_poll(&self) -> Option<SemaphorePermit<'_>> {
        self.long_polls.try_acquire().inspect_err(|_| self.warn()).ok()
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
