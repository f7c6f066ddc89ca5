//! The OpenAPI document and every `--help`, kept as files so that a change shows in review.

use std::fs;
use std::path::Path;
use std::process::Command;

use keyvouch_tests::{Run, Service};

const TOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn snapshots() -> [(&'static str, String); 2] {
    let document = Service::start(&[]).get("/openapi.json").expect(200);
    [
        ("tests/snapshots/openapi.json", format!("{document:#}\n")),
        ("docs/reference/commands.md", crate::manual::reference()),
    ]
}

#[test]
fn the_api_and_the_help_are_as_in_their_snapshots() {
    for (name, found) in snapshots() {
        let mut diff = Command::new("diff");
        let diff = diff.current_dir(TOP).args(["-u", name, "-"]).run_with(found.as_bytes());
        assert!(
            diff.succeeded(),
            "{}{}\nIf that is meant: cargo test --workspace --test e2e -- --ignored update_the_snapshots",
            diff.stdout,
            diff.stderr
        );
    }
}

#[test]
#[ignore = "writes the files"]
fn update_the_snapshots() {
    for (name, found) in snapshots() {
        fs::write(Path::new(TOP).join(name), found).unwrap();
    }
}
