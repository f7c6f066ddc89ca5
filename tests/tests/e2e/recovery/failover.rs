//! A failover that loses commits, and `cluster resume --replay`.

use keyvouch_tests::{Key, Node, Postgres, Service, eventually};
use serde_json::json;

use crate::support::operations::{Safe, admits, always_asking, does, listed, metric, node_of};

#[test]
fn a_failover_that_loses_a_revocation_halts_every_replica_until_it_is_replayed() {
    let Some(mut postgres) = Postgres::start_or_skip() else { return };
    let service = Service::on(&postgres, &[]).and_prod(always_asking());
    does(&service, "cluster create test\nperson add ann");
    service.grant_numbered(0..2);
    let (behind, safe) = (node_of(&service, "web-1"), Safe::with_backup_of(&service));
    let stale = safe.write("stale", &service.cli(&["audit", "list", "-o", "jsonl"]).ok());
    postgres.make_standby();
    let late = node_of(&service, "web-2");
    service.revoke(&Key::numbered(1));
    service.patch("/v1/people/ann", json!({ "suspended": true })).expect(200);
    let export = safe.export(&service);

    // No node has seen the revocation, so only the replica can detect the rollback.
    postgres.fail_over();
    eventually("the metrics say so", || metric(&service, "halted_clusters") == Some(2.0));
    assert!(service.daemon.log().contains("the database was rolled back"));
    assert!(service.cli(&["cluster", "list"]).ok().contains("HALTED"));
    let newcomer = service.replica();
    behind.set("urls", vec![service.url.clone(), newcomer.url.clone()]);
    behind.helper(&["sync"]).fails_with("keyvouch cluster resume prod");

    // An export job that uses `--after` resumes once the new history passes its last record.
    (2..6).for_each(|number| service.grant_numbered(number..number + 1));
    let lost = safe.read("export");
    let after = lost.lines().count().to_string();
    let more = service.cli(&["audit", "list", "-o", "jsonl", "--after", &after]).ok();
    assert!(!more.is_empty());
    safe.write("export", &(lost + &more));

    let resume = |name, export| service.cli(&["cluster", "resume", name, "--replay", export]);
    resume("prod", &stale).fails_with("use a newer one");
    resume("prod", &export).ok();
    let follow = |nodes: [&Node; 2]| {
        for node in nodes {
            node.sync();
            assert_eq!(admits(node, [0, 1]), [true, false]);
        }
    };
    follow([&behind, &late]);
    assert!(listed(&service, "/v1/people", "suspended_at")[0].is_string());

    service.patch("/v1/people/ann", json!({ "suspended": false })).expect(200);
    resume("test", &export).ok();
    assert!(listed(&service, "/v1/people", "suspended_at")[0].is_null());
    eventually("nothing is halted", || metric(&newcomer, "halted_clusters") == Some(0.0));
    does(&service, "audit verify");

    // The audit trail holds the replayed records, so a backup from before the rollback still works.
    let export = safe.export(&service);
    drop(newcomer);
    let _restored = safe.replace(service, &["--replay", &export]);
    follow([&behind, &late]);
}
