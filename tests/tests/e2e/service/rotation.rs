//! Rotating keys, certificates, URLs and credentials, with no manual step on any node.

use std::fs;
use std::net::SocketAddr;

use keyvouch_tests::{Key, Node, Service, Sshd, eventually, scratch};
use rustix::process::Signal;
use serde_json::json;

use crate::support::operations::{Safe, admits, always_asking, listed, metric, node_of};

/// Rotates, and waits until the running service has loaded the new keys.
#[track_caller]
fn rotate(service: &Service, arguments: &[&str]) {
    // Use the CLI, since it rereads `ca.pem` each time.
    let announced = || {
        let ran = service.cli(&["audit", "list", "--action", "keys.rotate", "-o", "jsonl"]);
        ran.stdout.lines().count()
    };
    let before = announced();
    service.on_host(&[&["rotate"], arguments].concat()).ok();
    eventually("the service has the new keys", || announced() > before);
}

#[test]
fn no_login_fails_through_each_rotation_and_a_node_that_was_off_catches_up() {
    let (mut service, safe, key) =
        (Service::with_prod(always_asking()), Safe::new(), Key::ed25519());
    service.grant(&key, json!({}));
    let (node, off) = (node_of(&service, "web-1"), node_of(&service, "web-2"));
    let early_token = service.join_token("prod", json!({}));
    let (sshd, _agent, backup) = (Sshd::start(&node), node.start("agent"), safe.path("backup"));
    std::thread::scope(|scope| {
        let rotations = scope.spawn(|| {
            for (number, what) in ["signing-key", "root", "tls", "root", "tls"].iter().enumerate() {
                rotate(&service, &[what, "--backup", &backup][..if number == 0 { 1 } else { 3 }]);
                service.reload_authority();
                let receipt = format!("/v1/revocations/{}", service.revoke(&Key::numbered(number)));
                let confirmed = || service.get(&receipt).expect(200)["nodes_confirmed"] == 1;
                eventually("the agent follows", confirmed);
            }
        });
        while !rotations.is_finished() {
            assert!(sshd.admits(&key));
        }
    });

    service.grant_numbered(9..10);
    assert_eq!(admits(&off, [9]), [true]);
    assert!(Sshd::start(&off).admits(&key));
    Node::blank().enroll(&[&service.url], &early_token, "web-3").ok();
}

#[test]
fn a_superseded_signing_key_is_useless_against_a_node_that_has_seen_its_successor() {
    let mut service = Service::on_sqlite(&[]).and_prod(always_asking());
    let (node, unaware, copy) = (node_of(&service, "web-1"), node_of(&service, "web-2"), scratch());
    service.stop();
    fs::create_dir_all(copy.path().join("data/keys")).unwrap();
    for name in ["keys/keyring.json", "keyvouch.db", "admin.token"] {
        fs::copy(service.data_dir().join(name), copy.path().join("data").join(name)).unwrap();
    }
    service.restart();
    rotate(&service, &["signing-key"]);
    node.sync();

    // The copy's generation is ahead, so a node can only refuse it for its signing key.
    let copy = Service::in_directory(copy, &[]);
    (0..5).for_each(|number| copy.grant_numbered(number..number + 1));
    let relay = keyvouch_tests::Relay::start(&copy);
    relay.on("sync", |call| {
        let mut call = call.clone();
        call.body["last_head"] = serde_json::Value::Null;
        call.pass_on()
    });
    let ca = node.path("relay.pem");
    fs::write(&ca, &relay.authority).unwrap();
    for node in [&node, &unaware] {
        node.set("urls", vec![relay.url.clone()]);
        node.set("ca_file", ca.to_str().unwrap());
    }
    assert_eq!(admits(&unaware, [0]), [true]);
    node.helper(&["sync"]).fails_with("older");
    fs::remove_dir_all(node.state("cache")).unwrap();
    assert_eq!(admits(&node, [0]), [false]);
}

#[test]
fn a_new_root_or_authority_takes_effect_only_once_it_is_in_a_backup() {
    let (service, safe) = (Service::start(&[]), Safe::new());
    let keys = || {
        ["keyring.json", "root.key"]
            .map(|name| fs::read(service.data_dir().join("keys").join(name)).unwrap())
    };
    let before = keys();
    for what in ["root", "tls"] {
        service.on_host(&["rotate", what]).fails_with("--backup");
        let nowhere = safe.path("missing/backup");
        service.on_host(&["rotate", what, "--backup", &nowhere]).fails_with("nothing was rotated");
    }
    assert!(keys() == before);
}

