//! Runs simulated nodes on all cores, and times how long each takes to reach a [`Mark`].

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, RwLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use keylist::Account;
use keylist::decision::Subject;
use keylist::join::JoinToken;
use keyvouch_node::service::block_on;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::{JoinSet, LocalSet};

use super::node;
use crate::measure::ms_since;

/// A fleet that takes longer to reach a mark fails the benchmark.
pub const DEADLINE: Duration = Duration::from_secs(120);
/// Real nodes each have a CPU for their handshake and first list. Simulated nodes share a few, so
/// with more at once they would exceed the helper's timeout, however fast the service is.
const CONNECTING_AT_ONCE: usize = 1000;

pub struct Simulator {
    pub board: Arc<Board>,
    threads: Vec<JoinHandle<()>>,
}

pub enum Mark {
    /// The node has finished a refresh.
    Refreshed,
    /// The node refuses this key as revoked.
    Refuses(Account, Subject),
}

/// Shared state in which the nodes record their progress.
pub struct Board {
    round: RwLock<Arc<Round>>,
    connecting: Semaphore,
    unenrolled: AtomicUsize,
    /// When the last node enrolled.
    pub all_enrolled: OnceLock<Instant>,
    /// The number of failed requests, and the latest error.
    failures: Mutex<(usize, String)>,
    is_over: AtomicBool,
}

pub struct Round {
    pub start: Instant,
    mark: Mark,
    /// For each node, the milliseconds until it reached the mark.
    times: Vec<OnceLock<f64>>,
    left: AtomicUsize,
}

impl Simulator {
    /// Raises this process's limit on open files, and tells whether it is enough for the nodes.
    pub fn has_room_for(nodes: usize) -> bool {
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
        maximum.is_none_or(|files| files >= nodes as u64 * 3 / 2)
    }

    /// All nodes start at once, spread over the URLs as by a load balancer. The first round ends
    /// when each has its list.
    pub fn start(nodes: usize, urls: &[String], token: &str) -> Self {
        let board = Arc::new(Board {
            round: RwLock::new(Round::new(nodes, Mark::Refreshed)),
            connecting: Semaphore::new(CONNECTING_AT_ONCE),
            unenrolled: nodes.into(),
            all_enrolled: OnceLock::new(),
            failures: Mutex::default(),
            is_over: false.into(),
        });
        let token: JoinToken = token.parse().unwrap();
        let cores = thread::available_parallelism().unwrap().get();
        let threads = (0..cores).map(|core| {
            let place = |number: usize| (number, urls[number / cores % urls.len()].clone());
            let share = Vec::from_iter((core..nodes).step_by(cores).map(place));
            let (board, token) = (board.clone(), token.clone());
            thread::spawn(move || host(share, token, board))
        });
        Self { threads: threads.collect(), board }
    }

    pub fn round(&self) -> Arc<Round> {
        self.board.round.read().unwrap().clone()
    }

    /// Starts a new round and its timer.
    pub fn begin(&self, mark: Mark) -> Arc<Round> {
        let mut round = self.board.round.write().unwrap();
        *round = Round::new(round.times.len(), mark);
        round.clone()
    }

    /// Waits until all nodes have reached the mark.
    pub fn finish(&self, round: &Round) {
        while !round.is_over() {
            let (left, failures) = (&round.left, self.board.failures.lock().unwrap().clone());
            let is_in_time = round.start.elapsed() < DEADLINE;
            assert!(is_in_time, "{left:?} nodes are left behind; failed requests: {failures:?}");
            thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn failures(&self) -> usize {
        self.board.failures.lock().unwrap().0
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        self.board.is_over.store(true, Ordering::Relaxed);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

/// Runs these nodes on this thread until the simulation is over.
fn host(nodes: Vec<(usize, String)>, token: JoinToken, board: Arc<Board>) {
    let run = async {
        let mut tasks = JoinSet::new();
        for (number, url) in nodes {
            let (token, board) = (token.clone(), board.clone());
            tasks.spawn_local(async move { node::live(number, url, &token, &board).await });
        }
        while !board.is_over.load(Ordering::Relaxed) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    };
    block_on(async { LocalSet::new().run_until(run).await }).unwrap();
}

impl Board {
    /// Hold this permit during a request that needs a new connection.
    pub async fn turn_to_connect(&self) -> SemaphorePermit<'_> {
        self.connecting.acquire().await.unwrap()
    }

    pub fn enrolled(&self) {
        if self.unenrolled.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.all_enrolled.get_or_init(Instant::now);
        }
    }

    /// Records when a node first reaches the mark. Nodes call this after each refresh.
    pub fn visit(&self, number: usize, has_reached: impl FnOnce(&Mark) -> bool) {
        let round = self.round.read().unwrap().clone();
        if round.times[number].get().is_none() && has_reached(&round.mark) {
            round.times[number].get_or_init(|| ms_since(round.start));
            round.left.fetch_sub(1, Ordering::AcqRel);
        }
    }

    pub fn count_failure(&self, error: anyhow::Error) {
        let mut failures = self.failures.lock().unwrap();
        *failures = (failures.0 + 1, format!("{error:#}"));
    }
}

impl Round {
    fn new(nodes: usize, mark: Mark) -> Arc<Self> {
        let times = vec![OnceLock::new(); nodes];
        Arc::new(Self { start: Instant::now(), mark, times, left: nodes.into() })
    }

    pub fn times(&self) -> Vec<f64> {
        self.times.iter().filter_map(OnceLock::get).copied().collect()
    }

    pub fn is_over(&self) -> bool {
        self.left.load(Ordering::Acquire) == 0
    }
}
