//! Replaying lost records after the audit trail has gone on without them.

use keyvouch_tests::{Key, Node};
use serde_json::json;

use super::incident::Incident;
use crate::support::credentials::{Program, grants_root, is_known, secret, with_role};
use crate::support::operations::{Safe, admits};
use crate::support::team::Typist;

const OVERRULED: &str = "a change since the rollback overrules it";

#[test]
fn what_a_revived_token_has_granted_keeps_the_cluster_halted_until_someone_has_looked() {
    let mut incident = Incident::begin();
    let (token, id) = secret(&incident.service, "token create leaver --role operator");
    incident.snapshot();
    incident.service.does(&format!("token remove {id}"));
    incident.roll_back();
    assert_eq!(grants_root(&incident.service, &token, "prod"), 201);
    incident.resume("prod").fails_with(&format!("key.add in prod by token:leaver/{id}"));
    incident.node.helper(&["sync"]).fails_with("rolled back");
    incident.service.does("cluster resume prod --accept-loss");
    incident.node.sync();
}

#[test]
fn a_lost_change_does_not_overrule_a_newer_one() {
    let mut incident = Incident::begin();
    incident.service.does("node label prod web-1 role=web");
    incident.roll_back();
    incident.service.does("node label prod web-1 role=db");
    incident.resume("prod").fails_with(OVERRULED);
    assert_eq!(incident.service.json("node show prod web-1")["labels"], json!({ "role": "db" }));
}

#[test]
fn a_lost_change_does_not_undo_a_newer_removal() {
    let mut incident = Incident::begin();
    let (key, service) = (Key::ed25519(), &incident.service);
    let granted = service.grant(&key, json!({}));
    let ann = with_role(service, "ann", "operator");
    let (maker, maker_id) = secret(service, "token create maker --role operator");
    service.does(
        "person add bob\ngrant add prod --person bob --account root\nrole add viewer --person bob",
    );
    let [grant, role] =
        ["grant list prod", "role list"].map(|list| service.lists(list, "id").pop().unwrap());
    assert_eq!(grants_root(service, &ann.token(), "prod"), 201);
    incident.snapshot();
    let removals =
        format!("key remove prod {granted}\ngrant remove prod {grant}\nrole remove {role}");
    let service = &incident.service;
    service.does(&removals);
    service.grant(&key, json!({}));
    service.does("grant add prod --person bob --account root\nrole add viewer --person bob");
    let (made, _) = secret(&Program(service, &maker), "token create made --role operator");
    assert_eq!(grants_root(service, &ann.token(), "prod"), 201);
    incident.roll_back();

    let service = &incident.service;
    service.does(&format!("{removals}\ntoken rotate {maker_id}\nrevoke --person ann --with-made"));
    let state =
        || ["key list prod", "grant list prod", "role list"].map(|list| service.lists(list, "id"));
    let before = state();
    let ran = incident.resume("prod").fails_with(OVERRULED);
    assert_eq!((ran.stdout + &ran.stderr).matches(OVERRULED).count(), 5);
    assert_eq!(state(), before);
    assert!(!is_known(service, &made));
}

#[test]
fn a_revived_secret_cannot_rotate_itself_to_safety_or_enrol_a_node_unnoticed() {
    let mut incident = Incident::begin();
    let (stolen, id) = secret(&incident.service, "token create ci --role operator");
    let (join_token, join_id) = secret(&incident.service, "join-token create prod");
    incident.snapshot();
    let (rightful, _) = secret(&incident.service, &format!("token rotate {id}"));
    incident.service.does(&format!("join-token remove prod {join_id}"));
    incident.roll_back();
    let service = &incident.service;
    let (thiefs, _) = secret(&Program(service, &stolen), &format!("token rotate {id}"));
    Node::blank().enroll(&[&service.url], &join_token, "rogue").ok();
    incident
        .resume("prod")
        .fails_with(&format!("token.rotate by token:ci/{id}"))
        .fails_with(&format!("node.enroll in prod by join-token:{join_id}"));
    assert_eq!(
        [&stolen, &thiefs, &rightful].map(|token| is_known(service, token)),
        [false, false, true]
    );

    service.does("cluster create dev");
    let of_dev = service.join_token("dev", json!({}));
    Node::blank().enroll(&[&service.url], &of_dev, "dev-1").fails_with("no node can enrol");
}

#[test]
fn two_rollbacks_are_both_replayed_and_a_history_that_was_given_up_is_not() {
    let safe = Safe::new();
    let mut incident = Incident::with(&["--audit-log", &safe.path("log")]);
    let resume = format!("cluster resume prod --replay {}", safe.path("log"));
    // Enough records that the command leaves some out.
    (0..120).for_each(|number| {
        drop(
            incident
                .service
                .post("/v1/groups", json!({ "name": format!("g{number}") }))
                .expect(201),
        )
    });
    incident.snapshot();
    incident.service.grant_numbered(2..3);
    incident.roll_back();
    incident.service.does("cluster resume prod --accept-loss");
    incident.service.types(&resume).fails_with("its loss was accepted");

    incident.snapshot();
    incident.service.revoke(&Key::numbered(1));
    incident.roll_back();
    incident.service.grant_numbered(3..4);
    incident.roll_back();
    incident.service.does(&resume);
    incident.node.sync();
    assert_eq!(admits(&incident.node, [0, 1, 2, 3]), [true, false, false, true]);
    incident.service.does(&format!("{resume} --even-given-up"));
    incident.node.sync();
    assert_eq!(admits(&incident.node, [1, 2]), [false, true]);
    assert!(incident.service.types(&resume).ok().contains("replayed already"));
}

#[test]
fn accepting_one_clusters_loss_neither_gives_up_nor_revives_another_history() {
    let safe = Safe::new();
    let mut incident = Incident::with(&["--audit-log", &safe.path("log")]);
    incident.service.does("cluster create test");
    incident.snapshot();
    incident.service.grant_numbered(2..3);
    incident.roll_back();
    incident.service.does("cluster resume prod --accept-loss\ncluster resume test --accept-loss");

    incident.snapshot();
    incident.service.does("person add ned");
    incident.revoke_key_1();
    incident.service.on_host(&["backup", &safe.path("backup")]).ok();
    incident.roll_back();
    let service = &incident.service;
    service.on_host(&["backup", &safe.path("backup")]).fails_with("more history");
    service.types("person suspend ned").fails_with("was rolled back");
    let key = safe.write("key", &Key::numbered(1));
    assert!(
        service
            .types(&format!("explain {}@web-1 {key}", keyvouch_tests::user()))
            .stdout
            .contains("was rolled back")
    );
    service.does(&format!(
        "cluster resume test --accept-loss\ncluster resume prod --replay {}",
        safe.path("log")
    ));
    incident.node.sync();
    assert_eq!(admits(&incident.node, [0, 1, 2]), [true, false, false]);
    service.on_host(&["backup", &safe.path("backup")]).ok();
}
