//! What the rules allow, and for how long.

use keyvouch_tests::eventually;
use serde_json::json;

use super::site::{SUDOERS, Site};
use crate::support::member::Member;
use crate::support::team::Typist;

#[test]
fn names_and_commands_stay_text() {
    let Some(site) = &Site::new() else { return };
    let (all, dan) = (site.member("all"), site.member("dan"));
    site.service.does("person set all --login ALL\ngroup remove-member sre dan\ngrant add prod --person dan --own-account");
    let odd = "/usr/bin/echo a, ALL b:c=d #e (f) !g %h é";
    site.grant(json!({ "sudo_commands": [odd, "/usr/bin/id"], "unix_groups": ["absent"] }));
    assert!(site.apply().stdout.contains("/etc/group has no group absent"));
    site.assert_sound();

    let quoted = odd.split(' ').map(|word| format!("\"{word}\" ")).collect::<String>();
    assert_eq!(site.run("ALL", &all, &format!("sudo -n {quoted}")).ok().trim(), &odd[14..]);
    assert_eq!(site.run("ALL", &all, "sudo -n id -u").ok(), "0\n");
    for other in ["true", "echo a", "echo a, ALL b:c=d", "-u bob id"] {
        site.run("ALL", &all, &format!("sudo -n {other}")).fails_with("a password is required");
    }
    site.run("dan", &dan, "sudo -n id").fails_with("a password is required");
}

#[test]
fn a_rule_ends_with_its_grant_though_nothing_of_keyvouchs_runs() {
    let Some(site) = &Site::new() else { return };
    site.member("cat");
    site.grant(json!({}));
    site.apply().ok();
    site.grant(json!({ "sudo": true, "ttl": "8s" }));
    site.apply().ok();
    let rules = site.machine.read(SUDOERS);
    assert!(site.may_sudo("cat", "id"), "{rules}");
    eventually("sudo refuses", || !site.may_sudo("cat", "id"));
    assert_eq!(site.machine.read(SUDOERS), rules);
    site.machine.sh(&format!("keyvouch-helper accounts; test ! -e {SUDOERS}")).ok();
    assert!(!site.is_expired("cat"));
}

#[test]
fn on_request_the_account_is_there_beforehand_and_sudo_only_while_asked_for() {
    let Some(site) = &Site::new() else { return };
    let service = &site.service;
    site.start_daemons();
    let (cat, dan) = (Member::join(service, "cat"), Member::join(service, "dan"));
    service.does("grant add prod --person cat --own-account --on-request --sudo\ngrant add prod --person dan --own-account --on-request");
    eventually("the accounts are made", || {
        site.machine
            .sh("id cat && id dan && keyvouch-helper accounts && keyvouch-helper sync")
            .succeeded()
    });
    assert!(!site.admits("cat", &cat.key) && !site.may_sudo("cat", "id"));
    assert_eq!(service.lists("access --account root --person cat", "via"), ["on_request"]);

    cat.types("ssh cat@web-1 -- sudo -n id -u").fails_with("a password is required");
    assert_eq!(cat.types("ssh cat@web-1 --sudo -- sudo -n id -u").ok(), "0\n");
    eventually("the rule is gone", || !site.may_sudo("cat", "id"));
    dan.types("ssh dan@web-1 --sudo -- true").fails_with("no on-request grant with sudo");
}
