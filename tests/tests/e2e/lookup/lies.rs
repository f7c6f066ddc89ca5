//! A service that passes TLS but sends forged replies, and one that really changes keys or format.

use std::fs;

use ed25519_dalek::SigningKey;
use keylist::protocol::PageBytes;
use keylist::trust::{Root, Signer};
use keyvouch_tests::{Key, Node, Relay, Service, user};
use serde_json::{Value, json};

use crate::support::keyring::Keyring;
use crate::support::scene::{Scene, credential};

/// The node admits key 0, and would admit key 1 if it accepted the next reply.
fn scene() -> (Scene, Keyring) {
    let scene = Scene::always_asking();
    scene.grant(1, json!({}));
    let keyring = Keyring::of(&scene.service);
    (scene, keyring)
}

fn sign_with(scene: &Scene, keyring: Keyring, edit: fn(&mut Value)) {
    scene.relay.on("sync", move |call| call.edited(|reply| keyring.sign_again(reply, edit)));
}

#[track_caller]
fn assert_not_believed(scene: &Scene, reason: &str) {
    let before = scene.lasting_state();
    scene.forget_failure();
    scene.refuses(1, reason);
    scene.node.helper(&["sync"]).fails_with(reason);
    assert!(scene.admits(0));
    assert_eq!(scene.lasting_state(), before);
}

fn stranger() -> SigningKey {
    SigningKey::from_bytes(&[7; 32])
}

/// The keyring with another signing key, which `root` certifies.
fn with_signer(keyring: &Keyring, root: &SigningKey, root_version: u64, serial: u64) -> Keyring {
    let certificate = Signer { root_version, serial, key: (&stranger()).into() }.sign(root);
    Keyring { signing: stranger(), certificate, ..keyring.clone() }
}

#[test]
fn a_head_from_the_wrong_signer_is_not_believed() {
    let (scene, real) = scene();
    for (keyring, reason) in [
        (Keyring { signing: stranger(), ..real.clone() }, "the head is not signed by"),
        (with_signer(&real, &stranger(), 1, 2), "the signing key is not signed by"),
        (with_signer(&real, &real.signing, 1, 2), "the signing key is not signed by"),
        (with_signer(&real, &stranger(), 2, 2), "root version 2, which this node does not know"),
    ] {
        sign_with(&scene, keyring, |_| {});
        assert_not_believed(&scene, reason);
    }
}

#[test]
fn a_root_statement_that_the_root_did_not_sign_is_not_believed() {
    let (scene, real) = scene();
    let root = Root { version: 2, key: (&stranger()).into(), tls: Vec::new(), urls: Vec::new() };
    let (statement, keyring) = (root.sign(&real.signing), with_signer(&real, &stranger(), 2, 1));
    scene.relay.on("sync", move |call| {
        call.edited(|reply| {
            keyring.sign_again(reply, |_| {});
            reply["chain"] = json!([statement]);
        })
    });
    assert_not_believed(&scene, "the root statement is not signed by");
}

#[test]
fn another_nodes_head_is_not_believed() {
    let (scene, _) = scene();
    let other = credential(&Node::enrolled(&scene.service, "web-2"));
    scene.relay.on("sync", move |call| {
        let mut call = call.clone();
        call.bearer = Some(other.clone());
        call.pass_on()
    });
    assert_not_believed(&scene, "signed for another node");
}

#[test]
fn a_replayed_head_is_not_believed() {
    let scene = Scene::always_asking();
    scene.grant(1, json!({}));
    scene.node.sync();
    let (_, recorded) = scene.relay.take_record().remove(0);
    scene.service.revoke(&Key::numbered(1));
    scene.node.sync();
    scene.relay.on("sync", move |_| recorded.clone());
    assert_not_believed(&scene, "it is a replay");
}

#[test]
fn an_older_head_is_not_believed_even_after_the_cache_is_deleted() {
    let (scene, keyring) = scene();
    sign_with(&scene, keyring, |head| head["generation"]["counter"] = 0.into());
    assert_not_believed(&scene, "the head is older");
    fs::remove_dir_all(scene.node.state("cache")).unwrap();
    scene.refuses(1, "the head is older");
}

