//! PostgreSQL's standbys, failovers and poolers.

use keyvouch_tests::{Key, Node, Postgres, Proxy, Service, eventually, scratch};
use serde_json::json;

use crate::support::operations::{
    Safe, admits, always_asking, does, listed, metric, node_of, serve,
};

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
    resume("prod", &stale).fails_with("goes on longer");
    assert!(resume("prod", &export).ok().contains("Resumed cluster test too"));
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

/// Another replica of the service, on this database.
fn replica_on(service: &Service, url: &str) -> Service {
    let mut replica = service.replica();
    replica.stop();
    std::fs::write(replica.data_dir().join("database.url"), url).unwrap();
    replica.restart();
    replica
}

#[test]
fn a_replica_on_a_standby_signs_nothing_until_the_promotion_and_then_halts_for_what_it_lagged() {
    let Some(mut primary) = Postgres::start_or_skip() else { return };
    let mut first = Service::on(&primary, &[]).and_prod(always_asking());
    first.grant_numbered(0..2);
    let (node, safe) = (node_of(&first, "web-1"), Safe::new());
    let mut standby = primary.streaming_standby();
    let url = standby.url("postgres");
    let second = replica_on(&first, &url);
    Postgres::sql(&url, "ALTER SYSTEM SET primary_conninfo = ''");
    standby.restart();
    first.revoke(&Key::numbered(1));
    node.sync();

    node.set("urls", vec![second.url.clone()]);
    eventually("it says why", || {
        second.get("/readyz").body["detail"].to_string().contains("standby")
    });
    assert_eq!(metric(&second, "database_writable"), Some(0.0));
    node.helper(&["sync"]).fails_with("standby");
    second
        .post("/v1/revocations", json!({ "public_key": Key::numbered(0) }))
        .refused(503, "standby");
    second.on_host(&["backup", &safe.path("backup")]).fails_with("standby");

    let export = safe.export(&first);
    first.stop();
    primary.stop();
    Postgres::sql(&url, "SELECT pg_promote()");
    eventually("it is ready", || second.get("/readyz").status == 200);
    node.helper(&["sync"]).fails_with("rolled back");
    assert_eq!(admits(&node, [0, 1]), [true, false]);
    does(&second, &format!("cluster resume prod --replay {export}"));
    node.sync();
    assert_eq!(admits(&node, [0, 1]), [true, false]);
}

#[test]
fn a_url_with_several_hosts_follows_a_promotion_that_loses_nothing() {
    let Some(mut primary) = Postgres::start_or_skip() else { return };
    let standby = primary.streaming_standby();
    let both = format!("{},{}", standby.address, primary.address);
    let url = primary.url("postgres").replace(&primary.address.to_string(), &both);
    let service = Service::in_directory(scratch(), &["--database", &url]).and_prod(always_asking());
    service.grant_numbered(0..2);
    let node = node_of(&service, "web-1");
    let records =
        |server: &Postgres| Postgres::sql(&server.url("postgres"), "SELECT COUNT(*) FROM audit");
    let written = Postgres::sql(&primary.url("postgres"), "SELECT pg_current_wal_lsn()");
    let has_caught_up = format!("SELECT pg_last_wal_replay_lsn() >= '{}'", written.trim());
    eventually("the standby has caught up", || {
        Postgres::sql(&standby.url("postgres"), &has_caught_up) == "t\n"
    });
    assert_eq!(records(&standby), records(&primary));

    primary.stop();
    eventually("it is not ready", || service.get("/readyz").status == 503);
    Postgres::sql(&standby.url("postgres"), "SELECT pg_promote()");
    eventually("it is ready", || service.get("/readyz").status == 200);
    service.revoke(&Key::numbered(1));
    node.sync();
    assert_eq!(admits(&node, [0, 1]), [true, false]);
}

#[test]
fn a_database_that_turns_read_only_is_named_as_the_cause() {
    let Some(postgres) = Postgres::start_or_skip() else { return };
    let service = Service::on(&postgres, &[]).and_prod(json!({}));
    let set = |value: &str| {
        for sql in [
            &format!("ALTER SYSTEM SET default_transaction_read_only = {value}"),
            "SELECT pg_reload_conf()",
        ] {
            Postgres::sql(&postgres.url("postgres"), sql);
        }
    };
    set("on");
    eventually("the metric says so", || metric(&service, "database_writable") == Some(0.0));
    service.get("/readyz").refused(503, "read-only");
    service
        .post("/v1/revocations", json!({ "public_key": Key::numbered(0) }))
        .refused(503, "read-only");
    set("off");
    eventually("it is ready", || service.get("/readyz").status == 200);
    service.revoke(&Key::numbered(0));
    eventually("the metric says so", || metric(&service, "database_writable") == Some(1.0));
}

#[test]
fn it_runs_through_pgbouncer_with_its_defaults() {
    let Some(postgres) = Postgres::start_or_skip() else { return };
    let Some(pooler) = Proxy::pgbouncer_or_skip(&postgres) else { return };
    let url =
        postgres.database().replace(&postgres.address.to_string(), &pooler.address.to_string());
    let mut service =
        Service::in_directory(scratch(), &["--database", &url]).and_prod(always_asking());
    service.grant_numbered(0..2);
    let node = node_of(&service, "web-1");
    // The pooler then hands over connections that have been used.
    service.restart();
    service.replica().revoke(&Key::numbered(1));
    assert_eq!(admits(&node, [0, 1]), [true, false]);
    Safe::with_backup_of(&service);
}

#[test]
fn a_database_of_another_owner_or_an_unverified_server_is_refused_with_the_fix() {
    let Some(postgres) = Postgres::start_or_skip() else { return };
    let url = postgres.database();
    Postgres::sql(
        &url,
        &format!(
            "CREATE USER guest PASSWORD '{}'; REVOKE CREATE ON SCHEMA public FROM PUBLIC",
            postgres.password
        ),
    );
    serve(&scratch(), &["--database", &url.replace("keyvouch:", "guest:")]).fails_with("OWNER TO");
    // This name stands for a loopback address, but the service cannot know that.
    let address = postgres.address.ip().to_string();
    let as_number = postgres
        .address
        .ip()
        .to_string()
        .parse::<std::net::Ipv4Addr>()
        .unwrap()
        .to_bits()
        .to_string();
    serve(&scratch(), &["--database", &url.replace(&address, &as_number)])
        .fails_with("cannot be verified");
}
