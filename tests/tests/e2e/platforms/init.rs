//! `keyvouch init`, which creates the files that the chart's replicas are given.

use std::fs;
use std::os::unix::fs::MetadataExt;

use keyvouch_tests::{Key, Node, Postgres, Run, Service, bare_command, scratch};
use serde_json::json;

#[test]
fn a_service_starts_from_the_three_files_that_init_made() {
    let Some(mut postgres) = Postgres::start_or_skip() else { return };
    let (database, made, handed) = (postgres.database(), scratch(), scratch());
    let init = |folder| {
        bare_command(folder)
            .args(["init", "--database", &database, "--data-dir"])
            .arg(folder.path())
            .run()
    };
    postgres.stop();
    init(&made).fails_with("PostgreSQL");
    postgres.restart();
    init(&made).ok();
    init(&handed).fails_with("from a replica or a backup");
    fs::create_dir_all(handed.path().join("data/keys")).unwrap();
    for name in ["keys/keyring.json", "admin.token", "database.url"] {
        assert_eq!(fs::metadata(made.path().join(name)).unwrap().mode() & 0o777, 0o600);
        fs::copy(made.path().join(name), handed.path().join("data").join(name)).unwrap();
    }

    // Without --existing, this would be a healthy service with the real keys and no clusters.
    let (empty, mut serve) = (postgres.database(), bare_command(&handed));
    serve.args(["serve", "--existing", "--listen", "127.0.0.1:0", "--database", &empty]);
    serve.arg("--data-dir").arg(handed.path().join("data")).run().fails_with("is empty");
    assert_eq!(Postgres::sql(&empty, "SELECT * FROM pg_stat_user_tables"), "");

    let (service, key) =
        (Service::in_directory(handed, &["--existing"]).and_prod(json!({})), Key::ed25519());
    service.grant(&key, json!({}));
    assert!(Node::enrolled(&service, "web-1").admits(&key.line()));
    for name in ["admin.token", "ca.pem"] {
        let served = fs::read(service.data_dir().join(name)).unwrap();
        assert_eq!(served, fs::read(made.path().join(name)).unwrap());
    }
}

#[test]
fn init_leaves_a_service_as_it_is() {
    let service = Service::on_sqlite(&[]);
    let secrets = || {
        ["keys/keyring.json", "keys/root.key", "admin.token", "database.url"]
            .map(|name| fs::read(service.data_dir().join(name)).ok())
    };
    let before = secrets();
    let init = service.on_host(&["init", "--database", "postgres://127.0.0.1:1/keyvouch"]);
    init.fails_with("never overwritten");
    assert_eq!(secrets(), before);
}
