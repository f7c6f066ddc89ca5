//! `make bench`: runs the named benchmarks, or all, and exits 1 if a target is missed.

mod fleet;
mod growth;
mod import;
mod lookup;
mod measure;
mod report;
mod revocation;
mod ssh;

use std::process::ExitCode;

use report::Report;

type Benchmark = (&'static str, fn(&mut Report));

const BENCHMARKS: &[Benchmark] = &[
    ("lookup", lookup::run),
    ("revocation", revocation::run),
    ("fleet", fleet::run),
    ("growth", growth::run),
    ("import", import::run),
    ("ssh", ssh::run),
];

fn main() -> ExitCode {
    let asked: Vec<String> = std::env::args().skip(1).collect();
    let names: Vec<_> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = asked.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("error: there is no benchmark {unknown:?}; choose from {}", names.join(", "));
        return ExitCode::from(2);
    }
    if std::env::var_os("KEYVOUCH_BIN_DIR").is_none() {
        eprintln!("error: set KEYVOUCH_BIN_DIR to the release binaries, or run `make bench`");
        return ExitCode::from(2);
    }

    let mut report = Report::start();
    for (name, run) in BENCHMARKS {
        if asked.is_empty() || asked.iter().any(|asked| asked == name) {
            println!("\n{name}");
            run(&mut report);
        }
    }
    report.finish()
}
