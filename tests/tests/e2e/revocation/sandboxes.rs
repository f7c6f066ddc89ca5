//! The daemons under an old system-call filter, and with a /proc that hides processes.

use std::process::Command;

use keyvouch_tests::{Daemon, Key, Node, Run, Service, binary, eventually, root_or_skip, user};
use serde_json::json;

use super::pam::PamNode;
use super::{await_confirmation, listed_logins};
use crate::installing::fleet::Fleet;

macro_rules! unit {
    ($name:literal) => {
        include_str!(concat!("../../../../sshd-config/systemd/keyvouch-", $name, ".service"))
    };
}

/// The helper as a unit runs it on RHEL 8, at worst: systemd refuses two calls even though the unit
/// names them.
fn filtered(unit: &str, node: &Node, command: &str) -> Command {
    let setting = |name| unit.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    assert_eq!(setting("SystemCallFilter="), "@system-service clone3 pidfd_send_signal");
    let refusal =
        format!("inject=clone3,pidfd_send_signal:error={}", setting("SystemCallErrorNumber="));
    let mut strace = Command::new("strace");
    // With -D, the helper itself is the child that the test ends.
    strace.args(["-Df", "-e", "trace=clone3,pidfd_send_signal", "-e", &refusal, "-o"]);
    strace.arg(node.path(&format!("{command}.trace"))).arg(binary("keyvouch-helper"));
    strace.arg("--config").arg(node.config()).arg(command);
    strace
}

#[test]
fn a_revocation_arrives_by_host_name_and_ends_a_connection_under_rhel_8s_filter() {
    if !root_or_skip() {
        return;
    }
    let (service, key) = (Service::with_prod(json!({})), Key::ed25519());
    service.grant(&key, json!({}));
    let host = PamNode::start(&service);
    let mut master = host.connect(&key, &user());
    let (address, port) = service.address().rsplit_once(':').unwrap();
    host.node.set("urls", vec![format!("https://keys.test:{port}")]);
    let getent = format!("#!/bin/sh\necho {address}\n");
    Command::new("install")
        .arg("/dev/stdin")
        .arg(host.node.path("getent"))
        .run_with(getent.as_bytes())
        .ok();
    let path = format!("{}:/usr/bin:/bin", host.node.directory.path().display());
    filtered(unit!("sync"), &host.node, "sync").env("PATH", &path).run().ok();

    let start = |unit, name| {
        let log = host.node.path(&format!("{name}.log"));
        Daemon::start(filtered(unit, &host.node, name).env("PATH", &path), &log)
    };
    let _daemons = (start(unit!("agent"), "agent"), start(unit!("enforce"), "enforce"));
    await_confirmation(&service, &service.revoke(&key.line()));
    master.await_end();
    for name in ["agent", "enforce"] {
        let trace = host.node.path(&format!("{name}.trace"));
        eventually("a call was refused", || {
            std::fs::read_to_string(&trace).unwrap().contains("INJECTED")
        });
    }
}

#[test]
fn under_hidepid_a_login_stays_open_until_it_is_ended_and_doctor_checks_the_enforcer() {
    let Some(Fleet { machine, service, granted, .. }) = &Fleet::new() else { return };
    machine.helper("install").ok();
    if !machine.helper("doctor").stdout.contains("logins are recorded") {
        return keyvouch_tests::skip("an sshd with PAM");
    }
    machine.write("/var/on-systemctl", "[[ $1 != is-active ]]");
    machine.helper("doctor").fails_with("PROBLEM  enforcer     it is not running");
    let ssh = machine.ssh("ann", granted, "-fN -M -S /run/master");
    machine.sh(&format!("{ssh} >/dev/null 2>&1")).ok();
    let is_open = || machine.sh("ssh -S /run/master -O check host").succeeded();
    eventually("the login is recorded", || {
        !machine.sh("ls /run/keyvouch/connections").stdout.is_empty()
    });

    // This mode exempts no group.
    let enforcer = "setpriv --bounding-set -all,+kill,+setuid,+setgid keyvouch-helper enforce";
    machine.sh("mount -o remount,hidepid=ptraceable /proc").ok();
    machine.sh(&format!("setsid -f {enforcer} >/dev/null 2>&1")).ok();
    eventually("doctor knows", || machine.helper("doctor").stdout.contains("/proc hides other"));
    assert!(listed_logins(service, &[])[0]["ended_at"].is_null());

    machine.sh("mount -o remount,hidepid=2,gid=2002 /proc").ok();
    eventually("it sees again", || machine.helper("doctor").stdout.contains("ok       enforcer"));
    assert!(is_open() && listed_logins(service, &[])[0]["ended_at"].is_null());
    service.revoke(&granted.line());
    machine.helper("sync").ok();
    eventually("the connection has ended", || !is_open());
}
