//! The agent: following changes, and reconnecting to the service.

use keylist::notice::SignedNotice;
use keyvouch_tests::{Daemon, Key, Node, Service, Sshd, eventually};
use rustix::process::Signal;
use serde_json::json;

use super::relay::Relay;
use super::{await_confirmation, pending, receipt, status, time};

/// An agent that has installed the current list.
pub fn running_agent(node: &Node) -> Daemon {
    let agent = node.start("agent");
    eventually("the agent has refreshed", || installs(&agent) > 0);
    agent
}

fn installs(agent: &Daemon) -> usize {
    agent.log().matches("installed generation").count()
}

#[test]
fn a_revocation_reaches_a_live_node_while_another_is_pending_until_it_returns() {
    let service = Service::with_prod(json!({ "refresh_after": "1h" }));
    let key = Key::ed25519();
    service.grant(&key, json!({}));
    let (live, away) = (Node::enrolled(&service, "live"), Node::enrolled(&service, "away"));
    let (live_sshd, away_sshd) = (Sshd::start(&live), Sshd::start(&away));
    let _agent = running_agent(&live);
    assert!(live_sshd.admits(&key));

    let id = service.revoke(&key.line());
    eventually("the live node has confirmed", || pending(&service, &id) == ["away"]);
    let found = receipt(&service, &id);
    assert_eq!((&found["nodes_total"], &found["nodes_confirmed"]), (&json!(2), &json!(1)));
    assert!(!live_sshd.admits(&key));
    assert!(away_sshd.admits(&key));

    let _returned = away.start("agent");
    await_confirmation(&service, &id);
    assert!(!away_sshd.admits(&key));
}

#[test]
fn each_change_ends_the_long_poll() {
    let service = Service::with_prod(json!({ "refresh_after": "1h" }));
    let node = Node::enrolled(&service, "web-1");
    let _agent = running_agent(&node);
    // Six polls that ran their full time would outlast the deadline.
    let (mut id, mut confirmed) = (service.revoke(&Key::numbered(0)), 0);
    eventually("six revocations in turn are confirmed", || {
        if pending(&service, &id).is_empty() {
            confirmed += 1;
            id = service.revoke(&Key::numbered(confirmed));
        }
        confirmed == 6
    });
}

#[test]
fn waiting_nodes_take_no_thread_or_database_connection_each() {
    const NODES: usize = 40;
    let service = Service::with_prod(json!({ "refresh_after": "1h" }));
    let nodes = Vec::from_iter((0..NODES).map(|n| Node::enrolled(&service, &format!("n{n}"))));
    let entries = |folder| {
        std::fs::read_dir(format!("/proc/{}/{folder}", service.daemon.id())).unwrap().flatten()
    };
    let held = || {
        let files = entries("fd").filter_map(|fd| std::fs::read_link(fd.path()).ok());
        entries("task").count() + files.filter(|file| file.starts_with(service.data_dir())).count()
    };
    let before = held();
    let _agents = Vec::from_iter(nodes.iter().map(running_agent));
    assert!(held() < before + NODES, "from {before} to {}", held());
    await_confirmation(&service, &service.revoke(&Key::numbered(0)));
}

#[test]
fn the_cache_is_renewed_though_nothing_changes() {
    let service = Service::with_prod(json!({ "refresh_after": "1s" }));
    let node = Node::enrolled(&service, "web-1");
    let agent = running_agent(&node);
    let expiry = || time(&status(&node)["list"]["expires_at"]);
    for _ in 0..2 {
        let before = expiry();
        eventually("the head is renewed", || expiry() > before);
    }
    assert_eq!(installs(&agent), 1);
}

#[test]
fn bans_that_pile_up_are_taken_at_once_and_lookups_need_no_agent() {
    let service = Service::with_prod(json!({ "refresh_after": "1h" }));
    let node = Node::enrolled(&service, "web-1");
    let mut agent = running_agent(&node);
    agent.signal(Signal::STOP);
    let ids: Vec<_> = (0..20).map(|n| service.revoke(&Key::numbered(n))).collect();
    eventually("the service's notice has them all", || {
        let reply = super::wait_as(&service, &node, json!({ "notices": true }));
        let notice: SignedNotice = serde_json::from_value(reply["notice"].clone()).unwrap();
        notice.claims().unwrap().keys.len() == 20
    });
    agent.signal(Signal::CONT);
    await_confirmation(&service, &ids[19]);
    // One notice was on its way when the agent stopped.
    assert!(agent.log().matches("took the bans").count() <= 2, "{}", agent.log());

    agent.end(Signal::KILL);
    node.set("timeout", "60s");
    service.grant_numbered(20..21);
    assert!(node.admits(&Key::numbered(20)));
}

#[test]
fn the_agent_reconnects_after_the_service_restarts() {
    let mut service = Service::with_prod(json!({ "refresh_after": "1h" }));
    let node = Node::enrolled(&service, "web-1");
    let agent = running_agent(&node);
    service.stop();
    eventually("the agent notices", || agent.log().contains("could not refresh"));
    for number in 0..2 {
        // The second restart kills the service in the middle of a poll.
        service.restart();
        await_confirmation(&service, &service.revoke(&Key::numbered(number)));
    }
    assert!(status(&node)["last_error"].is_null());
}

#[test]
fn a_connection_that_died_silently_is_replaced() {
    let service = Service::with_prod(json!({ "refresh_after": "3s" }));
    let (node, relay) = (Node::enrolled(&service, "web-1"), Relay::to(&service));
    node.set("urls", vec![&*relay.url]);
    let agent = running_agent(&node);
    await_confirmation(&service, &service.revoke(&Key::numbered(0)));

    relay.forget_connections();
    let before = relay.connections();
    await_confirmation(&service, &service.revoke(&Key::numbered(1)));
    assert!(relay.connections() > before);
    assert!(agent.log().contains("timed out"), "{}", agent.log());
}

#[test]
fn the_agent_fails_over_when_its_url_goes_silent() {
    let service = Service::with_prod(json!({ "refresh_after": "3s" }));
    let (first, second) = (Relay::to(&service), Relay::to(&service));
    let node = Node::enrolled(&service, "web-1");
    node.set("urls", vec![&*first.url, &*second.url]);
    let _agent = running_agent(&node);
    await_confirmation(&service, &service.revoke(&Key::numbered(0)));
    assert!(first.connections() > 0);

    first.go_silent();
    await_confirmation(&service, &service.revoke(&Key::numbered(1)));
    assert!(second.connections() > 0);
}
