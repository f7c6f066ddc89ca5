use keyvouch_tests::{Key, Service, eventually, root_or_skip, user};
use serde_json::{Value, json};

use super::Scim;
use crate::revocation::pam::PamNode;
use crate::support::member::Member;
use crate::support::operations::{Safe, always_asking, node_of};
use crate::support::team::{Typist, checkpoint, text};

/// Registers a new key on the person, and lets it in.
fn give_access(service: &Service, name: &str) -> Key {
    let key = Key::ed25519();
    service.does(&format!(
        "person key add --person {name} {}\ngrant add prod --person {name} --account {}",
        key.file(),
        user()
    ));
    key
}

#[test]
fn deactivating_a_user_ends_their_connection_with_a_receipt() {
    if !root_or_skip() {
        return;
    }
    let service = Service::with_prod(json!({}));
    let (scim, host) = (Scim::of(&service), PamNode::start(&service));
    let _daemons = (host.node.start("agent"), host.enforcer());
    let ann = scim.add_user(json!({ "userName": "ann" }));
    let key = give_access(&service, "ann");
    host.node.sync();
    let mut connection = host.connect(&key, &user());
    scim.set_active(&ann, false);
    connection.await_end();
    assert!(!host.sshd.admits(&key));
    let receipt = format!("/v1/revocations/{}", service.lists("revocation list", "id")[0]);
    eventually("the receipt is complete", || {
        service.get(&receipt).expect(200)["standing"] == "complete"
    });
}

#[apply(on_both_engines!)]
fn every_way_in_which_providers_deactivate_a_user_suspends_them() {
    let service = Service::with_prod(always_asking());
    let (scim, node) = (Scim::of(&service), node_of(&service, "web-1"));
    let ann =
        scim.add_user(json!({ "userName": "ann", "password": "made-up-by-okta", "groups": [] }));
    let key = give_access(&service, "ann").line();
    service.does("person add taken");
    let patch = |operation| ("PATCH", json!({ "Operations": [operation] }));
    for (method, body) in [
        (
            "PUT",
            json!({ "userName": "ann", "active": false, "id": "other", "meta": {}, "groups": [] }),
        ),
        ("PUT", json!({ "USERNAME": "ann", "Active": "FALSE" })),
        patch(json!({ "op": "replace", "value": { "active": false } })),
        patch(json!({ "op": "Replace", "path": "active", "value": "False" })),
        patch(
            json!({ "op": "Add", "path": "active", "value": [{ "$ref": null, "value": "False" }] }),
        ),
        patch(
            json!({ "op": "replace", "path": "urn:ietf:params:scim:schemas:core:2.0:User:active", "value": false }),
        ),
        patch(
            json!({ "op": "replace", "value": { "urn:ietf:params:scim:schemas:core:2.0:User": { "active": false } } }),
        ),
        ("PUT", json!({ "userName": "taken", "active": false })),
        (
            "PATCH",
            json!({ "operations": [{ "OP": "replace", "path": "", "Value": { "active": false } }] }),
        ),
    ] {
        assert!(node.admits(&key));
        assert_eq!(scim.call(method, &ann, body.clone()).expect(200)["active"], false, "{body}");
        // Saying nothing about `active` changes nothing.
        scim.call("PUT", &ann, json!({ "userName": "ann" })).expect(200);
        assert!(!node.admits(&key), "{body}");
        assert_eq!(scim.set_active(&ann, true)["active"], true);
    }
    assert!(!Safe::with_backup_of(&service).read("backup").contains("made-up-by-okta"));

    scim.call("DELETE", &ann, Value::Null).expect(204);
    scim.call("GET", &ann, Value::Null).expect(404);
    assert!(!node.admits(&key));
    // Another Ann inherits nothing.
    scim.add_user(json!({ "userName": "ann" }));
    assert!(!node.admits(&key));
    assert_eq!(
        (&service.json("person show ann")["keys"], service.lists("grant list prod", "id").len()),
        (&json!([]), 0)
    );
}

