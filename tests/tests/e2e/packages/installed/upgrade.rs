//! An upgrade from the released packages, by the runbook, while people log in.

use std::path::PathBuf;

use keyvouch_tests::{Key, eventually};
use serde_json::Value;

use super::{Format, Host, copy_all};
use crate::platforms::logins_go_on;

/// What is stored, as the released command lists it.
const LISTINGS: &str = "cluster list;person list;group list;role list;token list;invitation list;\
    grant list prod;key list prod;join-token list prod;revocation list;audit list";

/// Asserts that `new` has all that `old` has. It may have more fields, and more items at the end.
#[track_caller]
fn assert_keeps(old: &Value, new: &Value, place: &str) {
    match old {
        Value::Object(fields) => {
            // These follow the nodes, and the list is signed anew.
            let is_stored = |name: &str| {
                !["generation", "last_used_at", "use_unknown", "counter", "next"].contains(&name)
            };
            for (name, old) in fields.iter().filter(|(name, _)| is_stored(name)) {
                assert_keeps(old, &new[name], &format!("{place}.{name}"));
            }
        }
        Value::Array(items) => {
            items
                .iter()
                .enumerate()
                .for_each(|(n, old)| assert_keeps(old, &new[n], &format!("{place}[{n}]")));
        }
        _ => assert_eq!(old, new, "{place}"),
    }
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn an_upgrade_from_the_release_loses_nothing_and_its_helper_goes_on() {
    let Some(host) = Host::new(Format::Deb, &[]) else { return };
    let released =
        std::env::var_os("KEYVOUCH_RELEASED_DIST").expect("run this by `make test-packages`");
    copy_all(&host.machine, &PathBuf::from(released), "deb", "/srv/0");
    let [ann, bob, safe, stolen, new] = ["ann", "bob", "safe", "stolen", "new"].map(|name| {
        let key = Key::ed25519();
        host.machine.copy_in(&key.public, &format!("/root/{name}.pub"));
        key
    });
    let admits = |key| host.machine.admits("root", key);
    let start = || {
        host.sh("systemctl enable --now keyvouch");
        eventually("it serves", || host.machine.sh("keyvouch cluster list").succeeded());
    };
    host.install("keyvouch", 0);
    host.install("keyvouch-helper", 0);
    host.sh("echo 'KEYVOUCH_FLAGS=\"--url https://localhost:7422\"' >/etc/default/keyvouch");
    start();
    host.sh("cd; keyvouch cluster create prod
        keyvouch person add ann; keyvouch person key add ann.pub --person ann; keyvouch person invite cy
        keyvouch group create sre; keyvouch group add-member sre ann
        keyvouch grant add prod --group sre --account root; keyvouch role add operator --group sre
        keyvouch key add prod --account root bob.pub --ttl 30d --options no-pty
        keyvouch key add prod --account root safe.pub --break-glass
        keyvouch token create ci --role operator >ci.token
        keyvouch join-token create prod --label role=web >join.token
        keyvouch-helper enroll https://localhost:7422 --token-file join.token
        mkdir -p .ssh; cp stolen.pub .ssh/authorized_keys
        keyvouch-helper install
        keyvouch revoke stolen.pub --wait");
    let list = |listing: &str| host.machine.sh(&format!("keyvouch {listing} -o json")).json();
    let stored = Vec::from_iter(LISTINGS.split(';').map(|listing| (listing, list(listing))));
    let agent = || host.sh("systemctl show -P MainPID keyvouch-agent");
    let released_agent = agent();

    logins_go_on(&host.machine, &ann, || {
        host.sh("cd; keyvouch backup before-upgrade.backup; systemctl stop keyvouch");
        host.install("keyvouch", 2);
        start();
    });
    stored.iter().for_each(|(listing, old)| assert_keeps(old, &list(listing), listing));
    assert_eq!([&bob, &safe, &stolen, &new].map(admits), [true, true, false, false]);

    // The released helper follows the new service, and an old token still works.
    host.sh("cd; keyvouch audit verify
        KEYVOUCH_TOKEN=$(cat ci.token) keyvouch key add prod --account root new.pub
        keyvouch revoke bob.pub --wait");
    assert_eq!([&bob, &new].map(admits), [false, true]);
    assert!(agent() == released_agent && host.is_current("keyvouch-agent"));

    logins_go_on(&host.machine, &ann, || drop(host.install("keyvouch-helper", 2)));
    eventually("the new agent runs", || {
        agent() != released_agent && host.is_current("keyvouch-agent")
    });
    host.sh("cd; keyvouch revoke new.pub --wait");
    assert_eq!([&ann, &safe, &bob, &stolen, &new].map(admits), [true, true, false, false, false]);
    let is_ann = |login: &Value| login["person"] == "ann";
    assert!(list("logins")["items"].as_array().unwrap().iter().any(is_ann));
}
