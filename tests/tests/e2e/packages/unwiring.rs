//! `uninstall --before-removing`, which a package runs before it deletes the helper.

use keyvouch_tests::{Machine, Ran};

use crate::installing::fleet::{CONFIG, DROP_IN, Fleet};

const HELPER: &str = "/usr/local/bin/keyvouch-helper";

fn before_removing(machine: &Machine, file: &str) -> Ran {
    machine.helper(&format!("uninstall --before-removing {file}"))
}

#[test]
fn only_the_copy_that_the_node_runs_unwires_it() {
    let Some(Fleet { machine, in_file, granted, service: _service, .. }) = Fleet::new() else {
        return;
    };
    let before = machine.snapshot();
    assert_eq!(before_removing(&machine, HELPER).ok(), "");
    machine.helper("install").ok();
    let wired = machine.snapshot();

    machine.sh(&format!("cp {HELPER} /var/other; ln -s /usr/local/bin /var/bin")).ok();
    before_removing(&machine, "/var/other").ok();
    before_removing(&machine, "/var/missing").fails_with("/var/missing");
    assert_eq!(machine.snapshot(), wired);

    before_removing(&machine, "/var/bin/keyvouch-helper").ok();
    assert_eq!(machine.snapshot(), before);
    assert!(machine.admits("ann", &in_file) && !machine.admits("ann", &granted));
}

#[test]
fn the_helper_must_stay_while_it_is_the_only_way_in() {
    let Some(Fleet { machine, granted, service: _service, .. }) = Fleet::new() else { return };
    machine.helper("install").ok();
    machine.sh("rm ~ann/.ssh/authorized_keys").ok();
    before_removing(&machine, HELPER).fails_with("nobody could get in");
    assert!(machine.admits("ann", &granted));
}

#[test]
fn the_helper_must_stay_while_a_line_written_by_hand_names_it() {
    let Some(mut machine) = Machine::new() else { return };
    let command = format!("AuthorizedKeysCommand {HELPER} keys -- %u %t %k");
    let lines = format!("{command}\nAuthorizedKeysCommandUser bob\n");
    machine.write(&format!("{DROP_IN}.bak"), &lines);
    machine.write(DROP_IN, &format!("# {command}\n"));
    before_removing(&machine, HELPER).ok();

    machine.write(DROP_IN, &format!("Match User ann\n{lines}"));
    before_removing(&machine, HELPER).fails_with(DROP_IN);
    machine.write(DROP_IN, "");

    machine.boot(&["-o", &command, "-o", "AuthorizedKeysCommandUser bob"]);
    before_removing(&machine, HELPER).fails_with("`-o` on the command line");
    machine.boot(&[]);

    machine
        .sh(&format!("echo 'session optional pam_exec.so {HELPER} hook' >>/etc/pam.d/sshd"))
        .ok();
    before_removing(&machine, HELPER).fails_with("/etc/pam.d/sshd");
}

#[test]
fn a_removal_that_must_fail_changes_nothing() {
    let Some(Fleet { machine, granted, service: _service, .. }) = Fleet::new() else { return };
    let line = format!("AuthorizedKeysCommand {HELPER} keys -- %u %t %k");
    let fails_for = |file: &str| {
        let before = machine.snapshot();
        before_removing(&machine, HELPER).fails_with("nothing was changed").fails_with(file);
        assert_eq!(machine.snapshot(), before);
        assert!(machine.admits("ann", &granted));
    };
    // `uninstall` would bring back the file that `install` replaced.
    machine.write(DROP_IN, &format!("{line}\nAuthorizedKeysCommandUser bob\n"));
    machine.helper("install").ok();
    fails_for(DROP_IN);

    machine.sh(&format!("keyvouch-helper uninstall; rm {DROP_IN}; keyvouch-helper install")).ok();
    machine.sh(&format!("printf '%s\\n' 'Match User bob' '{line}' >>{CONFIG}")).ok();
    fails_for(CONFIG);
}

#[test]
fn a_failed_lookup_of_accounts_or_groups_is_not_taken_for_an_answer() {
    let Some(Fleet { mut machine, service: _service, .. }) = Fleet::new() else { return };
    machine.configure("groups.conf", "DenyGroups bob\n");
    machine.helper("install").ok();
    let with_broken = |tool: &str, arguments: &str| {
        machine.sh(&format!("mkdir /var/{tool}; ln -s /bin/false /var/{tool}/{tool}")).ok();
        machine.sh(&format!("PATH=/var/{tool}:$PATH keyvouch-helper {arguments}"))
    };
    with_broken("getent", "install --exclusive").fails_with("`getent passwd` failed");
    with_broken("id", "uninstall").fails_with("nobody could get in");
    machine.helper("uninstall").ok();
}
