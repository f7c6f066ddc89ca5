//! Holding back someone whom the provider refuses, or whose lease ends.

use keyvouch_tests::console::Visitor;
use keyvouch_tests::{Key, eventually, root_or_skip, user};
use serde_json::json;

use super::{Company, assert_has};
use crate::revocation::pam::PamNode;
use crate::scim::Scim;
use crate::support::credentials::fresh;
use crate::support::member::Member;
use crate::support::operations::node_of;
use crate::support::team::{Typist, text};

#[apply(on_both_engines!)]
fn disabling_the_account_ends_connections_and_refuses_the_next_until_they_sign_in_again() {
    let Some(company) = Company::watchful().filter(|_| root_or_skip()) else { return };
    let Company { service, provider } = &company;
    let (host, account) = (PamNode::start(service), user());
    let _daemons = (host.node.start("agent"), host.enforcer());
    let (ann, bystanders) = (Member::stranger(), company.hires("bob", json!({})));
    let [attributed, break_glass, throwaway] = [(); 3].map(|()| Key::ed25519());
    provider.account("ann", json!({}));
    company.logs_in(&ann, "ann", &format!("-i {}", ann.key.private.display()));
    service.does(&format!(
        "grant add prod --person ann@example.com --account {account}
         grant add prod --person bob@example.com --account {account}
         role add operator --person ann@example.com"
    ));
    service.grant(&attributed, json!({ "person": "ann@example.com" }));
    service.grant(&break_glass, json!({ "person": "ann@example.com", "break_glass": true }));
    let token = text(&ann.json("token create own --role operator")["token"]);
    let ask = json!({ "nodes": ["web-1"], "account": account, "fresh_key": fresh(&throwaway) });
    service.call_as(&token, "POST", "/v1/short-grants", Some(&ask)).expect(201);
    host.node.sync();
    let ending = [&ann.key, &attributed, &throwaway].map(|key| (key, host.connect(key, &account)));
    let staying = [&break_glass, &bystanders].map(|key| (key, host.connect(key, &account)));

    provider.disable(&["ann"]);
    for (key, mut connection) in ending {
        connection.await_end();
        assert!(!host.sshd.admits(key));
    }
    assert!(
        staying.iter().all(|(key, connection)| connection.opens_shells() && host.sshd.admits(key))
    );
    for key in [&ann.key, &attributed] {
        assert_has(&company.explains(key), &["held back", "has refused them"]);
    }
    eventually("only the break-glass key is a way in", || {
        let keys = service.lists("access --person ann@example.com", "fingerprint");
        !keys.is_empty() && keys.iter().all(|key| *key == break_glass.fingerprint())
    });
    assert_has(&service.lists("key list prod", "refused")[0], &["held back"]);
    assert_eq!(service.lists("revocation list", "id"), [""; 0]);
    assert!(!ann.is_signed_in());
    service.call_as(&token, "GET", "/v1/whoami", None).refused(401, "held back");
    ann.sign_in("").fails_with("login --sso");
    // Their key does not let them swap in another account.
    provider.account("private", json!({ "team": "none" }));
    assert_has(
        &company.logs_in(&ann, "private", &format!("-i {}", ann.key.private.display())),
        &["error"],
    );

    provider.account("ann", json!({}));
    company.await_round();
    assert!(!host.sshd.admits(&ann.key));
    company.signs_on("ann");
    assert!(
        host.sshd.admits(&ann.key)
            && host.sshd.admits(&attributed)
            && !host.sshd.admits(&throwaway)
    );
    service.call_as(&token, "GET", "/v1/whoami", None).expect(200);
}

#[test]
fn with_no_refresh_token_and_no_scim_a_lease_ends_and_a_key_cannot_renew_it() {
    let Some(company) = Company::new(json!({ "check_every": "1s", "lease": "1h" })) else { return };
    let Company { service, provider } = &company;
    let renewed = company.hires("cat", json!({}));
    provider.set(json!({ "givesRefreshTokens": false }));
    Scim::of(service).add_user(json!({ "userName": "bob@example.com", "externalId": "bob" }));
    let (ann, provisioned) = (Member::stranger(), company.hires("bob", json!({})));
    provider.account("ann", json!({}));
    let said = company.logs_in(&ann, "ann", &format!("-i {}", ann.key.private.display()));
    let end = text(&company.person("ann")["sign_in_by"]);
    assert_has(&said, &[&format!("again before {end}")]);
    assert_has(&ann.sign_in("").stderr, &[&format!("again before {end}")]);
    assert_eq!(ann.json("whoami")["sign_in_by"], end);
    Visitor::with_token(service, &ann.token())
        .get("/console/me")
        .says(200, &["will soon be held back"]);

    let node = node_of(service, "web-1");
    for name in ["ann", "bob", "cat"] {
        service.does(&format!("grant add prod --person {name}@example.com --account {}", user()));
    }
    service.does("sso set --lease 1s");
    eventually("the lease ends", || !node.admits(&ann.key.line()));
    assert_has(&company.explains(&ann.key), &["did not sign in at the identity provider in time"]);
    assert!(node.admits(&provisioned.line()) && node.admits(&renewed.line()));
    service.does("sso remove");
    assert!(!node.admits(&ann.key.line()));
    service.does("person unlink ann@example.com");
    assert!(node.admits(&ann.key.line()));
}

#[test]
fn a_connection_ends_although_the_leaver_was_taken_out_of_their_group_first() {
    let Some(company) = Company::watchful().filter(|_| root_or_skip()) else { return };
    let Company { service, provider } = &company;
    let (host, account) = (PamNode::start(service), user());
    let _daemons = (host.node.start("agent"), host.enforcer());
    service.does(&format!("group create sre\ngroup set sre --from-provider sre\ngrant add prod --group sre --account {account}"));
    let key = company.hires("ann", json!({ "groups": ["sre"] }));
    host.node.sync();
    let mut connection = host.connect(&key, &account);
    eventually("the login is reported", || service.lists("logins --open", "node").len() == 1);
    provider.account("ann", json!({ "groups": [] }));
    eventually("the next login is refused", || !host.node.admits(&key.line()));
    assert!(connection.opens_shells());
    provider.disable(&["ann"]);
    connection.await_end();
}
