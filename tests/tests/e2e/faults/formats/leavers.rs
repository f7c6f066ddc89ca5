//! People and tokens as the release `d50ac0e` left them, under today's rules for taking access away.

use std::collections::BTreeMap;
use std::fs;

use keyvouch_tests::{Key, Service};
use serde_json::json;

use super::Fixtures;
use crate::faults::{copy, text};
use crate::teams::{Member, Typist};

const SET: Fixtures = Fixtures("d50ac0e/leavers");

/// Numbered keys, all granted the account `core` in `prod`.
const OF_SUSPENDED: usize = 0;
const OF_REMOVED: usize = 1;
const NEXT_OF_BANNED: usize = 2;
const OF_REHIRED: usize = 3;
const REGISTERED_LATER: usize = 4;
const OF_CAPITAL_TWIN: usize = 5;

#[test]
#[ignore = "writes tests/fixtures"]
fn make_the_fixtures() {
    assert!(!SET.path("").exists(), "this set is made already");
    let mut service = Service::on_sqlite(&[]).and_prod(json!({}));
    let grant = |number, person: Option<&str>| {
        let key = Key::numbered(number);
        let body = json!({ "account": "core", "public_key": key, "person": person });
        service.post("/v1/clusters/prod/keys", body).expect(201);
    };
    let register = |number, person: &str| {
        let body = json!({ "public_key": Key::numbered(number) });
        service.post(&format!("/v1/people/{person}/keys"), body).expect(201);
    };
    let mut secrets = BTreeMap::new();
    for name in ["active", "suspended", "removed", "demoted", "banned", "rehired"] {
        let member = Member::join(&service, name);
        let role = service.json(&format!("role add operator --person {name}"));
        let token = member.json(&format!("token create {name} --role operator"));
        secrets.insert(name.to_owned(), token["token"].clone());
        let join_token = member.json("join-token create prod --ttl 36000d");
        secrets.insert(format!("{name} join"), join_token["token"].clone());
        if name == "demoted" {
            service.does(&format!("role remove {}", text(&role["id"])));
        }
    }
    grant(OF_SUSPENDED, Some("suspended"));
    grant(OF_REMOVED, Some("removed"));
    service.does(
        "person suspend suspended\nperson remove removed
         group create sre\ngroup add-member sre banned\ngrant add prod --group sre --account core
         revoke --person banned --cluster prod
         revoke --person rehired\nperson resume rehired\ngroup add-member sre rehired
         role add operator --person rehired
         person add twin\nperson add Twin --login twin",
    );
    register(NEXT_OF_BANNED, "banned");
    register(OF_REHIRED, "rehired");
    grant(REGISTERED_LATER, None);
    register(REGISTERED_LATER, "active");
    grant(OF_CAPITAL_TWIN, Some("Twin"));

    let parent = service.json("token create parent --role operator");
    let made_by_parent = |path, body| {
        service.call_as(text(&parent["token"]), "POST", path, Some(&body)).expect(201)["token"]
            .take()
    };
    let orphan = made_by_parent("/v1/tokens", json!({ "name": "orphan", "role": "operator" }));
    let join_token = made_by_parent("/v1/clusters/prod/join-tokens", json!({ "ttl": "36000d" }));
    secrets.extend([("orphan".into(), orphan), ("orphan join".into(), join_token)]);
    service.does(&format!("token remove {}", text(&parent["id"])));

    service.stop();
    fs::create_dir_all(SET.path("data")).unwrap();
    fs::write(SET.path("secrets.json"), format!("{:#}\n", json!(secrets))).unwrap();
    service.on_host(&["backup", SET.path("backup").to_str().unwrap()]).ok();
    for name in ["keyvouch.db", "keys", "admin.token", "ca.pem"] {
        copy(&service.data_dir().join(name), &SET.path("data"));
    }
}
