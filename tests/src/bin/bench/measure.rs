//! Sampling time and memory, and summarising the samples.

use std::process::{Command, Stdio};
use std::time::Instant;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub const MIB: f64 = 1024.0 * 1024.0;

#[derive(Default)]
pub struct Samples(Vec<f64>);

impl FromIterator<f64> for Samples {
    fn from_iter<T: IntoIterator<Item = f64>>(values: T) -> Self {
        Self(Vec::from_iter(values))
    }
}

impl Samples {
    pub fn add(&mut self, value: f64) {
        self.0.push(value);
    }

    /// By nearest rank: 0 is the least sample, and 100 the greatest.
    pub fn percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[(sorted.len() * percent).div_ceil(100).saturating_sub(1)]
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }

    /// Divides each sample by the one at the same index in `base`.
    pub fn over(&self, base: &Self) -> Self {
        self.0.iter().zip(&base.0).map(|(value, base)| value / base).collect()
    }
}

pub fn ms_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.0
}

/// Times a command in milliseconds. It must succeed and print just `line`, which may be empty.
pub fn printing(command: &mut Command, line: &str) -> f64 {
    command.stdin(Stdio::null()).stderr(Stdio::null());
    let start = Instant::now();
    let (output, ms) = (command.output().unwrap(), ms_since(start));
    let printed = output.stdout.trim_ascii_end();
    assert!(output.status.success() && printed == line.as_bytes(), "{command:?}: {output:?}");
    ms
}

/// Raises this process's limit on open files as far as it goes, and returns it.
pub fn raise_file_limit() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    maximum.unwrap_or(u64::MAX)
}

/// A live process and its descendants.
pub fn family(process: u32) -> Vec<u32> {
    let children = std::fs::read_to_string(format!("/proc/{process}/task/{process}/children"));
    let children = children.unwrap_or_default();
    let below = children.split_whitespace().flat_map(|child| family(child.parse().unwrap()));
    below.chain([process]).collect()
}

/// The user and system CPU time of a process and of its reaped children. A process that is gone
/// counts as zero, since its parent now has its time.
pub fn cpu_seconds(process: u32) -> f64 {
    const TICKS_A_SECOND: f64 = 100.0;
    let Ok(stat) = std::fs::read_to_string(format!("/proc/{process}/stat")) else { return 0.0 };
    let times = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(4);
    times.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_A_SECOND
}

/// One field of a live process's status in /proc.
pub fn status(process: u32, field: &str) -> String {
    status_if_alive(process, field).unwrap()
}

fn status_if_alive(process: u32, field: &str) -> Option<String> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    value.split_whitespace().next().map(String::from)
}

/// `VmRSS` or `VmHWM`, in MiB.
pub fn memory(process: u32, field: &str) -> f64 {
    memory_if_alive(process, field).unwrap()
}

/// `None` if the process has exited.
pub fn memory_if_alive(process: u32, field: &str) -> Option<f64> {
    Some(status_if_alive(process, field)?.parse::<f64>().ok()? * 1024.0 / MIB)
}

#[test]
fn a_child_that_has_ended_leaves_its_time_to_its_parent() {
    let before = cpu_seconds(std::process::id());
    // The child spins until it has used 0.2 s of user CPU time.
    let spin =
        r#"until read -r stat </proc/$$/stat && set -- $stat && [ "${14}" -ge 20 ]; do :; done"#;
    let mut child = Command::new("sh").args(["-c", spin]).spawn().unwrap();
    child.wait().unwrap();
    assert_eq!(family(child.id()).into_iter().map(cpu_seconds).sum::<f64>(), 0.0);
    assert!(cpu_seconds(std::process::id()) - before > 0.19);
}
