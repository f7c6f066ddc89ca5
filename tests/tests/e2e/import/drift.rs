//! How nodes' scans reach `keyvouch drift`, and adopting or revoking stray keys.

use std::fs;

use keyvouch_tests::{Key, Node, Service, eventually, user};
use serde_json::{Value, json};

use super::{cli, grants, prod, scan, warns};

fn report(node: &Node, scan: &Value) {
    fs::write(node.state("scan"), scan.to_string()).unwrap();
    node.sync();
}

fn reporting(service: &Service, name: &str, strays: &[(&str, &str, bool)]) -> Node {
    let node = Node::enrolled(service, name);
    node.set("timeout", "60s");
    report(&node, &scan(name, strays));
    node
}

fn drift(service: &Service) -> Value {
    cli(service, "drift prod -o json").json()["items"].take()
}

/// Asserts that one line of `output` holds all the `texts`.
#[track_caller]
fn shows(output: &str, texts: &[&str]) {
    let has_all = |line: &str| texts.iter().all(|text| line.contains(text));
    assert!(output.lines().any(has_all), "expected {texts:?} in\n{output}");
}

#[test]
fn drift_shows_strays_wiring_gaps_and_nodes_that_never_scanned() {
    let service = prod();
    let [live, inert, revoked] = [(); 3].map(|()| Key::ed25519());
    let _clean = reporting(&service, "clean", &[]);
    assert_eq!(cli(&service, "drift prod --check").ok(), "Drift on 0 of 1 node.\n");

    let _new = Node::enrolled(&service, "new");
    let web = reporting(&service, "web-1", &[]);
    let lines = [&live, &inert, &revoked].map(Key::line);
    let mut found = scan(
        "web-1",
        &[("ann", &lines[0], true), ("core", &lines[1], false), ("root", &lines[2], true)],
    );
    (found["wired"], found["reads_krl"]) = (false.into(), false.into());
    (found["gaps"], found["scanned_at"]) =
        (json!(["/home/nfs timed out"]), json!("2020-01-01T00:00:00Z"));
    report(&web, &found);
    service.revoke(&revoked.line());

    let output = cli(&service, "drift prod").ok();
    shows(&output, &["web-1", "ann", &live.fingerprint(), "live", "/keys:1"]);
    shows(&output, &["web-1", "core", &inert.fingerprint(), "inert"]);
    shows(&output, &["web-1", "root", &revoked.fingerprint(), "revoked, still works"]);
    for finding in ["not wired", "does not read the KRL", "scan gap: /home/nfs", "last scanned"] {
        shows(&output, &["web-1", finding]);
    }
    shows(&output, &["new", "never scanned"]);
    assert!(!output.contains("clean") && !output.contains("silent"), "{output}");
    cli(&service, "drift prod --check").fails_with("drift on 2 nodes");

    report(&web, &scan("web-1", &[]));
    cli(&service, "drift prod --node web-1 --check").ok();
    eventually("the node is silent", || {
        cli(&service, "drift prod --node clean --silent-after 1s")
            .ok()
            .contains("silent: last seen")
    });
}

#[test]
fn adopting_grants_a_stray_with_its_options_on_just_the_nodes_where_it_is_live() {
    let service = Service::with_prod(json!({ "refresh_after": "0s" }));
    let (key, account) = (Key::ed25519(), user());
    let (line, fingerprint) = (key.line(), key.fingerprint());
    let restricted = format!("no-pty {line} ci");
    let web_1 = reporting(
        &service,
        "web-1",
        &[(&account, &restricted, true), ("bob", &Key::numbered(0), true)],
    );
    let web_2 = reporting(&service, "web-2", &[("deploy", &line, true)]);
    let web_3 = reporting(&service, "web-3", &[(&account, &line, false)]);
    let adopt = |more: &str| cli(&service, &format!("drift prod --adopt {fingerprint} {more}"));

    adopt("--node web-3").fails_with("is inert");
    adopt("--dry-run").ok();
    adopt("--node web-1").ok();
    let first = json!({ "account": account, "options": "no-pty", "nodes": "name=web-1" });
    assert_eq!(grants(&service, &["account", "options", "nodes"]), json!([first]));
    let granted = |node: usize| drift(&service)[node]["strays"][0]["granted"].take();
    assert_eq!([0, 1, 2].map(granted), [true, false, false]);

    adopt("").ok();
    let expected = json!([first, { "account": "deploy", "nodes": "name=web-2" }]);
    assert_eq!(grants(&service, &["account", "options", "nodes"]), expected);
    assert_eq!(web_1.look_up(&account, &line).stdout, format!("no-pty {line}\n"));
    assert!(!web_2.admits(&line) && !web_3.admits(&line));
}

