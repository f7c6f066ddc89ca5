//! The console as it is deployed: behind a proxy that ends TLS, on two replicas, and with a real node.

use keyvouch_tests::console::{Visitor, encoded};
use keyvouch_tests::{Key, Machine, Postgres, Proxy, Service, eventually};
use serde_json::json;

use super::browser::Browser;
use super::{run_proof, text};
use crate::support::team::{Typist, column};

#[test]
fn behind_nginx_each_request_goes_to_another_replica_and_a_form_still_acts_once() {
    let Some((postgres, browser)) = Postgres::start_or_skip().zip(Browser::start_or_skip()) else {
        return;
    };
    let start = |url: &str| {
        let flags = ["--behind-tls-proxy", "--url", url, "--trusted-proxy", "127.0.0.2"];
        let first = Service::on(&postgres, &flags).and_prod(json!({}));
        [first.replica_with(&flags), first]
    };
    let Some((nginx, replicas)) = Proxy::nginx_ending_tls_or_skip(start) else { return };
    let (url, service) = (format!("https://{}", nginx.address), &replicas[1]);
    // A fingerprint with a slash must pass the proxy as it is.
    let key =
        std::iter::repeat_with(Key::ed25519).find(|key| key.fingerprint().contains('/')).unwrap();
    service.does("person add ann\nrole add admin --person ann");
    service.post("/v1/people/ann/keys", json!({ "public_key": key.line() })).expect(201);

    browser.set_latency(150);
    browser.open(&format!("{url}/console/clusters/prod/add-nodes"));
    browser.press("Sign in with your SSH key");
    let shown = text(&browser.eval("document.querySelector('pre').textContent"));
    assert!(shown.contains(&url), "{shown}");
    browser.set("signature", &run_proof(&shown, &key));
    browser.double_click();
    browser.double_click();
    browser.shows(&["kvj", &url]);
    assert_eq!(service.lists("join-token list prod", "id").len(), 1);

    browser.open(&format!("{url}/console/revoke"));
    browser.set("public_key", &key.fingerprint());
    browser.press("Review");
    browser.reload();
    browser.shows(&["Nothing has changed yet", &key.fingerprint()]);
    browser.open(&format!("{url}/console/keys/{}", encoded(&key.fingerprint())));
    browser.shows(&["ann"]);
    browser.type_keys(&format!("/{}", key.fingerprint()));
    browser.enter();
    browser.shows(&[&key.fingerprint(), "ann"]);
    assert_eq!(browser.errors(), [""; 0]);

    let records = service.get("/v1/audit?action=join-token.create").expect(200);
    assert_eq!(column(&records["items"], "address"), ["127.0.0.1"]);
    for replica in &replicas {
        let metrics = replica.http().get(format!("{}/metrics", replica.url)).send().unwrap();
        assert!(metrics.text().unwrap().contains("/add-nodes"));
    }
}

#[test]
fn the_logins_and_drift_pages_show_what_happened_on_a_real_node() {
    let Some(machine) = Machine::new() else { return };
    let (service, [granted, stray]) =
        (Service::with_prod(json!({})), [(); 2].map(|()| Key::ed25519()));
    service.grant(&granted, json!({ "account": "ann", "person": "ann" }));
    machine.authorize("ann", "authorized_keys", &stray.line());
    machine.enroll(&service, "");
    machine.helper("install").ok();
    assert!(machine.admits("ann", &granted) && machine.admits("ann", &stray));

    let admin = Visitor::with_token(&service, &service.token);
    let rows = |tab: &str| {
        machine.helper("scan --save").ok();
        machine.helper("sync").ok();
        admin.get(&format!("/console/clusters/prod/{tab}")).says(200, &[]).rows()
    };
    let has = |rows: &[String], key: &Key, words: &[&str]| {
        let is_it = |row: &&String| row.contains(&key.fingerprint()[..19]);
        rows.iter().filter(is_it).any(|row| words.iter().all(|word| row.contains(word)))
    };
    eventually("both logins are listed", || rows("logins").len() == 2);
    let (logins, drift) = (rows("logins"), rows("drift"));
    assert!(drift.len() == 1 && drift[0].contains("web-1 1 stray key"), "{drift:#?}");
    let node = rows("nodes/web-1");
    assert!(has(&logins, &granted, &["ann", "web-1", "127.0.0.1"]), "{logins:#?}");
    assert!(has(&logins, &stray, &["ann", "web-1"]), "{logins:#?}");
    assert!(has(&node, &stray, &["authorized_keys:1", "sshd reads it"]), "{node:#?}");

    machine.authorize("ann", "authorized_keys", "");
    assert!(!machine.admits("ann", &stray) && rows("drift").is_empty());
}
