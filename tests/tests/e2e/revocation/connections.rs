//! Ending open connections, and leaving the others alone.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use keyvouch_tests::{Daemon, Key, Node, Service, eventually, root_or_skip, user};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::pam::{Master, PamNode};
use super::{listed_logins, receipt, status};

/// A new key with a grant on these terms, the grant's path, and a connection of that key.
fn connected(service: &Service, host: &PamNode, terms: Value) -> (Key, String, Master) {
    let key = Key::ed25519();
    let grant = format!("/v1/clusters/prod/keys/{}", service.grant(&key, terms));
    host.node.sync();
    let master = host.connect(&key, &user());
    (key, grant, master)
}

/// Starts the enforcer and returns once it has checked every connection. Each round starts by
/// deleting the records of dead connections, so two such deletions enclose a whole round.
fn after_a_round(host: &PamNode) -> Daemon {
    let enforcer = host.enforcer();
    let records = host.node.path("run/connections");
    let any = fs::read_dir(&records).unwrap().next().unwrap().unwrap().path();
    let mut dead: Value = serde_json::from_slice(&fs::read(any).unwrap()).unwrap();
    (dead["monitor"]["id"], dead["logins"]) = (json!(0), json!([]));
    for _ in 0..2 {
        fs::write(records.join("0"), dead.to_string()).unwrap();
        eventually("the enforcer has begun a round", || !records.join("0").exists());
    }
    enforcer
}

#[test]
fn a_revoked_keys_shell_and_master_end_while_a_neighbours_go_on() {
    if !root_or_skip() {
        return;
    }
    let service = Service::with_prod(json!({}));
    let host = PamNode::start(&service);
    let _daemons = (host.node.start("agent"), host.enforcer());
    let (stolen, _, mut master) = connected(&service, &host, json!({}));
    let (_, _, neighbour) = connected(&service, &host, json!({}));
    let mut ssh = host.sshd.ssh(&stolen);
    ssh.args(["-tt", "echo ready; exec sleep 600"]);
    let mut shell = Daemon::start(&mut ssh, &host.node.path("shell.log"));
    eventually("the shell runs", || shell.log().contains("ready"));
    // For an account other than root's, sshd is two processes.
    service.grant(&stolen, json!({ "account": "daemon" }));
    host.node.sync();
    let mut unprivileged = host.connect(&stolen, "daemon");
    assert!(master.opens_shells());

    let id = service.revoke(&stolen.line());
    master.await_end();
    unprivileged.await_end();
    eventually("the shell has ended", || !shell.is_running());
    eventually("the receipt counts them", || receipt(&service, &id)["connections_ended"] == 3);
    let shown = service.cli(&["revocation", "show", &id]).ok();
    assert!(shown.contains("Connections: 3 ended, 0 still open"), "{shown}");
    assert!(neighbour.opens_shells());
    assert_eq!(listed_logins(&service, &["--open"]).len(), 1);
}

#[test]
fn connections_through_a_key_file_or_a_revoked_ca_end_too() {
    if !root_or_skip() {
        return;
    }
    let service = Service::with_prod(json!({}));
    let (ca, certified, stray) = (Key::ed25519(), Key::ed25519(), Key::ed25519());
    certified.certify(&ca, &user());
    service.grant(&ca, json!({ "options": "cert-authority" }));
    let host = PamNode::start(&service);
    fs::write(host.node.path("stray"), stray.line()).unwrap();
    let _daemons = (host.node.start("agent"), host.enforcer());
    for (key, revoked) in [(&certified, &ca), (&stray, &stray)] {
        let mut master = host.connect(key, &user());
        let id = service.revoke(&revoked.line());
        master.await_end();
        eventually("the receipt counts it", || receipt(&service, &id)["connections_ended"] == 1);
    }
}

#[test]
fn the_clusters_setting_chooses_which_connections_end() {
    if !root_or_skip() {
        return;
    }
    let service = Service::with_prod(json!({ "end_connections": "never" }));
    let host = PamNode::start(&service);
    let (key, _, mut revoked) = connected(&service, &host, json!({}));
    let (_, grant, mut removed) = connected(&service, &host, json!({}));
    let (_, _, granted) = connected(&service, &host, json!({}));
    let id = service.revoke(&key.line());
    service.delete(&grant).expect(204);
    let choose = |which| {
        service.cli(&["cluster", "set", "prod", "--end-connections", which]).ok();
        host.node.sync();
        after_a_round(&host)
    };

    drop(choose("never"));
    assert!(revoked.opens_shells() && removed.opens_shells());
    let shown = service.cli(&["revocation", "show", &id, "--wait"]).ok();
    assert!(shown.contains("0 ended, 1 still open"), "{shown}");

    drop(choose("revoked"));
    revoked.await_end();
    assert!(removed.opens_shells());

    let _enforcer = choose("ungranted");
    removed.await_end();
    assert!(granted.opens_shells());
    eventually("both ends are reported", || {
        host.node.sync();
        let cuts = listed_logins(&service, &[]).into_iter().map(|login| login["cut"].clone());
        cuts.eq([json!(null), json!("ungranted"), json!("revoked")])
    });
}

#[test]
fn an_expired_grant_ends_its_connection_where_the_cluster_asks_for_that() {
    if !root_or_skip() {
        return;
    }
    let service = Service::with_prod(json!({ "end_connections": "ungranted" }));
    let host = PamNode::start(&service);
    let enforcer = host.enforcer();
    let (_, _, mut master) = connected(&service, &host, json!({ "ttl": "8s" }));
    master.await_end();
    assert!(enforcer.log().contains("its grant is gone"), "{}", enforcer.log());
}

#[test]
fn an_outage_an_expired_or_lost_cache_and_the_nodes_removal_end_nothing() {
    if !root_or_skip() {
        return;
    }
    let mut service = Service::with_prod(json!({ "end_connections": "ungranted" }));
    let host = PamNode::start(&service);
    let (key, _, master) = connected(&service, &host, json!({}));
    let survives = || {
        let _enforcer = after_a_round(&host);
        assert!(!host.sshd.admits(&key));
        assert!(master.opens_shells());
    };
    service.patch("/v1/clusters/prod", json!({ "max_offline": "1s" })).expect(200);
    host.node.sync();
    service.stop();
    eventually("the list has expired", || status(&host.node)["list"]["expired"] == true);
    survives();

    fs::remove_dir_all(host.node.state("cache")).unwrap();
    survives();

    service.restart();
    service.patch("/v1/clusters/prod", json!({ "max_offline": "1h" })).expect(200);
    service.delete("/v1/clusters/prod/nodes/web-1").expect(204);
    host.node.sync();
    survives();
}

#[test]
fn a_restarted_enforcer_ends_what_was_revoked_meanwhile() {
    if !root_or_skip() {
        return;
    }
    let service = Service::with_prod(json!({}));
    let host = PamNode::start(&service);
    let (key, _, mut master) = connected(&service, &host, json!({}));
    after_a_round(&host).end(Signal::KILL);
    service.revoke(&key.line());
    host.node.sync();
    assert!(master.opens_shells());
    let _enforcer = host.enforcer();
    master.await_end();
}

#[test]
fn the_enforcer_refuses_records_that_others_could_write() {
    let node = Node::enrolled(&Service::with_prod(json!({})), "web-1");
    fs::create_dir(node.path("run")).unwrap();
    fs::set_permissions(node.path("run"), Permissions::from_mode(0o777)).unwrap();
    node.helper(&["enforce"]).fails_with("others can write");
}
