//! What a revocation and its receipt still cover once grants, files and nodes have gone.

use std::fs;

use keyvouch_tests::{Key, Node, Service, eventually, user};
use serde_json::json;

use super::{pending, receipt};

#[test]
fn revoking_a_person_bans_a_key_whose_grant_is_gone_unless_it_has_become_anothers() {
    let service = Service::with_prod(json!({}));
    let [removed, relabelled] = [(); 2].map(|()| Key::ed25519());
    for key in [&removed, &relabelled] {
        let id = service.grant(key, json!({ "person": "ann" }));
        service.delete(&format!("/v1/clusters/prod/keys/{id}")).expect(204);
    }
    service.grant(&relabelled, json!({ "person": "bob" }));
    let revoked = service.post("/v1/revocations", json!({ "person": "ann" })).expect(201);
    assert_eq!(
        revoked["keys"],
        json!([{ "fingerprint": removed.fingerprint(), "cluster": "prod" }])
    );
}

#[test]
fn a_person_who_was_removed_can_still_be_revoked() {
    let (service, key) = (Service::with_prod(json!({})), Key::ed25519());
    service.cli(&["person", "add", "ann"]).ok();
    service.cli(&["person", "key", "add", "--person", "ann", key.file()]).ok();
    service.cli(&["person", "remove", "ann"]).ok();
    assert!(service.cli(&["revoke", "--person", "ann"]).ok().contains(&key.fingerprint()));
}

#[test]
fn a_node_that_has_lost_its_krl_is_pending_again() {
    let service = Service::with_prod(json!({}));
    let (node, id) = (Node::enrolled(&service, "web-1"), service.revoke(&Key::numbered(1)));
    node.sync();
    assert!(pending(&service, &id).is_empty());

    fs::remove_file(node.state("revoked.krl")).unwrap();
    fs::remove_dir_all(node.state("cache")).unwrap();
    // A file at this path stops the node from creating a cache.
    fs::write(node.state("cache"), "").unwrap();
    node.helper(&["sync"]).fails_with("cannot write the cache");
    assert_eq!(pending(&service, &id), ["web-1"]);
}

#[test]
fn an_ephemeral_node_whose_list_has_expired_holds_no_receipt_up() {
    let (service, node) = (Service::with_prod(json!({ "max_offline": "2s" })), Node::blank());
    node.enroll(&[&service.url], &service.join_token("prod", json!({ "ephemeral": true })), "spot")
        .ok();
    let (_lasting, id) = (Node::enrolled(&service, "web-1"), service.revoke(&Key::numbered(1)));
    eventually("only the lasting node is pending", || pending(&service, &id) == ["web-1"]);
}

#[test]
fn a_receipt_says_when_it_leaves_out_clusters_that_the_caller_may_not_view() {
    let service = Service::with_prod(json!({}));
    service.post("/v1/clusters", json!({ "name": "test" })).expect(201);
    let viewer = service
        .post("/v1/tokens", json!({ "name": "v", "role": "viewer", "cluster": "test" }))
        .expect(201);
    let grant = json!({ "account": "core", "public_key": Key::numbered(1) });
    service.post("/v1/clusters/test/keys", grant).expect(201);
    let id = service.revoke(&Key::numbered(1));
    let seen = service.call_as(
        viewer["token"].as_str().unwrap(),
        "GET",
        &format!("/v1/revocations/{id}"),
        None,
    );
    assert_eq!(
        (&seen.expect(200)["partial"], &receipt(&service, &id)["partial"]),
        (&json!(true), &json!(false))
    );
}

#[test]
fn raising_the_rsa_minimum_cannot_end_the_last_break_glass_key() {
    let service = Service::with_prod(json!({}));
    service.grant(&Key::generate(&["-t", "rsa", "-b", "2048"]), json!({ "break_glass": true }));
    let raise = || service.patch("/v1/clusters/prod", json!({ "min_rsa_bits": 3072 }));
    raise().refused(409, "no break-glass key is that strong");
    let strong = Key::ed25519();
    service.grant(&strong, json!({ "break_glass": true }));
    raise().expect(200);
    service
        .post("/v1/revocations", json!({ "public_key": strong.line() }))
        .refused(409, "the last break-glass key");
}

#[test]
fn a_lookup_that_waited_in_vain_for_the_lock_does_not_keep_the_next_from_asking() {
    let service = Service::with_prod(json!({ "refresh_after": "0s" }));
    service.grant_numbered(1..2);
    let node = Node::enrolled(&service, "web-1");
    service.revoke(&Key::numbered(1));
    let lock = fs::File::open(node.state("")).unwrap();
    lock.lock().unwrap();
    node.set("timeout", "1s");
    assert!(node.look_up(&user(), &Key::numbered(1)).stderr.contains("no refresh within"));
    lock.unlock().unwrap();
    node.set("timeout", "60s");
    assert!(!node.admits(&Key::numbered(1)));
}

#[test]
fn a_service_that_cannot_write_still_delivers_a_revocation_that_it_has_stored() {
    let mut service = Service::on_sqlite(&[]).and_prod(json!({ "max_offline": "1h" }));
    service.grant_numbered(1..2);
    let node = Node::enrolled(&service, "web-1");
    service.revoke(&Key::numbered(1));
    // The next head would outlast the node's lease.
    service.patch("/v1/clusters/prod", json!({ "max_offline": "7d" })).expect(200);
    service.stop();
    let fail =
        "CREATE TRIGGER full BEFORE UPDATE ON nodes BEGIN SELECT RAISE(FAIL, 'disk full'); END";
    let script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])";
    let mut python = std::process::Command::new("python3");
    keyvouch_tests::Run::run(
        python.args(["-c", script]).arg(service.data_dir().join("keyvouch.db")).arg(fail),
    )
    .ok();
    service.restart();

    node.sync();
    assert!(!node.admits(&Key::numbered(1)));
    let lease = service.get("/v1/clusters/prod/nodes/web-1").expect(200)["list_expires_by"].clone();
    assert_eq!(super::status(&node)["list"]["expires_at"], lease);
}
