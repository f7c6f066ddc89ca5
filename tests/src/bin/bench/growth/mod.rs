//! How the time and the memory of each job grow with a cluster's keys.

mod bulk;
mod change;

use keyvouch_tests::Service;
use serde_json::json;

use crate::figure::Figure;
use crate::goal::Goal;
use crate::measure::Samples;
use crate::report::Report;

/// The number of keys, the column's title, and how often the long jobs run.
const SIZES: [(usize, &str, usize); 3] =
    [(10_000, "10,000 keys", 3), (100_000, "100,000 keys", 3), (1_000_000, "1,000,000 keys", 1)];

/// How many times longer a bulk job may take with ten times the keys.
const TENFOLD: f64 = 15.0;

pub fn run(report: &mut Report) {
    let mut smaller: Vec<bulk::Job> = Vec::new();
    for (keys, column, rounds) in SIZES {
        let (mut service, mut jobs) = bulk::import(keys, rounds);
        let mut starts = Samples::default();
        for _ in 0..5 {
            starts.add(bulk::restart(&mut service));
        }
        jobs.push(bulk::first_sync(&mut service, keys, rounds));
        jobs.push(bulk::listing(&mut service, keys, rounds));
        jobs.push(bulk::backup(&mut service, rounds));

        report.table("growth");
        for job in &jobs {
            report.add(Figure::median(job.name, &job.seconds, "s").under(column));
        }
        report.add(Figure::median("Service start", &starts, "ms").under(column));
        change::one_key(report, &service, keys, column);
        change::group(report, &service, column);

        report.table("growth-memory");
        for job in &jobs {
            for (whose, peaks) in [("command", &job.command), ("service", &job.service)] {
                let what = format!("{}: the {whose}", job.name);
                report.add(Figure::median(&what, peaks, "MiB").under(column));
            }
        }
        report.table("growth-tenfold");
        for (job, before) in jobs.iter().zip(&smaller) {
            let time = job.seconds.median() / before.seconds.median();
            let memory = job.memory() / before.memory();
            for (what, growth, limit) in [("time", time, TENFOLD), ("memory", memory, 10.0)] {
                let what = format!("{}: {what}", job.name);
                let figure = Figure::once(&what, growth, "x").under(column);
                report.add(match (what.as_str(), keys) {
                    ("Import: time", 1_000_000) => figure.decides(Goal::ImportGrowth),
                    _ => figure.at_most(limit),
                });
            }
        }
        smaller = jobs;
    }
    report.table("growth-import");
    change::revocation_in_import(report, &Service::with_prod(json!({})));
}
