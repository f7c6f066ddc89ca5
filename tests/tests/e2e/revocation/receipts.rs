//! Receipts: which nodes are pending, until when, and how the CLI reports it.

use keyvouch_tests::{Daemon, Key, Node, Service, Sshd, eventually, user};
use serde_json::json;

use super::{pending, receipt, status, time};

#[test]
fn stops_by_covers_the_held_head_after_a_crash_and_a_shorter_max_offline() {
    let mut service = Service::with_prod(json!({ "max_offline": "1h" }));
    let node = Node::enrolled(&service, "web-1");
    service.patch("/v1/clusters/prod", json!({ "max_offline": "30d" })).expect(200);
    node.sync();
    service.restart();
    service.patch("/v1/clusters/prod", json!({ "max_offline": "1m" })).expect(200);

    let id = service.revoke(&Key::numbered(0));
    let expiry = time(&status(&node)["list"]["expires_at"]);
    for _ in 0..2 {
        let found = receipt(&service, &id);
        let margin = time(&found["pending"][0]["stops_by"]).since(expiry);
        assert!(margin.is_some_and(|margin| margin.as_secs() <= 300), "{found} for {expiry}");
        assert!(time(&found["pending"][0]["last_seen"]) < expiry);
        service.restart();
    }
}

#[test]
fn a_cut_off_node_refuses_the_key_once_stops_by_has_passed() {
    let mut service = Service::with_prod(json!({ "max_offline": "2s" }));
    service.grant_numbered(0..1);
    let node = Node::enrolled(&service, "web-1");
    let id = service.revoke(&Key::numbered(0));
    let stops_by = time(&receipt(&service, &id)["pending"][0]["stops_by"]);
    service.stop();
    eventually("the deadline has passed", || stops_by < std::time::SystemTime::now().into());
    assert!(!node.admits(&Key::numbered(0)));
}

#[test]
fn a_break_glass_key_has_no_deadline_and_the_cli_says_why() {
    let service = Service::with_prod(json!({}));
    let key = Key::ed25519();
    let grant = service.grant(&key, json!({ "break_glass": true }));
    let _node = Node::enrolled(&service, "web-1");
    // The grant is removed, but the node's list still has it.
    service.delete(&format!("/v1/clusters/prod/keys/{grant}")).expect(204);

    let id = service.revoke(&key.line());
    assert_eq!(receipt(&service, &id)["pending"][0].get("stops_by"), Some(&json!(null)));
    let shown = service.cli(&["revocation", "show", &id]).ok();
    assert!(shown.contains("No deadline can be promised: the key had a break-glass"), "{shown}");

    let other = service.revoke(&Key::numbered(0));
    assert!(receipt(&service, &other)["pending"][0]["stops_by"].is_string());
}

#[test]
fn a_removed_node_is_pending_until_it_confirms() {
    let service = Service::with_prod(json!({}));
    let node = Node::enrolled(&service, "old");
    service.delete("/v1/clusters/prod/nodes/old").expect(204);
    let id = service.revoke(&Key::numbered(0));
    assert!(service.cli(&["revocation", "show", &id]).ok().contains("old (removed)"));
    node.sync();
    assert!(pending(&service, &id).is_empty());
}

#[test]
fn a_removed_node_whose_list_expired_is_pending_for_a_break_glass_key_alone() {
    let service = Service::with_prod(json!({ "max_offline": "1s" }));
    let key = Key::ed25519();
    service.grant(&key, json!({ "break_glass": true }));
    let _node = Node::enrolled(&service, "old");
    service.delete("/v1/clusters/prod/nodes/old").expect(204);
    let ordinary = service.revoke(&Key::numbered(0));
    eventually("its list has expired", || receipt(&service, &ordinary)["nodes_total"] == 0);
    assert_eq!(pending(&service, &service.revoke(&key.line())), ["old"]);
}

#[test]
fn revoke_wait_fails_at_its_timeout_naming_the_pending_nodes() {
    let service = Service::with_prod(json!({}));
    let (_node, key) = (Node::enrolled(&service, "asleep"), Key::ed25519());
    let ran = service.cli(&["revoke", key.file(), "--wait", "--timeout", "1s"]);
    let ran = ran.fails_with("1 node still pending");
    assert!(ran.stdout.contains("confirmed by 0 of 1 node") && ran.stdout.contains("asleep"));
    service.cli(&["revocation", "show", "r_0", "--wait"]).fails_with("revocation list");
}

#[test]
fn revoke_wait_returns_once_the_last_node_confirms_even_across_a_restart() {
    let mut service = Service::with_prod(json!({}));
    let (node, key) = (Node::enrolled(&service, "web-1"), Key::ed25519());
    let mut command = service.command();
    command.args(["revoke", key.file(), "--wait", "--timeout", "5m"]);
    let mut waiting = Daemon::start(&mut command, &node.path("revoke.log"));
    eventually("the key is revoked", || waiting.log().contains("It matched"));
    service.restart();
    assert!(waiting.is_running(), "{}", waiting.log());

    node.sync();
    eventually("the wait is over", || !waiting.is_running());
    assert!(waiting.end(rustix::process::Signal::TERM).success());
    assert!(waiting.log().contains("confirmed by 1 of 1 node"), "{}", waiting.log());
}

#[test]
fn a_lifted_key_leaves_the_krl_and_works_once_it_is_granted_again() {
    let service = Service::with_prod(json!({}));
    let (node, key) = (Node::enrolled(&service, "web-1"), Key::ed25519());
    let sshd = Sshd::start(&node);
    service.grant(&key, json!({}));
    let id = service.revoke(&key.line());
    node.sync();
    let add = || service.cli(&["key", "add", "prod", "--account", &user(), key.file()]);
    add().fails_with("revoked");
    assert!(service.cli(&["revocation", "list"]).ok().contains("in force"));

    service.cli(&["revocation", "lift", &id, "--reason", "found in a drawer"]).ok();
    assert!(service.cli(&["revocation", "list"]).ok().contains("lifted"));
    service.cli(&["revocation", "show", &id, "--wait"]).fails_with("was lifted");
    node.sync();
    assert!(!sshd.admits(&key));
    add().ok();
    node.sync();
    assert!(sshd.admits(&key));
}
