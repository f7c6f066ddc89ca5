//! `uninstall --before-removing`, which a package runs before it deletes the helper.

use keyvouch_tests::Ran;

use crate::installing::machine::{DROP_IN, Fleet, Machine};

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
    before_removing(&machine, HELPER).fails_with(&format!("{DROP_IN}:2"));
    machine.write(DROP_IN, "");

    machine.boot(&["-o", &command, "-o", "AuthorizedKeysCommandUser bob"]);
    before_removing(&machine, HELPER).fails_with("`-o` on the command line");
    machine.boot(&[]);

    machine
        .sh(&format!("echo 'session optional pam_exec.so {HELPER} hook' >>/etc/pam.d/sshd"))
        .ok();
    before_removing(&machine, HELPER).fails_with("/etc/pam.d/sshd");
}
