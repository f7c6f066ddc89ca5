//! Whose each object is, and who may plan and apply.

use keyvouch_tests::{Key, Service};
use serde_json::{Value, json};

use super::{Files, changes};
use crate::scim::Scim;
use crate::support::team::{Typist, text, two_clusters};

fn grants(accounts: &[&str]) -> Value {
    let grant = |account| json!({ "group": "sre", "account": account });
    json!({ "clusters": { "prod": { "grants": Vec::from_iter(accounts.iter().map(grant)) } } })
}

#[test]
fn an_apply_removes_only_its_own_and_takes_others_over_only_when_told() {
    let service = Service::with_prod(json!({}));
    service.does("group create sre\ngrant add prod --group sre --account hand --reason old");
    let accounts = || service.lists("grant list prod", "account");
    let [a, b] = [grants(&["a", "hand"]), grants(&["b"])].map(Files::with);
    assert!(text(&a.apply(&service, "--source a")["warnings"][0]["detail"]).contains("--adopt"));
    b.apply(&service, "--source b");
    b.run(&service, "apply --yes").fails_with("no --source is given");
    a.set(grants(&[]));
    a.apply(&service, "--source a");
    assert_eq!(accounts(), ["hand", "b"]);

    let mut changed = grants(&["b", "hand"]);
    changed["clusters"]["prod"]["grants"][0]["reason"] = "mine".into();
    a.set(changed);
    a.run(&service, "apply --yes --source a")
        .fails_with("belongs to the source `b`; to take it over, add --adopt");
    a.apply(&service, "--source a --adopt");
    assert_eq!(service.lists("grant list prod", "owner"), ["a", "a"]);
    a.set(grants(&[]));
    a.apply(&service, "--source a");
    assert_eq!(accounts(), [""; 0]);
}

#[test]
fn a_change_by_hand_works_and_says_that_the_next_apply_undoes_it() {
    let (service, key) = (Service::start(&[]), Key::ed25519());
    let files = Files::with(json!({
        "people": { "ann": { "keys": [Key::numbered(1)] }, "bob": {} },
        "groups": { "sre": { "members": ["ann"] } },
        "bots": { "deploy": {} },
        "roles": [{ "role": "viewer", "person": "ann" }],
        "clusters": { "prod": {
            "grants": [{ "group": "sre", "account": "core" }],
            "keys": [{ "public_key": Key::numbered(2), "account": "core" }],
        } },
    }));
    files.apply(&service, "");
    let exported = service.get("/v1/config").expect(200);
    let id = |listing| service.lists(listing, "id").remove(0);
    for line in [
        "group add-member sre bob".into(),
        "person set ann --login other".into(),
        "person set bob --ttl 1d".into(),
        format!("person key add --person ann {}", key.file()),
        "cluster set prod --max-offline 1d".into(),
        "bot remove deploy".into(),
        format!("role remove {}", id("role list")),
        format!("grant set prod {} --nodes a=b", id("grant list prod")),
        format!("key remove prod {}", id("key list prod")),
    ] {
        let ran = service.types(&line);
        assert!(
            ran.succeeded() && ran.stderr.contains("its next apply will undo this"),
            "{ran:#?}"
        );
    }
    assert_eq!(files.run(&service, "plan --check").status.code(), Some(2));
    assert_eq!(changes(&files.apply(&service, "")).len(), 9);
    assert_eq!(service.get("/v1/config").expect(200), exported);

    // Nothing lists the keys of bob, so they are his own business.
    assert_eq!(service.types(&format!("person key add --person bob {}", key.file())).stderr, "");
    assert_eq!(changes(&files.plan(&service)), [""; 0]);
}

#[test]
fn a_viewer_plans_what_they_can_view_and_an_apply_has_its_caller_s_rights() {
    let service = two_clusters();
    service.does("group create sre");
    let token = |role: &str| service.types(&format!("token create t --role {role}")).ok();
    let [viewer, of_prod, operator] =
        ["viewer", "viewer --cluster prod", "operator --cluster prod"].map(token);
    let status = |token: &str, action: &str, config: &Value| {
        let body = json!({ "config": config });
        service.call_as(token.trim(), "POST", &format!("/v1/config/{action}"), Some(&body)).status
    };
    let mut with_person = grants(&["core"]);
    with_person["people"] = json!({ "eve": {} });
    let elsewhere = json!({ "clusters": { "test": {} } });
    let as_admin = json!({ "roles": [{ "role": "admin", "group": "sre" }] });
    for (config, expected) in [
        (&with_person, [200, 403, 403]),
        (&elsewhere, [200, 403, 403]),
        (&as_admin, [200, 403, 403]),
    ] {
        assert_eq!(
            [
                status(&viewer, "plan", config),
                status(&of_prod, "plan", config),
                status(&operator, "apply", config)
            ],
            expected
        );
    }
    assert_eq!(
        [
            status(&of_prod, "plan", &grants(&["core"])),
            status(&viewer, "apply", &grants(&["core"]))
        ],
        [200, 403]
    );
    assert_eq!(service.lists("grant list prod", "id"), [""; 0]);
    assert_eq!(status(&operator, "apply", &grants(&["core"])), 200);
    let exported = service.call_as(of_prod.trim(), "GET", "/v1/config", None).expect(200);
    assert_eq!(
        Vec::from_iter(exported["config"]["clusters"].as_object().unwrap().keys()),
        ["prod"]
    );
    assert!(exported["left_out"].is_string());
}

#[test]
fn what_scim_made_can_be_named_but_not_adopted() {
    let service = Service::with_prod(json!({}));
    Scim::of(&service).add_user(json!({ "userName": "ann" }));
    let files = Files::with("people:\n  ann:\ngroups:\n  sre: {members: [ann]}\n");
    assert_eq!(changes(&files.apply(&service, "--adopt")), ["add group sre", "add member sre"]);
    files.set("people:\n  ann: {login: other}\n");
    files.run(&service, "apply --yes --adopt").fails_with("belongs to the identity provider");
    service.types("person rename ann anne").fails_with("SCIM decides");
    assert_eq!(service.get("/v1/config").expect(200)["config"]["people"], json!({}));
}
