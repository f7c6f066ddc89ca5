//! Host names, which the helper resolves with the machine's `getent`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use keyvouch_tests::{Key, Node, Run, Service, user};
use serde_json::json;

/// An enrolled node that knows the service only by a name.
fn node_by_name(service: &Service) -> Node {
    let node = Node::enrolled(service, "web-1");
    let (_, port) = service.address().rsplit_once(':').unwrap();
    node.set("urls", vec![format!("https://keys.test:{port}")]);
    node
}

/// The helper, on a machine where `getent` is this script.
fn with_getent(node: &Node, script: &str) -> Command {
    let getent = node.path("getent");
    // Another process writes it: a file that this one has open for writing cannot be run.
    Command::new("tee").arg(&getent).run_with(format!("#!/bin/sh\n{script}\n").as_bytes()).ok();
    fs::set_permissions(&getent, fs::Permissions::from_mode(0o755)).unwrap();
    let mut helper = node.command();
    helper.env("PATH", format!("{}:/usr/bin:/bin", node.directory.path().display()));
    helper
}

#[test]
fn the_service_is_found_at_any_address_that_the_machine_has_for_its_name() {
    let service = Service::with_prod(json!({}));
    let (node, key) = (node_by_name(&service), Key::ed25519());
    service.grant(&key, json!({}));
    with_getent(&node, "exit 2").arg("sync").run().fails_with("keys.test` finds no address");
    with_getent(&node, "echo broken >&2; exit 1").arg("sync").run().fails_with("broken");

    let (address, _) = service.address().rsplit_once(':').unwrap();
    let answer = format!("::1 STREAM keys.test\n::1 DGRAM\n{address} STREAM\n{address} DGRAM");
    let script = format!("[ \"$*\" = 'ahosts keys.test' ] && echo '{answer}'");
    with_getent(&node, &script).arg("sync").run().ok();
    assert!(node.admits(&key.line()));
}

#[test]
fn a_name_service_that_hangs_holds_up_neither_the_answer_nor_its_reader() {
    let (service, key) = (Service::with_prod(json!({ "refresh_after": "0s" })), Key::ed25519());
    service.grant(&key, json!({}));
    let node = node_by_name(&service);
    node.set("timeout", "1s");
    // `getent` hangs until the test ends, and `run`, like sshd, waits for the output to close.
    let mut lookup = with_getent(&node, "while [ -e \"$0\" ]; do sleep 1; done");
    let lines = lookup.args(["keys", "--", &user()]).args(key.line().split(' ')).run().ok();
    assert!(lines.contains(&key.line()));
}
