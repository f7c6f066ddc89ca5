//! Which person an account is, and which groups they are in.

use keyvouch_tests::{Key, eventually, user};
use serde_json::json;

use super::{Company, assert_has};
use crate::scim::Scim;
use crate::support::member::Member;
use crate::support::operations::{metric, node_of};
use crate::support::team::{Typist, text};

#[apply(on_both_engines!)]
fn a_stranger_becomes_a_person_only_by_a_rule_or_through_scim_and_has_no_rights() {
    let allow = json!({ "team": ["eng"], "email": ["ann@example.com", "bob@example.com", "root@example.com"] });
    let Some(company) =
        Company::new(json!({ "allow": allow, "login_claim": "preferred_username" }))
    else {
        return;
    };
    let Company { service, provider } = &company;
    service.does("group create admins\nrole add admin --group admins");
    provider.account("ann", json!({ "groups": ["admins"] }));
    provider.account("bob", json!({ "email_verified": false }));
    provider.account("cat", json!({}));
    provider.account("root", json!({}));
    company.signs_on("ann").get("/console/people").says(403, &["viewer"]);
    let ann = company.person("ann");
    assert_eq!(
        (&ann["login"], &ann["source"], &ann["groups"]),
        (&json!("ann"), &json!("sso"), &json!([]))
    );
    provider.sign_on(service, "bob").says(403, &["no rule allows it", "--subject bob"]);
    provider.sign_on(service, "root").says(403, &["makes root@example.com root"]);

    // SCIM's record is matched by its externalId, never by its name.
    let scim = Scim::of(service);
    let cat = scim.add_user(json!({ "userName": "cat@example.com" }));
    provider.sign_on(service, "cat").says(403, &["no rule allows it"]);
    scim.patch(&cat, json!([{ "op": "add", "path": "externalId", "value": "0b1d" }])).expect(200);
    provider.set(json!({ "forgery": { "claims": { "oid": "0b1d" } } }));
    company.signs_on("cat");
    assert_eq!(company.person("cat")["login"], "cat");
    provider.sign_on(service, "bob").says(403, &["linked to another account"]);
    provider.set(json!({ "forgery": null }));

    // The account counts, whatever its address becomes.
    provider.account("ann", json!({ "email": "cat@example.com" }));
    company.signs_on("ann").get("/console/me").says(200, &["ann@example.com"]);
    service.does("person suspend ann@example.com");
    provider.sign_on(service, "ann").says(403, &["is suspended"]);
    service.does("person remove ann@example.com");
    provider.account("ann", json!({}));
    provider.sign_on(service, "ann").says(403, &["was removed"]);
    service.does("person add ann@example.com\nperson link ann@example.com --subject ann");
    company.signs_on("ann");
}

#[apply(on_postgres!)]
fn an_existing_person_is_linked_only_by_their_key_or_an_admin() {
    let Some(company) = Company::new(json!({})) else { return };
    let Company { service, provider } = &company;
    let ann = Member::join(service, "ann@example.com");
    let spare = ann.add_key();
    provider.account("ann", json!({}));
    provider.account("eve", json!({ "email": "ANN@example.com" }));
    provider.account("fay", json!({ "email": null, "preferred_username": "ubuntu" }));
    for account in ["ann", "eve"] {
        provider.sign_on(service, account).says(403, &["a name alone links nobody"]);
    }
    company.signs_on("fay");
    assert_eq!(service.json("person show ubuntu")["login"], json!(null));

    let with = |key: &Key| format!("-i {}", key.private.display());
    provider.account("private", json!({ "team": "none" }));
    assert_has(&company.logs_in(&ann, "private", &with(&ann.key)), &["use your work account"]);
    assert_has(&company.logs_in(&ann, "ann", &with(&ann.key)), &["Signed in as ann@example.com"]);
    assert_has(&company.logs_in(&ann, "eve", &with(&ann.key)), &["linked to another account"]);
    assert_has(&company.logs_in(&ann, "fay", &with(&ann.key)), &["linked to ubuntu"]);
    service.types("person link ann@example.com --subject fay").fails_with("linked to ubuntu");

    // Whoever made the link may have stolen the key.
    let planted = ann.add_key();
    let revoked = service.json(&format!("revoke {}", ann.key.file()));
    assert_has(&revoked["made"].to_string(), &[&planted.fingerprint()]);
    assert_has(&revoked["warnings"].to_string(), &["that sign-on has stopped"]);
    assert!(!ann.is_signed_in());
    provider.sign_on(service, "ann").says(403, &["is revoked"]);
    assert_has(&company.logs_in(&ann, "eve", &with(&spare)), &["Signed in as"]);
    let new = Key::ed25519();
    assert_has(&company.logs_in(&ann, "eve", &with(&new)), &["Registered", &new.fingerprint()]);
}

