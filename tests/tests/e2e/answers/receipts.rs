//! A receipt is complete only if nothing known lets the key in, and it can always be closed.

use keyvouch_tests::{Key, Node, Service, eventually, root_or_skip, user};
use serde_json::json;

use super::*;
use crate::revocation::pam::PamNode;
use crate::support::credentials::with_role;
use crate::support::operations::{Safe, metric};
use crate::support::team::{column, node_in, two_clusters};

/// Asserts that the receipt, `--wait`, the console, the overview and the metric all say this.
#[track_caller]
fn assert_standing(service: &Service, id: &str, standing: &str) {
    assert_eq!(receipt(service, id)["standing"], standing, "{:#}", receipt(service, id));
    let waited = service.types(&format!("revocation show {id} --wait --timeout 0s"));
    assert_eq!(waited.succeeded(), standing == "complete", "{waited:#?}");
    assert_eq!(
        is_green(&console(service).get(&format!("/console/revocations/{id}"))),
        standing == "complete"
    );
    assert_eq!(concerns(service).contains(&"unconfirmed".into()), standing == "open");
    let age = || metric(service, "oldest_unconfirmed_revocation_seconds").unwrap();
    eventually("the metric agrees", || (age() > 0.0) == (standing == "open"));
}

fn causes(service: &Service, id: &str) -> Vec<String> {
    column(&receipt(service, id)["obstacles"], "cause")
}

#[apply(on_both_engines!)]
fn a_key_file_that_no_krl_stops_keeps_the_receipt_open_and_has_no_deadline() {
    let service = prod();
    let (blind, sound) = (
        Host::without_krl(&service, "blind", json!({})),
        Host::start(&service, "sound", json!({})),
    );
    let key = Key::ed25519();
    for host in [&blind, &sound] {
        host.write_key_file(&[key.line()]);
    }
    assert_eq!(concerns(&service), ["krl_unread", "stray_keys", "no_break_glass"]);

    let id = service.revoke(&key.line());
    assert_eq!(column(&receipt(&service, &id)["pending"], "stops_by"), ["null", "null"]);
    for host in [&blind, &sound] {
        host.node.sync();
    }
    assert!(blind.sshd.admits(&key) && !sound.sshd.admits(&key));
    assert_standing(&service, &id, "open");
    let shown = service.types(&format!("revocation show {id}")).ok();
    assert!(
        shown.contains("blind in prod")
            && shown.contains("does not read the KRL")
            && shown.contains("Fix: "),
        "{shown}"
    );
    assert!(!shown.contains("sound"), "{shown}");

    blind.write_key_file(&[]);
    assert_standing(&service, &id, "complete");
    assert_eq!(
        concerns(&service),
        ["krl_unread", "no_break_glass"],
        "the revoked stray on `sound` is none"
    );
}

#[apply(on_both_engines!)]
fn a_node_that_cannot_end_connections_keeps_the_receipt_open_until_it_has_ended_them() {
    if !root_or_skip() {
        return;
    }
    let service = Service::with_prod(json!({}));
    let host = PamNode::start(&service);
    let key = Key::ed25519();
    service.grant(&key, json!({}));
    host.node.sync();
    let mut master = host.connect(&key, &user());
    let id = service.revoke(&key.line());
    host.node.sync();
    assert!(master.opens_shells());
    assert_eq!(causes(&service, &id), ["connection", "cannot_end_connections"]);
    assert_eq!(vias(&service, &format!("--key {}", key.file())), ["connection"]);
    assert_standing(&service, &id, "open");

    let enforcer = host.enforcer();
    master.await_end();
    eventually("the node has reported the end", || {
        host.node.sync();
        causes(&service, &id).is_empty()
    });
    assert_standing(&service, &id, "complete");

    drop(enforcer);
    host.node.sync();
    assert!(concerns(&service).contains(&"cannot_end_connections".into()));
    assert_standing(&service, &id, "complete");
}

#[test]
fn a_node_with_no_hook_keeps_the_receipt_open_unless_connections_are_never_ended() {
    let service = Service::with_prod(json!({}));
    let host = Host::start(&service, "web-1", json!({}));
    let id = service.revoke(&Key::numbered(1));
    host.node.sync();
    service.types(&format!("revocation show {id} --wait")).fails_with("may still get in");
    assert!(text(&receipt(&service, &id)["obstacles"][0]["detail"]).contains("no PAM hook"));
    service.does("cluster set prod --end-connections never");
    assert_standing(&service, &id, "complete");
}

