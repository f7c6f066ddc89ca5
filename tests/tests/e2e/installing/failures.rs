//! Installs that fail, are killed or lose power: old keys keep working, and all changes are undone.

use keyvouch_tests::{Machine, eventually};

use super::fleet::{CONFIG, DROP_IN, Fleet};

const STEPS: [&str; 11] = [
    "add the user",
    "give keyvouch",
    "label it",
    "try a lookup",
    "leave fetching to the agent",
    "add the units",
    "start the units",
    "add the login hook",
    "wire sshd",
    "check the result",
    "reload sshd",
];
const WITH_HOOK: &str = "KEYVOUCH_AFTER_STEP=after-step keyvouch-helper install --exclusive";

/// A fleet on which an exclusive install runs every step, and `in_file` keeps its access.
fn fleet() -> Option<Fleet> {
    if std::env::var_os("KEYVOUCH_BIN_DIR").is_some() {
        keyvouch_tests::skip("a debug build, which alone has the step hook");
        return None;
    }
    let fleet = Fleet::new()?;
    fleet.import(&fleet.in_file);
    fleet.machine.enable_selinux(true);
    Some(fleet)
}

fn after(machine: &Machine, step: &str, action: &str) {
    machine.write("/var/on-after-step", &format!("[[ $1 != '{step}'* ]] || {{ {action}; }}"));
}

#[track_caller]
fn assert_as_before(fleet: &Fleet, before: &str) {
    assert_eq!(fleet.machine.snapshot(), before);
    assert!(fleet.machine.admits("ann", &fleet.in_file));
    assert!(!fleet.machine.admits("ann", &fleet.granted));
}

#[test]
fn a_kept_key_logs_in_after_every_step() {
    let Some(Fleet { machine, in_file, .. }) = &fleet() else { return };
    after(machine, "", &format!("{} \"echo '$1'\" >>/var/logins", machine.ssh("ann", in_file, "")));
    machine.sh(WITH_HOOK).ok();
    let logins = machine.read("/var/logins");
    assert_eq!(logins.lines().count(), STEPS.len(), "{logins}");
    assert!(logins.lines().zip(STEPS).all(|(login, step)| login.starts_with(step)), "{logins}");
}

#[test]
fn a_failure_at_any_step_is_rolled_back() {
    let Some(fleet) = fleet() else { return };
    let before = fleet.machine.snapshot();
    for step in STEPS {
        after(&fleet.machine, step, "false");
        fleet
            .machine
            .sh(WITH_HOOK)
            .fails_with(&format!("could not {step}"))
            .fails_with("was rolled back");
        assert_as_before(&fleet, &before);
    }
}

#[test]
fn an_install_that_is_killed_at_any_step_undoes_itself() {
    let Some(fleet) = fleet() else { return };
    let before = fleet.machine.snapshot();
    for step in STEPS {
        after(&fleet.machine, step, "kill -KILL $PPID");
        assert!(!fleet.machine.sh(WITH_HOOK).succeeded(), "{step}");
        eventually("it is undone", || fleet.machine.snapshot() == before);
        assert_as_before(&fleet, &before);
    }
}

#[test]
fn an_install_that_loses_power_is_undone_by_the_unit_at_the_next_boot() {
    let Some(mut fleet) = fleet() else { return };
    let before = fleet.machine.snapshot();
    for step in ["add the units", "wire sshd", "reload sshd"] {
        after(&fleet.machine, step, "touch /run/there; sleep 3600");
        fleet.machine.sh(&format!("{WITH_HOOK} >/dev/null 2>&1 &")).ok();
        eventually("the install is there", || fleet.machine.sh("test -e /run/there").succeeded());
        fleet.machine.boot(&[]);
        assert!(fleet.machine.admits("ann", &fleet.in_file));
        fleet.machine.helper("doctor").fails_with("was interrupted");

        let unit = "/etc/systemd/system/multi-user.target.wants/keyvouch-undo.service";
        fleet.machine.sh(&format!("$(sed -n s/^ExecStart=//p {unit})")).ok();
        assert_as_before(&fleet, &before);
    }
}