#[test]
fn an_offline_root_is_rotated_where_it_is_kept() {
    let (service, safe) = (Service::with_prod(json!({})), Safe::new());
    let (node, root) = (node_of(&service, "web-1"), safe.path("root.key"));
    fs::rename(service.data_dir().join("keys/root.key"), &root).unwrap();
    let old = safe.write("old.key", &safe.read("root.key"));
    service.on_host(&["rotate", "signing-key"]).fails_with("give --root-key");
    rotate(&service, &["root", "--root-key", &root, "--backup", &safe.path("backup")]);
    service.on_host(&["rotate", "signing-key", "--root-key", &old]).fails_with("not the current");
    rotate(&service, &["signing-key", "--root-key", &root]);
    node.sync();
    assert_eq!(fs::read_dir(service.data_dir().join("keys")).unwrap().count(), 1);
}

#[test]
fn nodes_follow_the_service_to_a_new_url() {
    let (mut service, safe) = (Service::with_prod(always_asking()), Safe::new());
    let node = node_of(&service, "web-1");
    // The service has its own loopback address, so any other port there is free.
    let mut moved: SocketAddr = service.address().parse().unwrap();
    moved.set_port(7422);
    rotate(&service, &["urls", &format!("https://{moved}"), "--backup", &safe.path("backup")]);
    node.sync();
    service.stop();
    let service = Service::at(&moved.to_string(), service.directory, &[]);
    service.grant_numbered(0..1);
    assert_eq!(admits(&node, [0]), [true]);
}

#[test]
fn sighup_reloads_a_given_certificate_and_keeps_the_old_one_if_the_new_is_broken() {
    let safe = Safe::new();
    let issue = |year| {
        let key = rcgen::KeyPair::generate().unwrap();
        let mut params = rcgen::CertificateParams::new(["localhost".into()]).unwrap();
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let certificate = params.self_signed(&key).unwrap();
        safe.write("cert", &certificate.pem());
        safe.write("key", &key.serialize_pem());
        (certificate, params.not_after.unix_timestamp())
    };
    let first = issue(2200);
    let (cert, key) = (safe.path("cert"), safe.path("key"));
    let plain = Service::start(&[]);
    assert!(metric(&plain, "certificate_expiry_timestamp_seconds{certificate=\"own\"}").is_some());
    let mut service = Service::start(&["--tls-cert", &cert, "--tls-key", &key]);
    let address: SocketAddr = service.address().parse().unwrap();
    let is_served = |(certificate, expiry): &(rcgen::Certificate, i64)| {
        let trusted = reqwest::Certificate::from_der(certificate.der()).unwrap();
        let client = reqwest::blocking::Client::builder().tls_certs_only([trusted]).no_proxy();
        let client = client.resolve("localhost", address).build().unwrap();
        let reply = client.get(format!("https://localhost:{}/metrics", address.port())).send();
        let series = format!("{{certificate=\"given\"}} {expiry}\n");
        reply.is_ok_and(|reply| reply.text().unwrap().contains(&series))
    };
    let second = issue(2300);
    assert!(is_served(&first));
    service.daemon.signal(Signal::HUP);
    eventually("the new one is served", || is_served(&second));
    safe.write("key", "half written");
    service.daemon.signal(Signal::HUP);
    eventually("it complains", || service.daemon.log().contains("keeping the old certificate"));
    assert!(is_served(&second));
}

#[test]
fn rekey_ends_the_old_credential_and_a_running_agent_goes_on() {
    let service = Service::with_prod(json!({ "refresh_after": "1h" }));
    let node = node_of(&service, "web-1");
    let (agent, old) = (node.start("agent"), fs::read(node.state("identity")).unwrap());
    let confirms = |number| {
        let receipt = format!("/v1/revocations/{}", service.revoke(&Key::numbered(number)));
        eventually("it confirms", || service.get(&receipt).expect(200)["nodes_confirmed"] == 1);
    };
    confirms(0);
    node.helper(&["rekey"]).ok();
    node.helper(&["rekey"]).fails_with("try again in a minute");
    confirms(1);
    drop(agent);
    node.sync();
    fs::write(node.state("identity"), old).unwrap();
    node.helper(&["sync"]).fails_with("credential is unknown");
}

#[test]
fn a_silent_ephemeral_node_leaves_the_listing_and_returns_at_its_next_sync() {
    let service = Service::with_prod(json!({ "max_offline": "2s", "refresh_after": "0s" }));
    let (_fixed, node) = (node_of(&service, "fixed"), Node::blank());
    let token = service.join_token("prod", json!({ "ephemeral": true }));
    node.enroll(&[&service.url], &token, "spot").ok();
    let names = || listed(&service, "/v1/clusters/prod/nodes", "name");
    eventually("it has left", || names() == ["fixed"]);
    service.patch("/v1/clusters/prod", json!({ "max_offline": "1d" })).expect(200);
    service.grant_numbered(0..1);
    node.sync();
    assert_eq!(names(), ["fixed", "spot"]);
    assert_eq!(admits(&node, [0]), [true]);
}
