//! Follows docs/guide/getting-started.md on one machine, with the commands read from the page.

use keyvouch_tests::{Machine, binary, eventually};

const PAGE: &str = include_str!("../../../../docs/guide/getting-started.md");

#[test]
fn a_new_user_gets_from_nothing_to_a_login_a_suspension_and_back() {
    let Some(machine) = Machine::new() else { return };
    let address = format!("{}:7422", machine.address);
    let mut blocks = PAGE.split("```sh\n").skip(2).map(|rest| {
        let block = rest.split_once("```").unwrap().0.replace("keys.example.com:7422", &address);
        let block = block.replace("web-1.example.com", &format!("{}:2222", machine.address));
        block.replace("--account core", "--account bob").replace("ssh-keygen", "ssh-keygen -N ''")
    });
    // Ann has a home of her own, and cannot find the service's admin token.
    let try_as = |home: &str, script: &str| {
        let skipped = "apt-get() { :; }";
        machine.sh(&format!("set -e; {skipped}; export HOME={home}; cd /home/ops\n{script}"))
    };
    let (admin, ann) = (
        |script: &str| try_as("/home/ops", script).ok(),
        |script: &str| try_as("/home/ops/ann", script),
    );
    let start = |command: &str| admin(&format!("setsid -f {command} >>log 2>&1"));

    // The page's first block needs systemd, so its units' commands are run directly.
    let program = binary("keyvouch");
    admin(&format!(
        "ln -sf {} /usr/local/bin/; rm -rf /var/lib/keyvouch-server; mkdir -p ann/.ssh",
        program.display()
    ));
    start(&format!(
        "keyvouch serve --data-dir /var/lib/keyvouch-server --listen {address} --url https://{address}"
    ));
    eventually("it serves", || try_as("/home/ops", "keyvouch cluster list").succeeded());

    let mut next = || blocks.next().unwrap();
    admin(&next());
    assert!(ann(&next()).ok().contains("Signed in as ann"));
    admin(&[next(), next(), next()].concat());
    assert_eq!(admin("stat -c %a invitation.txt join.token"), "600\n600\n");
    let install = next().replace("keyvouch-helper doctor", "");
    assert!(admin(&install).ends_with("Installed; key files still work.\n"));
    for unit in ["agent", "enforce"] {
        start(&format!("$(sed -n s/^ExecStart=//p /etc/systemd/system/keyvouch-{unit}.service)"));
    }
    let log_in = format!("echo 'id -un' | {}", next());
    assert!(ann(&log_in).ok().ends_with("bob\n"));

    assert!(admin(&next()).contains("confirmed by 1 of 1 node"));
    let plain = |key: &str| {
        let options = "-F none -p 2222 -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null";
        ann(&format!("ssh {options} -i {key} bob@{} true", machine.address))
    };
    plain("ann/.ssh/id_ed25519").fails_with("Permission denied");
    plain("safe").ok();
    admin(&next());
    eventually("Ann is back", || plain("ann/.ssh/id_ed25519").succeeded());
    ann(&format!("keyvouch login; {log_in}")).ok();
}
