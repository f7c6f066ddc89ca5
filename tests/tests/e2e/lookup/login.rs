//! Logins with the real `ssh` through a real sshd.

use keyvouch_tests::{Key, Node, Service, Sshd, eventually, user};
use serde_json::json;

use crate::support::scene::{KEYS, assert_refused, patient_node};

/// A node of `prod` with the label `role=web`, whose every lookup asks the service.
fn start() -> (Service, Node, Sshd) {
    let service = Service::with_prod(json!({ "refresh_after": "0s" }));
    let token = service.join_token("prod", json!({ "labels": { "role": "web" } }));
    let node = patient_node(&service.url, &token, "web-1");
    let sshd = Sshd::start(&node);
    (service, node, sshd)
}

#[test]
fn a_key_is_admitted_then_revoked_and_others_get_in_through_an_outage() {
    let (mut service, _node, sshd) = start();
    let (ann, bob) = (Key::ed25519(), Key::ed25519());
    assert!(!sshd.admits(&ann));

    service.grant(&ann, json!({}));
    service.grant(&bob, json!({}));
    assert!(sshd.admits(&ann));

    service.revoke(&ann.line());
    assert!(!sshd.admits(&ann));

    service.stop();
    assert!(sshd.admits(&bob));
    assert!(!sshd.admits(&ann));
}

#[test]
fn every_key_type_that_needs_no_hardware_logs_in() {
    let (service, _node, sshd) = start();
    for (kind, bits) in [("ecdsa", "256"), ("ecdsa", "384"), ("ecdsa", "521"), ("rsa", "2048")] {
        let key = Key::generate(&["-t", kind, "-b", bits]);
        service.grant(&key, json!({}));
        assert!(sshd.admits(&key), "{kind} {bits}");
    }
}

#[test]
fn a_short_rsa_key_works_only_while_the_cluster_allows_it() {
    let (service, _node, sshd) = start();
    let key = Key::generate(&["-t", "rsa", "-b", "1024"]);
    let grant = json!({ "account": user(), "public_key": key.line() });
    service.post(KEYS, grant.clone()).refused(422, "min_rsa_bits");

    service.patch("/v1/clusters/prod", json!({ "min_rsa_bits": 1024 })).expect(200);
    service.post(KEYS, grant).expect(201);
    assert!(sshd.admits(&key));

    service.patch("/v1/clusters/prod", json!({ "min_rsa_bits": 2048 })).expect(200);
    assert!(!sshd.admits(&key));
}

#[test]
fn a_certificate_logs_in_until_its_key_or_its_ca_is_revoked() {
    let (service, node, sshd) = start();
    let [ca, ann, bob, guest] = [(); 4].map(|()| Key::ed25519());
    let [anns, bobs] = [&ann, &bob].map(|key| key.certify(&ca, &user()));
    guest.certify(&ca, "someone-else");
    service.grant(&ca, json!({ "options": "cert-authority" }));
    assert!(sshd.admits(&ann));
    assert!(!sshd.admits(&guest));
    assert!(!sshd.admits(&ca), "the CA's own key is no login key");

    // The KRL alone would make sshd refuse, so also run the helper directly.
    service.revoke(&ann.line());
    assert_refused(&node.look_up(&user(), &anns), "the key is revoked");
    assert!(!sshd.admits(&ann));
    assert!(sshd.admits(&bob));

    service.revoke(&ca.line());
    assert_refused(&node.look_up(&user(), &bobs), "is revoked");
    assert!(!sshd.admits(&bob));
}

#[test]
fn a_plain_grant_does_not_make_its_key_a_ca() {
    let (service, node, sshd) = start();
    let (ann, friend) = (Key::ed25519(), Key::ed25519());
    service.grant(&ann, json!({}));
    let certificate = friend.certify(&ann, &user());
    assert_refused(&node.look_up(&user(), &certificate), "lacks `cert-authority`");
    assert!(!sshd.admits(&friend));
}