#[test]
fn scim_ends_only_its_own_suspension() {
    let service = Service::start(&[]);
    let scim = Scim::of(&service);
    let [ann, bob, cat] =
        ["ann", "bob", "cat"].map(|name| scim.add_user(json!({ "userName": name })));
    service.does("person suspend ann");
    for path in [&ann, &bob, &cat] {
        scim.set_active(path, false);
    }
    service.does("person suspend bob\nrevoke --person cat");
    service.types("person resume ann").fails_with("has deactivated ann too");
    for (path, name) in [(&ann, "ann"), (&bob, "bob"), (&cat, "cat")] {
        assert_eq!(scim.set_active(path, true)["active"], false);
        scim.call("DELETE", path, Value::Null).expect(204);
        scim.call("POST", "Users", json!({ "userName": name })).expect(409);
        assert!(service.json(&format!("person show {name}"))["suspended_at"].is_string());
    }
    service.does("person resume ann --force");
}

#[apply(on_both_engines!)]
fn people_that_scim_does_not_own_are_out_of_its_reach_until_an_admin_hands_them_over() {
    let service = Service::start(&[]);
    let scim = Scim::of(&service);
    service.does("person add ann\nperson add bob@example.com --login bob");
    let cat = scim.add_user(json!({ "userName": "cat" }));
    for name in ["ann", "ANN", "bob", "Cat"] {
        assert_eq!(
            scim.call("POST", "Users", json!({ "userName": name })).expect(409)["scimType"],
            "uniqueness"
        );
    }
    scim.call("POST", "Users", json!({ "userName": "root" })).expect(400);
    scim.call("PUT", &cat, json!({ "userName": "Ann" })).expect(409);
    scim.call("DELETE", "Users/ann", Value::Null).expect(404);
    assert_eq!(scim.count("Users", r#"userName eq "ann""#), 0);

    service.does("person link ann --scim ann@example.com");
    assert_eq!(scim.count("Users", r#"USERNAME EQ "Ann@example.com""#), 1);
    assert_eq!(scim.get("/Users"), scim.get("Users/"));
    let page = scim.get("Users?startIndex=2&count=5");
    assert_eq!(
        (&page["totalResults"], &page["Resources"][0]["userName"]),
        (&json!(2), &json!("cat"))
    );
    service.does("person unlink cat");
    scim.call("DELETE", &cat, Value::Null).expect(404);
}

#[apply(on_both_engines!)]
fn a_renamed_person_keeps_all_that_is_theirs_and_every_ban() {
    let service = Service::with_prod(always_asking());
    let (scim, node) = (Scim::of(&service), node_of(&service, "web-1"));
    let maiden = Member::join(&service, "maiden");
    service.does(&format!(
        "cluster create test\nperson set maiden --login own --expires-at 2095-01-01T00:00:00Z
         role add admin --person maiden\nperson link maiden --scim maiden\ngroup create sre
         grant add prod --group sre --account {}\nrevoke --person maiden --cluster test",
        user()
    ));
    maiden.does(&format!(
        "group add-member sre maiden\ngrant add prod --person maiden --account a\njoin-token create prod
         person invite bob\nrole add viewer --person bob\nkey add prod --account b {}",
        maiden.key.file()
    ));
    let token = text(&maiden.json("token create own --role viewer")["token"]);
    let before = service.json("person show maiden").to_string();
    let path = format!("Users/{}", text(&scim.get("Users")["Resources"][0]["id"]));
    scim.patch(&path, json!([{ "op": "Replace", "path": "userName", "value": "married" }]))
        .expect(200);

    assert_eq!(
        service.json("person show married").to_string(),
        before.replace("\"maiden\"", "\"married\"")
    );
    assert_eq!(maiden.json("whoami")["banned_in"], json!(["test"]));
    assert!(node.admits(&maiden.key.line()));
    let backup = Safe::with_backup_of(&service).read("backup");
    let mut tables = backup.lines().filter(|line| !line.contains("\"table\":\"spellings\""));
    assert_eq!(
        tables.find(|line| line.contains(",\"maiden\"") || line.contains("[\"maiden\"")),
        None
    );
    scim.set_active(&path, false);
    assert!(!node.admits(&maiden.key.line()));
    service.call_as(&token, "GET", "/v1/whoami", None).expect(401);
}

#[test]
fn a_patch_is_carried_out_whole_or_refused_whole() {
    const ENTERPRISE: &str = "urn:ietf:params:scim:schemas:extension:enterprise:2.0:User";
    let service = Service::start(&[]);
    let scim = Scim::of(&service);
    let ann = scim.add_user(
        json!({ "userName": "ann", "name": { "givenName": "A", "familyName": "B" }, "title": "x" }),
    );
    let operations = json!([
        { "op": "Add", "path": "emails[type eq \"work\"].value", "value": "a@example.com" },
        { "op": "Replace", "path": "emails[type eq \"work\"].value", "value": "b@example.com" },
        { "op": "Replace", "path": format!("{ENTERPRISE}:department"), "value": "ops" },
        { "op": "replace", "value": { "name.familyname": "C", "externalId": "e1" } },
        { "op": "Remove", "path": "title" },
    ]);
    scim.patch(&ann, operations.clone()).expect(200);
    let shown = scim.get(&format!("{ann}?excludedAttributes=meta,active,userName"));
    assert_eq!(
        shown,
        json!({
            "schemas": ["urn:ietf:params:scim:schemas:core:2.0:User", ENTERPRISE], "id": super::id_of(&ann), "externalId": "e1",
            "name": { "givenName": "A", "familyName": "C" }, "emails": [{ "type": "work", "value": "b@example.com" }],
            ENTERPRISE: { "department": "ops" },
        })
    );
    assert_eq!(scim.count("Users", r#"externalId eq "e1" and userName eq "ann""#), 1);

    let before = checkpoint(&service);
    scim.patch(&ann, operations).expect(200);
    for (operation, kind) in [
        (json!({ "op": "replace", "path": "activ", "value": false }), "invalidPath"),
        (json!({ "op": "replace", "path": "active.x", "value": false }), "invalidPath"),
        (json!({ "op": "replace", "path": "active[x eq 1].y", "value": false }), "invalidPath"),
        (json!({ "op": "replace", "path": "active", "value": "no" }), "invalidValue"),
        (json!({ "op": "replace", "path": "active" }), "invalidValue"),
        (json!({ "op": "replace", "path": "userName", "value": "a\nb" }), "invalidValue"),
        (json!({ "op": "add", "path": "title", "value": "x".repeat(20_000) }), "invalidValue"),
        (json!({ "op": "add", "path": "groups", "value": [] }), "mutability"),
        (json!({ "op": "move", "path": "active", "value": false }), "invalidSyntax"),
        (json!({ "op": "remove" }), "noTarget"),
    ] {
        let operations = json!([{ "op": "add", "path": "title", "value": "y" }, operation]);
        assert_eq!(scim.patch(&ann, operations).expect(400)["scimType"], kind, "{operation}");
    }
    assert_eq!(checkpoint(&service), before);
    for filter in [
        "userName%20co%20%22a%22",
        "title%20eq%20%22x%22",
        "userName%20eq%20%22a%22%20or%20id%20pr",
    ] {
        assert_eq!(
            scim.call("GET", &format!("Users?filter={filter}"), Value::Null).expect(400)["scimType"],
            "invalidFilter"
        );
    }
}

#[test]
fn scim_cannot_collect_or_delete_keys_that_are_attributed_to_a_name() {
    let service = Service::with_prod(json!({}));
    let scim = Scim::of(&service);
    service.grant(&Key::ed25519(), json!({ "person": "carol", "break_glass": true }));
    let other = scim.add_user(json!({ "userName": "x" }));
    scim.call("PUT", &other, json!({ "userName": "Carol" })).refused(409, "keys are attributed");
    let carol = scim.add_user(json!({ "userName": "carol" }));
    scim.call("DELETE", &carol, Value::Null).expect(204);
    scim.call("POST", "Users", json!({ "userName": "carol" })).refused(409, "only an admin");
    assert_eq!(service.lists("key list prod", "person"), ["carol"]);
}
