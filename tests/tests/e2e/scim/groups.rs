use keyvouch_tests::{Key, Service, user};
use serde_json::{Value, json};

use super::{Scim, id_of};
use crate::support::operations::{always_asking, node_of};
use crate::support::team::{Typist, sorted, text};

#[apply(on_both_engines!)]
fn members_change_as_okta_and_entra_mean_it() {
    let service = Service::with_prod(always_asking());
    let (scim, node, key) = (Scim::of(&service), node_of(&service, "web-1"), Key::ed25519());
    let paths = ["a", "b", "c"].map(|name| scim.add_user(json!({ "userName": name })));
    let [a, b, c] = paths.each_ref().map(|path| json!({ "value": id_of(path) }));
    let made = scim
        .call(
            "POST",
            "Groups",
            json!({ "displayName": "Site Reliability (EU)", "members": [a, b] }),
        )
        .expect(201);
    let (id, name) = (text(&made["id"]), "Site-Reliability-EU");
    let group = format!("Groups/{id}");
    service.does(&format!(
        "person key add --person a {}\ngrant add prod --group {name} --account {}",
        key.file(),
        user()
    ));
    let by_filter = format!("members[value eq {}]", b["value"]);
    for (operations, members) in [
        (json!([{ "op": "Add", "path": "members", "value": [c, c] }]), "a b c"),
        (
            json!([{ "op": "Remove", "path": "members", "value": [{ "$ref": null, "value": a["value"] }] }]),
            "b c",
        ),
        (json!([{ "op": "remove", "path": "members", "value": [] }]), "b c"),
        (
            json!([{ "op": "remove", "path": by_filter }, { "op": "remove", "path": "members", "value": [{ "value": "gone" }] }]),
            "c",
        ),
        (json!([{ "op": "replace", "value": { "id": id, "members": [a, b] } }]), "a b"),
        (json!([{ "op": "remove", "path": "members" }]), ""),
        (
            json!([{ "op": "add", "path": "members", "value": [b] }, { "op": "replace", "path": "members", "value": [a] }]),
            "a",
        ),
    ] {
        scim.patch(&group, operations.clone()).expect(204);
        assert_eq!(
            sorted(service.lists(&format!("person list --group {name}"), "name")).join(" "),
            members,
            "{operations}"
        );
        assert_eq!(node.admits(&key.line()), members.contains('a'));
    }
    assert_eq!(scim.count("Groups", &format!("id eq \"{id}\" and members eq {}", a["value"])), 1);
    assert_eq!(scim.count("Groups", &by_filter), 0);
    assert_eq!(scim.count("Groups", "displayName eq \"site reliability (EU)\""), 1);

    // Its grants follow a new name.
    scim.patch(&group, json!([{ "op": "replace", "value": { "id": id, "displayName": "sre" } }]))
        .expect(204);
    assert_eq!(service.lists("grant list prod", "group"), ["sre"]);
    assert!(node.admits(&key.line()));
    scim.call("DELETE", &group, Value::Null).expect(204);
    assert!(!node.admits(&key.line()));
}

#[test]
fn scims_groups_and_the_admins_never_mix() {
    let service = Service::start(&[]);
    let scim = Scim::of(&service);
    service.does("person add ann\ngroup create on-call");
    for name in ["on-call", "On Call"] {
        scim.call("POST", "Groups", json!({ "displayName": name })).expect(409);
    }
    let group = format!(
        "Groups/{}",
        text(&scim.call("POST", "Groups", json!({ "displayName": "devs" })).expect(201)["id"])
    );
    scim.call("PUT", &group, json!({ "displayName": "on-call" })).expect(409);
    scim.call("DELETE", "Groups/on-call", Value::Null).expect(404);
    scim.patch(&group, json!([{ "op": "add", "path": "members", "value": [{ "value": "ann" }] }]))
        .expect(400);
    scim.patch(&group, json!([{ "op": "remove", "path": "members[display eq \"ann\"]" }]))
        .expect(400);
    assert_eq!(scim.get("Groups")["totalResults"], 1);
    service.types("group add-member devs ann").fails_with("the identity provider decides");
    service.types("group set devs --from-provider x").fails_with("SCIM decides");
}
