//! Faults that keyvouch must survive, and stored data that every later release must read.

mod clocks;
mod disks;
mod formats;
mod kills;
mod model;
mod postgres;
mod requests;

use std::fs;
use std::path::Path;
use std::process::Command;

use keyvouch_tests::{Answer, Daemon, Key, Node, Relay, Run, Service, eventually, user};
use rustix::process::Signal;
use serde_json::{Value, json};

const KEYS: &str = "/v1/clusters/prod/keys";

/// The request body that grants a numbered key the tests' account.
fn grant(number: usize) -> Value {
    json!({ "account": user(), "public_key": Key::numbered(number) })
}

fn admits(node: &Node, number: usize) -> bool {
    node.admits(&Key::numbered(number))
}

/// A node with a long timeout, so that lookups do not time out under load.
fn patient_node(service: &Service, name: &str) -> Node {
    let node = Node::enrolled(service, name);
    node.set("timeout", "60s");
    node
}

/// Enrols a node through a relay, so that a test can disconnect it.
fn enrol_through(relay: &Relay, service: &Service, node: &Node, name: &str) {
    let token = relay.pinned_in(&service.join_token("prod", json!({})));
    node.enroll(&[&relay.url, "--force"], &token, name).ok();
    node.set("timeout", "60s");
}

fn credential(node: &Node) -> String {
    let identity: Value =
        serde_json::from_slice(&fs::read(node.state("identity")).unwrap()).unwrap();
    text(&identity["enrolment"]["credential"]).into()
}

fn cut_off(relay: &Relay) {
    relay.on_all(|_| Answer::Raw(Vec::new()));
}

/// Also clears the node's record of the failure, which would expire within seconds.
fn reconnect(relay: &Relay, node: &Node) {
    relay.on_all(|call| call.pass_on());
    let _ = fs::remove_file(node.state("cache/failure"));
}

/// What `status` says, whether or not it finds a problem.
fn status(node: &Node) -> Value {
    serde_json::from_str(&node.helper(&["status", "-o", "json"]).stdout).unwrap()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

/// One field of each item of a listing, over all of its pages.
fn listed(service: &Service, command: &[&str], field: &str) -> Vec<String> {
    let listing = service.cli(&[command, &["-o", "json"]].concat()).json();
    listing["items"].as_array().unwrap().iter().map(|item| text(&item[field]).into()).collect()
}

fn receipt(service: &Service, id: &str) -> Value {
    service.get(&format!("/v1/revocations/{id}")).expect(200)
}

/// Kills the service, and restarts it at the same address with the given `keyvouch` command.
pub fn restart_by(service: &mut Service, mut keyvouch: Command, arguments: &[&str]) {
    service.daemon.end(Signal::KILL);
    let starts = |daemon: &Daemon| daemon.log().matches("is serving").count();
    let before = starts(&service.daemon);
    keyvouch.args(["serve", "--listen", service.address(), "--data-dir"]).arg(service.data_dir());
    service.daemon = Daemon::start(keyvouch.args(arguments), &service.directory.path().join("log"));
    eventually("the service listens", || {
        assert!(service.daemon.is_running(), "the service did not start");
        starts(&service.daemon) > before
    });
}

fn copy(from: &Path, to: &Path) {
    Command::new("cp").arg("-R").arg(from).arg(to).run().ok();
}

/// Returns `found`. If it is `None`, the Debian package is missing: the test fails in CI, and is
/// reported as skipped elsewhere.
fn found_or_skip<T>(package: &str, found: Option<T>) -> Option<T> {
    if found.is_none() {
        keyvouch_tests::skip(package);
    }
    found
}