#[test]
fn a_tool_that_fails_or_a_file_that_cannot_be_written_is_named_and_rolled_back() {
    let Some(fleet) = Fleet::new() else { return };
    let machine = &fleet.machine;
    machine.enable_selinux(true);
    let before = machine.snapshot();
    let tools = [
        ("semanage", "echo no policy >&2; false", "no policy"),
        ("restorecon", "true", "not labelled var_auth_t"),
        ("systemctl", "echo no bus >&2; false", "no bus"),
    ];
    for (tool, script, complaint) in tools {
        machine.write(&format!("/var/on-{tool}"), script);
        machine.helper("install").fails_with(complaint);
        machine.sh(&format!("rm /var/on-{tool}")).ok();
        assert_as_before(&fleet, &before);
    }
    let unit = "/etc/systemd/system/keyvouch-sync.timer";
    for file in ["/etc/keyvouch/install.json", unit, "/etc/pam.d/sshd", DROP_IN] {
        // A directory blocks the creation of the temporary file.
        machine.sh(&format!("mkdir {file}.new")).ok();
        machine.helper("install").fails_with(&format!("cannot write {file}"));
        machine.sh(&format!("rmdir {file}.new")).ok();
        assert_as_before(&fleet, &before);
    }
}

#[test]
fn what_would_fail_only_at_login_stops_the_install() {
    let Some(fleet) = Fleet::new() else { return };
    let (machine, before) = (&fleet.machine, fleet.machine.snapshot());
    let toml = "/etc/keyvouch/helper.toml";
    let faults = [
        (
            "chmod g+w /usr/local/bin".into(),
            "others can write /usr/local/bin",
            "chmod g-w /usr/local/bin".into(),
        ),
        (format!("chmod 600 {toml}"), "a lookup as keyvouch failed", format!("chmod 644 {toml}")),
        (format!("echo Bogus 1 >>{CONFIG}"), "broken already", format!("sed -i '$d' {CONFIG}")),
    ];
    for (fault, complaint, cure) in faults {
        machine.sh(&fault).ok();
        machine.helper("install").fails_with(complaint);
        machine.sh(&cure).ok();
        assert_as_before(&fleet, &before);
    }
}

#[test]
fn labelling_may_fail_under_a_permissive_policy() {
    let Some(Fleet { machine, granted, .. }) = &Fleet::new() else { return };
    machine.enable_selinux(false);
    machine.write("/var/on-semanage", "false");
    assert!(machine.helper("install").ok().contains("before SELinux is set to enforce"));
    assert!(machine.admits("ann", granted));
}

#[test]
fn an_sshd_that_does_not_survive_its_reload_is_restarted_or_shouted_about() {
    let Some(Fleet { machine, .. }) = &Fleet::new() else { return };
    // Someone has made an edit that passes `sshd -t`, but sshd has not yet reloaded it.
    let holder = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = holder.local_addr().unwrap();
    machine.sh(&format!("sed -i 's/^ListenAddress.*/ListenAddress {taken}/' {CONFIG}")).ok();
    machine.write("/var/on-systemctl", "[[ $2 != ssh* ]]");
    let before = machine.snapshot();
    machine.helper("install").fails_with("SSHD IS NOT RUNNING");
    assert!(machine.read("/var/calls").contains("systemctl restart ssh.service"));
    assert_eq!(machine.snapshot(), before);
}

#[test]
fn an_sshd_that_a_reload_ends_is_started_again_by_an_install_and_by_its_undoing() {
    let Some(Fleet { machine, in_file, granted, .. }) = &mut Fleet::new() else { return };
    // As under socket activation, `sshd -t` passes, a reload kills sshd, and a fresh start works.
    // Here the reload fails because the log's folder is gone by then.
    let start = format!("setsid -f /usr/local/sbin/sshd -D -E /var/brief/log -f {CONFIG}");
    let unit = format!("mkdir /var/brief; {start} >/dev/null 2>&1");
    machine.write("/var/on-systemctl", &format!("[[ $2 != sshd.service ]] || {{ {unit}; }}"));
    machine.sh("mkdir /var/brief").ok();
    machine.boot(&["-E", "/var/brief/log"]);
    for (command, key) in
        [("install --exclusive --force --confirm-within 1h", granted), ("install --undo", in_file)]
    {
        machine.sh("rm -r /var/brief").ok();
        machine.helper(command).ok();
        eventually("sshd listens", || machine.listens());
        assert!(machine.admits("ann", key), "{command}");
    }
}