#[apply(on_both_engines!)]
fn an_expired_node_keeps_the_receipt_of_a_break_glass_key_open_until_it_is_destroyed() {
    let service = prod();
    let [safe, plain] = [(); 2].map(|()| Key::ed25519());
    service.grant(&safe, json!({ "break_glass": true }));
    service.grant(&plain, json!({}));
    let host = Host::expired(&service, "web-1", json!({}));
    let of_plain = service.revoke(&plain.line());
    assert!(!host.sshd.admits(&plain));
    assert_standing(&service, &of_plain, "unproven");

    let id = text(&service.json(&format!("revoke {} --force", safe.file()))["id"]);
    service.does("node remove prod web-1");
    assert!(host.sshd.admits(&safe));
    assert_standing(&service, &id, "open");

    service.does("node remove prod web-1 --destroyed");
    assert_standing(&service, &id, "complete");
    assert_eq!(service.lists("audit list --action node.destroy", "cluster"), ["prod"]);
    assert!(vias(&service, &format!("--key {}", safe.file())).is_empty());
    host.reconnect();
    assert!(host.shown(&service)["gone_at"].is_null(), "it was heard from again");
}

#[test]
fn a_node_that_has_lost_its_krl_opens_the_receipt_again() {
    let service = prod();
    let node = Node::enrolled(&service, "web-1");
    let id = service.revoke(&Key::numbered(1));
    node.sync();
    assert_standing(&service, &id, "complete");
    let credential = crate::support::scene::credential(&node);
    service
        .call_as(&credential, "POST", "/v1/node/report", Some(&json!({ "krl_current": false })))
        .expect(204);
    assert_standing(&service, &id, "open");
}

#[test]
fn destroyed_refuses_a_name_that_two_machines_bore_and_is_replayed() {
    let service = prod();
    let _old = Node::enrolled(&service, "web-1");
    let old = text(&service.json("node show prod web-1")["id"]);
    service.does("node remove prod web-1");
    let _new = Node::enrolled(&service, "web-1");
    let safe = Safe::with_backup_of(&service);
    service.types("node remove prod web-1 --destroyed").fails_with(&old);
    service.does(&format!("node remove prod {old} --destroyed"));

    let (service, _) = safe.replay(service);
    let id = service.revoke(&Key::numbered(1));
    assert_eq!(column(&receipt(&service, &id)["pending"], "status"), ["active"]);
}

#[test]
fn an_ephemeral_node_that_leaves_drops_its_list_and_no_receipt_waits_for_it() {
    let service = prod();
    let key = Key::ed25519();
    service.grant(&key, json!({ "break_glass": true }));
    let host = Host::start_with(&service, "pool", json!({ "ephemeral": true }), "");
    host.cut_off();
    host.node.helper(&["leave"]).fails_with("keeps its list");
    assert!(host.sshd.admits(&key));
    host.reconnect();
    host.node.helper(&["leave"]).ok();
    host.cut_off();
    assert!(!host.sshd.admits(&key));
    assert!(service.lists("node list prod", "name").is_empty());
    service.does(&format!("revoke {} --force --wait", key.file()));

    host.reconnect();
    assert_eq!(service.lists("node list prod", "state"), ["current"]);
    Node::enrolled(&service, "web-1").helper(&["leave"]).fails_with("not ephemeral");
}

#[apply(on_both_engines!)]
fn a_revocation_that_misses_the_cluster_where_the_key_works_is_not_complete() {
    let service = two_clusters();
    let node = node_in(&service, "test", "web-1", json!({}));
    let key = Key::ed25519();
    service.does(&format!("key add test --account {} {}", user(), key.file()));
    let ann = with_role(&service, "ann", "operator --cluster prod");
    let ran = ann
        .types(&format!("revoke {} --wait --timeout 0s", key.file()))
        .fails_with("may still get in");
    assert!(
        ran.stdout.contains("a cluster that you may not view") && !ran.stdout.contains("test"),
        "{ran:#?}"
    );
    assert!(node.admits(&key.line()));
    let id = service.lists("revocation list", "id").remove(0);
    assert_eq!(causes(&service, &id), ["other_cluster"]);
    assert!(!is_green(&console(&service).get(&format!("/console/revocations/{id}"))));
    console(&service).get("/console").says(200, &["1 revocation not complete"]);

    ann.does(&format!("revoke {} --cluster prod --wait", key.file()));
}

