//! Taking samples of time and memory, and summing them up.

use std::process::{Command, Output, Stdio};
use std::time::Instant;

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

    /// Each of these over the one in the same place of `base`.
    pub fn over(&self, base: &Self) -> Self {
        self.0.iter().zip(&base.0).map(|(value, base)| value / base).collect()
    }
}

pub fn ms_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.0
}

/// Runs a command as sshd would, and returns the milliseconds from its start to its exit.
pub fn timed(command: &mut Command) -> (f64, Output) {
    command.env_clear().stdin(Stdio::null()).stderr(Stdio::null());
    let start = Instant::now();
    let output = command.output().unwrap();
    (ms_since(start), output)
}

/// One field of a live process's status in /proc.
pub fn status(process: u32, field: &str) -> String {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.unwrap().split_whitespace().next().unwrap().to_owned()
}

/// `VmRSS` or `VmHWM`, in MiB.
pub fn memory(process: u32, field: &str) -> f64 {
    status(process, field).parse::<f64>().unwrap() * 1024.0 / MIB
}
