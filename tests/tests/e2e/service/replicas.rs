//! Several replicas on one PostgreSQL database.

use std::fs;

use keyvouch_tests::{Key, Node, Postgres, Service, eventually, scratch};
use serde_json::json;
use tempfile::TempDir;

use crate::support::operations::{
    KEYS, Safe, admits, always_asking, listed, metric, node_of, serve,
};

/// A data directory that holds only copies of these files from the service.
fn with_copies(service: &Service, names: &[&str]) -> TempDir {
    let directory = scratch();
    fs::create_dir_all(directory.path().join("data/keys")).unwrap();
    for name in names {
        fs::copy(service.data_dir().join(name), directory.path().join("data").join(name)).unwrap();
    }
    directory
}

#[test]
fn a_write_on_one_replica_wakes_a_node_that_waits_on_another() {
    let Some(postgres) = Postgres::start_or_skip() else { return };
    let first = Service::on(&postgres, &[]);
    let second = first.replica();
    // With this setting, neither a lookup nor the agent's timer would fetch the change.
    let first = first.and_prod(json!({ "refresh_after": "1h" }));
    first.grant_numbered(0..3);
    let node = node_of(&second, "web-1");
    let _agent = node.start("agent");
    for number in 0..2 {
        let receipt = format!("/v1/revocations/{}", first.revoke(&Key::numbered(number)));
        eventually("the node confirms", || first.get(&receipt).expect(200)["nodes_confirmed"] == 1);
    }
    assert_eq!(admits(&node, [0, 1, 2]), [false, false, true]);
}

#[test]
fn what_one_replica_takes_away_is_gone_on_the_other_at_its_next_request() {
    let Some(postgres) = Postgres::start_or_skip() else { return };
    let first = Service::on(&postgres, &[]).and_prod(always_asking());
    let second = first.replica();
    first.grant_numbered(0..2);
    let node = node_of(&second, "web-1");
    let made = first.post("/v1/tokens", json!({ "name": "ci", "role": "viewer" })).expect(201);
    let read = || second.call_as(made["token"].as_str().unwrap(), "GET", KEYS, None);
    read().expect(200);
    first.delete(&format!("/v1/tokens/{}", made["id"].as_str().unwrap())).expect(204);
    read().expect(401);

    first.revoke(&Key::numbered(0));
    assert_eq!(admits(&node, [0, 1]), [false, true]);

    let old = fs::read(node.state("identity")).unwrap();
    node.set("urls", vec![first.url.clone()]);
    node.helper(&["rekey"]).ok();
    node.set("urls", vec![second.url.clone()]);
    let new = fs::read(node.state("identity")).unwrap();
    fs::write(node.state("identity"), old).unwrap();
    node.helper(&["sync"]).fails_with("credential is unknown");
    fs::write(node.state("identity"), new).unwrap();
    node.sync();

    first.delete("/v1/clusters/prod/nodes/web-1").expect(204);
    assert_eq!(admits(&node, [1]), [false]);
}

#[test]
fn replicas_that_start_together_migrate_once_and_their_writes_form_one_trail() {
    let Some(postgres) = Postgres::start_or_skip() else { return };
    let (keys, url) = (Service::on_sqlite(&[]), postgres.database());
    let start = || {
        let directory = with_copies(&keys, &["keys/keyring.json", "admin.token"]);
        Service::in_directory(directory, &["--database", &url])
    };
    let replicas = std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(start)).map(|replica| replica.join().unwrap())
    });
    replicas[0].post("/v1/clusters", json!({ "name": "prod" })).expect(201);
    std::thread::scope(|scope| {
        for (index, replica) in replicas.iter().enumerate() {
            scope.spawn(move || {
                (index * 5..).take(5).for_each(|n| replica.grant_numbered(n..n + 1))
            });
        }
    });
    assert_eq!(listed(&replicas[1], "/v1/audit?action=service.create", "seq"), [1]);
    assert!(replicas[2].get("/v1/audit/verify").expect(200)["broken"].is_null());
    let node = node_of(&replicas[0], "web-1");
    assert_eq!(admits(&node, std::array::from_fn(|number| number)), [true; 15]);
}

