//! On a machine that really boots, with systemd and cloud-init.

use keyvouch_tests::{Booted, Key, Service, binary, eventually};
use serde_json::json;

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn every_unit_works_under_systemd_and_after_a_power_cut() {
    let Some(mut machine) = Booted::new() else { return };
    let (service, key) = (Service::with_prod(json!({})), Key::ed25519());
    service.grant(&key, json!({ "account": "root" }));
    machine.copy_in(binary("keyvouch-helper"), "/usr/local/bin/keyvouch-helper");
    machine.boot();
    let token = service.join_token("prod", json!({}));
    machine.sh(&format!("keyvouch-helper enroll {} --token {token}", service.url)).ok();
    machine.sh("keyvouch-helper install").ok();
    assert!(machine.admits("root", &key));

    machine.sh("rm /var/lib/keyvouch/revoked.krl").ok();
    machine.boot();
    machine.sh("systemctl start keyvouch-sync keyvouch-scan").ok();
    assert_eq!(machine.sh("systemctl --failed --no-legend").ok(), "");
    let mut open = machine.ssh("root", &key);
    let mut open = open.arg("touch /run/open; sleep 600").spawn().unwrap();
    eventually("the connection is open", || machine.path("/run/open").exists());
    service.revoke(&key.line());
    eventually("the connection is ended", || open.try_wait().unwrap().is_some());
    open.wait().unwrap();
    assert!(!machine.admits("root", &key));
}
