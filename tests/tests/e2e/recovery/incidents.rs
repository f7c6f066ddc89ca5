//! Recovering from a rollback, with events in the orders that real incidents produce.

use std::fs;

use keyvouch_tests::{Daemon, Key, Node, eventually, scratch};
use serde_json::json;

use super::incident::Incident;

#[test]
fn what_a_resumption_replayed_is_in_the_trail_for_a_later_restore() {
    let mut incident = Incident::begin();
    incident.service.on_host(&["backup", &incident.path("backup")]).ok();
    incident.revoke_key_1();
    incident.roll_back();
    incident.resume("prod").ok();
    incident.export();
    incident.service.cli(&["audit", "verify"]).ok();

    incident.service.stop();
    fs::remove_dir_all(incident.service.data_dir()).unwrap();
    incident
        .service
        .on_host(&["restore", &incident.path("backup"), "--replay", &incident.path("export")])
        .ok();
    incident.service.restart();
    incident.assert_key_1_alone_is_refused();
}

#[test]
fn rotating_the_signing_key_after_a_rollback_does_not_hide_it() {
    let mut incident = Incident::begin();
    incident.revoke_key_1();
    incident.roll_back();
    incident.rotate_signing_key();
    incident.node.helper(&["sync"]).fails_with("rolled back");
    incident.resume("prod").ok();
    incident.assert_key_1_alone_is_refused();
}

#[test]
fn a_snapshot_from_before_a_rotation_signs_nothing_until_the_key_is_rotated_again() {
    let mut incident = Incident::begin();
    incident.rotate_signing_key();
    incident.revoke_key_1();
    incident.roll_back();
    assert!(incident.resume("prod").ok().contains("rotate signing-key"));
    eventually("it knows its keys to be old", || incident.service.get("/readyz").status == 503);
    incident.node.helper(&["sync"]).fails_with("rotate signing-key");
    incident.rotate_signing_key();
    incident.assert_key_1_alone_is_refused();
}

#[test]
fn a_token_that_a_rollback_revived_is_ended_by_a_replay_and_its_doings_are_named() {
    let mut incident = Incident::begin();
    let made = incident
        .service
        .post("/v1/tokens", json!({ "name": "leaver", "role": "admin" }))
        .expect(201);
    let (id, token) = (made["id"].as_str().unwrap(), made["token"].as_str().unwrap());
    incident.snapshot();
    incident.service.delete(&format!("/v1/tokens/{id}")).expect(204);
    incident.roll_back();

    let request = json!({ "name": "spare", "role": "admin" });
    incident.service.call_as(token, "POST", "/v1/tokens", Some(&request)).expect(201);
    assert!(incident.resume("prod").ok().contains(&format!("token:leaver/{id} (1)")));
    incident.service.call_as(token, "GET", "/v1/whoami", None).expect(401);
}

#[test]
fn a_second_resumption_does_not_undo_what_was_mended_after_the_first() {
    let mut incident = Incident::begin();
    incident.service.cli(&["group", "create", "sre"]).ok();
    incident.snapshot();
    incident.service.cli(&["group", "remove", "sre"]).ok();
    incident.roll_back();
    incident.resume("prod").ok();
    incident.service.cli(&["group", "create", "sre"]).ok();
    incident.resume("prod").ok();
    incident.service.get("/v1/groups/sre").expect(200);
}

#[test]
fn a_node_of_a_lost_cluster_halts_it_and_a_replay_brings_it_back_whole() {
    let mut incident = Incident::begin();
    let (key, node) = (Key::numbered(5), Node::blank());
    let grant = json!({ "account": keyvouch_tests::user(), "public_key": key });
    incident.service.post("/v1/clusters", json!({ "name": "new" })).expect(201);
    incident.service.post("/v1/clusters/new/keys", grant).expect(201);
    node.enroll(&[&incident.service.url], &incident.service.join_token("new", json!({})), "n").ok();
    incident.roll_back();

    node.helper(&["sync"]).fails_with("cluster resume new");
    assert!(node.admits(&key));
    incident.resume("new").ok();
    node.sync();
    assert!(node.admits(&key));
}

#[test]
fn no_deadline_is_promised_for_a_node_that_may_hold_a_list_of_the_lost_history() {
    let mut incident = Incident::begin();
    incident.service.patch("/v1/clusters/prod", json!({ "max_offline": "300d" })).expect(200);
    incident.node.sync();
    incident.roll_back();
    incident.node.helper(&["sync"]).fails_with("rolled back");
    incident.service.cli(&["cluster", "resume", "prod", "--accept-loss"]).ok();
    let stops_by = |key| {
        let id = incident.service.revoke(&Key::numbered(key));
        incident.service.get(&format!("/v1/revocations/{id}")).expect(200)["pending"][0]["stops_by"]
            .clone()
    };
    assert!(stops_by(0).is_null());
    incident.node.sync();
    assert!(stops_by(1).is_string());
}

