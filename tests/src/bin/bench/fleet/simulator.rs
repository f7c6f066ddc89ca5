//! Starts processes of simulated nodes, and times how long each node takes to reach a [`Mark`].

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::board::{Mark, Progress, Setup, now_ms};
use crate::measure::cpu_seconds;

/// A fleet that takes longer to reach a mark fails the benchmark.
pub const DEADLINE: Duration = Duration::from_secs(600);
/// A process may be limited to 20,000 open files.
pub const NODES_PER_PROCESS: usize = 17_000;
/// Real nodes each have a CPU for their handshake and first list. Simulated nodes share a few, so
/// with more at once they would exceed the helper's timeout, however fast the service is.
const CONNECTING_AT_ONCE: usize = 500;

pub struct Simulator {
    processes: Vec<Process>,
    /// When the present round began, by [`now_ms`].
    start_ms: f64,
    pub start: Instant,
}

struct Process {
    child: Child,
    input: ChildStdin,
    lines: Receiver<String>,
    /// What it said at the end of the present round.
    progress: Option<Progress>,
}

impl Simulator {
    /// All nodes start at once, spread over the URLs as by a load balancer. The first round ends
    /// when each has its list.
    pub fn start(nodes: usize, urls: &[String], token: &str) -> Self {
        let count = nodes.div_ceil(NODES_PER_PROCESS);
        let (start_ms, start) = (now_ms(), Instant::now());
        let processes = (0..count).map(|index| {
            Process::start(&Setup {
                numbers: nodes * index / count..nodes * (index + 1) / count,
                urls: urls.to_vec(),
                token: token.into(),
                connecting_at_once: CONNECTING_AT_ONCE / count,
            })
        });
        Self { processes: processes.collect(), start_ms, start }
    }

    /// Starts a new round and its timer.
    pub fn begin(&mut self, mark: &Mark) {
        for process in &mut self.processes {
            process.progress = None;
            process.send(mark);
            process.receive::<()>(DEADLINE).expect("a simulator does not answer");
        }
        (self.start_ms, self.start) = (now_ms(), Instant::now());
    }

    /// Whether all nodes have reached the mark. It waits for that for up to `timeout`.
    pub fn is_over(&mut self, timeout: Duration) -> bool {
        assert!(self.start.elapsed() < DEADLINE, "some nodes are left behind");
        let end = Instant::now() + timeout;
        self.processes.iter_mut().all(|process| {
            let left = end.saturating_duration_since(Instant::now());
            process.progress = process.progress.take().or_else(|| process.receive(left));
            process.progress.is_some()
        })
    }

    fn progress(&mut self) -> impl Iterator<Item = &Progress> {
        while !self.is_over(Duration::from_secs(1)) {}
        self.processes.iter().flat_map(|process| &process.progress)
    }

    /// Waits for the round's end. Returns each node's milliseconds until it reached the mark.
    pub fn times(&mut self) -> Vec<f64> {
        let start = self.start_ms;
        self.progress().flat_map(|progress| &progress.reached).map(|at| at - start).collect()
    }

    /// In the first round, the milliseconds until the last node had enrolled.
    pub fn time_to_enrol(&mut self) -> f64 {
        self.progress().map(|progress| progress.enrolled).fold(0.0, f64::max) - self.start_ms
    }

    /// How many requests have failed up to the round's end.
    pub fn failures(&mut self) -> usize {
        self.progress().map(|progress| progress.failures).sum()
    }

    /// Real nodes have cores of their own, so other work must not starve these. It takes root.
    pub fn raise_priority(&self) {
        for process in &self.processes {
            let renice = format!("renice -n -10 -p $(ls /proc/{}/task)", process.child.id());
            Command::new("sh").args(["-c", &renice]).stdout(Stdio::null()).status().unwrap();
        }
    }

    pub fn cpu_seconds(&self) -> f64 {
        self.processes.iter().map(|process| cpu_seconds(process.child.id())).sum()
    }
}

impl Process {
    fn start(setup: &Setup) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg("--simulate").stdin(Stdio::piped()).stdout(Stdio::piped());
        // Memory that is given back between rounds costs page faults in the next.
        command.env("MIMALLOC_PURGE_DELAY", "-1");
        let mut child = command.spawn().unwrap();
        let (input, output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        let mut process = Self { child, input, lines, progress: None };
        process.send(setup);
        process
    }

    fn send(&mut self, message: &impl serde::Serialize) {
        writeln!(self.input, "{}", serde_json::json!(message)).unwrap();
    }

    fn receive<T: DeserializeOwned>(&mut self, timeout: Duration) -> Option<T> {
        let line = self.lines.recv_timeout(timeout).ok();
        assert!(self.child.try_wait().unwrap().is_none(), "a simulator has died");
        Some(serde_json::from_str(&line?).unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
