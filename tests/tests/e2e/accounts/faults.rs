//! Kills, outages and broken tools.

use keyvouch_tests::{Key, eventually};
use serde_json::json;

use super::site::{SUDOERS, Site, person};
use crate::support::team::Typist;

impl Site {
    /// Runs `accounts`, and kills it and its tools just before the nth file is renamed into place.
    /// Returns whether there was an nth.
    fn apply_killed_at(&self, nth: usize) -> bool {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/accounts/kill-at.sh");
        self.machine.sh(&format!("{script} {nth} keyvouch-helper accounts")).ok() == "killed\n"
    }

    /// Kills `accounts` at each step in turn, always from the same start. Returns how many there are.
    fn kill_at_each_step(&self, check: impl Fn()) -> usize {
        self.fetch();
        let places = "/etc/{passwd,shadow,group,gshadow,subuid,subgid,sudoers.d,keyvouch} /home";
        self.machine
            .sh(&format!(
                "tar -cPf /var/start.tar {}",
                places.replace("/home", "/home/{ann,cat} --ignore-failed-read")
            ))
            .ok();
        let is_killed = |nth: &usize| {
            self.machine
                .sh(&format!(
                    "rm -rf /home/cat /etc/keyvouch/accounts {SUDOERS}; tar -xPf /var/start.tar"
                ))
                .ok();
            let is_killed = self.apply_killed_at(*nth);
            self.machine
                .sh("visudo -c; awk -F: 'NF != 7 { exit 1 }' /etc/passwd; id root ann")
                .ok();
            self.machine.helper("accounts").ok();
            self.assert_sound();
            check();
            is_killed
        };
        (1..).take_while(is_killed).count()
    }
}

#[test]
fn a_kill_at_any_step_leaves_the_files_sound_and_the_next_run_finishes() {
    let Some(site) = &Site::new() else { return };
    site.member("cat");
    site.grant(json!({ "sudo": true, "unix_groups": ["adm"] }));
    let state = || {
        let state = site.machine.sh("id -Gn cat | xargs -n1 | sort; stat -c %U /home/cat").ok();
        (state.replace('\n', " "), site.is_expired("cat"), site.may_sudo("cat", "id"))
    };
    let steps =
        site.kill_at_each_step(|| assert_eq!(state(), ("adm cat cat ".into(), false, true)));
    assert!(steps >= 8, "{steps}");
    site.service.does("person suspend cat");
    let steps = site.kill_at_each_step(|| assert_eq!(state(), ("cat cat ".into(), true, false)));
    assert!(steps >= 4, "{steps}");
}

#[test]
fn a_renumbering_that_was_cut_off_is_finished() {
    let Some(site) = &Site::new() else { return };
    let cat = site.member("cat");
    site.grant(json!({}));
    site.apply().ok();
    site.service.does("person set cat --uid 4001 --gid 70000");
    let dies = "#!/bin/sh\nsed -i s/^cat:x:70000/cat:x:4001/ /etc/passwd; kill -KILL $PPID\n";
    site.machine.write("/usr/local/sbin/usermod", dies);
    site.machine.sh("chmod 755 /usr/local/sbin/usermod").ok();
    assert!(!site.apply().succeeded());
    site.machine.sh("rm /usr/local/sbin/usermod").ok();
    assert_eq!(site.apply().ok(), "Done: finish giving cat the UID 4001\n");
    assert_eq!(site.run("cat", &cat, "stat -c %u .").ok(), "4001\n");
}

#[test]
fn an_outage_removes_nothing_before_max_offline_and_break_glass_keeps_its_sudo() {
    let Some(mut site) = Site::new() else { return };
    let (cat, glass) = (site.member("cat"), person(&site.service, "glass"));
    site.grant(json!({ "sudo": true }));
    site.service.does("grant add prod --person glass --own-account --sudo --break-glass");
    let (_, named) = (site.member("dan"), Key::ed25519());
    site.service.grant(&named, json!({ "account": "dan", "break_glass": true }));
    site.apply().ok();
    site.service.stop();
    site.apply().ok();
    site.await_sudo("cat", &cat);

    site.service.restart();
    site.service.patch("/v1/clusters/prod", json!({ "max_offline": "5s" })).expect(200);
    site.machine.helper("sync").ok();
    site.service.stop();
    site.machine.start("keyvouch-helper accounts --watch");
    eventually("the list has expired", || site.is_expired("cat"));
    assert!(!site.may_sudo("cat", "id"));
    site.await_sudo("glass", &glass);
    site.machine.helper("accounts").ok();
    assert!(site.admits("dan", &named) && !site.may_sudo("dan", "id"));
    site.service.restart();
    site.service.patch("/v1/clusters/prod", json!({ "max_offline": "1d" })).expect(200);
    site.machine.helper("sync").ok();
    site.await_sudo("cat", &cat);
}

#[test]
fn a_rule_is_taken_away_even_if_visudo_fails_and_a_lost_cache_changes_nothing() {
    let Some(site) = &Site::new() else { return };
    let Site { machine, service } = site;
    for name in ["cat", "dan"] {
        site.member(name);
    }
    site.grant(json!({ "sudo": true }));
    site.apply().ok();
    machine.sh("mv /usr/sbin/visudo /var; ln -s /bin/false /usr/sbin/visudo").ok();
    service.does("person suspend cat");
    site.member("eve");
    assert!(site.apply().stdout.contains("new sudo rules are not in force"));
    assert_eq!(["cat", "dan", "eve"].map(|login| site.may_sudo(login, "id")), [false, true, false]);
    machine.sh("mv /var/visudo /usr/sbin").ok();
    site.assert_sound();
    site.apply().ok();

    machine.sh("rm -r /var/lib/keyvouch/cache/*").ok();
    assert!(!machine.helper("accounts").succeeded());
    assert!(site.may_sudo("eve", "id") && !site.is_expired("eve"));
}
