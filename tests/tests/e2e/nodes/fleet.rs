//! Many nodes at once: they share work, and do not starve other clients.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use keylist::Digest;
use keylist::head::{Position, SignedHead};
use keylist::join::JoinToken;
use keyvouch_tests::{Answer, Daemon, Key, Node, Relay, Reply, Run, Service};
use keyvouch_tests::{bare_command, binary, eventually, scratch};
use serde_json::{Value, json};
use sqlx::{Connection, Executor, SqliteConnection};

/// Plain HTTP, so that there are no handshakes and the test knows when a request has been sent.
const PLAIN: &[&str] = &["--behind-tls-proxy", "--url", "https://localhost"];
/// Enough nodes for several batches, but within the default limit on open files.
const CROWD: usize = 600;

/// A request whose answer has not been read.
struct Sent(TcpStream);

impl Sent {
    fn post(service: &Service, bearer: &str, path: &str, body: Value) -> Self {
        let (mut stream, body) = (TcpStream::connect(service.address()).unwrap(), body.to_string());
        let request = format!(
            "POST {path} HTTP/1.1\r\nhost: test\r\nauthorization: Bearer {bearer}\r\n\
             connection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(request.as_bytes()).unwrap();
        Self(stream)
    }

    fn enrolment(service: &Service, secret: &str, name: &str, credential: &str) -> Self {
        let body = json!({ "name": name, "credential": Digest::of(credential) });
        Self::post(service, secret, "/v1/node/enroll", body)
    }

    fn is_answered(&self) -> bool {
        self.0.set_nonblocking(true).unwrap();
        let is_answered = self.0.peek(&mut [0]).is_ok();
        self.0.set_nonblocking(false).unwrap();
        is_answered
    }

    fn reply(mut self) -> Reply {
        let mut text = String::new();
        self.0.read_to_string(&mut text).unwrap();
        let body = serde_json::from_str(text.split_once("\r\n\r\n").unwrap().1);
        Reply { status: text[9..12].parse().unwrap(), body: body.unwrap_or_default() }
    }
}

fn secret(service: &Service, cluster: &str, terms: Value) -> String {
    Digest(service.join_token(cluster, terms).parse::<JoinToken>().unwrap().secret).to_string()
}

/// Sends an enrolment for each numbered node, with its name as its credential.
fn crowd(service: &Service, secret: &str, numbers: std::ops::Range<usize>) -> Vec<Sent> {
    let names = numbers.map(|number| format!("web-{number}"));
    names.map(|name| Sent::enrolment(service, secret, &name, &name)).collect()
}

fn login(account: &str) -> Value {
    let fingerprint = Key::numbered(0).parse::<keylist::PublicKey>().unwrap().fingerprint();
    let now = keylist::Time::from(std::time::SystemTime::now());
    json!({ "events": [{ "id": "1", "account": account, "fingerprint": fingerprint, "started_at": now }] })
}

fn statuses(sent: Vec<Sent>) -> Vec<u16> {
    let mut statuses = Vec::from_iter(sent.into_iter().map(|sent| sent.reply().status));
    statuses.sort();
    statuses
}

/// Holds the write lock while `send` runs, and until the service has read those requests.
fn held_up(service: &Service, send: impl FnOnce() -> Vec<Sent>) -> Vec<Sent> {
    let database = format!("sqlite://{}", service.data_dir().join("keyvouch.db").display());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut connection = runtime.block_on(SqliteConnection::connect(&database)).unwrap();
    runtime.block_on(connection.execute("BEGIN IMMEDIATE")).unwrap();
    let sent = send();
    catch_up(service);
    assert!(!sent.iter().any(Sent::is_answered), "a write was answered before its commit");
    runtime.block_on(connection.close()).unwrap();
    sent
}

/// Waits for an invalid enrolment, which queues behind those sent so far but needs no write.
fn catch_up(service: &Service) {
    Sent::enrolment(service, "wrong", "nobody", "").reply().expect(401);
}

fn audit(service: &Service, filter: &str) -> Vec<Value> {
    let mut page = service.get(&format!("/v1/audit?limit=1000&{filter}")).expect(200);
    serde_json::from_value(page["items"].take()).unwrap()
}

#[test]
fn a_crowd_enrols_in_few_commits_with_an_audit_record_each_and_survives_a_crash() {
    let mut service = Service::on_sqlite(PLAIN).and_prod(json!({}));
    let secret = secret(&service, "prod", json!({}));
    let sent = held_up(&service, || crowd(&service, &secret, 0..CROWD));
    assert_eq!(statuses(sent), [200; CROWD]);
    service.restart();

    let records = audit(&service, "action=node.enroll");
    let distinct = |field| BTreeSet::from_iter(records.iter().map(|r| r[field].to_string())).len();
    assert_eq!(distinct("detail"), CROWD);
    assert!(distinct("at") < CROWD / 10, "{} commits", distinct("at"));
    assert_eq!([distinct("actor"), distinct("address"), distinct("cluster")], [1; 3]);
    let nodes = service.get("/v1/clusters/prod/nodes?limit=1000").expect(200);
    assert_eq!(nodes["items"].as_array().unwrap().len(), CROWD);
    service.cli(&["audit", "verify"]).ok();
}

#[test]
fn while_a_crowd_is_sent_a_ban_other_writes_give_way_but_not_for_ever() {
    let service = Service::on_sqlite(PLAIN).and_prod(json!({}));
    let sent = crowd(&service, &secret(&service, "prod", json!({})), 0..150);
    assert_eq!(statuses(sent), [200; 150]);
    let sync =
        json!({ "formats": [1], "nonce": Digest::of("nonce"), "root_version": 1, "report": {} });
    let reply = Sent::post(&service, "web-0", "/v1/node/sync", sync).reply().expect(200);
    let head: SignedHead = serde_json::from_value(reply).unwrap();
    let installed = Position::from(&head.claims().unwrap());
    let wait =
        json!({ "notices": true, "timeout_ms": 60_000, "report": { "installed": installed } });
    let wait = |node| Sent::post(&service, &format!("web-{node}"), "/v1/node/wait", wait.clone());
    let waits = Vec::from_iter((0..150).map(wait));
    eventually("all nodes wait", || {
        let nodes = service.get("/v1/clusters/prod/nodes?limit=1000").expect(200);
        nodes["items"].as_array().unwrap().iter().all(|node| node["generation"].is_object())
    });

    // No node waits again, so the write gives way for as long as it ever does.
    let start = Instant::now();
    service.revoke(&Key::numbered(0));
    service.post("/v1/clusters", json!({ "name": "dev" })).expect(201);
    let took = start.elapsed();
    for reply in waits.into_iter().map(|wait| wait.reply().expect(200)) {
        assert!(reply["notice"].is_object(), "{reply}");
    }
    assert!(took > Duration::from_secs(1));
}

#[test]
fn within_a_crowd_a_tokens_uses_a_name_and_a_credential_each_count_once() {
    let service = Service::start(PLAIN).and_prod(json!({}));
    let [few, open, other] =
        [json!({ "uses": 7 }), json!({}), json!({})].map(|terms| secret(&service, "prod", terms));
    let enrol =
        |secret, name: &str, credential: &str| Sent::enrolment(&service, secret, name, credential);
    let limited = crowd(&service, &few, 0..50);
    let namesakes = (0..20).map(|n| enrol([&open, &other][n / 10], "db", &format!("db-{n}")));
    let namesakes = Vec::from_iter(namesakes);
    let bad = json!({ "name": "twin", "credential": Digest::of("bad"), "host_keys": ["junk"] });
    let bad = Sent::post(&service, &open, "/v1/node/enroll", bad);
    let twins = Vec::from_iter((0..20).map(|_| enrol(&open, "twin", "twin")));

    assert_eq!(statuses(limited), [&[200; 7][..], &[401; 43]].concat());
    assert_eq!(statuses(namesakes), [&[200][..], &[409; 19]].concat());
    assert!(matches!(bad.reply().status, 409 | 422));
    let ids = twins.into_iter().map(|twin| twin.reply().expect(200)["id"].to_string());
    assert_eq!(BTreeSet::from_iter(ids).len(), 1);
    assert_eq!(audit(&service, "action=node.enroll").len(), 9);
    let tokens = service.get("/v1/clusters/prod/join-tokens").expect(200);
    assert_eq!(tokens["items"][0]["used"], 7);
}

#[test]
fn of_several_that_replace_a_node_at_once_one_stays_active() {
    let service = Service::start(PLAIN).and_prod(json!({}));
    assert_eq!(statuses(crowd(&service, &secret(&service, "prod", json!({})), 0..1)), [200]);
    let secret = secret(&service, "prod", json!({ "replace": "web-0", "uses": 5 }));
    assert_eq!(statuses(crowd(&service, &secret, 1..6)), [200; 5]);
    let nodes = service.get("/v1/clusters/prod/nodes?all=true").expect(200);
    let found = nodes["items"].as_array().unwrap().iter().map(|node| node["status"].clone());
    assert_eq!(Vec::from_iter(found), [&["replaced"; 5][..], &["active"]].concat());
}

#[test]
fn an_operators_write_does_not_wait_for_a_whole_crowd() {
    let service = Service::on_sqlite(PLAIN).and_prod(json!({}));
    let secret = secret(&service, "prod", json!({}));
    let sent = held_up(&service, || {
        let mut sent = crowd(&service, &secret, 0..CROWD);
        catch_up(&service);
        let key = json!({ "account": "core", "public_key": Key::numbered(0) });
        sent.push(Sent::post(&service, &service.token, "/v1/clusters/prod/keys", key));
        sent
    });
    assert_eq!(statuses(sent), [&[200; CROWD][..], &[201]].concat());
    assert_eq!(audit(&service, "").last().unwrap()["action"], "node.enroll");
}

#[test]
fn after_a_restart_each_of_a_crowd_is_known_by_its_own_credential_and_keeps_its_own_logins() {
    let mut service = Service::start(PLAIN).and_prod(json!({}));
    assert_eq!(statuses(crowd(&service, &secret(&service, "prod", json!({})), 0..300)), [200; 300]);
    service.restart();
    let send = |number| {
        let name = format!("web-{number}");
        Sent::post(&service, &name, "/v1/node/logins", login(&name))
    };
    let sent = Vec::from_iter((0..305).rev().map(send));
    assert_eq!(statuses(sent), [&[204; 300][..], &[401; 5]].concat());
    let logins = service.get("/v1/logins?limit=1000").expect(200);
    let logins = logins["items"].as_array().unwrap();
    assert_eq!(logins.len(), 300);
    assert!(logins.iter().all(|login| login["node"] == login["account"]));
}

#[test]
fn a_request_that_the_database_refuses_fails_no_other_in_its_batch() {
    let service = Service::on_sqlite(PLAIN).and_prod(json!({}));
    service.post("/v1/clusters", json!({ "name": "old" })).expect(201);
    assert_eq!(statuses(crowd(&service, &secret(&service, "prod", json!({})), 0..6)), [200; 6]);
    assert_eq!(statuses(crowd(&service, &secret(&service, "old", json!({})), 6..7)), [200]);

    // The node's cluster is removed after it has authenticated, and before its body arrives.
    let (mut slow, body) = (TcpStream::connect(service.address()).unwrap(), login("a").to_string());
    let head = "POST /v1/node/logins HTTP/1.1\r\nhost: test\r\nauthorization: Bearer web-6\r\n\
        connection: close\r\nexpect: 100-continue";
    write!(slow, "{head}\r\ncontent-length: {}\r\n\r\n", body.len()).unwrap();
    slow.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    service.delete("/v1/clusters/old/nodes/web-6").expect(204);
    service.delete("/v1/clusters/old?force=true").expect(204);

    let send = |n| Sent::post(&service, &format!("web-{n}"), "/v1/node/logins", login("a"));
    let sent = held_up(&service, || {
        let before = Vec::from_iter((0..3).map(send));
        catch_up(&service);
        slow.write_all(body.as_bytes()).unwrap();
        before.into_iter().chain([Sent(slow)]).chain((3..6).map(send)).collect()
    });
    assert_eq!(statuses(sent), [&[204; 6][..], &[503]].concat());
}

#[test]
fn a_receipt_counts_all_pending_nodes_and_names_the_first_thousand_across_clusters() {
    let service = Service::start(PLAIN).and_prod(json!({}));
    service.post("/v1/clusters", json!({ "name": "test" })).expect(201);
    for (cluster, numbers) in [("prod", 0..CROWD), ("test", CROWD..2 * CROWD)] {
        let secret = secret(&service, cluster, json!({}));
        assert_eq!(statuses(crowd(&service, &secret, numbers)), [200; CROWD]);
    }
    let id = service.revoke(&Key::numbered(0));
    let receipt = service.get(&format!("/v1/revocations/{id}")).expect(200);
    let counts = ["nodes_total", "nodes_confirmed", "krl_unknown"].map(|name| &receipt[name]);
    assert_eq!(counts, [2 * CROWD, 0, 2 * CROWD]);
    let clusters = receipt["pending"].as_array().unwrap().iter().map(|node| &node["cluster"]);
    assert_eq!(Vec::from_iter(clusters), [&["prod"; CROWD][..], &["test"; 1000 - CROWD]].concat());
}

#[test]
fn a_fleet_too_large_for_the_open_files_shuts_out_neither_operators_nor_its_last_nodes() {
    let home = scratch();
    let mut limited = Command::new("sh");
    // Room for 16 connections, of which 14 may wait.
    limited.args(["-c", "ulimit -n 80; exec \"$0\" \"$@\""]).arg(binary("keyvouch"));
    limited.args(["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(home.path());
    let daemon = Daemon::start(&mut limited, &home.path().join("log"));
    eventually("the service listens", || daemon.log().contains("is serving"));
    let url = std::fs::read_to_string(home.path().join("url")).unwrap();
    let cli = |line: &str| {
        bare_command(&home).arg("--data-dir").arg(home.path()).args(line.split(' ')).run()
    };
    cli("cluster create prod").ok();
    let token = cli("-o json join-token create prod").json();
    let nodes = Vec::from_iter((0..18).map(|number| {
        let node = Node::blank();
        node.enroll(&[url.trim()], token["token"].as_str().unwrap(), &format!("web-{number}")).ok();
        node
    }));
    let agents = Vec::from_iter(nodes.iter().map(|node| node.start("agent")));
    eventually("a wait is refused", || agents.iter().any(|a| a.log().contains("too many nodes")));
    assert!(daemon.log().contains("raise the limit on open files"));

    eventually("an operator gets through", || cli("cluster set prod --max-offline 1d").succeeded());
    let has_it = |agent: &Daemon| agent.log().contains("installed generation 1.2");
    eventually("all nodes have the change", || agents.iter().all(has_it));
}

#[test]
fn an_agent_gives_a_replica_that_announced_a_change_longer_before_it_tries_another() {
    let service = Service::with_prod(json!({ "refresh_after": "1h" }));
    let (first, second, node) = (Relay::start(&service), Relay::start(&service), Node::blank());
    let token = second.pinned_in(&first.pinned_in(&service.join_token("prod", json!({}))));
    node.enroll(&[&first.url, &second.url], &token, "web").ok();
    let confirm = |number| {
        let path = format!("/v1/revocations/{}", service.revoke(&Key::numbered(number)));
        eventually("it confirms", || service.get(&path).expect(200)["nodes_confirmed"] == 1);
    };
    second.on("sync", |_| Answer::Json(503, Value::Null));
    let _agent = node.start("agent");
    confirm(0);

    let (asking, asked) = mpsc::channel();
    second.on("sync", move |call| {
        let _ = asking.send(Instant::now());
        call.pass_on()
    });
    first.on("sync", |_| Answer::Hang);
    let before = Instant::now();
    confirm(1);
    // A lookup would try the next replica after 250 ms. A slow machine only adds to the wait.
    assert!(asked.recv().unwrap() - before >= Duration::from_millis(700));
}
