//! How the time of `keyvouch import` grows with its input.

use std::time::Instant;

use keyvouch_tests::{Key, Service};
use serde_json::json;

use crate::figure::Figure;
use crate::measure::{Samples, memory, ms_since};
use crate::report::Report;

const ROUNDS: usize = 3;

pub fn run(report: &mut Report) {
    let (mut small, mut large, mut peaks) = <(Samples, Samples, Samples)>::default();
    for _ in 0..ROUNDS {
        small.add(import(10_000).0);
        let (seconds, peak) = import(100_000);
        large.add(seconds);
        peaks.add(peak);
    }
    report.add(Figure::median("10,000 lines", &small, "s"));
    report.add(Figure::median("100,000 lines", &large, "s"));
    let growth = large.over(&small);
    report.add(Figure::median("100,000 over 10,000", &growth, "x").at_most(15.0));
    report.add(Figure::median("peak RSS of the service, 100,000", &peaks, "MiB"));
}

/// Into a new service. Returns the seconds that the command took, and the service's peak memory.
fn import(lines: usize) -> (f64, f64) {
    let service = Service::with_prod(json!({}));
    let file = service.directory.path().join("authorized_keys");
    let text: String = (0..lines).map(|n| format!("{} user{n}@host\n", Key::numbered(n))).collect();
    std::fs::write(&file, text).unwrap();
    let arguments = ["import", "prod", file.to_str().unwrap(), "--account", "core", "-o", "json"];
    let start = Instant::now();
    let ran = service.cli(&arguments);
    let seconds = ms_since(start) / 1000.0;
    assert_eq!(ran.json()["created"], lines);
    (seconds, memory(service.daemon.id(), "VmHWM"))
}
