//! The bootstrap list on a node: what it admits, what shortens it, and what ends it.

use keyvouch_tests::{Key, Machine, Ran, eventually};
use serde_json::{Value, json};

use super::{nodes, provide, service_with_break_glass};
use crate::installing::fleet::DROP_IN;

#[track_caller]
fn assert_not_enrolled_yet(ran: Ran, reason: &str) {
    assert_eq!(ran.fails_with(reason).status.code(), Some(75));
}

#[test]
fn it_admits_break_glass_keys_until_the_first_real_list_and_never_again() {
    let Some(machine) = Machine::new() else { return };
    let ((mut service, glass), daily) = (service_with_break_glass(json!({})), Key::ed25519());
    service.grant(&daily, json!({ "account": "root" }));
    let (_, setup) = provide(&machine, &service, json!({}));
    service.stop();
    assert_not_enrolled_yet(machine.helper(&setup), "only break-glass keys work");
    assert!(machine.admits("root", &glass));
    assert!(!machine.admits("ann", &glass) && !machine.admits("root", &daily));
    machine.helper("status").fails_with("break-glass grants that hold until");
    machine.helper("doctor").fails_with("Connection refused");
    assert!(machine.helper(&format!("explain root {}", glass.file())).ok().contains("bootstrap"));

    machine.sh("cp -p /var/lib/keyvouch/bootstrap /var/").ok();
    service.restart();
    machine.helper(&setup).ok();
    assert!(machine.admits("root", &daily));
    machine.sh("test ! -e /var/lib/keyvouch/bootstrap").ok();

    service.stop();
    // As if the first refresh had been killed just before it deleted the bootstrap list.
    machine.sh("cp -p /var/bootstrap /var/lib/keyvouch/; keyvouch-helper repair").ok();
    machine.sh("rm -r /var/lib/keyvouch/cache").ok();
    assert!(!machine.admits("root", &glass));
    machine.helper(&setup).fails_with("could not refresh");
    assert!(!machine.admits("root", &glass));
}

#[test]
fn a_key_revoked_since_is_refused_by_a_machine_that_cannot_enrol_even_after_a_rotation() {
    let Some(machine) = Machine::new() else { return };
    let (mut service, kept) = service_with_break_glass(json!({}));
    let [stolen, removed] = [(); 2].map(|()| Key::ed25519());
    let [_, grant] = [&stolen, &removed]
        .map(|key| service.grant(key, json!({ "account": "root", "break_glass": true })));
    let (made, setup) = provide(&machine, &service, json!({}));
    service.revoke(&stolen.line());
    service.delete(&format!("/v1/clusters/prod/keys/{grant}")).expect(204);
    service.cli(&["join-token", "remove", "prod", made["id"].as_str().unwrap()]).ok();
    let backup = service.directory.path().join("backup");
    service.on_host(&["rotate", "root", "--backup", backup.to_str().unwrap()]).ok();
    service.restart();

    assert_not_enrolled_yet(machine.helper(&setup), "unknown or was removed");
    service.stop();
    // Running setup again does not restore the config's original, longer list.
    assert_not_enrolled_yet(machine.helper(&setup), "Connection refused");
    assert!(machine.admits("root", &kept));
    assert!(!machine.admits("root", &stolen) && !machine.admits("root", &removed));
}

#[test]
fn it_outlasts_its_token_by_max_offline_and_then_a_new_config_cures_the_machine() {
    let Some(machine) = Machine::new() else { return };
    let (service, glass) = service_with_break_glass(json!({}));
    let (made, setup) = provide(&machine, &service, json!({ "ttl": "1s" }));
    let expiry: keylist::Time = made["expires_at"].as_str().unwrap().parse().unwrap();
    assert_eq!(made["list_expires_at"], json!(expiry + keylist::Span::from_secs(7 * 86_400)));
    eventually("the token has expired", || expiry < std::time::SystemTime::now().into());
    assert_not_enrolled_yet(machine.helper(&setup), "the join token expired");
    assert!(machine.admits("root", &glass));

    service.patch("/v1/clusters/prod", json!({ "max_offline": "1s" })).expect(200);
    let (_, brief) = provide(&machine, &service, json!({ "ttl": "1s" }));
    let (_, fresh) = provide(&machine, &service, json!({}));
    machine.helper(&brief.replace(&service.url, "https://127.0.0.1:1")).fails_with("refused");
    eventually("the list has expired", || !machine.admits("root", &glass));
    machine.helper("status").fails_with("the bootstrap list expired");

    machine.helper(&fresh).ok();
    assert!(machine.admits("root", &glass));
    assert_eq!(nodes(&service).len(), 1);
}

