//! Starting, stopping and restarting the service, and its three TLS modes.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use keyvouch_tests::{
    Answer, Daemon, Key, Node, Ran, Relay, Run, Service, bare_command, binary, eventually, scratch,
};
use serde_json::json;
use sqlx::{Connection, Executor, SqliteConnection};

use crate::support::scene::{KEYS, Scene, contents, files};

/// Runs a `serve` that is expected to fail.
fn serve(data_dir: &Path, arguments: &[&str]) -> Ran {
    let mut command = bare_command(&scratch());
    command
        .args(["serve", "--listen", "127.0.0.1:0", "--data-dir"])
        .arg(data_dir)
        .args(arguments)
        .run()
}

#[test]
fn the_first_start_names_the_next_step_and_keeps_its_secrets_private() {
    let service = Service::with_prod(json!({}));
    assert!(service.daemon.log().contains("cluster create prod"));
    for path in files(&service.data_dir()) {
        let is_public = path.ends_with("ca.pem") || path.ends_with("url");
        assert!(is_public || fs::metadata(&path).unwrap().mode() & 0o077 == 0, "{path:?}");
    }
}

#[test]
fn what_was_answered_survives_a_kill_and_the_root_key_can_be_taken_offline() {
    let mut service = Service::with_prod(json!({}));
    let node = Node::enrolled(&service, "web-1");
    service.grant_numbered(0..2);
    service.revoke(&Key::numbered(1));
    let keys = service.get(KEYS).expect(200);
    fs::remove_file(service.data_dir().join("keys/root.key")).unwrap();
    service.restart();
    node.sync();
    assert_eq!([0, 1].map(|number| node.admits(&Key::numbered(number))), [true, false]);
    assert_eq!(service.cli(&["key", "list", "prod", "-o", "json"]).json(), keys);
}

#[test]
fn a_node_may_hold_eight_requests_and_sigterm_answers_them_all() {
    let Scene { mut service, relay, node } = Scene::always_asking();
    node.sync();
    let (mut wait, _) =
        relay.take_record().into_iter().find(|(call, _)| call.route == "report").unwrap();
    (wait.route, wait.body) = ("wait".into(), json!({ "report": wait.body, "timeout_ms": 60_000 }));
    let waits =
        [(); 9].map(|()| wait.clone()).map(|wait| std::thread::spawn(move || wait.pass_on()));
    eventually("one is refused", || waits.iter().any(|wait| wait.is_finished()));
    Node::enrolled(&service, "web-2");

    service.stop();
    let mut statuses = waits.map(|wait| match wait.join().unwrap() {
        Answer::Json(status, _) => status,
        _ => unreachable!("the service speaks JSON"),
    });
    statuses.sort();
    assert_eq!(statuses, [200, 200, 200, 200, 200, 200, 200, 200, 429]);
    assert!(!service.data_dir().join("keyvouch.db-wal").exists());
}

#[test]
fn connections_beyond_the_limit_are_closed_until_there_is_room() {
    let home = scratch();
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 72; exec \"$0\" \"$@\""]).arg(binary("keyvouch"));
    limited.args(["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(home.path());
    let daemon = Daemon::start(&mut limited, &home.path().join("log"));
    eventually("the service listens", || daemon.log().contains("is serving"));
    let url = fs::read_to_string(home.path().join("url")).unwrap();
    let list =
        || bare_command(&home).args(["cluster", "list", "--data-dir"]).arg(home.path()).run();

    let idle = [(); 8].map(|()| TcpStream::connect(url.trim().replace("https://", "")).unwrap());
    list().fails_with("cannot reach");
    drop(idle);
    eventually("there is room again", || list().succeeded());
}

#[test]
fn a_second_process_on_the_same_directory_is_refused() {
    let service = Service::with_prod(json!({}));
    serve(&service.data_dir(), &[]).fails_with("another keyvouch is serving");
    assert_eq!(fs::read_to_string(service.data_dir().join("url")).unwrap().trim(), service.url);
    service.get(KEYS).expect(200);
}

#[test]
fn a_newer_database_is_refused_untouched() {
    let mut service = Service::with_prod(json!({}));
    service.stop();
    let database = format!("sqlite://{}", service.data_dir().join("keyvouch.db").display());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let mut connection = SqliteConnection::connect(&database).await.unwrap();
        connection.execute("INSERT INTO migrations VALUES (999)").await.unwrap();
        connection.close().await.unwrap();
    });
    let mut before = contents(&service.data_dir());
    serve(&service.data_dir(), &[]).fails_with("run a newer keyvouch");
    let mut after = contents(&service.data_dir());
    before.retain(|path, digest| after.remove(path) != Some(*digest));
    assert!(before.is_empty(), "changed: {before:?}");
}

#[test]
fn a_database_is_never_served_with_other_keys_or_new_ones() {
    let (mut service, other) = (Service::with_prod(json!({})), Service::start(&[]));
    service.stop();
    let keyring = |service: &Service| service.data_dir().join("keys/keyring.json");
    fs::remove_file(keyring(&service)).unwrap();
    serve(&service.data_dir(), &[]).fails_with("put it back from a replica or a backup");
    fs::copy(keyring(&other), keyring(&service)).unwrap();
    serve(&service.data_dir(), &[]).fails_with("belongs to other keys");
}

#[test]
fn a_given_certificate_serves_api_clients_while_nodes_keep_the_pinned_authority() {
    let (directory, given) =
        (scratch(), rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let [cert, key] = ["cert", "key"].map(|name| directory.path().join(name).display().to_string());
    let arguments = ["--tls-cert", &cert, "--tls-key", &key];
    fs::write(&cert, given.cert.pem()).unwrap();
    fs::write(&key, rcgen::KeyPair::generate().unwrap().serialize_pem()).unwrap();
    serve(&directory.path().join("data"), &arguments).fails_with("must be the key of --tls-cert");

    fs::write(&key, given.signing_key.serialize_pem()).unwrap();
    let service = Service::start(&arguments);
    let address: SocketAddr = service.address().parse().unwrap();
    let trusted = reqwest::Certificate::from_der(given.cert.der()).unwrap();
    let client = reqwest::blocking::Client::builder().tls_certs_only([trusted]).no_proxy();
    let client = client.resolve("localhost", address).build().unwrap();
    let health = client.get(format!("https://localhost:{}/healthz", address.port())).send();
    assert_eq!(health.unwrap().status(), 200);

    service.cli(&["cluster", "create", "prod"]).ok();
    let token = service.cli(&["join-token", "create", "prod"]).ok();
    Node::blank().enroll(&[&service.url], token.trim(), "web-1").ok();
}

#[test]
fn behind_a_tls_proxy_nodes_verify_the_proxy_with_a_ca_file() {
    let service = Service::start(&["--behind-tls-proxy", "--url", "https://localhost"]);
    assert!(service.url.starts_with("http://"));
    service.post("/v1/clusters", json!({ "name": "prod" })).expect(201);
    service.grant_numbered(0..1);
    let (proxy, stranger, node) = (Relay::start(&service), Relay::start(&service), Node::blank());
    let (token, ca) = (service.join_token("prod", json!({})), node.path("ca.pem"));
    fs::write(&ca, &proxy.authority).unwrap();
    let enroll = |url| node.enroll(&[url, "--ca-file", ca.to_str().unwrap()], &token, "web-1");

    enroll(&stranger.url).fails_with("certificate");
    enroll(&service.url).fails_with("must begin with https://");
    enroll(&proxy.url).ok();
    assert!(node.admits(&Key::numbered(0)));
}