#[test]
fn a_database_of_another_root_is_refused_and_no_keys_are_made_for_it() {
    let Some(postgres) = Postgres::start_or_skip() else { return };
    let (service, other) = (Service::on(&postgres, &[]), Service::on_sqlite(&[]));
    let database = ["--database", &service.database_url().unwrap()];
    serve(&with_copies(&other, &["keys/keyring.json"]), &database)
        .fails_with("belongs to other keys");
    let empty = scratch();
    serve(&empty, &database).fails_with("put it back from a replica");
    assert!(!empty.path().join("data/keys/keyring.json").exists());
}

#[test]
fn naming_an_empty_database_does_not_leave_the_data_in_sqlite_behind() {
    let Some(postgres) = Postgres::start_or_skip() else { return };
    let (mut service, url) = (Service::on_sqlite(&[]).and_prod(json!({})), postgres.database());
    service.stop();
    serve(&service.directory, &["--database", &url]).fails_with("keyvouch restore");
    service.restart();
    service.get(KEYS).expect(200);
    Safe::with_backup_of(&service).replace(service, &["--accept-loss", "--database", &url]);
}

#[test]
fn the_database_is_reached_over_verified_tls_and_its_password_is_never_shown() {
    let Some(mut postgres) = Postgres::start_or_skip() else { return };
    let (url, safe) = (postgres.database(), Safe::new());
    let [own, other] = [(); 2]
        .map(|()| rcgen::generate_simple_self_signed([postgres.address.ip().to_string()]).unwrap());
    postgres.require_tls(&own.cert.pem(), &own.signing_key.serialize_pem());
    let trusting = |name, pem: String| {
        format!("{url}?sslmode=verify-full&sslrootcert={}", safe.write(name, &pem))
    };
    let refused = [
        (format!("{url}?sslmode=disable"), "no encryption"),
        (trusting("other", other.cert.pem()), "certificate"),
    ];
    for (url, cause) in refused {
        let ran = serve(&scratch(), &["--database", &url]).fails_with(cause);
        assert!(!ran.stderr.contains(&postgres.password), "{ran:?}");
    }
    let database = ["--database", &trusting("own", own.cert.pem())];
    let service = Service::in_directory(scratch(), &database).and_prod(json!({}));
    assert!(!service.daemon.log().contains(&postgres.password));
}

#[test]
fn without_its_database_a_replica_signs_nothing_and_recovers_by_itself() {
    let Some(mut postgres) = Postgres::start_or_skip() else { return };
    let service = Service::on(&postgres, &[]).and_prod(always_asking());
    service.grant_numbered(0..1);
    let node = node_of(&service, "web-1");
    for outage in [Postgres::stop, Postgres::freeze] {
        outage(&mut postgres);
        node.helper(&["sync"]).fails_with("503");
        service.get("/readyz").refused(503, "the database does not answer");
        service.get("/healthz").expect(200);
        assert_eq!(admits(&node, [0]), [true]);
        eventually("the metrics say so", || metric(&service, "database_up") == Some(0.0));

        postgres.restart();
        eventually("it is ready", || service.get("/readyz").status == 200);
        node.sync();
    }
    service.revoke(&Key::numbered(0));
    assert_eq!(admits(&node, [0]), [false]);
}

#[test]
fn a_replica_with_superseded_keys_signs_nothing_until_it_has_the_new_ones() {
    let Some(postgres) = Postgres::start_or_skip() else { return };
    let first = Service::on(&postgres, &[]).and_prod(always_asking());
    let (second, node) = (first.replica(), Node::blank());
    node.enroll(&[&second.url, &first.url], &first.join_token("prod", json!({})), "web-1").ok();
    let lone = node_of(&second, "web-2");
    first.on_host(&["rotate", "signing-key"]).ok();

    eventually("the second knows", || metric(&second, "keys_superseded") == Some(1.0));
    second.get("/readyz").refused(503, "copy keys/");
    lone.helper(&["sync"]).fails_with("newer keys than this replica");
    node.sync();

    let [new, old] = [&first, &second].map(|replica| replica.data_dir().join("keys/keyring.json"));
    fs::copy(new, old).unwrap();
    eventually("the second is ready", || second.get("/readyz").status == 200);
    lone.sync();
}
