//! `restore --replay`: access that was removed after the backup stays removed.

use std::collections::BTreeSet;
use std::fs;

use keyvouch_core::audit::event::Event;
use keyvouch_tests::{Key, Node, Postgres, Service, eventually, scratch, user};
use serde_json::{Value, json};

use crate::support::operations::{KEYS, Safe, admits, always_asking, does, listed, node_of};

/// The first test does each of these after its backup.
const REPLAYED: &str = "cluster.change cluster.remove grant.remove group.members group.remove \
    join-token.remove key.remove node.credential node.enroll node.label node.remove person.change \
    person.key.remove person.remove person.suspend revocation.create role.remove token.remove \
    token.reset";
/// Also replayed. The tests are in `offboarding::replay`.
const OF_OWNERSHIP: &str = "bot.create bot.remove join-token.set revocation.extend \
    revocation.take_back token.rotate token.set";
/// Also replayed. The tests are in `recovery::incidents`.
const OF_SSH: &str = "node.host_keys short_grant.end short_grant.release short_grant.remove";
/// Also replayed, as far as they take access away. The tests are in `answers`.
const OF_ANSWERS: &str = "key.change node.destroy";
/// Also replayed, though the grant has already expired.
const EXPIRED: &str = "key.expire";
/// These give access or create something, so a replay only counts them. A cluster returns halted.
const GIVING: &str = "cluster.create grant.add group.create join-token.create key.add key.import \
    person.create person.key.add person.resume revocation.lift role.add token.create \
    cluster.ssh node.route short_grant.add";
/// Not replayed: every recovery ends all sign-ins and invitations, and the rest change no access.
const PASSING: &str = "audit.archive cluster.halt cluster.resume invitation.create \
    invitation.remove keys.rotate service.create service.restore service.upgrade sign-in.create sign-in.remove \
    sign-in.console sign-in.console.end sign-in.console.link";

fn id(made: Value) -> String {
    made["id"].as_str().unwrap().to_owned()
}

#[apply(on_both_engines!)]
fn every_kind_of_record_that_takes_access_away_is_applied_again() {
    let mut service = Service::with_prod(always_asking());
    let account = user();
    // Keys 0 to 8 belong to nine people, who each lose access in a different way.
    for number in 0..9 {
        let login = if number == 6 { account.clone() } else { format!("p{number}") };
        let person = json!({ "name": format!("p{number}"), "login": login, "force": true });
        service.post("/v1/people", person).expect(201);
        let key = json!({ "public_key": Key::numbered(number) });
        service.post(&format!("/v1/people/p{number}/keys"), key).expect(201);
    }
    does(
        &service,
        "cluster create old\ngroup create ops\ngroup create temps\ngroup add-member temps p1",
    );
    does(&service, "group add-member ops p2 p3 p4 p5 p7 p8");
    let grants = "/v1/clusters/prod/grants";
    let [own_grant, ..] = [("person", "p0"), ("group", "temps"), ("group", "ops")]
        .map(|(kind, name)| json!({ kind: name, "account": account }))
        .map(|grant| id(service.post(grants, grant).expect(201)));
    service.post(grants, json!({ "person": "p6", "own_account": true })).expect(201);
    let [plain, ..] =
        [(9, None), (10, None), (11, Some("zone!=b")), (12, None)].map(|(n, nodes)| {
            let grant =
                json!({ "account": account, "public_key": Key::numbered(n), "nodes": nodes });
            id(service.post(KEYS, grant).expect(201))
        });
    let role =
        id(service.post("/v1/roles", json!({ "person": "p8", "role": "viewer" })).expect(201));
    let token = service.post("/v1/tokens", json!({ "name": "ci", "role": "viewer" })).expect(201);
    let join = service.post("/v1/clusters/prod/join-tokens", json!({})).expect(201);
    let [node, removed, replaced] = ["web-1", "web-2", "web-3"].map(|name| node_of(&service, name));
    let all: [usize; 13] = std::array::from_fn(|number| number);
    assert_eq!(admits(&node, all), [true; 13]);
    let invitation = service.cli(&["person", "invite", "p8", "--existing"]).ok();
    let (safe, old_admin) = (Safe::with_backup_of(&service), service.token.clone());
    let last_kept = listed(&service, "/v1/audit", "seq").len();

    let fingerprint = &service.get("/v1/people/p5").expect(200)["keys"][0]["fingerprint"];
    let fingerprint = fingerprint.as_str().unwrap().replace('/', "%2F");
    for path in [
        format!("{grants}/{own_grant}"),
        "/v1/groups/temps".into(),
        "/v1/people/p4".into(),
        format!("/v1/people/p5/keys/{fingerprint}"),
        format!("{KEYS}/{plain}"),
        format!("/v1/roles/{role}"),
        format!("/v1/tokens/{}", id(token.clone())),
        format!("/v1/clusters/prod/join-tokens/{}", id(join.clone())),
        "/v1/clusters/prod/nodes/web-2".into(),
        "/v1/clusters/old".into(),
    ] {
        service.delete(&path).expect(204);
    }
    for (path, change) in [
        ("/v1/groups/ops", json!({ "remove": ["p2"], "add": ["p0"] })),
        ("/v1/groups/ops", json!({ "remove": ["p0"] })),
        ("/v1/people/p3", json!({ "suspended": true })),
        ("/v1/people/p6", json!({ "login": "someone-else" })),
        ("/v1/clusters/prod/nodes/web-1", json!({ "labels": { "zone": "b" } })),
        ("/v1/clusters/prod", json!({ "max_offline": "1d" })),
    ] {
        service.patch(path, change).expect(200);
    }
    service.post("/v1/revocations", json!({ "person": "p7" })).expect(201);
    service.revoke(&Key::numbered(10));
    service.grant_numbered(13..14);
    node.helper(&["rekey"]).ok();
    let successor = Node::blank();
    let replacing = service.join_token("prod", json!({ "replace": "web-3" }));
    successor.enroll(&[&service.url], &replacing, "web-3").ok();
    service.on_host(&["token", "reset-admin"]).ok();
    service.token =
        fs::read_to_string(service.data_dir().join("admin.token")).unwrap().trim().into();
    let lost = listed(&service, &format!("/v1/audit?after={last_kept}"), "action");
    for action in REPLAYED.split_whitespace() {
        assert!(lost.contains(&action.into()), "this test does no {action}");
    }

    let export = safe.export(&service);
    let database = Postgres::default_database();
    let engine = database.iter().flat_map(|url| ["--database", url]);
    let (service, said) =
        safe.replace(service, &Vec::from_iter(engine.chain(["--replay", &export])));
    assert!(said.contains("1 group.members, 1 join-token.create, 1 key.add"), "{said}");
    [&node, &removed, &replaced, &successor].into_iter().for_each(Node::sync);
    assert_eq!(admits(&node, all), all.map(|number| matches!(number, 8 | 12)));
    assert_eq!([&removed, &replaced, &successor].map(|n| admits(n, [12])[0]), [false, false, true]);
    assert_eq!(admits(&node, [13]), [false]);
    for number in [7, 10] {
        let again = json!({ "account": account, "public_key": Key::numbered(number) });
        service.post(KEYS, again).refused(409, "revoked");
    }
    for ended in [token["token"].as_str().unwrap(), &old_admin] {
        service.call_as(ended, "GET", KEYS, None).expect(401);
    }
    let join = join["token"].as_str().unwrap();
    Node::blank().enroll(&[&service.url], join, "web-4").fails_with("was removed");
    assert!(!invitation.is_empty() && listed(&service, "/v1/invitations", "id").is_empty());
    assert!(listed(&service, "/v1/roles", "id").is_empty());
    assert_eq!(listed(&service, "/v1/clusters", "max_offline"), ["1d"]);
    assert!(service.cli(&["audit", "list", "-o", "jsonl"]).ok().starts_with(&safe.read("export")));
    does(&service, "audit verify");
}

