//! Confirmed logins: what the hook records, how it reaches the service, and how it is listed.

use std::fs;

use keylist::Time;
use keyvouch_tests::{Key, Node, Run, Service, eventually, root_or_skip, user};
use serde_json::{Value, json};

use super::pam::PamNode;
use super::{listed_logins, status, time};

/// Runs the hook as pam_exec would, with this process in sshd's place.
fn hook(node: &Node, stage: &str, key: &Key) {
    let (account, methods) = (user(), format!("publickey {}\n", key.line()));
    let environment = [
        ("PAM_TYPE", stage),
        ("PAM_USER", &account),
        ("PAM_RHOST", "192.0.2.7"),
        ("SSH_AUTH_INFO_0", &methods),
    ];
    let ran = node.command().arg("hook").envs(environment).run();
    assert!(ran.succeeded() && ran.stderr.is_empty(), "{ran:#?}");
}

fn log_in_and_out(node: &Node, key: &Key) {
    hook(node, "open_session", key);
    hook(node, "close_session", key);
}

fn column(logins: &[Value], field: &str) -> Value {
    logins.iter().map(|login| login[field].clone()).collect()
}

#[test]
fn a_pam_login_is_attributed_and_a_merely_offered_key_is_not() {
    if !root_or_skip() {
        return;
    }
    let service = Service::with_prod(json!({}));
    let (ann, bob) = (Key::ed25519(), Key::ed25519());
    let grant = service.grant(&ann, json!({ "person": "ann" }));
    service.grant(&bob, json!({ "person": "bob" }));
    let host = PamNode::start(&service);
    let _agent = host.node.start("agent");
    // With only the public key, ssh offers it but cannot sign with it.
    fs::remove_file(&bob.private).unwrap();
    let offered = host.sshd.ssh(&ann).get_args().map(ToOwned::to_owned).collect::<Vec<_>>();
    let mut both = std::process::Command::new("ssh");
    let ran = both.args(["-v", "-i", bob.file()]).args(offered).arg("true").run();
    assert!(ran.succeeded(), "{ran:#?}");
    assert_eq!(ran.stderr.matches("Server accepts key").count(), 2, "{ran:#?}");

    eventually("the login has ended", || {
        listed_logins(&service, &[]).iter().any(|login| login["ended_at"].is_string())
    });
    let [login] = &listed_logins(&service, &[])[..] else { panic!("not one login") };
    let expected = json!({
        "cluster": "prod", "node": "web-1", "account": user(), "fingerprint": ann.fingerprint(),
        "authority": null, "grant": grant, "person": "ann", "bot": null, "source": "127.0.0.1",
        "started_at": login["started_at"], "ended_at": login["ended_at"], "cut": null,
        "workload": null,
    });
    assert_eq!(*login, expected);
    assert!(time(&login["started_at"]) <= time(&login["ended_at"]));
}

#[test]
fn a_login_is_attributed_to_the_line_that_sshd_took() {
    if !root_or_skip() {
        return;
    }
    let service = Service::with_prod(json!({}));
    let (key, stray) = (Key::ed25519(), Key::ed25519());
    let elsewhere = json!({ "options": "from=\"192.0.2.0/24\"" });
    service.grant(&key, elsewhere.clone());
    let here = service.grant(&key, json!({ "options": "from=\"127.0.0.0/8\"" }));
    service.grant(&stray, elsewhere);
    let host = PamNode::start(&service);
    fs::write(host.node.path("stray"), stray.line()).unwrap();
    assert!(host.sshd.admits(&key) && host.sshd.admits(&stray));
    host.node.sync();
    assert_eq!(column(&listed_logins(&service, &[]), "grant"), json!([null, here]));
}

