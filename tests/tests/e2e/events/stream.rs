//! What the stream holds, and reading on from a cursor.

use keyvouch_tests::{Key, Node, Service, eventually};
use serde_json::{Value, json};

use super::{events, lines};
use crate::ssh::fleet::Running;
use crate::support::operations::Safe;
use crate::support::scene::credential;
use crate::support::team::{Typist, column, text};

#[apply(on_both_engines!)]
fn logins_drift_and_receipts_are_events_once_each_and_in_order_with_the_records() {
    let service = Service::with_prod(json!({}));
    let (node, key) = (Node::enrolled(&service, "web-1"), Key::ed25519());
    let start = text(&events(&service, "").pop().unwrap()["cursor"]);
    let report = |route: &str, body: Value| {
        for _ in 0..2 {
            service
                .call_as(&credential(&node), "POST", &format!("/v1/node/{route}"), Some(&body))
                .expect(204);
        }
    };
    let login = |id: &str, end: Value| json!({ "id": id, "account": "core", "fingerprint": key.fingerprint(), "started_at": "2020-01-01T00:00:00Z", "ended_at": end });
    report("logins", json!({ "events": [login("a", Value::Null)] }));
    service.does("group create sre");
    report("logins", json!({ "events": [login("a", json!("2020-01-02T00:00:00Z"))] }));
    // The node has booted since this one began.
    report("logins", json!({ "events": [login("b", Value::Null)], "uptime_ms": 1 }));
    let stray = json!({ "account": "root", "line": key.line(), "source": "/root/.ssh/authorized_keys:1", "live": true });
    let scan = |strays: Value| json!({ "keyvouch_scan": 1, "node": "web-1", "scanned_at": "2026-01-01T00:00:00Z", "wired": true, "reads_krl": true, "strays": strays });
    report("scan", scan(json!([])));
    report("scan", scan(json!([stray])));
    let revocation = service.revoke(&Key::numbered(1));
    node.sync();
    let new = || {
        events(
            &service,
            &format!("--after {start} --type login,group,drift.change,revocation,receipt"),
        )
    };
    eventually("the receipt is complete", || new().len() > 7);
    let new = new();
    let types = "login.start group.create login.end login.start login.end drift.change revocation.create receipt.complete";
    assert_eq!(column(&json!(new), "type").join(" "), types);
    assert_eq!(
        new[5]["data"]["new"],
        json!([{ "account": "root", "fingerprint": key.fingerprint() }])
    );
    assert_eq!(new[7]["data"]["id"], revocation);

    let checkpoint = text(&events(&service, "--type audit.checkpoint")[0]["data"]["checkpoint"]);
    service.does(&format!("audit verify --checkpoint {checkpoint}"));
    service.types("events --type logins").fails_with("no event has the type `logins`");
}

#[test]
fn a_follower_goes_on_through_restarts_and_is_told_of_what_it_has_missed() {
    let mut service = Service::with_prod(json!({}));
    let safe = Safe::with_backup_of(&service);
    let cursor = safe.path("cursor");
    let follow = |service: &Service, first: &str| {
        Running::until(
            first,
            service.command().args(["events", "-f", "--type", "group", "--cursor-file", &cursor]),
        )
    };
    let groups = |follower: &Running| {
        Vec::from_iter(
            lines(&follower.daemon.log())
                .iter()
                .map(|event| text(&event["data"]["detail"]["group"])),
        )
    };
    service.does("group create g1");
    let follower = follow(&service, "g1");
    service.restart();
    service.does("group create g2");
    let last = text(&events(&service, "--type group")[1]["cursor"]);
    eventually("it has saved its place", || {
        safe.read("cursor").starts_with(last.split('-').next().unwrap())
    });
    assert_eq!(groups(&follower), ["g1", "g2"]);
    drop(follower);
    service.does("group create g3");
    assert_eq!(groups(&follow(&service, "g3")), ["g3"]);

    service.grant_numbered(0..500);
    assert_eq!(
        events(&service, "--type key.add")[0]["data"]["detail"],
        json!({ "truncated": true })
    );
    service.does(&format!("group create g4\naudit archive {} --before 0s", safe.path("archive")));
    assert_eq!(
        column(&json!(events(&service, &format!("--after {last} --type group"))), "type"),
        ["events.gap", "group.create"]
    );

    let (service, _) = safe.replace(service, &["--accept-loss"]);
    service
        .types(&format!("events --after {last}"))
        .fails_with("history that a restore or a rollback has lost");
}
