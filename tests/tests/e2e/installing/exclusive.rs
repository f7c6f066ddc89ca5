//! Turning key files off: who would lose access, and the automatic undo if nobody confirms.

use keyvouch_tests::{Key, Machine, Service, eventually};
use serde_json::json;

use super::fleet::{DROP_IN, Fleet};

#[test]
fn it_lists_who_would_lose_access_and_stops_until_each_is_granted_or_revoked() {
    let Some(fleet) = Fleet::new() else { return };
    let Fleet { machine, service, in_file, .. } = &fleet;
    let [roots, narrowed, elsewhere, expired] = [(); 4].map(|()| Key::ed25519());
    machine.authorize("root", "authorized_keys2", &roots.line());
    let lines =
        [narrowed.line(), elsewhere.line(), format!("expiry-time=\"20200101\" {}", expired.line())];
    machine.authorize("bob", "authorized_keys", &lines.join("\n"));
    service.grant(&roots, json!({ "account": "ann" }));
    service.grant(&narrowed, json!({ "account": "bob", "options": "from=\"192.0.2.1\"" }));
    service.grant(&elsewhere, json!({ "account": "bob", "nodes": "name=web-2" }));
    let before = machine.snapshot();

    let said = machine.helper("install --exclusive").fails_with("some would lose access").stdout;
    for (account, key) in
        [("ann", in_file), ("root", &roots), ("bob", &narrowed), ("bob", &elsewhere)]
    {
        assert!(said.contains(&format!("{account}: {}", key.fingerprint())), "{said}");
    }
    assert!(!said.contains(&expired.fingerprint()));
    assert_eq!(machine.snapshot(), before);

    fleet.import(in_file);
    service.grant(&roots, json!({ "account": "root" }));
    service.grant(&narrowed, json!({ "account": "bob" }));
    service.revoke(&elsewhere.line());
    machine.helper("install --exclusive").ok();
    assert!(machine.admits("ann", in_file) && machine.admits("root", &roots));
    let homes =
        |all: &str| Vec::from_iter(all.lines().filter(|l| l.contains("/home/")).map(str::to_owned));
    assert_eq!(homes(&machine.snapshot()), homes(&before));

    let planted = Key::ed25519();
    machine.authorize("ann", "authorized_keys", &planted.line());
    assert!(machine.helper("install").ok().contains("key files are off"));
    assert!(!machine.admits("ann", &planted));
}

#[test]
fn it_needs_a_break_glass_key_for_an_account_that_can_log_in() {
    let Some(mut machine) = Machine::new() else { return };
    let (service, key) = (Service::with_prod(json!({})), Key::ed25519());
    machine.configure("50.conf", "PermitRootLogin no\nDenyUsers bob\n");
    machine.enroll(&service, "");
    service.grant(&key, json!({ "account": "ann" }));
    for account in ["root", "bob", "sshd", "nobody-here"] {
        service.grant(&key, json!({ "account": account, "break_glass": true }));
    }
    machine.helper("install --exclusive").fails_with("no break-glass key");
    service.grant(&Key::ed25519(), json!({ "account": "ann", "break_glass": true }));
    machine.helper("install --exclusive").ok();
}

#[test]
fn keys_that_cannot_be_listed_count_as_a_loss() {
    let Some(Fleet { machine, .. }) = &mut Fleet::new() else { return };
    let [command, user] = machine.key_dir_command();
    machine.configure("50.conf", &format!("{command} %f\n{user}\n"));
    machine.helper("install --replace-command").fails_with("one key at a time");
    machine.configure("50.conf", &format!("AuthorizedKeysCommand /bin/false\n{user}\n"));
    machine.helper("install --replace-command").fails_with("failed for every account");
}

#[test]
fn a_match_block_that_would_keep_key_files_on_is_named() {
    let Some(Fleet { machine, .. }) = &mut Fleet::new() else { return };
    machine.configure("05.conf", "Match Address 10.0.0.0/8\nAuthorizedKeysFile /etc/ssh/keys/%u\n");
    let before = machine.snapshot();
    machine
        .helper("install --exclusive --force")
        .fails_with("05.conf:2 (Match Address 10.0.0.0/8)");
    assert_eq!(machine.snapshot(), before);
}