#[test]
fn the_oldest_grants_forced_command_replaces_what_the_client_asks_for() {
    let (service, _node, sshd) = start();
    let key = Key::ed25519();
    let options = r#"restrict,command="echo \"forced, # not\" $SSH_ORIGINAL_COMMAND""#;
    service.grant(&key, json!({ "options": options }));
    service.grant(&key, json!({}));
    assert_eq!(sshd.run(&key, "id").ok(), "forced, # not id\n");
}

#[test]
fn from_admits_only_the_named_sources() {
    let (service, _node, sshd) = start();
    let key = Key::ed25519();
    service.grant(&key, json!({ "options": r#"from="192.0.2.0/24,!127.0.0.1""# }));
    assert!(!sshd.admits(&key));
    service.grant(&key, json!({ "options": r#"from="192.0.2.7,127.0.0.0/8""# }));
    assert!(sshd.admits(&key));
}

#[test]
fn a_selector_follows_the_nodes_name_and_labels() {
    let (service, _node, sshd) = start();
    let (web, db) = (Key::ed25519(), Key::ed25519());
    service.grant(&web, json!({ "nodes": "name=web-1,role!=db", "force": true }));
    service.grant(&db, json!({ "nodes": "role=db" }));
    assert_eq!((sshd.admits(&web), sshd.admits(&db)), (true, false));

    service
        .patch("/v1/clusters/prod/nodes/web-1", json!({ "labels": { "role": "db" } }))
        .expect(200);
    assert_eq!((sshd.admits(&web), sshd.admits(&db)), (false, true));
}

#[test]
fn a_grant_expires_on_time_while_the_service_is_down() {
    let (mut service, node, sshd) = start();
    let (brief, lasting) = (Key::ed25519(), Key::ed25519());
    service.grant(&brief, json!({ "ttl": "2s" }));
    service.grant(&lasting, json!({ "ttl": "1h" }));
    node.sync();
    service.stop();
    eventually("the grant expires", || {
        node.look_up(&user(), &brief.line()).stderr.contains("expired at")
    });
    assert!(!sshd.admits(&brief));
    assert!(sshd.admits(&lasting));
}

#[test]
fn grants_and_revocations_of_one_cluster_do_nothing_in_another() {
    let (service, _node, sshd) = start();
    service.post("/v1/clusters", json!({ "name": "test" })).expect(201);
    let key = Key::ed25519();
    service
        .post("/v1/clusters/test/keys", json!({ "account": user(), "public_key": key.line() }))
        .expect(201);
    assert!(!sshd.admits(&key));

    service.grant(&key, json!({}));
    service.post("/v1/clusters/test/revocations", json!({ "public_key": key.line() })).expect(201);
    assert!(sshd.admits(&key));
}

#[test]
fn a_security_key_logs_in_with_real_signatures_and_sshd_enforces_its_options() {
    let Some(provider) = keyvouch_tests::openssh_or_skip("sk-dummy") else { return };
    let provider = provider.to_str().unwrap();
    let (service, _node, sshd) = start();
    let admits = |key: &Key| {
        let mut ssh = std::process::Command::new("ssh");
        ssh.args(["-o", &format!("SecurityKeyProvider={provider}")]);
        let ran = keyvouch_tests::Run::run(ssh.args(sshd.ssh(key).get_args()).arg("true"));
        ran.succeeded() || ran.fails_with("Permission denied").succeeded()
    };
    for kind in ["ecdsa-sk", "ed25519-sk"] {
        let untouched = Key::generate(&["-t", kind, "-w", provider, "-O", "no-touch-required"]);
        let key = Key::generate(&["-t", kind, "-w", provider]);
        service.grant(&key, json!({}));
        let grant = service.grant(&untouched, json!({}));
        assert!(admits(&key) && !admits(&untouched), "{kind}");
        service.delete(&format!("/v1/clusters/prod/keys/{grant}")).expect(204);
        service.grant(&untouched, json!({ "options": "no-touch-required" }));
        assert!(admits(&untouched), "{kind}");
        service.revoke(&key.line());
        assert!(!admits(&key), "{kind}");
    }
}
