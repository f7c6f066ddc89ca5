//! Generates a set of fixtures with throw-away keys, from the programs in `KEYVOUCH_BIN_DIR`. A set
//! is never regenerated: the next release gets its own folder.

use std::fs;
use std::time::SystemTime;

use keylist::Time;
use keyvouch_tests::{
    Answer, Key, Machine, Node, Relay, Run, Service, bare_command, eventually, scratch,
};
use serde_json::{Map, Value, json};
use sqlx::{AssertSqlSafe, Connection, SqliteConnection};

use super::{BREAK_GLASS, Fixtures, GRANTED, REVOKED, URL};
use crate::faults::{KEYS, copy, text};

const CENTURY: &str = "36000d";

fn fixture(name: &str) -> std::path::PathBuf {
    Fixtures::RELEASED.path(name)
}

#[test]
#[ignore = "writes tests/fixtures"]
fn make_the_fixtures() {
    assert!(!fixture("data").exists(), "this set is made already");
    fs::create_dir_all(fixture("data")).unwrap();
    let settings = json!({ "max_offline": CENTURY, "login_retention": CENTURY });
    let mut service = Service::on_sqlite(&[]).and_prod(settings);
    let token = service.join_token("prod", json!({ "ttl": CENTURY, "labels": { "role": "web" } }));
    write("join.token", format!("{token}\n"));
    let node = Node::blank();
    node.enroll(&[&service.url, "--host-key", Key::ed25519().file()], &token, "web-1").ok();

    add_keys(&service);
    add_people(&service);
    service.patch("/v1/clusters/prod/ssh", json!({ "account": "core" })).expect(200);
    service
        .post("/v1/short-grants", json!({ "nodes": ["web-1"], "public_key": Key::numbered(5) }))
        .expect(201);
    let id = first_id(&service, "/v1/clusters/prod/short-grants");
    service.delete(&format!("/v1/clusters/prod/short-grants/{id}")).expect(204);
    let rotated = service.directory.path().join("rotated");
    service.on_host(&["rotate", "root", "--backup", rotated.to_str().unwrap()]).ok();
    eventually("the new root is in use", || service.daemon.log().contains("keys.rotate"));
    write("exchanges.json", format!("{:#}\n", record_exchanges(&service, &token)));
    keep_node(&node);
    service.cli(&["console", "--no-open"]).ok();
    let bootstrap = service.post("/v1/clusters/prod/bootstrap", json!({ "ttl": CENTURY }));
    let bootstrap = bootstrap.expect(201);
    write("bootstrap.json", format!("{bootstrap:#}\n"));

    // Nodes' reports are saved a moment after they arrive.
    service.get(&format!("/v1/revocations/{}", first_id(&service, "/v1/revocations"))).expect(200);
    write("listings.json", format!("{:#}\n", record_listings(&service)));
    service.stop();
    keep_first_boot(&service, &bootstrap);
    service.on_host(&["backup", fixture("backup").to_str().unwrap()]).ok();
    assert_eq!(empty_tables(&service), [""; 0], "put a row in each");
    for name in ["keyvouch.db", "keys", "admin.token", "ca.pem"] {
        copy(&service.data_dir().join(name), &fixture("data"));
    }
}

fn write(name: &str, text: String) {
    fs::write(fixture(name), text).unwrap();
}

fn first_id(service: &Service, listing: &str) -> String {
    text(&service.get(listing).expect(200)["items"][0]["id"]).into()
}

fn add_keys(service: &Service) {
    let add = |number, mut terms: Value| {
        (terms["account"], terms["public_key"]) = ("core".into(), Key::numbered(number).into());
        service.post(KEYS, terms).expect(201);
    };
    let options = "no-pty,from=\"192.0.2.0/24\"";
    add(
        GRANTED,
        json!({ "options": options, "nodes": "role=web", "ttl": CENTURY, "person": "bob" }),
    );
    add(BREAK_GLASS, json!({ "break_glass": true, "reason": "in the safe" }));
    add(REVOKED, json!({}));
    service.revoke(&Key::numbered(REVOKED));
    let lift = format!("/v1/revocations/{}/lift", service.revoke(&Key::numbered(3)));
    service.post(&lift, json!({ "reason": "found again" })).expect(200);
    // Enough keys for the list's tree to have a branch.
    let keys = (10..70).map(|n| json!({ "account": "ci", "public_key": Key::numbered(n) }));
    service.post(&format!("{KEYS}/batch"), json!({ "keys": Vec::from_iter(keys) })).expect(201);
}

/// Also saves the contexts of a token and of a sign-in.
fn add_people(service: &Service) {
    let admin = |line: &str| service.cli(&Vec::from_iter(line.split(' '))).ok();
    let (home, key) = (scratch(), Key::ed25519());
    let ann = |line: String| {
        bare_command(&home).current_dir(&service.directory).args(line.split_whitespace()).run().ok()
    };
    let (url, invitation) = (&service.url, admin("person invite ann"));
    ann(format!("login {url} --invitation {invitation} -i {}", key.private.display()));
    let token = admin(&format!("token create ci --role operator --cluster prod --ttl {CENTURY}"));
    ann(format!("context add ci {url} --token {token} --ca data/ca.pem"));
    ann("context use ci".into());
    let contexts = fs::read_to_string(home.path().join(".config/keyvouch/contexts.toml")).unwrap();
    write("contexts.toml", contexts.replace(url, URL));

    for line in [
        "person invite bob",
        "group create sre",
        "group add-member sre ann",
        "grant add prod --group sre --account core",
        "role add viewer --group sre --cluster prod",
    ] {
        admin(line);
    }
}

