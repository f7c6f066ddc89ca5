//! An account with a key command of its own, as a Git forge's has.

use keyvouch_tests::{Key, Machine};
use serde_json::json;

use super::fleet::Fleet;

/// Installs a command that admits only `key` and must run as bob. Returns sshd's block for it.
fn forge(machine: &Machine, key: &Key) -> &'static str {
    let script = format!("#!/bin/sh\n[ $(id -un) = bob ] && echo {}\n", key.line());
    machine.write("/usr/local/bin/forge", &script);
    machine.sh("chmod 755 /usr/local/bin/forge").ok();
    "Match User bob LocalPort 2222\nAuthorizedKeysCommand /usr/local/bin/forge %u %k\n"
}

#[test]
fn the_account_keeps_its_command_and_keyvouch_serves_the_rest() {
    let Some(mut fleet) = Fleet::new() else { return };
    fleet.import(&fleet.in_file);
    let Fleet { machine, service, granted, .. } = &mut fleet;
    let pusher = Key::ed25519();
    machine.configure(
        "50.conf",
        &format!("{}AuthorizedKeysCommandUser bob\n", forge(machine, &pusher)),
    );
    assert!(machine.helper("install").ok().contains("bob keeps its own key command"));
    assert!(machine.admits("bob", &pusher) && machine.admits("ann", granted));
    assert!(!machine.helper("doctor").stdout.contains("PROBLEM"));
    assert_eq!(machine.scan()["wired"], true);

    // A command for everybody on sshd's command line takes a `Match` block to override.
    machine.helper("uninstall").ok();
    let [command, user] = machine.key_dir_command();
    machine.authorize("ann", "authorized_keys.d/one", &granted.line());
    machine.boot(&["-o", command, "-o", user]);
    machine.helper("install --exclusive --replace-command").ok();
    assert!(machine.admits("bob", &pusher) && machine.admits("ann", granted));

    service.grant(granted, json!({ "account": "bob" }));
    machine.helper("doctor").fails_with("bob keeps its own key command, so 1 of the grants");
    service.revoke(&pusher.line());
    machine.helper("sync").ok();
    assert!(!machine.admits("bob", &pusher) && !machine.admits("bob", granted));
}

#[test]
fn a_command_that_would_change_its_user_stops_the_install() {
    let Some(Fleet { machine, .. }) = &mut Fleet::new() else { return };
    let pusher = Key::ed25519();
    machine.configure(
        "50.conf",
        &format!("AuthorizedKeysCommandUser bob\n{}", forge(machine, &pusher)),
    );
    machine.helper("install --force").fails_with("add `AuthorizedKeysCommandUser bob`");
    assert!(machine.admits("bob", &pusher));
}
