//! Moving keys in and out: import, export and drift.

mod any_format;
mod drift;
mod every_key;
mod export;
mod formats;
mod kinds;
mod large;
mod people;
mod refusals;

use std::fs;
use std::path::{Path, PathBuf};

use keyvouch_tests::{Ran, Run, Service};
use serde_json::{Value, json};

/// A sample file. Its keys are throw-away ones.
fn case(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/import/cases").join(name)
}

fn prod() -> Service {
    Service::with_prod(json!({}))
}

/// Writes a file where [`cli`] runs.
fn write(service: &Service, name: &str, content: impl AsRef<[u8]>) {
    let path = service.directory.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// Runs `keyvouch` in the service's scratch directory, with space-separated arguments.
fn cli(service: &Service, arguments: &str) -> Ran {
    service.command().current_dir(&service.directory).args(arguments.split_whitespace()).run()
}

/// Imports `content` into `prod` as the file `in`.
fn import(service: &Service, content: impl AsRef<[u8]>, arguments: &str) -> Ran {
    write(service, "in", content);
    cli(service, &format!("import prod in {arguments}"))
}

/// These fields of each of a cluster's grants, oldest first, with nulls left out.
fn grants_in(service: &Service, cluster: &str, fields: &[&str]) -> Value {
    let listing = service.cli(&["key", "list", cluster, "-o", "json"]).json();
    let pick = |grant: &Value| {
        let fields = fields.iter().map(|&name| (name, grant[name].clone()));
        fields.filter(|(_, value)| !value.is_null()).collect::<Value>()
    };
    listing["items"].as_array().unwrap().iter().map(pick).collect()
}

fn grants(service: &Service, fields: &[&str]) -> Value {
    grants_in(service, "prod", fields)
}

/// Asserts success, and that stderr holds each of `texts`.
#[track_caller]
fn warns(ran: Ran, texts: &[&str]) -> String {
    assert!(texts.iter().all(|text| ran.stderr.contains(text)), "expected {texts:?}: {ran:#?}");
    ran.ok()
}

/// What `keyvouch-helper scan` would print, for strays given as account, line and liveness.
fn scan(node: &str, strays: &[(&str, &str, bool)]) -> Value {
    let stray = |(index, (account, line, live))| json!({ "account": account, "line": line, "source": format!("/keys:{index}"), "live": live });
    json!({
        "keyvouch_scan": 1, "node": node, "scanned_at": "2999-01-01T00:00:00Z", "wired": true,
        "reads_krl": true, "strays": (1..).zip(strays.iter().copied()).map(stray).collect::<Value>(),
    })
}
