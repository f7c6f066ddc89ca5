//! Follows docs/guide/getting-started.md on one machine, running each unit's command directly.

use keyvouch_tests::{Key, Machine, binary, eventually};

#[test]
fn a_new_user_gets_from_nothing_to_a_login_and_a_revocation() {
    let Some(machine) = Machine::new() else { return };
    let (ann, safe) = (Key::ed25519(), Key::ed25519());
    let run = |line: &str| {
        let said = machine.sh(&format!("export HOME=~; cd; {line}")).ok();
        println!("# {line}\n{said}");
        said
    };
    let start = |command: &str| run(&format!("setsid -f {command} >>log 2>&1"));
    let (program, address) = (binary("keyvouch"), format!("{}:7422", machine.address));
    run(&format!("ln -sf {} /usr/local/bin/; rm -rf /var/lib/keyvouch-server", program.display()));
    run(&format!("cp {} ann.pub; cp {} safe.pub", ann.file(), safe.file()));

    let flags = format!("--listen {address} --url https://{address}");
    start(&format!("keyvouch serve --data-dir /var/lib/keyvouch-server {flags}"));
    eventually("it serves", || machine.sh("HOME=~ keyvouch cluster list").succeeded());
    run("keyvouch cluster create prod");
    run("keyvouch key add prod --account ann --person ann ann.pub");
    run("keyvouch key add prod --account ann --break-glass safe.pub");
    run("keyvouch join-token create prod --label role=web --uses 1 >join.token");

    run(&format!("keyvouch-helper enroll https://{address} --token-file join.token --name web-1"));
    assert!(run("keyvouch-helper explain ann ann.pub").contains("admitted by grant"));
    run("keyvouch-helper install --dry-run");
    assert!(run("keyvouch-helper install").ends_with("Installed; key files still work.\n"));
    start("$(sed -n s/^ExecStart=//p /etc/systemd/system/keyvouch-agent.service)");
    start("$(sed -n s/^ExecStart=//p /etc/systemd/system/keyvouch-enforce.service)");
    run("keyvouch-helper doctor || [ $? = 1 ]");
    assert!(machine.admits("ann", &ann));

    run("keyvouch revoke ann.pub --reason 'trying it out' --wait");
    assert!(!machine.admits("ann", &ann) && machine.admits("ann", &safe));
}
