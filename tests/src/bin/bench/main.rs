//! `make bench`: runs the named benchmarks, or all, and exits 1 if one fails or misses a target.
//!
//! With `--into DOCS` first, it also saves the results there and regenerates performance.md.
//! `--render DOCS` only regenerates the page.

mod access;
mod accounts;
mod config;
mod console;
mod costs;
mod figure;
mod fleet;
mod goal;
mod growth;
mod import;
mod login;
mod lookup;
mod measure;
mod page;
mod peers;
mod poll;
mod race;
mod report;
mod scim;
mod ssh;
mod suspension;

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};

use page::Page;
use report::Report;

/// The simulated nodes share it. A real node has few connections, and keeps the system's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Benchmark = (&'static str, fn(&mut Report));

const BENCHMARKS: &[Benchmark] = &[
    ("lookup-warm", lookup::warm::run),
    ("lookup-frozen", lookup::frozen::run),
    ("lookup-crowd", lookup::crowd::at_once),
    ("lookup-flood", lookup::crowd::flood),
    ("login", login::run),
    ("poll", poll::run),
    ("agent", fleet::weigh_an_agent),
    ("fleet-sqlite-100", fleet::on_sqlite::<100>),
    ("fleet-sqlite-1000", fleet::on_sqlite::<1000>),
    ("fleet-sqlite-10000", fleet::on_sqlite::<10_000>),
    ("fleet-postgres-100", fleet::on_postgres::<100>),
    ("fleet-postgres-1000", fleet::on_postgres::<1000>),
    ("fleet-postgres-10000", fleet::on_postgres::<10_000>),
    ("fleet-load-sqlite", fleet::load::on_sqlite),
    ("fleet-load-postgres", fleet::load::on_postgres),
    ("fleet-large", fleet::large),
    ("costs", costs::run),
    ("growth", growth::run),
    ("suspension-sqlite", suspension::on_sqlite),
    ("suspension-postgres", suspension::on_postgres),
    ("scim-sqlite", scim::on_sqlite),
    ("scim-postgres", scim::on_postgres),
    ("access", access::run),
    ("accounts", accounts::run),
    ("config", config::run),
    ("import", import::run),
    ("console", console::run),
    ("ssh", ssh::run),
];

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let outcome = match Vec::from_iter(arguments.iter().map(String::as_str)).as_slice() {
        ["--render", docs] => Page::open(docs.into()).and_then(|page| page.write()).map(|()| true),
        ["--simulate"] => fleet::simulate().map(|()| true),
        ["--into", docs, asked @ ..] => {
            Page::open(docs.into()).and_then(|page| run(asked, Some(page)))
        }
        asked => run(asked, None),
    };
    match outcome {
        Ok(passed) => ExitCode::from(u8::from(!passed)),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// Returns whether all of them passed.
fn run(asked: &[&str], mut page: Option<Page>) -> Result<bool> {
    let names = Vec::from_iter(BENCHMARKS.iter().map(|(name, _)| *name));
    if let Some(unknown) = asked.iter().find(|word| !names.iter().any(|name| selects(word, name))) {
        bail!("there is no benchmark {unknown:?}; choose from {}", names.join(", "));
    }
    ensure!(
        std::env::var_os("KEYVOUCH_BIN_DIR").is_some(),
        "set KEYVOUCH_BIN_DIR to the release binaries, or run `make bench`"
    );

    let mut not_passed = Vec::new();
    let is_asked = |name| asked.is_empty() || asked.iter().any(|word| selects(word, name));
    for &(name, run) in BENCHMARKS.iter().filter(|(name, _)| is_asked(name)) {
        let report = Report::of(name, run);
        if !report.passed() {
            not_passed.push(name);
        }
        if let Some(page) = &mut page {
            page.record(report)?;
        }
    }
    if !not_passed.is_empty() {
        println!("\nFailed, or missed a target: {}", not_passed.join(", "));
    }
    page.as_ref().map(Page::write).transpose()?;
    Ok(not_passed.is_empty())
}

/// `fleet` selects `fleet-sqlite-100`, but `fleet-sqlite-100` does not select `fleet-sqlite-1000`.
fn selects(word: &str, name: &str) -> bool {
    name.strip_prefix(word).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
}
