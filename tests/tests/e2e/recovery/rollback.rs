//! Restoring the database from a snapshot must not make revoked keys work again.

use std::fs;

use keyvouch_tests::{Key, Node};
use serde_json::json;

use crate::support::keyring::Keyring;
use crate::support::scene::Scene;

/// Key 1 is revoked and the node has synced; then the database rolls back to before the revocation.
fn rolled_back() -> (Scene, Node) {
    let mut scene = Scene::always_asking();
    scene.grant(1, json!({}));
    let behind = Node::enrolled(&scene.service, "web-2");
    let database = scene.service.data_dir().join("keyvouch.db");
    scene.service.stop();
    let snapshot = fs::read(&database).unwrap();
    scene.service.restart();
    scene.service.revoke(&Key::numbered(1));
    scene.node.sync();
    scene.service.stop();
    fs::write(&database, snapshot).unwrap();
    scene.service.restart();
    (scene, behind)
}

#[test]
fn a_rollback_halts_the_cluster_until_an_operator_accepts_the_loss() {
    let (mut scene, behind) = rolled_back();
    scene.refuses(1, "the key is revoked");
    assert!(scene.admits(0));
    scene.service.restart();
    behind.helper(&["sync"]).fails_with("keyvouch cluster resume prod");
    assert!(scene.service.cli(&["cluster", "list"]).ok().contains("HALTED"));

    scene.service.cli(&["cluster", "resume", "prod"]).fails_with("--accept-loss");
    let again = json!({ "public_key": Key::numbered(1) });
    scene.service.post("/v1/revocations", again).refused(503, "this is stored");
    scene.grant(2, json!({}));
    scene.service.cli(&["cluster", "resume", "prod", "--accept-loss"]).ok();
    for node in [&scene.node, &behind] {
        node.sync();
        assert_eq!([1, 2].map(|number| node.admits(&Key::numbered(number))), [false, true]);
    }
    scene.service.cli(&["cluster", "resume", "prod", "--accept-loss"]).fails_with("not halted");
}

#[test]
fn a_rollback_is_noticed_after_new_writes_have_passed_the_nodes_counter_and_its_cache_is_gone() {
    let (scene, _) = rolled_back();
    for number in 2..5 {
        scene.grant(number, json!({}));
    }
    fs::remove_dir_all(scene.node.state("cache")).unwrap();
    scene.refuses(1, "the database was rolled back");
}

#[test]
fn a_node_cannot_halt_its_cluster_with_a_head_of_its_own_making() {
    let scene = Scene::always_asking();
    let signing = ed25519_dalek::SigningKey::from_bytes(&[7; 32]);
    let forger = Keyring { signing, ..Keyring::of(&scene.service) };
    scene.relay.on("sync", move |call| {
        let mut call = call.clone();
        forger.sign_again(&mut call.body["last_head"], |head| {
            head["generation"]["counter"] = 99.into();
            head["record"]["seq"] = 99.into();
        });
        call.pass_on()
    });
    scene.node.sync();
    assert!(scene.service.get("/v1/clusters/prod").expect(200)["halted_at"].is_null());
}