#[test]
fn a_hook_that_cannot_record_fails_no_login() {
    if !root_or_skip() {
        return;
    }
    let (service, key) = (Service::with_prod(json!({})), Key::ed25519());
    let host = PamNode::start(&service);
    fs::write(host.node.path("stray"), key.line()).unwrap();
    // Reading a pipe with no writer hangs, as reading a dead disk does.
    fs::remove_file(host.node.state("cache/head")).unwrap();
    std::process::Command::new("mkfifo").arg(host.node.state("cache/head")).run().ok();
    let mut master = host.connect(&key, &user());
    assert!(master.opens_shells());

    // Even that connection is ended by a revocation.
    fs::remove_file(host.node.state("cache/head")).unwrap();
    service.revoke(&key.line());
    host.node.sync();
    let _enforcer = host.enforcer();
    master.await_end();

    let other = Key::ed25519();
    fs::write(host.node.path("stray"), other.line()).unwrap();
    fs::write(host.node.config(), "junk").unwrap();
    assert!(host.sshd.admits(&other));
}

#[test]
fn logins_wait_through_an_outage_and_arrive_once() {
    let (mut service, key) = (Service::with_prod(json!({})), Key::ed25519());
    service.grant(&key, json!({ "person": "ann" }));
    let node = Node::enrolled(&service, "web-1");
    service.stop();
    let agent = node.start("agent");
    (0..3).for_each(|_| log_in_and_out(&node, &key));
    assert_eq!(status(&node)["login_events"], json!({ "waiting": 6, "dropped": 0 }));
    let read = |entry: fs::DirEntry| (entry.path(), fs::read(entry.path()).unwrap());
    let events: Vec<_> = fs::read_dir(node.state("spool")).unwrap().flatten().map(read).collect();

    service.restart();
    eventually("the spool is empty", || status(&node)["login_events"]["waiting"] == 0);
    let arrived = listed_logins(&service, &[]);
    assert_eq!(column(&arrived, "person"), json!(["ann", "ann", "ann"]));
    assert!(listed_logins(&service, &["--open"]).is_empty());

    // As if the service's answer had been lost.
    drop(agent);
    events.iter().for_each(|(path, event)| fs::write(path, event).unwrap());
    node.sync();
    assert_eq!(status(&node)["login_events"]["waiting"], 0);
    assert_eq!(listed_logins(&service, &[]), arrived);
}

#[test]
fn a_full_spool_drops_events_and_counts_them() {
    let (service, key) = (Service::with_prod(json!({})), Key::ed25519());
    let node = Node::enrolled(&service, "web-1");
    hook(&node, "open_session", &key);
    let event = fs::read_dir(node.state("spool")).unwrap().next().unwrap().unwrap().path();
    for copy in 0..4997 {
        fs::hard_link(&event, node.state(&format!("spool/{copy}"))).unwrap();
    }
    // A power cut can leave an empty file.
    fs::write(node.state("spool/empty"), "").unwrap();
    hook(&node, "close_session", &key);
    log_in_and_out(&node, &key);
    let said = node.helper(&["status"]).ok();
    assert!(said.contains("events waiting to be sent: 5000; dropped: 2"), "{said}");

    node.set("timeout", "60s");
    node.sync();
    assert_eq!(status(&node)["login_events"], json!({ "waiting": 0, "dropped": 3 }));
    assert_eq!(service.get("/v1/clusters/prod/nodes/web-1").expect(200)["logins_dropped"], 3);
    assert_eq!(listed_logins(&service, &[]).len(), 1);
}