/// Leaves a login in the node's spool, as sshd's PAM hook does.
fn log_in(node: &Node) {
    let methods = format!("publickey {}\n", Key::numbered(BREAK_GLASS));
    let environment = [
        ("PAM_TYPE", "open_session"),
        ("PAM_USER", "core"),
        ("PAM_RHOST", "192.0.2.7"),
        ("SSH_AUTH_INFO_0", &methods),
    ];
    node.command().arg("hook").envs(environment).run().ok();
}

fn keep_node(node: &Node) {
    node.sync();
    log_in(node);
    node.set("urls", vec![URL]);
    node.set("state_dir", "/var/lib/keyvouch");
    node.set("run_dir", "/run/keyvouch");
    node.set("sshd_config", "/etc/ssh/sshd_config");
    fs::create_dir(fixture("node")).unwrap();
    for name in ["etc", "state"] {
        copy(&node.path(name), &fixture("node"));
    }
}

/// Saves the state of a machine that has its bootstrap list, and has not reached the service.
fn keep_first_boot(stopped: &Service, bootstrap: &Value) {
    let machine = Machine::new().unwrap();
    machine.write("/var/token", text(&bootstrap["token"]));
    machine.write("/var/list", &bootstrap["list"].to_string());
    let files = "--token-file /var/token --bootstrap /var/list";
    let setup = format!("setup {} --name web-3 {files} --replace-command --force", stopped.url);
    machine.helper(&setup).fails_with("only break-glass keys work");
    for (from, to) in [
        ("/etc/keyvouch/helper.toml", "first-boot/etc/helper.toml"),
        ("/var/lib/keyvouch/bootstrap", "first-boot/state/bootstrap"),
    ] {
        fs::create_dir_all(fixture(to).parent().unwrap()).unwrap();
        write(to, machine.sh(&format!("cat {from}")).ok().replace(&stopped.url, URL));
    }
}

/// Records a second node's calls to every route.
fn record_exchanges(service: &Service, token: &str) -> Value {
    let (relay, node) = (Relay::start(service), Node::blank());
    relay.on("sync", |call| call.edited(|reply| reply["pages"] = json!([])));
    let authority = node.path("ca.pem");
    fs::write(&authority, &relay.authority).unwrap();
    let host_key = Key::ed25519();
    let route = ["--ssh-address", "web-2.invalid:22", "--host-key", host_key.file()];
    let trust = [&relay.url, "--ca-file", authority.to_str().unwrap()];
    node.enroll(&[&trust[..], &route].concat(), token, "web-2").ok();

    log_in(&node);
    let stray = json!({
        "account": "core", "line": Key::numbered(4), "live": true,
        "source": "/home/core/.ssh/authorized_keys:1",
    });
    let scan = json!({
        "keyvouch_scan": 1, "node": "web-2", "scanned_at": Time::from(SystemTime::now()),
        "wired": true, "reads_krl": true, "strays": [stray], "gaps": ["cannot read /home/ci"],
    });
    fs::write(node.state("scan"), scan.to_string()).unwrap();
    node.sync();
    let mut record = relay.take_record();

    // The new credential is proposed but never used, so the recorded one stays valid.
    let identity = fs::read(node.state("identity")).unwrap();
    relay.on_all(|call| match &*call.route {
        "credential" => call.pass_on(),
        _ => Answer::Raw(Vec::new()),
    });
    node.helper(&["rekey"]).fails_with("the old credential holds");
    fs::write(node.state("identity"), identity).unwrap();
    record.extend(relay.take_record());

    relay.on_all(|call| call.pass_on());
    let agent = node.start("agent");
    eventually("the agent has synced", || agent.log().contains("installed generation"));
    service.patch("/v1/clusters/prod", json!({ "login_retention": "36500d" })).expect(200);
    eventually("its wait has ended", || {
        record.extend(relay.take_record().into_iter().filter(|(call, _)| call.route == "wait"));
        record.last().is_some_and(|(call, _)| call.route == "wait")
    });
    eventually("it has synced again", || agent.log().matches("installed generation").count() > 1);
    drop(agent);

    let chain = service.get("/v1/node/chain").expect(200);
    let mut exchanges = vec![json!({ "route": "chain", "status": 200, "reply": chain })];
    for (call, answer) in record {
        let Answer::Json(status, reply) = answer else { continue };
        exchanges.push(json!({
            "route": call.route, "bearer": call.bearer, "request": call.body,
            "status": status, "reply": reply,
        }));
    }
    exchanges.into()
}

/// Every listing that the OpenAPI document has for the service or for a cluster.
fn record_listings(service: &Service) -> Value {
    let (document, mut listings) = (service.get("/openapi.json").expect(200), Map::new());
    for (path, methods) in document["paths"].as_object().unwrap() {
        let path = path.replace("{cluster}", "prod");
        if path.starts_with("/v1/") && !path.contains('{') && methods.get("get").is_some() {
            let reply = service.get(&path);
            if reply.body["items"].is_array() || path.ends_with("/ssh") {
                listings.insert(path, reply.body);
            }
        }
    }
    json!({ "at": Time::from(SystemTime::now()), "listings": listings })
}

fn empty_tables(service: &Service) -> Vec<String> {
    let url = format!("sqlite://{}", service.data_dir().join("keyvouch.db").display());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let (mut db, mut empty) = (SqliteConnection::connect(&url).await.unwrap(), Vec::new());
        let tables = sqlx::query_scalar("SELECT name FROM sqlite_schema WHERE type = 'table'");
        let tables: Vec<String> = tables.fetch_all(&mut db).await.unwrap();
        for table in tables {
            let row = sqlx::query(AssertSqlSafe(format!("SELECT 1 FROM {table}")));
            empty.extend(row.fetch_optional(&mut db).await.unwrap().is_none().then_some(table));
        }
        db.close().await.unwrap();
        empty
    })
}
