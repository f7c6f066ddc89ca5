//! People and tokens stored by release `d50ac0e`, under the current rules for removing access.

use std::collections::BTreeMap;
use std::fs;

use keyvouch_tests::{Key, Node, Postgres, Service, scratch};
use serde_json::json;

use super::{Fixtures, restore};
use crate::faults::{copy, text};
use crate::support::member::Member;
use crate::support::team::{Typist, checkpoint};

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

fn assert_upgraded(service: &Service) {
    let (node, secrets) = (Node::enrolled(service, "web-1"), SET.json("secrets.json"));
    let admits = |number| !node.look_up("core", &Key::numbered(number)).stdout.is_empty();
    let keys = [OF_SUSPENDED, NEXT_OF_BANNED, OF_REHIRED, REGISTERED_LATER, OF_CAPITAL_TWIN];
    assert_eq!(keys.map(admits), [false, false, true, true, true]);
    let status = |name: &str| {
        service.call_as(text(&secrets[name]), "POST", "/v1/clusters/prod/join-tokens", None).status
    };
    let names = ["active", "suspended", "removed", "demoted", "banned", "rehired", "orphan"];
    assert_eq!(names.map(status), [201, 401, 401, 403, 403, 401, 401]);
    let enrols = |name: &str| {
        Node::blank()
            .enroll(&[&service.url], text(&secrets[format!("{name} join")]), name)
            .succeeded()
    };
    assert_eq!(names.map(enrols), [true, false, false, false, false, false, true]);
    assert_eq!(service.lists("key list prod --person active", "person"), ["active"]);

    // Both can be restored: a stopped token moves to a bot, and a suspended person is resumed.
    let tokens = service.json("token list");
    let orphan = tokens["items"].as_array().unwrap().iter().find(|token| token["name"] == "orphan");
    service.does(&format!(
        "bot create ci\nrole add operator --bot ci\ntoken set {} --bot ci\nperson resume suspended",
        text(&orphan.unwrap()["id"])
    ));
    assert_eq!(["orphan", "suspended"].map(status), [201, 201]);

    // Names that differ only in case stay separate, and a removed person's keys can be revoked.
    service.does("revoke --person twin\nrevoke --person removed\naudit verify");
    service.types("person show TWIN").fails_with("write one of them exactly");
    node.sync();
    assert_eq!([OF_SUSPENDED, OF_CAPITAL_TWIN, OF_REMOVED].map(admits), [true, true, false]);
}

#[test]
fn the_data_directory_is_upgraded_once() {
    let mut service = SET.serve();
    let trail = checkpoint(&service);
    service.restart();
    assert_eq!(checkpoint(&service), trail);
    assert_upgraded(&service);
}

#[apply(on_both_engines!)]
fn the_backup_is_upgraded_as_it_is_restored() {
    let (directory, database) = (scratch(), Postgres::default_database());
    let engine = database.iter().flat_map(|url| ["--database", url]);
    restore(&directory, &SET.path("backup"), &Vec::from_iter(engine.chain(["--accept-loss"]))).ok();
    assert_upgraded(&Service::in_directory(directory, &[]));
}
