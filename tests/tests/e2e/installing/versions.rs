//! The main job on the oldest and the newest OpenSSH, and what only one of them has.

use keyvouch_tests::{Key, Machine, eventually, openssh_or_skip};
use serde_json::json;

use super::fleet::Fleet;

fn fleet(version: &str) -> Option<Fleet> {
    let fleet = Fleet::on(Machine::with_sshd(openssh_or_skip(version)?)?);
    assert!(fleet.machine.sh("sshd -V").stderr.contains(&format!("OpenSSH_{version}")));
    Some(fleet)
}

fn the_main_job(Fleet { machine, service, in_file, granted, break_glass }: &mut Fleet) {
    let before = machine.snapshot();
    machine.helper("install").ok();
    assert!(machine.admits("ann", granted) && !machine.admits("bob", granted));
    let (ca, certified) = (Key::ed25519(), Key::generate(&["-t", "ecdsa"]));
    certified.certify(&ca, "bob");
    service.grant(&ca, json!({ "account": "bob", "options": "cert-authority" }));
    assert!(machine.admits("bob", &certified));

    assert!(machine.admits("ann", in_file));
    for key in [&*in_file, &certified] {
        service.revoke(&key.line());
    }
    machine.helper("sync").ok();
    assert!(!machine.admits("ann", in_file) && !machine.admits("bob", &certified));

    machine.helper("install --exclusive").ok();
    assert!(!machine.helper("doctor").stdout.contains("PROBLEM"));
    service.stop();
    assert!(machine.admits("ann", granted) && machine.admits("root", break_glass));
    machine.helper("uninstall --force").ok();
    assert_eq!(machine.snapshot(), before);
}

#[test]
fn openssh_8_4_does_the_main_job_and_reports_its_logins() {
    let Some(mut fleet) = fleet("8.4") else { return };
    the_main_job(&mut fleet);
    fleet.service.restart();
    eventually("the login is reported", || {
        fleet.machine.helper("sync").ok();
        fleet
            .service
            .get("/v1/logins")
            .expect(200)
            .to_string()
            .contains(&fleet.granted.fingerprint())
    });
}

#[test]
fn openssh_10_5_does_the_main_job() {
    fleet("10.5").as_mut().map(the_main_job);
}

#[test]
fn on_openssh_8_4_following_doctor_turns_passwords_off() {
    let Some(Fleet { machine, in_file, .. }) = &mut fleet("8.4") else { return };
    // The machine's config has `KbdInteractiveAuthentication no`, which 8.4 overrides.
    let offered = |machine: &Machine| machine.sh(&machine.ssh("bob", in_file, "")).stderr;
    assert!(offered(machine).contains("keyboard-interactive"));
    let fix = "ChallengeResponseAuthentication no";
    machine.helper("doctor").fails_with(&format!("set `{fix}`"));
    machine.configure("50.conf", fix);
    assert!(offered(machine).contains("Permission denied (publickey)"));
    machine.helper("doctor").fails_with("password login is off");
}

#[test]
fn on_openssh_10_5_a_post_quantum_key_is_recorded_and_revoked_by_its_file() {
    let Some(Fleet { machine, service, in_file, .. }) = &mut fleet("10.5") else { return };
    let programs = openssh_or_skip("10.5").unwrap().with_file_name("");
    let kind = "ssh-mldsa44-ed25519@openssh.com";
    machine.configure("50.conf", &format!("PubkeyAcceptedAlgorithms +{kind}\n"));
    let on_path = format!("PATH={}:$PATH", programs.display());
    machine.sh(&format!("{on_path} ssh-keygen -qt mldsa44-ed25519 -N '' -f /var/key")).ok();
    let line = machine.read("/var/key.pub");
    let listed = machine.sh(&format!("{on_path} ssh-keygen -lf /var/key.pub")).ok();
    let fingerprint = listed.split(' ').nth(1).unwrap();
    machine.authorize("bob", "authorized_keys", &line);
    machine.helper("install").ok();
    let ssh =
        machine.ssh("bob", in_file, &format!("-i /var/key -o PubkeyAcceptedAlgorithms={kind}"));
    machine.sh(&format!("{on_path} {ssh} true")).ok();

    // This sshd has no PAM, so run the hook as PAM would.
    let key = Vec::from_iter(line.split(' ').take(2)).join(" ");
    let session = format!("PAM_TYPE=open_session PAM_USER=bob SSH_AUTH_INFO_0='publickey {key}'");
    machine.sh(&format!("{session} keyvouch-helper hook; keyvouch-helper sync")).ok();
    assert_eq!(service.get("/v1/logins").expect(200)["items"][0]["fingerprint"], fingerprint);

    let file = service.directory.path().join("key.pub");
    std::fs::write(&file, line).unwrap();
    service.cli(&["revoke", file.to_str().unwrap(), "--reason", "stolen"]).ok();
    machine.helper("sync").ok();
    machine.sh(&format!("{on_path} {ssh} true")).fails_with("Permission denied");
}
