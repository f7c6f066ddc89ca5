//! `doctor` on a healthy node, and on one with each fault that `sshd -t` misses.

use keyvouch_tests::{Machine, eventually};
use serde_json::{Value, json};

use super::fleet::{CONFIG, DROP_IN, Fleet};

/// The exit status, and each finding that is not `ok`, as `CHECK: MESSAGE`. Omits the finding about
/// the hook, which an sshd built without PAM always causes.
fn complaints(machine: &Machine) -> (i32, Vec<String>) {
    let ran = machine.helper("doctor -o json");
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let all = report["findings"].as_array().unwrap().iter().filter(|f| f["level"] != "ok");
    let all = all.inspect(|finding| assert!(finding["cure"].is_string()));
    let rows = all
        .map(|f| format!("{}: {}", f["check"].as_str().unwrap(), f["message"].as_str().unwrap()));
    (ran.status.code().unwrap(), rows.filter(|row| !row.contains("does not use PAM")).collect())
}

#[track_caller]
fn assert_finds(machine: &Machine, status: i32, check: &str, text: &str) {
    let found = complaints(machine);
    let is_it = |row: &String| row.starts_with(check) && row.contains(text);
    assert!(found.0 == status && found.1.iter().any(is_it), "{check}, {text}: {found:#?}");
}

#[test]
fn each_fault_of_the_wiring_is_found_and_a_sound_node_has_none() {
    let Some(Fleet { machine, .. }) = &Fleet::new() else { return };
    assert_finds(machine, 2, "command", "no command");
    machine.helper("install").ok();
    let has_pam = machine.read("/etc/ssh/sshd_config").contains("UsePAM yes");
    assert_eq!(complaints(machine), (i32::from(!has_pam), Vec::new()));

    let early = "/etc/ssh/sshd_config.d/05.conf";
    let settings = [
        ("AuthorizedKeysCommand /bin/true", 2, "command", "05.conf:1"),
        ("Match User bob\nAuthorizedKeysCommand none", 2, "command", "for bob"),
        ("AuthorizedKeysCommandUser ghost", 2, "lookup", "no user ghost"),
        ("AuthorizedKeysCommandUser ann", 2, "lookup", "fails as ann"),
        ("RevokedKeys /etc/ssh/gone", 2, "krl", "refuses every key"),
        ("PasswordAuthentication yes", 1, "passwords", "05.conf:1"),
        ("Bogus 1", 2, "sshd", "Bogus"),
    ];
    for (setting, status, check, text) in settings {
        machine.write(early, setting);
        assert_finds(machine, status, check, text);
    }
    machine.sh(&format!("rm {early}; echo x >/var/lib/keyvouch/revoked.krl")).ok();
    assert_finds(machine, 2, "krl", "refuses every key");
    machine.enable_selinux(true);
    assert_finds(machine, 2, "selinux", "not labelled var_auth_t");
    machine.sh("chown ann /usr/local/bin").ok();
    assert_finds(machine, 2, "ownership", "/usr/local/bin is not root's");
}

#[test]
fn a_command_with_wrong_arguments_is_found_where_only_a_ca_is_granted() {
    let Some(Fleet { machine, service, granted, .. }) = &Fleet::new() else { return };
    service.revoke(&granted.line());
    let terms = json!({ "account": "ann", "options": "cert-authority" });
    service.grant(&keyvouch_tests::Key::ed25519(), terms);
    machine.helper("sync").ok();
    machine.helper("install").ok();
    assert!(complaints(machine).1.iter().all(|row| !row.starts_with("lookup")));
    machine.sh(&format!("sed -i 's/%u %t %k/%u %k/' {DROP_IN}")).ok();
    assert_finds(machine, 2, "lookup", "%u %t %k");
}

#[test]
fn missing_accounts_an_outage_and_an_expired_list_are_found() {
    let Some(Fleet { machine, service, granted, .. }) = &mut Fleet::new() else { return };
    machine.helper("install").ok();
    service.grant(granted, json!({ "account": "deploy" }));
    assert_finds(machine, 1, "accounts", "do not exist: deploy");

    service.patch("/v1/clusters/prod", json!({ "max_offline": "1s" })).expect(200);
    machine.helper("sync").ok();
    service.stop();
    keyvouch_tests::eventually("the list has expired", || !machine.helper("status").succeeded());
    assert_finds(machine, 2, "cache", "has expired");
    assert_finds(machine, 2, "service", "could not refresh");
}

#[test]
fn an_old_list_and_a_wrong_clock_are_found() {
    let Some(Fleet { machine, service, .. }) = &mut Fleet::new() else { return };
    machine.helper("install").ok();
    service.stop();
    // Three hours pass by the boot clock, and none by the wall clock.
    let ran = machine.sh("unshare --time --fork --boottime 10800 keyvouch-helper doctor");
    ran.fails_with("warning  cache        the list was fetched 3h ago")
        .fails_with("warning  clock        it is ");
}

#[test]
fn a_config_or_a_keyvouch_node_that_only_root_can_use_is_found() {
    let Some(Fleet { machine, .. }) = &Fleet::new() else { return };
    machine.helper("install").ok();
    for file in ["/usr/local/bin/keyvouch-node", "/etc/keyvouch/helper.toml"] {
        machine.sh(&format!("chmod go-rx {file}")).ok();
        machine.helper("status").fails_with(file.rsplit('/').next().unwrap());
        assert_finds(machine, 2, "lookup", file);
        machine.sh(&format!("chmod go+rx {file}")).ok();
    }
}

#[test]
fn another_krl_on_sshds_command_line_is_reported() {
    let Some(Fleet { machine, .. }) = &mut Fleet::new() else { return };
    machine.boot(&["-o", "RevokedKeys=/dev/null"]);
    machine.helper("install").ok();
    assert_eq!(machine.helper("status -o json").json()["krl"]["read_by_sshd"], false);
}

#[test]
fn a_krl_that_the_running_sshd_has_not_loaded_does_not_count() {
    let Some(Fleet { machine, .. }) = &mut Fleet::new() else { return };
    machine.sh(&format!("sed -i 's|^PidFile.*|PidFile /run/sshd.pid|' {CONFIG}")).ok();
    machine.boot(&[]);
    machine.helper("install").ok();
    assert_eq!(machine.helper("status -o json").json()["krl"]["read_by_sshd"], true);

    // sshd starts without the line, which then comes back.
    machine.sh(&format!("cp {DROP_IN} /etc/kept; sed -i /^RevokedKeys/d {DROP_IN}")).ok();
    machine.boot(&[]);
    eventually("sshd has written its id", || machine.sh("test -s /run/sshd.pid").succeeded());
    machine.sh(&format!("touch -d -1sec /run/sshd.pid; cp /etc/kept {DROP_IN}")).ok();
    assert_eq!(machine.scan()["reads_krl"], false);
    assert_finds(machine, 1, "krl", "has not been reloaded");

    machine.sh("kill -HUP $(cat /run/sshd.pid)").ok();
    eventually("the scan sees the reload", || machine.scan()["reads_krl"] == true);
}