#[test]
fn the_platforms_key_command_stays_until_the_helper_would_give_someone_a_shell() {
    let Some(mut machine) = Machine::new() else { return };
    let ((mut service, glass), platforms) = (service_with_break_glass(json!({})), Key::ed25519());
    machine.authorize("ann", "authorized_keys.d/ignition", &platforms.line());
    let settings = machine.key_dir_command().join("\n") + "\nPermitRootLogin no\n";
    machine.configure("40-ssh-key-dir.conf", &settings);
    service.grant(&glass, json!({ "account": "core", "break_glass": true }));
    service.grant(
        &glass,
        json!({ "account": "bob", "break_glass": true, "options": "command=\"id\"" }),
    );
    let (_, setup) = provide(&machine, &service, json!({}));
    service.stop();
    for _before_and_after_enrolment in 0..2 {
        assert_not_enrolled_yet(machine.helper(&setup), "no key in the list would get a shell");
        machine.sh(&format!("test ! -e {DROP_IN}")).ok();
        assert!(machine.admits("ann", &platforms));
        service.restart();
    }

    service.grant(&glass, json!({ "account": "ann" }));
    assert!(machine.helper(&setup).ok().contains("These would lose access"));
    assert!(machine.admits("ann", &glass) && !machine.admits("ann", &platforms));
}

#[test]
fn the_agent_and_sync_strike_revoked_keys_while_nothing_tries_to_enrol() {
    let Some(machine) = Machine::new() else { return };
    let ((service, first), second) = (service_with_break_glass(json!({})), Key::ed25519());
    service.grant(&second, json!({ "account": "root", "break_glass": true }));
    let (made, setup) = provide(&machine, &service, json!({}));
    service.cli(&["join-token", "remove", "prod", made["id"].as_str().unwrap()]).ok();
    assert_not_enrolled_yet(machine.helper(&setup), "unknown or was removed");
    service.revoke(&first.line());
    machine.helper("sync").fails_with("not enrolled");
    assert!(!machine.admits("root", &first) && machine.admits("root", &second));
    service.revoke(&second.line());
    machine.sh("setsid -f keyvouch-helper agent >/dev/null 2>&1").ok();
    eventually("the agent has struck the key", || !machine.admits("root", &second));
}

#[test]
fn an_older_config_replaces_one_for_other_machines_but_not_one_under_a_later_root() {
    let Some(machine) = Machine::new() else { return };
    let ((mut service, _), db) = (service_with_break_glass(json!({})), Key::ed25519());
    service.grant(&db, json!({ "account": "root", "break_glass": true, "nodes": "role=db" }));
    let (_, right) = provide(&machine, &service, json!({}));
    let (_, wrong) = provide(&machine, &service, json!({ "labels": { "role": "db" } }));
    let backup = service.directory.path().join("backup");
    service.on_host(&["rotate", "root", "--backup", backup.to_str().unwrap()]).ok();
    service.restart();
    let (_, later) = provide(&machine, &service, json!({}));
    service.stop();
    for (setup, admits) in [(&wrong, true), (&right, false), (&later, false)] {
        assert_not_enrolled_yet(machine.helper(setup), "refused");
        assert_eq!(machine.admits("root", &db), admits);
    }
    machine.helper(&wrong).fails_with("pins a later root");
    assert!(!machine.admits("root", &db));
}

#[test]
fn it_ages_by_the_time_that_the_machine_has_run_whatever_the_clock_once_said() {
    let Some(machine) = Machine::new() else { return };
    let (mut service, glass) = service_with_break_glass(json!({}));
    let (_, setup) = provide(&machine, &service, json!({ "ttl": "365d" }));
    service.stop();
    assert_not_enrolled_yet(machine.helper(&setup), "refused");
    let file = "/var/lib/keyvouch/bootstrap";
    let read = || serde_json::from_str::<Value>(&machine.read(file)).unwrap();
    let as_left_by_an_earlier_boot = |days: u64| {
        let mut saved = read();
        saved["counted"]["boot"] = "earlier".into();
        saved["counted"]["wall"] = "1970-01-01T00:00:00Z".into();
        saved["held_for"]["secs"] = (days * 86_400).into();
        machine.write(file, &saved.to_string());
    };
    as_left_by_an_earlier_boot(1);
    assert!(machine.admits("root", &glass));
    machine.helper("sync").fails_with("not enrolled");
    assert!(read()["held_for"]["secs"].as_u64() > Some(86_400));
    as_left_by_an_earlier_boot(373);
    assert!(!machine.admits("root", &glass));
}

#[test]
fn another_services_list_and_a_damaged_one_admit_nobody() {
    let Some(machine) = Machine::new() else { return };
    let (mut service, glass) = service_with_break_glass(json!({}));
    let (other, _) = service_with_break_glass(json!({}));
    let (made, setup) = provide(&machine, &service, json!({}));
    let (foreign, _) = provide(&machine, &other, json!({}));
    service.post("/v1/node/bootstrap", foreign["list"].clone()).refused(422, "did not sign it");
    service.stop();

    let list = |reply: &Value| format!("{}.list", reply["id"].as_str().unwrap());
    machine.helper(&setup.replace(&list(&made), &list(&foreign))).fails_with("is not signed by");
    machine.helper(&setup.replace(".list", ".token")).fails_with("is not a bootstrap list");
    assert_not_enrolled_yet(machine.helper(&setup), "refused");
    assert!(machine.admits("root", &glass));
    machine.sh(r#"sed -i 's/"list":"eyJmb3/"list":"eyJmb2/' /var/lib/keyvouch/bootstrap"#).ok();
    assert!(!machine.admits("root", &glass));
}