#[test]
fn the_overview_names_an_sshd_that_asks_no_helper_and_forgets_a_grant_that_was_renewed() {
    let service = prod();
    let key = Key::ed25519();
    service.grant(&key, json!({ "break_glass": true, "nodes": "role=db" }));
    let host = Host::start_with(&service, "web-1", json!({}), "AuthorizedKeysCommand /bin/false");
    service.does("person add ann");
    let add = |ttl| {
        service.does(&format!("key add prod --account a --ttl {ttl} {}\ngrant add prod --person ann --account a --ttl {ttl}", key.file()))
    };
    add("1d");
    assert_eq!(concerns(&service), ["not_wired", "no_break_glass", "keys_ending", "grants_ending"]);
    console(&service)
        .get("/console")
        .says(200, &["sshd does not ask keyvouch on 1 node", "No break-glass key works on 1 node"]);
    add("30d");
    service.does("node label prod web-1 role=db");
    host.node.sync();
    assert_eq!(concerns(&service), ["not_wired"]);
}

#[test]
fn a_key_is_called_unused_only_where_logins_are_recorded() {
    let service = prod();
    let host = Host::start(&service, "web-1", json!({ "role": "web" }));
    let key = Key::ed25519();
    service.grant(&key, json!({}));
    let idle = service.grant(&Key::ed25519(), json!({ "nodes": "role=db" }));
    host.node.sync();
    assert!(host.sshd.admits(&key));
    host.node.sync();
    assert_eq!(service.lists("key list prod --unused-for 0s", "id"), [idle]);
    assert!(
        service
            .types("key list prod --unused-for 0s")
            .stderr
            .contains("have not recorded all logins")
    );
}

#[apply(on_both_engines!)]
fn a_persons_key_that_another_cluster_does_not_attribute_holds_the_receipt_until_that_node_has_a_ban()
 {
    let service = two_clusters();
    let (node, key) = (node_in(&service, "test", "web-1", json!({})), Key::ed25519());
    service.does(&format!(
        "cluster set test --end-connections never\nkey add prod --account root --person amy {0}\nkey add test --account {1} {0}",
        key.file(),
        user()
    ));
    node.sync();
    let id = text(&service.json("revoke --person amy")["id"]);
    node.sync();
    assert!(node.admits(&key.line()));
    assert_eq!(causes(&service, &id), ["other_cluster"]);
    service.does(&format!("revoke {} --cluster test", key.file()));
    assert_eq!(causes(&service, &id), ["other_cluster"]);
    node.sync();
    assert_eq!(receipt(&service, &id)["standing"], "complete");
}

#[test]
fn an_ephemeral_nodes_key_file_outlasts_its_list() {
    let service = prod();
    service.does("cluster set prod --max-offline 2s");
    let host = Host::start_with(&service, "pool", json!({ "ephemeral": true }), "");
    let key = Key::ed25519();
    host.write_key_file(&[key.line()]);
    host.cut_off();
    let id = service.revoke(&key.line());
    eventually("its list has expired", || service.lists("node list prod", "name").is_empty());
    assert!(host.sshd.admits(&key));
    assert_standing(&service, &id, "open");
    service.does("node remove prod pool --destroyed");
    assert_standing(&service, &id, "complete");
}

#[apply(on_both_engines!)]
fn a_break_glass_key_is_the_last_if_the_others_miss_a_node_or_name_no_account_of_it() {
    let service = prod();
    let [everywhere, narrow, misspelt] = [(); 3].map(|()| Key::ed25519());
    let hosts = ["web-1", "web-2"].map(|name| Host::start(&service, name, json!({})));
    for host in &hosts {
        let mut scan = host.node.helper(&["scan"]).json();
        scan["accounts"] = json!([user()]);
        fs::write(host.node.state("scan"), scan.to_string()).unwrap();
        host.node.sync();
    }
    let revoke = || service.types(&format!("revoke {} --dry-run", everywhere.file()));
    service.grant(&everywhere, json!({ "break_glass": true }));
    service.grant(&misspelt, json!({ "break_glass": true, "account": "rooot" }));
    revoke().fails_with("the last break-glass key of cluster prod");
    service.grant(&narrow, json!({ "break_glass": true, "nodes": "name=web-1" }));
    revoke().fails_with("the last break-glass key on 1 of the nodes");
    service.grant(&narrow, json!({ "break_glass": true, "nodes": "name=web-2" }));
    revoke().ok();
}