#[test]
fn following_the_trail_stops_at_a_rollback_and_leaves_an_export_that_replays() {
    let mut incident = Incident::begin();
    let (directory, mut follow) = (scratch(), incident.service.command());
    follow.args(["audit", "list", "--follow", "-o", "jsonl"]);
    let mut follower = Daemon::start(&mut follow, &directory.path().join("output"));
    let id = incident.revoke_key_1();
    eventually("the revocation is exported", || follower.log().contains(&id));
    incident.roll_back();
    incident.service.grant_numbered(2..3);
    incident.service.grant_numbered(3..4);

    eventually("it stops", || !follower.is_running());
    let output = follower.log();
    assert!(output.contains("the database was rolled back"), "{output}");
    let records: String =
        output.split_inclusive('\n').filter(|line| line.starts_with('{')).collect();
    fs::write(incident.path("export"), records).unwrap();
    incident.resume("prod").ok();
    incident.assert_key_1_alone_is_refused();
}

#[test]
fn a_missing_database_is_not_taken_for_a_first_start_nor_backed_up_over_a_good_one() {
    let mut incident = Incident::begin();
    let backup = incident.path("backup");
    incident.service.on_host(&["backup", &backup]).ok();
    incident.service.stop();
    fs::remove_file(incident.service.data_dir().join("keyvouch.db")).unwrap();
    incident
        .service
        .on_host(&["serve", "--listen", "127.0.0.1:0"])
        .fails_with("has been served before");
    // `restart` deletes the file that the error names, so the service starts empty.
    incident.service.restart();
    incident.service.on_host(&["backup", &backup]).fails_with("holds more history");
}

#[test]
fn a_backup_never_loses_the_root_key_silently() {
    let incident = Incident::begin();
    let (backup, root) =
        (incident.path("backup"), incident.service.data_dir().join("keys/root.key"));
    let old_root = fs::read(&root).unwrap();
    incident.service.on_host(&["rotate", "root", "--backup", &backup]).ok();
    fs::write(&root, old_root).unwrap();
    incident.service.on_host(&["backup", &backup]).fails_with("not the current root key");
    fs::remove_file(root).unwrap();
    incident.service.on_host(&["backup", &backup]).fails_with("holds a root key");
}

#[test]
fn two_rotations_from_the_same_keys_cannot_both_take_effect() {
    let mut incident = Incident::begin();
    incident.service.stop();
    let keyring = incident.service.data_dir().join("keys/keyring.json");
    let before = fs::read(&keyring).unwrap();
    incident.service.on_host(&["rotate", "tls", "--backup", &incident.path("first")]).ok();
    fs::write(&keyring, &before).unwrap();
    incident
        .service
        .on_host(&["rotate", "tls", "--backup", &incident.path("second")])
        .fails_with("nothing was rotated");
    assert_eq!(fs::read(keyring).unwrap(), before);
}

#[test]
fn a_replay_ends_a_removed_short_grant_and_distrusts_a_replaced_host_key() {
    let mut incident = Incident::begin();
    let (old, new, key) = (Key::ed25519(), Key::ed25519(), Key::numbered(7));
    let trust = |incident: &Incident, host_key: &Key| {
        incident.node.helper(&["host-keys", "--host-key", host_key.file()]);
        incident.service.cli(&[
            "node",
            "accept-host-keys",
            "prod",
            "web-1",
            &host_key.fingerprint(),
        ]);
        assert!(incident.service.cli(&["known-hosts", "prod"]).ok().contains(&host_key.line()));
    };
    trust(&incident, &old);
    let ask = json!({ "nodes": ["web-1"], "account": keyvouch_tests::user(), "public_key": key, "ttl": "1h" });
    let id =
        incident.service.post("/v1/short-grants", ask).expect(201)["routes"][0]["target"]["grant"]
            .clone();
    assert!(incident.node.admits(&key));
    incident.snapshot();
    incident
        .service
        .delete(&format!("/v1/clusters/prod/short-grants/{}", id.as_str().unwrap()))
        .expect(204);
    trust(&incident, &new);
    incident.roll_back();

    incident.resume("prod").ok();
    incident.node.sync();
    assert!(!incident.node.admits(&key));
    let known = incident.service.cli(&["known-hosts", "prod"]).ok();
    assert!(known.contains(&new.line()) && !known.contains(&old.line()), "{known}");
}
