//! Probes: checking that login works, and reporting the step that fails.

use std::net::TcpListener;

use keyvouch_tests::{Node, Sshd};
use serde_json::{Value, json};

use super::fleet::*;

#[test]
fn a_probe_names_the_step_that_failed_on_each_node() {
    let service = prod();
    let good = Host::start(&service, "good", json!({ "role": "fine" }));
    let node = Node::blank();
    let unwired = Host { sshd: Sshd::start_with(&node, "AuthorizedKeysCommand none", &[]), node };
    let _unwired = unwired.enrolled(&service, "unwired", json!({}));
    let closed = TcpListener::bind("127.0.0.78:0").unwrap().local_addr().unwrap().to_string();
    let _others = [claim(&service, "closed", &closed), claim(&service, "swapped", &good.address())];
    let _lost = claim(&service, "lost", &closed);
    let _gone = claim(&service, "gone", &closed);
    service.says("node set prod lost --jump gone").ok();
    service.says("node remove prod gone").ok();

    let ran = service
        .says("probe prod --timeout 60s --parallel 1 -o json")
        .fails_with("failed on 4 of 5 nodes");
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let steps = Vec::from_iter(
        report["items"].as_array().unwrap().iter().map(|o| json!([o["node"], o["step"]])),
    );
    let expected = json!([
        ["closed", "dial"],
        ["good", null],
        ["lost", "grant"],
        ["swapped", "host_key"],
        ["unwired", "authentication"]
    ]);
    assert_eq!(json!(steps), expected, "{report:#}");
    assert!(report["items"][0]["detail"].as_str().unwrap().contains("Connection refused"));

    let metrics = service.says("probe prod --nodes role=fine --timeout 60s --prometheus").ok();
    assert!(
        metrics.contains("keyvouch_probe_success{cluster=\"prod\",node=\"good\"} 1\n"),
        "{metrics}"
    );
    assert!(good.sshd.daemon.log().contains("forced-command (key-option) 'true'"));
    assert!(short_grants(&service).is_empty());
}

#[test]
fn a_probe_gives_up_on_a_port_that_accepts_and_never_speaks() {
    let service = prod();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let _node = claim(&service, "mute", &silent.local_addr().unwrap().to_string());
    service.says("probe prod --timeout 1s").fails_with("failed: dial");
    let failed = "keyvouch_probe_failed{cluster=\"prod\",node=\"mute\",step=\"dial\"} 1";
    service.says("probe prod --timeout 1s --prometheus").fails_with(failed);
    service.says("probe prod --nodes role=none").fails_with("no such node");
}

#[test]
fn nodes_behind_one_jump_are_probed_together() {
    let service = prod();
    let _hosts = ["a", "b", "bastion"].map(|name| Host::start(&service, name, json!({})));
    service.says("ssh-settings prod --jump bastion").ok();
    assert_eq!(service.says("probe prod --timeout 60s").ok().matches(" ok ").count(), 3);
}