#[apply(on_both_engines!)]
fn the_providers_claim_decides_a_group_and_an_unknown_claim_changes_nothing() {
    let Some(company) = Company::watchful() else { return };
    let Company { service, provider } = &company;
    let node = node_of(service, "web-1");
    let key = company.hires("ann", json!({ "groups": ["On call", "other"] }));
    service.does(&format!("person add bob\ngroup create sre\ngroup add-member sre bob\ngrant add prod --group sre --account {}", user()));
    let set = service.cli(&["group", "set", "sre", "--from-provider", "On call"]);
    assert_has(&set.stderr, &["have left it: bob"]);
    assert!(node.admits(&key.line()));
    assert_has(&text(&service.json("access")["left_out"]), &["have yet to register a key"]);
    for line in [
        "group add-member sre bob",
        "group remove-member sre ann@example.com",
        "person invite cat --group sre",
    ] {
        service.types(line).fails_with("the identity provider decides");
    }

    provider.account("ann", json!({ "hasgroups": true }));
    eventually("that is shown", || metric(service, "sso_groups_unknown") == Some(1.0));
    assert!(node.admits(&key.line()));
    for (claims, is_member) in [
        (json!({ "groups": ["other"] }), false),
        (json!({ "groups": "On call" }), true),
        (json!({}), false),
    ] {
        provider.account("ann", claims);
        eventually("the claim is followed", || node.admits(&key.line()) == is_member);
    }
    provider.account("ann", json!({ "groups": ["On call"] }));
    company.signs_on("ann");
    service.does("person unlink ann@example.com");
    assert!(!node.admits(&key.line()));
    service.does("group set sre --local\ngroup add-member sre ann@example.com");
    assert!(node.admits(&key.line()));
}

#[apply(on_postgres!)]
fn scim_neither_doubles_an_account_nor_takes_a_persons_access_nor_brings_one_back() {
    let Some(company) = Company::new(json!({})) else { return };
    let Company { service, provider } = &company;
    let scim = Scim::of(service);
    ["ann", "bob", "cat", "eve"].iter().for_each(|name| provider.account(name, json!({})));
    provider.set(json!({ "forgery": { "claims": { "oid": "0b1d" } } }));
    company.signs_on("ann");
    provider.set(json!({ "forgery": null }));
    for id in ["ann", "0b1d"] {
        scim.call("POST", "Users", json!({ "userName": "twin", "externalId": id }))
            .refused(409, "ann@example.com exists");
    }
    service
        .types("person link ann@example.com --scim ann")
        .fails_with("signs on with the account `ann`");

    service.does("person add boss\nrole add admin --person boss\nperson link boss --scim boss");
    let boss = format!("Users/{}", text(&scim.get("Users")["Resources"][0]["id"]));
    scim.call("PUT", &boss, json!({ "userName": "boss", "externalId": "eve" })).expect(200);
    provider.sign_on(service, "eve").says(403, &["had access before"]);

    let bob = scim.add_user(json!({ "userName": "b", "externalId": "bob" }));
    company.signs_on("bob");
    scim.call("DELETE", &bob, json!(null)).expect(204);
    let again = scim.add_user(json!({ "userName": "b", "externalId": "bob" }));
    company.signs_on("bob");
    scim.call("DELETE", &again, json!(null)).expect(204);
    scim.add_user(json!({ "userName": "b", "externalId": "another" }));
    scim.add_user(json!({ "userName": "c", "externalId": "cat" }));
    service.does("person remove c");
    for account in ["bob", "cat"] {
        provider.sign_on(service, account).says(403, &["was removed"]);
    }
}
