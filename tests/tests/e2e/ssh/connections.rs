//! What ends a connection that a short grant let in, and what does not.

use std::fs;

use keyvouch_tests::{
    Daemon, Key, Node, Run, Service, Sshd, binary, eventually, root_or_skip, user,
};
use serde_json::json;

use super::fleet::*;

/// `web-1` with the session hook, and its agent and enforcer.
pub fn enforcing(service: &Service) -> (Host, [Daemon; 2]) {
    let node = Node::blank();
    let (helper, config) = (binary("keyvouch-helper"), node.config());
    let hook = format!(
        "session optional pam_exec.so {} --config {} hook\n",
        helper.display(),
        config.display()
    );
    fs::create_dir(node.path("pam.d")).unwrap();
    let permits = "auth required pam_permit.so\naccount required pam_permit.so\nsession required pam_permit.so\n";
    fs::write(node.path("pam.d/sshd"), hook + permits).unwrap();
    let sshd = Sshd::start_with(&node, "UsePAM yes", &[("KEYVOUCH_PAM_DIR", node.path("pam.d"))]);
    let host = Host { sshd, node }.enrolled(service, "web-1", json!({}));
    let daemons = ["agent", "enforce"].map(|daemon| host.node.start(daemon));
    (host, daemons)
}

/// Opens a session and waits for its grant to expire. Its key is `own`, or a fresh one.
fn outlasting(service: &Service, person: &Person, own: Option<&Key>) -> Running {
    let key = own.map(dash_i).unwrap_or_default();
    // On a slow machine, a brief grant may expire before the login.
    let open = |ttl| Running::try_session(person, &format!("web-1 --ttl {ttl} {key}"));
    let session = open("2s").or_else(|_| open("8s")).or_else(|_| open("40s")).unwrap();
    eventually("its grant has expired", || short_grants(service).is_empty());
    session
}

#[test]
fn revoking_a_person_ends_their_connection_after_its_grant_has_expired() {
    if !root_or_skip() {
        return;
    }
    let service = prod();
    let _web = enforcing(&service);
    let (ann, _) = Person::on_request(&service, "ann", "");
    let (mut hers, mut bystander) =
        (outlasting(&service, &ann, None), Running::session(&service, "web-1"));
    let key = fresh_key(&hers).fingerprint();

    let revoked = service.says("revoke --person ann -o json").json();
    hers.await_end();
    assert!(bystander.goes_on());
    assert!(audited(&service, "revocation.create").contains(&key));
    let receipt = format!("/v1/revocations/{}", revoked["id"].as_str().unwrap());
    eventually("the receipt counts it", || {
        service.get(&receipt).expect(200)["connections_ended"] == 1
    });
}

#[test]
fn revoking_the_sign_in_key_ends_its_connections_and_bans_no_other_key_of_the_person() {
    if !root_or_skip() {
        return;
    }
    let service = prod();
    let (web, _daemons) = enforcing(&service);
    let (ann, _) = Person::on_request(&service, "ann", "");
    let other = ann.another_key();
    let mut sessions = [outlasting(&service, &ann, Some(&other)), Running::session(&ann, "web-1")];

    let id = service.revoke(&ann.key.line());
    sessions.iter_mut().for_each(Running::await_end);
    let receipt = format!("/v1/revocations/{id}");
    eventually("the receipt counts them", || {
        service.get(&receipt).expect(200)["connections_ended"] == 2
    });
    assert!(!web.sshd.admits(&other));
    ann.says(&format!("login {}", dash_i(&other))).ok();
    assert!(Running::session(&ann, &format!("web-1 {}", dash_i(&other))).goes_on());
}

#[test]
fn under_ungranted_a_connection_outlives_its_expiry_but_not_its_on_request_grant() {
    if !root_or_skip() {
        return;
    }
    let service =
        Service::with_prod(json!({ "refresh_after": "0s", "end_connections": "ungranted" }));
    let (web, _daemons) = enforcing(&service);
    let (ann, grant) = Person::on_request(&service, "ann", "");
    let mut hers = outlasting(&service, &ann, None);
    // The end of a later connection shows that the enforcer has since checked hers.
    let key = Key::ed25519();
    let standing = service.grant(&key, json!({}));
    let mut witness =
        Running::until("ready", web.sshd.ssh(&key).arg("while echo ready; do sleep 0.2; done"));
    service.says(&format!("key remove prod {standing}")).ok();
    witness.await_end();
    assert!(hers.goes_on());

    service.says(&format!("grant remove prod {grant}")).ok();
    hers.await_end();
}

#[test]
fn banned_fresh_keys_rank_below_every_other_revocation_in_the_krl() {
    let service = prod();
    let web = Host::start(&service, "web-1", json!({}));
    let (ann, _) = Person::on_request(&service, "ann", "");
    let fresh = fresh_key(&Running::session(&ann, "web-1"));
    let is_in_krl = |key: &Key| {
        let mut query = std::process::Command::new("ssh-keygen");
        query
            .arg("-Qf")
            .arg(web.node.state("revoked.krl"))
            .arg(key.file())
            .run()
            .stdout
            .contains("REVOKED")
    };
    // With ann's own key, these fill the KRL.
    let add = |n| json!({ "account": user(), "public_key": Key::numbered(n), "person": "many" });
    let keys = Vec::from_iter((1..keylist::limits::KRL).map(add));
    service.post("/v1/clusters/prod/keys/batch", json!({ "keys": keys })).expect(201);
    let many = service.post("/v1/revocations", json!({ "person": "many" })).expect(201);

    let hers = service.says("revoke --person ann -o json").json();
    web.node.sync();
    assert!(is_in_krl(&ann.key) && !is_in_krl(&fresh));
    assert!(web.node.look_up(&user(), &fresh.line()).stderr.contains("revoked"));
    for revocation in [many, hers] {
        let receipt =
            service.get(&format!("/v1/revocations/{}", revocation["id"].as_str().unwrap()));
        assert_eq!(receipt.expect(200)["krl_not_covered"], json!([]));
    }
}
