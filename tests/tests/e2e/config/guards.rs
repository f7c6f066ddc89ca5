//! What an apply never does, and what it does only with `--force`.

use keyvouch_tests::{Key, Node, Service};
use serde_json::{Map, Value, json};

use super::{Files, changes};
use crate::support::member::Member;
use crate::support::team::{Typist, checkpoint, column};

/// People `p0` and so on, each with a key, in a group that gets into `core`.
fn team(size: usize) -> Value {
    let people =
        Map::from_iter((0..size).map(|n| (format!("p{n}"), json!({ "keys": [Key::numbered(n)] }))));
    json!({
        "groups": { "sre": { "members": Vec::from_iter(people.keys()) } },
        "people": people,
        "clusters": { "prod": { "grants": [{ "group": "sre", "account": "core" }] } },
    })
}

#[apply(on_both_engines!)]
fn an_apply_brings_nobody_back_and_is_not_blocked_by_them() {
    let service = Service::with_prod(json!({ "refresh_after": "0s" }));
    let node = Node::enrolled(&service, "web");
    let admitted = || {
        Vec::from_iter(
            (0..8).filter(|n| !node.look_up("core", &Key::numbered(*n)).stdout.is_empty()),
        )
    };
    let mut config = team(5);
    config["clusters"]["prod"]["keys"] =
        json!([{ "public_key": Key::numbered(6), "account": "core" }]);
    let files = Files::with(&config);
    files.apply(&service, "");
    [0, 6].into_iter().for_each(|n| drop(service.revoke(&Key::numbered(n))));
    service.does("person suspend p1\nperson remove p2\nrevoke --person p3");
    assert_eq!(admitted(), [4]);

    config["checks"] = json!([{ "group": "sre", "cluster": "prod", "gets_in": true }]);
    config["people"]["p7"] = json!({ "keys": [Key::numbered(7)] });
    config["groups"]["sre"]["members"].as_array_mut().unwrap().push("p7".into());
    files.set(&config);
    let applied = files.apply(&service, "--force --adopt");
    assert_eq!(changes(&applied), ["add person p7", "add person_key p7", "add member sre"]);
    let skipped = column(&applied["skipped"], "field");
    for place in
        ["people.p0.keys[0]", "people.p1", "people.p2", "people.p3", "clusters.prod.keys[0]"]
    {
        assert!(skipped.contains(&place.into()), "{place}: {skipped:?}");
    }
    assert_eq!(admitted(), [4, 7]);
    files.run(&service, "plan --check").ok();

    // Files may bring back someone whom files removed, but not their keys.
    let person = config["people"].as_object_mut().unwrap().remove("p4").unwrap();
    files.set(&config);
    assert_eq!(files.apply(&service, "")["revocations"].as_array().unwrap().len(), 1);
    config["people"]["p4"] = json!({ "keys": [person["keys"][0], Key::numbered(5)] });
    files.set(&config);
    files.apply(&service, "");
    assert_eq!(admitted(), [5, 7]);

    // Nor does a removal from the files wash a suspension away.
    config["people"].as_object_mut().unwrap().remove("p1");
    files.set(&config);
    files.apply(&service, "");
    config["people"]["p1"] = json!({ "keys": [Key::numbered(8)] });
    files.set(&config);
    assert_eq!(changes(&files.apply(&service, "")), [""; 0]);

    config["people"]["seven"] = config["people"].as_object_mut().unwrap().remove("p7").unwrap();
    files.set(&config);
    files.run(&service, "apply --yes").fails_with("first run `keyvouch person rename p7 seven`");
}

#[test]
fn an_empty_folder_a_large_loss_and_the_last_break_glass_key_need_force() {
    let service = Service::with_prod(json!({}));
    let with_safe = |size| {
        let mut config = team(size);
        config["clusters"]["prod"]["keys"] =
            json!([{ "public_key": Key::numbered(99), "account": "root", "break_glass": true }]);
        config
    };
    let files = Files::with(with_safe(9));
    files.apply(&service, "");
    let before = checkpoint(&service);
    for (config, harm) in [
        (json!({}), "the configuration is empty"),
        (with_safe(4), "5 of the 10 people, bots and keys that get into prod lose access"),
        (team(9), "is the last break-glass key of cluster prod"),
    ] {
        files.set(config);
        assert!(files.plan(&service)["needs_force"].to_string().contains(harm));
        files.run(&service, "apply --yes").fails_with(harm).fails_with("add --force");
    }
    assert_eq!(checkpoint(&service), before);
    files.set(with_safe(5));
    files.apply(&service, "");
    service.does("grant add prod --group sre --account hand");
    files.set(json!({ "clusters": { "prod": {} } }));
    files
        .run(&service, "apply --yes")
        .fails_with("removing sre also removes grants or roles that this source does not own (1)");
    files.apply(&service, "--force");
    assert_eq!(service.lists("person list", "name"), [""; 0]);
}

#[test]
fn the_last_admin_needs_force_but_can_be_replaced_in_one_apply() {
    let service = Service::start(&[]);
    let [ann, bob] = ["ann", "bob"].map(|name| Member::join(&service, name));
    let role = |person: &str, role: &str| json!({ "roles": [{ "role": role, "person": person }] });
    let files = Files::with(role("ann", "admin"));
    files.apply(&service, "");
    ann.does(&format!("token remove {}", service.lists("token list", "id")[0]));
    files.set(role("bob", "admin"));
    files.apply(&ann, "");
    files.set(role("bob", "viewer"));
    files.run(&bob, "apply --yes").fails_with("it removes the last admin");
    files.apply(&bob, "--force");
    bob.types("group create sre").fails_with("needs the role admin");
}