#[test]
fn a_superseded_signing_key_is_not_believed_whatever_its_generation() {
    let scene = Scene::always_asking();
    let old = Keyring::of(&scene.service);
    sign_with(&scene, with_signer(&old, &old.root, 1, 2), |_| {});
    scene.node.sync();
    scene.grant(1, json!({}));
    sign_with(&scene, old, |head| head["generation"]["epoch"] = (1_u64 << 40).into());
    assert_not_believed(&scene, "the head is older");
}

#[test]
fn a_missing_or_swapped_page_never_reads_as_not_revoked() {
    let scene = Scene::always_asking();
    let (ca, holder) = (Key::ed25519(), Key::ed25519());
    let certificate = holder.certify(&ca, &user());
    scene.service.grant(&ca, json!({ "options": "cert-authority" }));
    scene.service.revoke(&holder.line());

    let fingerprint = holder.line().parse::<keylist::PublicKey>().unwrap().fingerprint();
    let names_holder = move |page: &Value| {
        let page: PageBytes = page.as_str().unwrap().parse().unwrap();
        page.0.windows(32).any(|window| window == fingerprint.0)
    };
    let empty = json!(PageBytes(keylist::list::empty_page()));
    for swap in [None, Some(empty)] {
        scene.relay.on_all(move |call| {
            call.edited(|reply| {
                let pages = reply["pages"].as_array_mut().unwrap();
                pages.retain(|page| !names_holder(page));
                pages.extend(swap.clone());
            })
        });
        scene.forget_failure();
        assert!(!scene.node.admits(&certificate));
        scene.node.helper(&["sync"]).fails_with("a page of its list is missing or wrong");
        assert!(scene.admits(0));
    }
}

#[test]
fn an_unknown_format_keeps_the_cache_and_says_to_upgrade() {
    let (scene, keyring) = scene();
    sign_with(&scene, keyring, |head| *head = json!({ "format": 2, "all": "different" }));
    assert_not_believed(&scene, "format 2, which this helper does not read; upgrade");

    scene.relay.on("sync", |call| {
        let mut call = call.clone();
        call.body["formats"] = json!([0]);
        call.pass_on()
    });
    assert_not_believed(&scene, "this service writes format 1; upgrade");
}

#[test]
fn fields_that_a_later_version_adds_are_ignored_on_both_sides() {
    let (scene, keyring) = scene();
    scene.relay.on("sync", move |call| {
        let mut call = call.clone();
        (call.body["later"], call.body["formats"]) = (true.into(), json!([2, 1]));
        call.edited(|reply| {
            reply["later"] = true.into();
            keyring.sign_again(reply, |head| {
                (head["later"], head["settings"]["later"]) = (true.into(), true.into());
            });
        })
    });
    assert!(scene.admits(1));
}

#[test]
fn a_node_follows_the_chain_to_a_new_root_and_tls_authority_and_drops_the_old_ones() {
    let (mut scene, old) = scene();
    scene.node.set("urls", vec![scene.service.url.clone()]);
    let config = fs::read(scene.node.config()).unwrap();

    // Take the new keys from another service.
    let new = Keyring::of(&Service::start(&[]));
    let root =
        Root { version: 2, ..serde_json::from_value(new.saved["first_root"].clone()).unwrap() };
    let signer = Signer { root_version: 2, serial: 1, key: (&new.signing).into() };
    let mut saved = new.saved.clone();
    saved["first_root"] = old.saved["first_root"].clone();
    (saved["chain"], saved["signer"]) =
        (json!([root.sign(&old.root)]), json!(signer.sign(&new.root)));
    fs::write(scene.service.data_dir().join("keys/keyring.json"), saved.to_string()).unwrap();
    scene.service.restart();
    assert!(scene.admits(1));
    assert_eq!(fs::read(scene.node.config()).unwrap(), config, "the pin never changes");

    scene.node.set("urls", vec![scene.relay.url.clone()]);
    scene.node.helper(&["sync"]).fails_with("not from the pinned authority");
    assert!(scene.admits(1), "the cache is read under the new root");
    fs::remove_dir_all(scene.node.state("cache")).unwrap();
    scene.node.helper(&["sync"]).fails_with("not from the pinned authority");
}

#[test]
fn a_server_of_another_authority_never_sees_the_nodes_credential() {
    let (scene, _) = scene();
    let stranger = Relay::start(&scene.service);
    scene.node.set("urls", vec![stranger.url.clone()]);
    assert_not_believed(&scene, "not from the pinned authority");
    let record = stranger.take_record();
    assert!(!record.is_empty() && record.iter().all(|(call, _)| call.bearer.is_none()));
}
