//! Where the nodes of one simulator process record their progress. The process reads a [`Setup`] and
//! then a [`Mark`] for each round, as lines of JSON. It answers each mark with `null` at once, and
//! with its [`Progress`] once all nodes have reached it.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};
use std::time::{SystemTime, UNIX_EPOCH};

use keylist::{Account, Fingerprint};
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, SemaphorePermit};

#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub numbers: Range<usize>,
    pub urls: Vec<String>,
    pub token: String,
    pub connecting_at_once: usize,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Mark {
    /// The node has finished a refresh.
    #[default]
    Refreshed,
    /// The node refuses this key as revoked.
    Refuses(Account, Fingerprint),
}

/// Times are by [`now_ms`].
#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    /// When each node reached the mark.
    pub reached: Vec<f64>,
    /// When the last node enrolled.
    pub enrolled: f64,
    pub failures: usize,
}

/// A time that all processes share.
pub fn now_ms() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64() * 1000.0
}

pub struct Board {
    nodes: usize,
    connecting: Semaphore,
    round: Mutex<Round>,
}

#[derive(Default)]
struct Round {
    number: usize,
    mark: Mark,
    progress: Progress,
}

impl Board {
    pub fn new(setup: &Setup) -> Self {
        let connecting = Semaphore::new(setup.connecting_at_once);
        Self { nodes: setup.numbers.len(), connecting, round: Mutex::default() }
    }

    fn round(&self) -> MutexGuard<'_, Round> {
        self.round.lock().unwrap()
    }

    pub fn begin(&self, mark: Mark) {
        let mut round = self.round();
        (round.number, round.mark) = (round.number + 1, mark);
        round.progress.reached.clear();
        println!("null");
    }

    /// Hold this permit during a request that needs a new connection.
    pub async fn turn_to_connect(&self) -> SemaphorePermit<'_> {
        self.connecting.acquire().await.unwrap()
    }

    pub fn enrolled(&self) {
        self.round().progress.enrolled = now_ms();
    }

    /// Records when a node first reaches the mark. `done` is the last round in which it has.
    pub fn visit(&self, done: &mut Option<usize>, has_reached: impl FnOnce(&Mark) -> bool) {
        let (number, mark) = {
            let round = self.round();
            (round.number, round.mark.clone())
        };
        if *done == Some(number) || !has_reached(&mark) {
            return;
        }
        *done = Some(number);
        let progress = &mut self.round().progress;
        progress.reached.push(now_ms());
        if progress.reached.len() == self.nodes {
            println!("{}", serde_json::json!(progress));
        }
    }

    pub fn count_failure(&self, _: anyhow::Error) {
        self.round().progress.failures += 1;
    }
}
