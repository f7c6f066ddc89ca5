//! Metrics, logs and client addresses.

use keyvouch_tests::{Key, Service, eventually};
use serde_json::{Value, json};

use crate::support::operations::{listed, metric, metrics, node_of};

#[test]
fn metrics_show_a_lagging_node_and_its_unconfirmed_revocation_until_it_syncs() {
    let service = Service::with_prod(json!({}));
    let node = node_of(&service, "web-1");
    let nodes = |state| metric(&service, &format!("nodes{{state=\"{state}\"}}")).unwrap();
    let unconfirmed = || metric(&service, "oldest_unconfirmed_revocation_seconds").unwrap();
    eventually("it is current", || nodes("current") == 1.0);
    assert_eq!(unconfirmed(), 0.0);
    service.revoke(&Key::numbered(0));
    eventually("it lags", || nodes("lagging") == 1.0 && unconfirmed() >= 1.0);
    node.sync();
    eventually("it has caught up", || nodes("lagging") == 0.0 && unconfirmed() == 0.0);
}

#[apply(on_both_engines!)]
fn metrics_count_live_strays_and_expired_nodes() {
    let service = Service::with_prod(json!({ "max_offline": "2s", "refresh_after": "0s" }));
    let node = node_of(&service, "web-1");
    let identity = std::fs::read(node.state("identity")).unwrap();
    let identity: Value = serde_json::from_slice(&identity).unwrap();
    let strays = [(0, true), (1, false)].map(|(number, live)| {
        json!({ "account": "root", "line": Key::numbered(number), "source": "/keys", "live": live })
    });
    let scan = json!({
        "keyvouch_scan": 1, "node": "web-1", "scanned_at": "2030-01-01T00:00:00Z",
        "wired": true, "reads_krl": true, "strays": strays,
    });
    let credential = identity["enrolment"]["credential"].as_str().unwrap();
    service.call_as(credential, "POST", "/v1/node/scan", Some(&scan)).expect(204);
    eventually("it has expired", || metric(&service, "nodes{state=\"expired\"}") == Some(1.0));
    assert_eq!(metric(&service, "strays"), Some(1.0));
}

#[test]
fn no_request_adds_a_series_of_its_own_and_the_alerts_use_series_that_exist() {
    let service = Service::with_prod(json!({}));
    for number in 0..3 {
        service.get(&format!("/v1/clusters/odd{number}")).expect(404);
        service.get(&format!("/odd{number}")).expect(404);
        service.call_as(&service.token, &format!("odd{number}"), "/v1/clusters", None).expect(405);
    }
    let route = r#"method="GET",route="/v1/clusters/{cluster}""#;
    assert_eq!(metric(&service, &format!("requests_total{{{route},status=\"404\"}}")), Some(3.0));
    assert_eq!(metric(&service, &format!("request_duration_seconds_count{{{route}}}")), Some(3.0));
    let text = metrics(&service);
    assert!(!text.contains("odd") && !text.contains("prod"), "{text}");

    let rules = include_str!("../../../../keyservice/deploy/alerts.yml");
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("keyvouch_")) {
        let series = text.lines().filter_map(|line| line.split([' ', '{']).next());
        assert!(series.into_iter().any(|series| series == name), "there is no {name}");
    }
}

#[test]
fn json_logs_tie_a_write_to_the_request_id_of_its_reply_and_hold_no_token() {
    let service = Service::start(&["--log-format", "json"]);
    let request = service.http().post(format!("{}/v1/clusters", service.url));
    let reply =
        request.bearer_auth(&service.token).json(&json!({ "name": "prod" })).send().unwrap();
    let (id, log) = (reply.headers()["x-request-id"].to_str().unwrap(), service.daemon.log());
    let lines = log.lines().filter(|line| line.contains(id));
    let lines = Vec::from_iter(lines.map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let [write, answer] = &lines[..] else { panic!("{log}") };
    assert_eq!([&write["message"], &write["cluster"]], ["cluster.create", "prod"]);
    assert_eq!([&answer["route"], &answer["span"]["request_id"]], ["/v1/clusters", id]);
    assert_eq!(answer["status"], 201);
    assert!(!log.contains(&service.token));
}

#[test]
fn a_forwarded_address_is_believed_only_as_far_as_trusted_proxies_reach() {
    let recorded = |service: &Service, name: &str, forwarded: &str| {
        let request = service.http().post(format!("{}/v1/clusters", service.url));
        let request = request.bearer_auth(&service.token).header("x-forwarded-for", forwarded);
        assert_eq!(request.json(&json!({ "name": name })).send().unwrap().status(), 201);
        listed(service, &format!("/v1/audit?cluster={name}"), "address").remove(0)
    };
    assert_eq!(recorded(&Service::start(&[]), "a", "192.0.2.1"), "127.0.0.1");
    let proxied =
        Service::start(&["--trusted-proxy", "127.0.0.0/8", "--trusted-proxy", "192.0.2.9"]);
    assert_eq!(recorded(&proxied, "a", "192.0.2.1, 192.0.2.2"), "192.0.2.2");
    assert_eq!(recorded(&proxied, "b", "192.0.2.1, 2001:db8::1, 192.0.2.9"), "2001:db8::1");
    assert_eq!(recorded(&proxied, "c", "192.0.2.1, junk"), "127.0.0.1");
    assert_eq!(recorded(&proxied, "d", "192.0.2.1:4711, 192.0.2.9:80"), "192.0.2.1");
    assert_eq!(recorded(&proxied, "e", "[2001:db8::1]:4711"), "2001:db8::1");
}

#[test]
fn behind_nginx_the_clients_address_is_recorded_and_its_errors_are_named() {
    let flags =
        ["--behind-tls-proxy", "--url", "https://keys.example.com", "--trusted-proxy", "127.0.0.2"];
    let mut service = Service::start(&flags);
    let Some(nginx) = keyvouch_tests::Proxy::nginx_or_skip(&service.url) else { return };
    let through = |service: &Service, line: &str| {
        let mut command = service.command();
        keyvouch_tests::Run::run(
            command.env("KEYVOUCH_URL", format!("http://{}", nginx.address)).args(line.split(' ')),
        )
    };
    through(&service, "cluster create prod").ok();
    assert_eq!(listed(&service, "/v1/audit?cluster=prod", "address"), ["127.0.0.1"]);
    let file = service.directory.path().join("keys");
    let keys =
        Vec::from_iter((0..2500).map(|number| {
            format!("{} {}", keyvouch_tests::Key::numbered(number), "x".repeat(400))
        }));
    std::fs::write(&file, keys.join("\n")).unwrap();
    through(&service, &format!("import prod {} --account core", file.display()))
        .fails_with("client_max_body_size");
    service.stop();
    through(&service, "cluster list").fails_with("a proxy in front of the service cannot reach it");
}
