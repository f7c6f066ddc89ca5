//! Contexts, and commands that span several of them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use keyvouch_tests::{Key, Run, Service};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::member::Member;
use crate::support::team::{Typist, column};

/// The services `eu` and `us`, each of which grants the user's key.
fn two_services() -> (Service, Service, Member) {
    let user = Member::stranger();
    let [eu, us] = ["eu", "us"].map(|name| {
        let service = Service::with_prod(json!({}));
        service.grant(&user.key, json!({ "account": name }));
        let (url, data) = (&service.url, service.data_dir().display().to_string());
        user.does(&format!(
            "context add {name} {url} --token-file {data}/admin.token --ca {data}/ca.pem"
        ));
        service
    });
    (eu, us, user)
}

#[test]
fn contexts_are_saved_privately_and_chosen_by_name() {
    let (eu, us, user) = two_services();
    assert_eq!(fs::metadata(user.contexts()).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(user.lists("key list prod", "account"), ["eu"]);
    assert_eq!(user.lists("key list prod --context us", "account"), ["us"]);
    user.does("context use us");
    assert_eq!(user.lists("key list prod", "account"), ["us"]);
    assert_eq!(user.lists("context list", "current"), ["false", "true"]);
    assert!(!user.types("context list -o json").ok().contains(&us.token));

    let by_url =
        user.keyvouch().env("KEYVOUCH_URL", &eu.url).args(["key", "list", "prod", "-ojson"]).run();
    assert_eq!(column(&by_url.json()["items"], "account"), ["eu"]);
    user.types("context use asia").fails_with("there is no context asia");
    user.types("cluster create new --all-contexts").fails_with("only listings and `revoke`");
    user.does("context remove us");
    assert_eq!(user.lists("context list", "name"), ["eu"]);
}

#[test]
fn a_listing_merges_what_answers_and_names_a_service_that_is_frozen_or_down() {
    let (mut eu, _us, user) = two_services();
    assert_eq!(user.lists("key list prod --all-contexts", "context"), ["eu", "us"]);
    for signal in [Signal::STOP, Signal::KILL] {
        eu.daemon.signal(signal);
        let ran = user.types("key list prod --all-contexts --deadline 5s -o json");
        let ran = ran.fails_with("error: context eu: cannot reach");
        let listing: Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!(column(&listing["items"], "account"), ["us"]);
    }
}

#[test]
fn a_revocation_reaches_every_service_that_is_up_and_can_be_run_again() {
    let (mut eu, us, user) = two_services();
    let revoke = format!("revoke {} --all-contexts", user.key.fingerprint());
    eu.stop();
    user.types(&revoke).fails_with("it failed in eu");
    assert_eq!(us.lists("revocation list", "fingerprint"), [user.key.fingerprint()]);
    eu.restart();
    assert_eq!(user.lists(&revoke, "created"), ["true", "false"]);
    assert!(user.lists("key list prod --all-contexts", "id").is_empty());
    user.types(&format!("revoke {} --all-contexts", Key::ed25519().fingerprint()))
        .fails_with("--unseen");
}
