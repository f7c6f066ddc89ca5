//! The OpenAPI document and every `--help`, kept in `tests/snapshots` so that a change shows in review.

use std::fs;
use std::path::Path;
use std::process::Command;

use keyvouch_tests::{Run, Service, binary};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/snapshots");

fn snapshots() -> [(&'static str, String); 3] {
    let document = Service::start(&[]).get("/openapi.json").expect(200);
    [
        ("openapi.json", format!("{document:#}\n")),
        ("keyvouch.txt", help(&["keyvouch"])),
        ("keyvouch-helper.txt", help(&["keyvouch-helper"])),
    ]
}

/// The help of a command and of all below it. Global options appear once, at the top.
fn help(words: &[&str]) -> String {
    let own = Command::new(binary(words[0])).env_clear().args(&words[1..]).arg("--help").run().ok();
    let is_repeated = |part: &&str| words.len() > 1 && part.starts_with("Global options:");
    let parts = Vec::from_iter(own.trim_end().split("\n\n").filter(|part| !is_repeated(part)));
    let rows =
        parts.iter().filter_map(|part| part.strip_prefix("Commands:\n")).flat_map(str::lines);
    let names = rows.filter_map(|row| row.strip_prefix("  ")?.split(' ').next());
    let below = names.filter(|name| !matches!(*name, "" | "help"));
    let below: String = below.map(|name| help(&[words, &[name]].concat())).collect();
    format!("$ {} --help\n{}\n\n{below}", words.join(" "), parts.join("\n\n"))
}

#[test]
fn the_api_and_the_help_are_as_in_their_snapshots() {
    for (name, found) in snapshots() {
        let mut diff = Command::new("diff");
        let diff = diff.current_dir(FOLDER).args(["-u", name, "-"]).run_with(found.as_bytes());
        assert!(
            diff.succeeded(),
            "{}{}\nIf that is meant: cargo test --workspace --test e2e -- --ignored update_the_snapshots",
            diff.stdout,
            diff.stderr
        );
    }
}

#[test]
#[ignore = "writes tests/snapshots"]
fn update_the_snapshots() {
    for (name, found) in snapshots() {
        fs::write(Path::new(FOLDER).join(name), found).unwrap();
    }
}