#[test]
fn a_trial_that_is_not_confirmed_goes_back_to_the_install_before_it() {
    let Some(Fleet { machine, in_file, granted, .. }) = Fleet::new() else { return };
    machine.helper("install").ok();
    let before = machine.snapshot();
    assert!(
        machine.helper("install --exclusive --force --confirm-within 1s").ok().contains("on trial")
    );
    eventually("it is undone", || machine.snapshot() == before);
    assert!(machine.admits("ann", &in_file) && machine.admits("ann", &granted));
    machine.helper("install --confirm").fails_with("has been undone");
}

#[test]
fn only_a_connection_made_after_the_change_confirms_it() {
    let Some(Fleet { machine, in_file, break_glass, .. }) = &mut Fleet::new() else { return };
    machine.helper("install").ok();
    let confirm = |machine: &Machine, options| {
        let ssh = machine.ssh("root", break_glass, options);
        machine.sh(&format!("{ssh} /usr/local/bin/keyvouch-helper install --confirm"))
    };
    let shared = "-S /run/shared";
    machine
        .sh(&format!(
            "{} >/dev/null 2>&1",
            machine.ssh("root", break_glass, &format!("-fNM {shared}"))
        ))
        .ok();

    let trial = "install --exclusive --force --confirm-within 1h";
    machine.helper(trial).ok();
    assert!(!machine.admits("ann", in_file));
    assert!(machine.read("/var/calls").ends_with("systemctl restart keyvouch-undo.service\n"));
    machine.helper("install --confirm").fails_with("made after the change");
    confirm(machine, shared).fails_with("made after the change");
    machine.helper("install").fails_with("waiting for `install --confirm`");
    machine.helper("doctor").fails_with("on trial");
    machine.helper("install --undo").ok();
    assert!(machine.admits("ann", in_file));

    machine.helper(trial).ok();
    confirm(machine, "").ok();
    machine.helper("install --watch").ok();
    assert!(machine.read(DROP_IN).contains("AuthorizedKeysFile none"));
}

#[test]
fn a_break_glass_key_with_a_forced_command_or_a_disabled_account_does_not_count() {
    let Some(mut machine) = Machine::new() else { return };
    let (service, key) = (Service::with_prod(json!({})), Key::ed25519());
    machine.sh("sed -i '/^UsePAM/d' /etc/ssh/sshd_config; usermod -L ann; chage -E 1 bob").ok();
    machine.boot(&[]);
    machine.enroll(&service, "");
    machine.helper("install").ok();
    let forced = json!({ "account": "root", "break_glass": true, "options": "command=\"true\"" });
    service.grant(&key, forced);
    for account in ["ann", "bob"] {
        service.grant(&key, json!({ "account": account, "break_glass": true }));
    }
    machine.helper("install --exclusive").fails_with("no break-glass key");
    assert!(!machine.admits("ann", &key) && !machine.admits("bob", &key));
    machine.sh("usermod -U ann").ok();
    machine.helper("install --exclusive").ok();
    assert!(machine.admits("ann", &key));
}

#[test]
fn a_shell_that_an_older_grant_would_turn_into_a_forced_command_is_a_loss() {
    let Some(fleet) = Fleet::new() else { return };
    let Fleet { machine, service, in_file, .. } = &fleet;
    // In Bob's key file the first line already shadows the second, so he loses nothing.
    let bobs = Key::ed25519();
    machine.authorize("bob", "authorized_keys", &format!("command=\"true\" {0}\n{0}", bobs.line()));
    for (account, key) in [("ann", in_file), ("bob", &bobs)] {
        service.grant(key, json!({ "account": account, "options": "command=\"true\"" }));
        service.grant(key, json!({ "account": account }));
    }
    let said = machine.helper("install --exclusive").fails_with("some would lose access").stdout;
    assert!(said.contains(&in_file.fingerprint()) && !said.contains(&bobs.fingerprint()), "{said}");
}

#[test]
fn it_says_that_a_directory_may_have_accounts_that_were_not_checked() {
    let Some(Fleet { machine, .. }) = &Fleet::new() else { return };
    let plan = || machine.helper("install --exclusive --force --dry-run").ok();
    assert!(!plan().contains("Not checked"));
    machine.sh("sed -i 's/^passwd.*/& sss/' /etc/nsswitch.conf").ok();
    assert!(plan().contains("Not checked: accounts from sss"));
}