#[test]
fn every_audit_action_is_replayed_or_knowingly_left_out() {
    let found = BTreeSet::from_iter(Event::ACTIONS.iter().map(|action| action.to_string()));
    let known = [REPLAYED, OF_SSH, OF_ANSWERS, OF_OWNERSHIP, EXPIRED, GIVING, PASSING]
        .into_iter()
        .flat_map(str::split_whitespace);
    let known = BTreeSet::from_iter(known.map(String::from));
    let odd = Vec::from_iter(found.symmetric_difference(&known));
    assert!(odd.is_empty(), "replay these if they take access away, and list them here: {odd:?}");
}

#[test]
fn a_filtered_edited_stale_or_foreign_export_restores_nothing() {
    let (service, other, safe) =
        (Service::with_prod(json!({})), Service::with_prod(json!({})), Safe::new());
    let export = |service: &Service, filter: &[&str]| {
        service.cli(&[&["audit", "list", "-o", "jsonl"], filter].concat()).ok()
    };
    let stale = export(&service, &[]);
    service.grant_numbered(0..2);
    service.on_host(&["backup", &safe.path("backup")]).ok();
    service.revoke(&Key::numbered(0));
    service.grant_numbered(2..3);
    service.revoke(&Key::numbered(1));
    let (whole, directory) = (export(&service, &[]), scratch());
    let last = whole.lines().last().unwrap();
    let unusable = [
        (String::new(), "the export is empty"),
        (stale, "before the database does"),
        (export(&service, &["--action", "revocation"]), "whole, unfiltered export"),
        (last.into(), "whole, unfiltered export"),
        (whole.replacen("revocation.create", "revocation.lift", 1), "does not follow"),
        (export(&other, &[]), "does not follow"),
        (whole[..whole.len() - 9].into(), "is not a whole audit record"),
    ];
    for (text, cause) in unusable {
        safe.restore(&directory, &["--replay", &safe.write("export", &text)]).fails_with(cause);
    }
    // As when the command that appends to the file was started twice.
    safe.restore(&directory, &["--replay", &safe.write("export", &whole.repeat(2))]).ok();
    assert!(listed(&Service::in_directory(directory, &[]), KEYS, "id").is_empty());
}

#[test]
fn a_backup_from_before_a_new_root_is_refused_for_the_one_made_with_it() {
    let service = Service::with_prod(json!({}));
    let (node, old, new) =
        (node_of(&service, "web-1"), Safe::with_backup_of(&service), Safe::new());
    service.on_host(&["rotate", "root", "--backup", &new.path("backup")]).ok();
    eventually("it is announced", || listed(&service, "/v1/audit?action=keys.", "seq").len() == 1);
    node.sync();
    let export = new.export(&service);
    old.restore(&scratch(), &["--replay", &export]).fails_with("restore the backup made then");
    let _restored = new.replace(service, &["--replay", &export]);
    node.sync();
}