#[apply(on_both_engines!)]
fn logins_are_filtered_by_node_person_key_and_time() {
    let (service, ann, bob) = (Service::with_prod(json!({})), Key::ed25519(), Key::ed25519());
    service.grant(&ann, json!({ "person": "ann" }));
    service.grant(&bob, json!({ "person": "bob" }));
    let (web, db) = (Node::enrolled(&service, "web"), Node::enrolled(&service, "db"));
    log_in_and_out(&web, &ann);
    web.sync();
    db.sync();
    hook(&db, "open_session", &bob);
    db.sync();

    let all = listed_logins(&service, &[]);
    let (bob_came, ann_left) = (all[0]["started_at"].as_str(), all[1]["ended_at"].as_str());
    let fingerprint = bob.fingerprint();
    for (filters, people) in [
        (&["--cluster", "prod", "--since", "1h"][..], json!(["bob", "ann"])),
        (&["--node", "web"], json!(["ann"])),
        (&["--person", "bob"], json!(["bob"])),
        (&["--key", ann.file()], json!(["ann"])),
        (&["--key", &fingerprint], json!(["bob"])),
        (&["--key", &fingerprint, "--node", "web"], json!([])),
        (&["--account", "nobody-here"], json!([])),
        (&["--open"], json!(["bob"])),
        (&["--since", bob_came.unwrap()], json!(["bob"])),
        (&["--since", bob_came.unwrap(), "--node", "web"], json!([])),
        (&["--until", ann_left.unwrap()], json!(["ann"])),
        (&["--limit", "1"], json!(["bob"])),
    ] {
        assert_eq!(column(&listed_logins(&service, filters), "person"), people, "{filters:?}");
    }
    assert!(service.cli(&["logins", "--node", "db"]).ok().contains("192.0.2.7"));
    service.cli(&["logins", "--since", "yesterday"]).fails_with("an age such as `24h`");
}

#[apply(on_both_engines!)]
fn key_list_shows_last_use_and_finds_unused_keys() {
    let (service, used, idle) = (Service::with_prod(json!({})), Key::ed25519(), Key::ed25519());
    service.grant(&used, json!({}));
    let idle_grant = service.grant(&idle, json!({}));
    let node = Node::enrolled(&service, "web-1");
    let list = |filters: &[&str]| {
        let listing = service.cli(&[&["key", "list", "prod", "-o", "json"], filters].concat());
        listing.json()["items"].as_array().unwrap().clone()
    };
    assert!(list(&["--unused-for", "90d"]).is_empty());
    eventually("only the idle key counts as unused", || {
        assert!(node.admits(&idle.line()));
        log_in_and_out(&node, &used);
        node.sync();
        column(&list(&["--unused-for", "3s"]), "id") == json!([idle_grant])
    });
    let last_login = &listed_logins(&service, &[])[0]["started_at"];
    assert_eq!(column(&list(&[]), "last_used_at"), json!([last_login, null]));
}

/// Makes the waiting events this much older.
fn backdate(node: &Node, seconds: i64) {
    for entry in fs::read_dir(node.state("spool")).unwrap().flatten() {
        let mut event: Value = serde_json::from_slice(&fs::read(entry.path()).unwrap()).unwrap();
        for field in ["started_at", "ended_at"] {
            if event[field].is_string() {
                event[field] =
                    json!(Time::from_unix_ms(time(&event[field]).unix_ms() - seconds * 1000));
            }
        }
        fs::write(entry.path(), event.to_string()).unwrap();
    }
}

#[test]
fn ended_logins_are_deleted_after_the_retention_and_open_ones_stay() {
    let (mut service, key) = (Service::with_prod(json!({})), Key::ed25519());
    service.cli(&["cluster", "set", "prod", "--login-retention", "50s"]).ok();
    let node = Node::enrolled(&service, "web-1");
    log_in_and_out(&node, &key);
    hook(&node, "open_session", &key);
    backdate(&node, 55);
    node.sync();
    let open = listed_logins(&service, &["--open"]);
    assert_eq!(open.len(), 1);

    // The service prunes at start-up, and then once a minute.
    service.restart();
    eventually("some are pruned", || listed_logins(&service, &[]).len() < 2);
    assert_eq!(listed_logins(&service, &[]), open);
}

#[apply(on_both_engines!)]
fn a_login_from_before_the_nodes_boot_has_ended() {
    let (service, key) = (Service::with_prod(json!({})), Key::ed25519());
    let node = Node::enrolled(&service, "web-1");
    hook(&node, "open_session", &key);
    backdate(&node, 10 * 365 * 86_400);
    node.sync();
    assert!(listed_logins(&service, &[])[0]["ended_at"].is_string());
}