#[test]
fn revoking_a_stray_bans_it_but_not_by_surprise() {
    let service = prod();
    let (stray, planted, unknown) = (Key::ed25519(), Key::ed25519(), Key::ed25519());
    service.grant(&planted, json!({}));
    let _web_1 = reporting(
        &service,
        "web-1",
        &[("ann", &stray.line(), true), ("ann", &planted.line(), true)],
    );
    let web_2 = reporting(&service, "web-2", &[]);
    let mut deaf = scan("web-2", &[("ann", &stray.line(), true)]);
    deaf["reads_krl"] = false.into();
    report(&web_2, &deaf);
    let revoke = |key: &Key, more| {
        cli(&service, &format!("drift prod --revoke {} {more}", key.fingerprint()))
    };
    let states = || [0, 1].map(|index| drift(&service)[0]["strays"][index]["state"].take());

    revoke(&unknown, "").fails_with("reported no stray");
    revoke(&planted, "").fails_with("has 1 grant");
    revoke(&stray, "--node web-1").fails_with("live on 1 other node");
    revoke(&stray, "--dry-run").ok();
    assert_eq!(states(), ["live", "live"]);

    warns(revoke(&stray, ""), &["does not read the KRL on web-2,"]);
    assert_eq!(states(), ["revoked", "live"]);
    cli(&service, &format!("drift prod --adopt {}", stray.fingerprint())).fails_with("is revoked");
    revoke(&planted, "--force").ok();
    assert_eq!(states(), ["revoked", "revoked"]);
}

#[test]
fn a_node_reports_on_itself_alone_within_bounds_and_its_text_stays_text() {
    let service = prod();
    let _other = reporting(&service, "db-1", &[]);
    let node = reporting(&service, "web-1", &[]);
    let (key, filler) = (Key::ed25519(), Key::numbered(0));
    let (hidden, long) =
        (format!("{} \u{1b}[2J", key.line()), format!("{filler} {}", "x".repeat(9000)));
    let mut strays = vec![("ann", filler.as_str(), false); 600];
    strays.extend([
        ("a\u{1b}[2J", hidden.as_str(), true),
        ("ann", "junk", true),
        ("ann", &long, true),
    ]);
    let mut found = scan("db-1", &strays);
    found["gaps"] = json!(vec![format!("\u{1b}\n{}", "g".repeat(2000)); 60]);
    report(&node, &found);

    let nodes = drift(&service);
    assert_eq!(nodes[0]["strays"], json!([]));
    let (strays, scan) = (nodes[1]["strays"].as_array().unwrap(), &nodes[1]["scan"]);
    assert_eq!(strays.len(), 500);
    assert_eq!(strays[0]["fingerprint"], key.fingerprint());
    assert!(strays[1]["fingerprint"].is_null());
    assert!(strays[2]["line"].is_null() && strays[2]["fingerprint"].is_string());
    assert_eq!(scan["gaps"][0].as_str().unwrap().len(), 1024);
    assert_eq!(scan["gaps"][50], "10 more gaps were left out");
    assert_eq!(scan["gaps"][51], "103 more strays were left out");
    assert_ne!(scan["scanned_at"], found["scanned_at"]);
    assert!(!cli(&service, "drift prod").ok().contains('\u{1b}'));

    service.post("/v1/node/scan", super::scan("web-1", &[])).expect(401);
    cli(&service, "node remove prod web-1").ok();
    assert_eq!(drift(&service).as_array().unwrap().len(), 1);
}
