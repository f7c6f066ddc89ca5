//! An sshd that refuses some keys whatever admits them, as under FIPS.

use keyvouch_tests::{Key, Machine, Service};
use serde_json::json;

/// Asserts that under `policy`, `refused` counts as no way in, as sshd agrees, and `accepted` does.
fn assert_judged(policy: &str, refused: &Key, named: &str, accepted: &Key) {
    let Some(mut machine) = Machine::new() else { return };
    let service = Service::with_prod(json!({ "refresh_after": "0s" }));
    let break_glass = json!({ "account": "root", "break_glass": true });
    service.grant(refused, break_glass.clone());
    machine.configure("50.conf", policy);
    machine.enroll(&service, "");
    machine.helper("install").ok();
    assert!(!machine.admits("root", refused));
    machine.helper("doctor").fails_with("no key would work here").fails_with(named);
    machine.helper("install --exclusive").fails_with("no break-glass key").fails_with(named);

    service.grant(accepted, break_glass);
    machine.helper("install --exclusive").ok();
    assert!(machine.helper("doctor").stdout.contains("ok       break-glass"));
    let both = machine.ssh("root", accepted, &format!("-i {}", refused.private.display()));
    machine.sh(&format!("{both} true")).ok();
}

const FIPS: &str = "PubkeyAcceptedKeyTypes ecdsa-sha2-nistp256,rsa-sha2-512\n";

fn p256() -> Key {
    Key::generate(&["-t", "ecdsa"])
}

#[test]
fn a_key_of_a_type_that_sshd_refuses_is_no_way_in() {
    assert_judged(FIPS, &Key::ed25519(), "leaves out ssh-ed25519", &p256());
}

#[test]
fn an_rsa_key_under_the_required_size_is_no_way_in() {
    let short = Key::generate(&["-t", "rsa", "-b", "2048"]);
    assert_judged("RequiredRSASize 3072\n", &short, "RequiredRSASize is 3072", &p256());
}

#[test]
fn one_key_is_no_way_in_where_sshd_demands_two() {
    let policy = "KbdInteractiveAuthentication yes\n\
                  AuthenticationMethods publickey,publickey publickey,keyboard-interactive\n";
    assert_judged(policy, &Key::ed25519(), "demands publickey,publickey", &p256());
}

#[test]
fn a_refused_key_in_a_file_is_inert_and_no_reason_to_allow_an_uninstall() {
    let Some(mut machine) = Machine::new() else { return };
    machine.configure("50.conf", FIPS);
    machine.authorize("ann", "authorized_keys", &Key::numbered(1));
    machine.helper("install").ok();
    assert_eq!(machine.scan()["strays"][0]["live"], false);
    assert_eq!(machine.scan()["refused_key_types"][0], "ssh-ed25519");
    machine.helper("uninstall").fails_with("nobody could get in");
}

#[test]
fn first_boot_keeps_the_platforms_key_until_sshd_would_take_a_granted_one() {
    let Some(mut machine) = Machine::new() else { return };
    let (service, _) = crate::first_boot::service_with_break_glass(json!({}));
    let [platform, granted] = [p256(), p256()];
    machine.configure("50.conf", FIPS);
    machine.authorize("ann", "authorized_keys", &platform.line());
    let setup = crate::first_boot::provide(&machine, &service, json!({})).1 + " --exclusive";
    machine.helper(&setup).fails_with("leaves out ssh-ed25519");
    assert!(machine.admits("ann", &platform));

    service.grant(&granted, json!({ "account": "ann" }));
    machine.helper(&setup).ok();
    assert!(machine.admits("ann", &granted) && !machine.admits("ann", &platform));
}