#[apply(on_postgres!)]
fn a_failing_check_stops_the_apply_and_a_misspelt_one_is_an_error() {
    let service = Service::with_prod(json!({}));
    let _node = Node::enrolled(&service, "web");
    let with_check = |check: Value| {
        let mut config = team(2);
        config["clusters"]["prod"]["grants"]
            .as_array_mut()
            .unwrap()
            .push(json!({ "person": "p1", "own_account": true, "sudo": true }));
        config["people"]["keyless"] = json!({});
        config["clusters"]["prod"]["grants"]
            .as_array_mut()
            .unwrap()
            .push(json!({ "person": "keyless", "account": "app" }));
        config["checks"] = json!([check]);
        config["checks"][0]["cluster"] = "prod".into();
        Files::with(config)
    };
    for (check, error) in [
        (
            json!({ "group": "sre", "account": "root", "gets_in": false }),
            "access.yaml:1: checks[0]: the check fails, since p1 can get into root",
        ),
        (
            json!({ "person": "p0", "account": "app", "node": "web", "gets_in": true }),
            "p0 cannot get into app on web",
        ),
        (json!({ "person": "keyless", "gets_in": false }), "keyless can get into any account"),
        (json!({ "person": "pO", "gets_in": false }), "there is no person `pO`"),
    ] {
        with_check(check).run(&service, "apply --yes --force").fails_with(error);
    }
    with_check(json!({ "person": "p0", "gets_in": false }))
        .run(&service, "plan")
        .fails_with("1 failed check");
    assert_eq!(service.lists("person list", "name"), [""; 0]);
    with_check(json!({ "group": "sre", "account": "core", "gets_in": true })).apply(&service, "");
}

#[test]
fn a_saved_plan_is_refused_if_it_would_now_do_anything_else() {
    let service = Service::with_prod(json!({}));
    service.does("group create sre\nperson add ann\nperson add eve");
    for (number, name) in ["ann", "eve"].into_iter().enumerate() {
        service
            .post(
                &format!("/v1/people/{name}/keys"),
                json!({ "public_key": Key::numbered(number) }),
            )
            .expect(201);
    }
    service.does("group add-member sre ann");
    let files = Files::with(
        json!({ "clusters": { "prod": { "grants": [{ "group": "sre", "account": "root" }] } } }),
    );
    let saved = format!("{}/plan.json", files.path());
    files.run(&service, &format!("plan --out {saved}")).ok();
    let _node = Node::enrolled(&service, "web");
    service.types(&format!("apply --plan {saved}")).fails_with("has changed");
    files.run(&service, &format!("plan --out {saved}")).ok();
    service.does("group add-member sre eve");
    service
        .types(&format!("apply --plan {saved}"))
        .fails_with("something that the plan relied on has changed");
    service.does("grant add prod --group sre --own-account");
    let joining = Files::with(
        "groups:\n  sre: {members: [ann, eve, bob]}\npeople:\n  bob: {keys: [KEY]}"
            .replace("KEY", &Key::numbered(2)),
    );
    let other = format!("{}/plan.json", joining.path());
    joining.run(&service, &format!("plan --adopt --out {other}")).ok();
    service.does(&format!(
        "grant remove prod {}\ngrant add prod --group sre --own-account --unix-group adm",
        service.lists("grant list prod", "id")[0]
    ));
    service.types(&format!("apply --plan {other}")).fails_with("has changed");
    service.does(&format!("group remove-member sre eve\ngroup create other\napply --plan {saved}"));
    assert_eq!(service.granted("--account root", "person"), ["ann"]);
    service
        .types(&format!("apply --plan {}/access.yaml", files.path()))
        .fails_with("is not a saved plan");
}

#[test]
fn stale_files_neither_remove_a_renamed_person_nor_free_a_key_from_its_person() {
    let (service, key) = (Service::with_prod(json!({})), Key::ed25519());
    let files = Files::with(
        json!({ "people": { "kim": {} }, "clusters": { "prod": { "keys": [{ "public_key": key.line(), "account": "a" }] } } }),
    );
    files.apply(&service, "");
    service
        .does(&format!("person key add --person kim {}\nperson rename kim kimberly", key.file()));
    files
        .run(&service, "apply --yes")
        .fails_with("if they are the same person, write kimberly here");
    service.does("person rename kimberly kim");
    let removal = service.types(&format!("person key remove --person kim {}", key.file()));
    assert!(removal.stderr.contains("have a grant to this key"), "{removal:#?}");
    assert_eq!(column(&files.apply(&service, "")["skipped"], "field"), ["clusters.prod.keys[0]"]);
    assert_eq!(service.lists("key list prod", "id"), [""; 0]);
}

#[test]
fn what_has_expired_in_the_files_is_not_called_so_while_it_works() {
    let service = Service::with_prod(json!({}));
    service.does(
        "group create sre\ngrant add prod --group sre --account a\nrole add viewer --group sre",
    );
    let past = "2020-01-01T00:00:00Z";
    let files = Files::with(json!({
        "roles": [{ "role": "viewer", "group": "sre", "expires_at": past }],
        "clusters": { "prod": { "grants": [{ "group": "sre", "account": "a", "expires_at": past }] } },
    }));
    files.run(&service, "plan").fails_with("2 errors");
    files.apply(&service, "--adopt");
    assert_eq!(
        [service.lists("grant list prod", "id"), service.lists("role list", "id")],
        [[""; 0]; 2]
    );
    assert_eq!(
        column(&files.plan(&service)["skipped"], "field"),
        ["roles[0]", "clusters.prod.grants[0]"]
    );
}
