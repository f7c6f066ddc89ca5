//! What one run of one benchmark found, and on which machine.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::figure::Figure;

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub benchmark: String,
    pub machine: String,
    pub day: String,
    pub commit: String,
    /// The load average when the benchmark started.
    pub load: String,
    pub seconds: u64,
    /// The benchmark panicked, so figures may be missing.
    pub failed: bool,
    pub figures: Vec<Figure>,
    #[serde(skip)]
    table: String,
}

impl Report {
    /// Runs a benchmark. If it panics, the figures so far are kept.
    pub fn of(benchmark: &str, run: fn(&mut Self)) -> Self {
        let mut report = Self {
            benchmark: benchmark.into(),
            machine: machine(),
            day: output("date", &["-u", "+%F"]),
            commit: commit(),
            load: first_word(&read("/proc/loadavg")).into(),
            table: benchmark.into(),
            ..Self::default()
        };
        println!("\n{benchmark}: {}; load average {}", report.machine, report.load);
        let start = Instant::now();
        report.failed = catch_unwind(AssertUnwindSafe(|| run(&mut report))).is_err();
        report.seconds = start.elapsed().as_secs();
        report
    }

    /// Sets the table for the figures that follow. The default is the benchmark's name.
    pub fn table(&mut self, name: &str) {
        self.table = name.into();
    }

    pub fn add(&mut self, figure: Figure) {
        let verdict = match (figure.limit, figure.value) {
            (Some(limit), Some(_)) => {
                let verdict = if figure.is_missed() { "MISSED" } else { "holds" };
                format!("{verdict} {}", limit.text(&figure.unit))
            }
            _ => String::new(),
        };
        let comma = if figure.column.is_empty() { "" } else { ", " };
        let what = format!("{}{comma}{}", figure.what, figure.column);
        println!("{}", format!("  {what:<60} {:<30} {verdict}", figure.measured()).trim_end());
        self.figures.push(Figure { table: self.table.clone(), ..figure });
    }

    pub fn passed(&self) -> bool {
        !self.failed && !self.figures.iter().any(Figure::is_missed)
    }
}

/// The commit, marked if the tree has changes. Ignores docs/, which a run itself changes.
fn commit() -> String {
    let changes = output("git", &["status", "--porcelain", "--", ":/", ":(top,exclude)docs"]);
    let head = output("git", &["rev-parse", "--short", "HEAD"]);
    if changes.is_empty() { head } else { format!("{head}, changed") }
}

fn machine() -> String {
    let after = |path, start| {
        let text = read(path);
        let rest = text.lines().find_map(|line| line.strip_prefix(start))?;
        Some(rest.trim_matches(['"', ' ']).to_owned())
    };
    let memory = after("/proc/meminfo", "MemTotal:").unwrap();
    let scratch = std::env::temp_dir();
    format!(
        "{} cores of {}, {:.0} GiB, {}, Linux {}, {}{}",
        std::thread::available_parallelism().unwrap(),
        after("/proc/cpuinfo", "model name\t:").unwrap_or(std::env::consts::ARCH.into()),
        first_word(&memory).parse::<f64>().unwrap() / 1024.0 / 1024.0,
        after("/etc/os-release", "PRETTY_NAME=").unwrap_or("an unknown system".into()),
        read("/proc/sys/kernel/osrelease").trim().split('-').next().unwrap(),
        output("findmnt", &["-fno", "FSTYPE", "-T", scratch.to_str().unwrap()]),
        if std::fs::exists("/dev/log").unwrap_or(false) { "" } else { ", no syslog" },
    )
}

fn read(path: &str) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

fn first_word(text: &str) -> &str {
    text.split(' ').next().unwrap()
}

fn output(program: &str, arguments: &[&str]) -> String {
    match Command::new(program).args(arguments).output() {
        Ok(ran) if ran.status.success() => String::from_utf8_lossy(&ran.stdout).trim().into(),
        _ => "unknown".into(),
    }
}
