//! Printing figures, each beside its target.

use std::process::ExitCode;

pub struct Report {
    missed: usize,
}

impl Report {
    /// Prints what the figures depend on.
    pub fn start() -> Self {
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let (processors, load) = (read("/proc/cpuinfo"), read("/proc/loadavg"));
        let model = processors.lines().find_map(|line| line.strip_prefix("model name\t: "));
        println!(
            "{} cores of {}, load average {}",
            std::thread::available_parallelism().unwrap(),
            model.unwrap_or(std::env::consts::ARCH),
            load.split(' ').next().unwrap_or_default()
        );
        Self { missed: 0 }
    }

    /// A figure that has no target.
    pub fn figure(&self, what: &str, value: f64, unit: &str, spread: &str) {
        println!("{}", row(what, value, unit, spread).trim_end());
    }

    /// A figure that must not be above `limit`.
    pub fn target(&mut self, what: &str, value: f64, unit: &str, spread: &str, limit: f64) {
        let holds = value <= limit;
        self.missed += usize::from(!holds);
        let verdict = if holds { "holds " } else { "MISSED" };
        println!("{} {verdict} (at most {limit} {unit})", row(what, value, unit, spread));
    }

    pub fn finish(self) -> ExitCode {
        println!("\nTargets missed: {}", self.missed);
        ExitCode::from(u8::from(self.missed > 0))
    }
}

fn row(what: &str, value: f64, unit: &str, spread: &str) -> String {
    format!("  {what:<38}{value:>8.2} {unit:<4}{spread:<18}")
}
