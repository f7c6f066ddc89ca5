//! The jobs that touch every key, each timed as a whole command.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use keyvouch_tests::{Key, Node, Service, user};
use serde_json::{Value, json};

use crate::measure::{Samples, memory, memory_if_alive, ms_since};

/// The most keys that one import accepts.
const IMPORT: usize = 250_000;

/// A job's time, and the peak memory of its command and of the service meanwhile.
#[derive(Default)]
pub struct Job {
    pub name: &'static str,
    pub seconds: Samples,
    pub command: Samples,
    pub service: Samples,
}

impl Job {
    fn named(name: &'static str) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn memory(&self) -> f64 {
        self.command.median() + self.service.median()
    }

    /// Restarts the service and times the commands. Returns the file with the last one's output.
    fn sample(&mut self, service: &mut Service, commands: Vec<Command>) -> PathBuf {
        restart(service);
        let output = service.directory.path().join("output");
        let (start, mut peak) = (Instant::now(), 0.0);
        for mut command in commands {
            command.stdout(File::create(&output).unwrap()).stderr(Stdio::null());
            let mut child = command.spawn().unwrap();
            // The peak that `wait` reports would include this program's, from before the `exec`.
            while child.try_wait().unwrap().is_none() {
                peak = f64::max(peak, memory_if_alive(child.id(), "VmHWM").unwrap_or_default());
                std::thread::sleep(Duration::from_millis(2));
            }
            assert!(child.wait().unwrap().success(), "{} failed", self.name);
        }
        self.seconds.add(ms_since(start) / 1000.0);
        self.command.add(peak);
        self.service.add(memory(service.daemon.id(), "VmHWM"));
        output
    }
}

/// Returns the milliseconds from the service's start until it is ready.
pub fn restart(service: &mut Service) -> f64 {
    service.stop();
    let start = Instant::now();
    service.restart();
    service.get("/readyz").expect(200);
    ms_since(start)
}

/// `keyvouch import` of an authorized_keys file that holds these numbered keys.
pub fn importing(service: &Service, numbers: Range<usize>) -> Command {
    let file = service.directory.path().join(format!("keys-{}", numbers.start));
    let line = |number| format!("{} user{number}@host\n", Key::numbered(number));
    fs::write(&file, String::from_iter(numbers.map(line))).unwrap();
    let mut command = service.command();
    command.args(["import", "prod", "--account", &user(), "-o", "json"]).arg(file);
    command
}

/// Each round imports into a new service. Returns the last service.
pub fn import(keys: usize, rounds: usize) -> (Service, Vec<Job>) {
    let mut job = Job::named("Import");
    let filled = (0..rounds).map(|_| {
        let mut service = Service::with_prod(json!({}));
        let parts = (0..keys).step_by(IMPORT).map(|first| first..keys.min(first + IMPORT));
        let commands = parts.map(|part| importing(&service, part)).collect();
        let output = fs::read(job.sample(&mut service, commands)).unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&output).unwrap()["created"], keys.min(IMPORT));
        service
    });
    (filled.reduce(|_, later| later).unwrap(), vec![job])
}

pub fn first_sync(service: &mut Service, keys: usize, rounds: usize) -> Job {
    let mut job = Job::named("Enrolment and first sync");
    for round in 0..rounds {
        let (node, token) = (Node::blank(), service.join_token("prod", json!({})));
        let mut enroll = node.command();
        enroll.args(["enroll", &service.url, "--token", &token, "--name", &format!("web-{round}")]);
        enroll.arg("--state-dir").arg(node.state(""));
        job.sample(service, vec![enroll]);
        assert!(node.admits(&Key::numbered(keys - 1)));
    }
    job
}

pub fn listing(service: &mut Service, keys: usize, rounds: usize) -> Job {
    let mut job = Job::named("Listing");
    for _ in 0..rounds {
        let mut list = service.command();
        list.args(["key", "list", "prod", "-o", "jsonl"]);
        let output = File::open(job.sample(service, vec![list])).unwrap();
        assert_eq!(BufReader::new(output).lines().count(), keys);
    }
    job
}

pub fn backup(service: &mut Service, rounds: usize) -> Job {
    let (mut job, file) = (Job::named("Backup"), service.directory.path().join("backup"));
    for _ in 0..rounds {
        let mut backup = service.command();
        backup.arg("backup").arg("--data-dir").arg(service.data_dir()).arg(&file);
        job.sample(service, vec![backup]);
        fs::remove_file(&file).unwrap();
    }
    job
}
