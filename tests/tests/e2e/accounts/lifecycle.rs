//! An account from its first grant to its deletion.

use keyvouch_tests::console::Visitor;
use keyvouch_tests::eventually;
use serde_json::json;

use super::site::{SUDOERS, Site, person};
use crate::support::team::{Typist, column};

#[test]
fn an_account_follows_its_grant_with_and_without_pam_and_keeps_its_home() {
    let Some(mut site) = Site::new() else { return };
    let (cat, dan) = (site.member("cat"), site.member("dan"));
    site.service.does("grant add prod --group sre --own-account --sudo --unix-group adm\nperson set dan --shell /bin/dash");
    site.fetch();
    let plan = site.machine.helper("accounts --dry-run").ok();
    assert!(
        plan.contains("Would make cat with the UID 70000, with sudo, unix group adm"),
        "{plan}"
    );
    assert!(!site.admits("cat", &cat));

    site.apply().ok();
    let id = site.run("cat", &cat, "id; stat -c %a .; echo mine >notes; sudo -n id -u").ok();
    assert!(
        id.starts_with("uid=70000(cat) gid=70000(cat) ") && id.ends_with("(adm)\n700\n0\n"),
        "{id}"
    );
    assert_eq!(site.run("dan", &dan, "echo $SHELL").ok(), "/bin/dash\n");
    assert!(!site.admits("dan", &cat));
    assert_eq!(site.apply().ok(), "");

    site.service.does("group remove-member sre cat");
    site.apply().ok();
    assert!(site.is_expired("cat") && !site.may_sudo("cat", "id") && site.may_sudo("dan", "id"));
    assert_eq!(site.machine.sh("id -Gn cat; cat ~cat/notes").ok(), "cat\nmine\n");
    // A key that they have left themselves is no way back in.
    site.machine.authorize("cat", "authorized_keys", &cat.line());
    assert!(!site.admits("cat", &cat));
    site.machine.configure("00-no-pam.conf", "UsePAM no\n");
    assert!(!site.admits("cat", &cat) && site.admits("dan", &dan));

    site.machine.sh("install -D -o cat /dev/null /var/spool/cron/crontabs/cat").ok();
    let job = site.machine.start("setpriv --reuid 70000 sleep 901");
    site.service.does("group add-member sre cat\nperson set cat --login kit --uid 4001");
    assert!(site.apply().stdout.contains("cannot give kit the UID 4001"));
    assert_eq!(site.run("kit", &cat, "id -u").ok(), "70000\n");
    site.machine.sh(&format!("kill {job}")).ok();
    eventually("it is renumbered", || site.apply().succeeded());
    assert_eq!(
        site.run("kit", &cat, "id -u; id -gn; stat -c %u notes; sudo -n id -u").ok(),
        "4001\nkit\n4001\n0\n"
    );
    let crontabs = || site.machine.sh("find /var/spool/cron -type f -printf '%f %U'").ok();
    assert_eq!(crontabs(), "kit 4001");
    site.machine.sh("id cat").fails_with("no such user");

    site.machine.helper("accounts delete kit").fails_with("remove that first");
    site.machine.helper("accounts delete ann").fails_with("neither made nor adopted");
    site.service.does("person remove cat");
    site.apply().ok();
    assert!(site.machine.helper("accounts delete kit").ok().contains("/home/cat stays"));
    assert_eq!(crontabs(), "");
    site.machine.sh("! id kit && test -e /home/cat/notes").ok();
    site.assert_sound();
}

#[test]
fn a_suspension_ends_all_of_it_and_the_receipt_waits_for_the_sudo_rule() {
    let Some(site) = &Site::new() else { return };
    let Site { machine, service } = site;
    let watcher = site.start_daemons();
    site.grant(json!({ "sudo": true }));
    let (cat, dan) = (site.member("cat"), site.member("dan"));
    site.await_sudo("cat", &cat);
    site.await_sudo("dan", &dan);
    let detach = |command| format!("setsid {command} </dev/null >/dev/null 2>&1 &");
    site.run("cat", &cat, &(detach("sleep 901") + &detach("sudo sleep 902"))).ok();
    site.run("dan", &dan, &detach("sleep 903")).ok();
    eventually("they run", || {
        ["sleep 901", "sleep 902", "sleep 903"].iter().all(|it| site.runs(it))
    });

    service.does("person suspend cat --wait");
    assert!(site.is_expired("cat") && !site.may_sudo("cat", "id") && !site.admits("cat", &cat));
    eventually("they have ended", || !site.runs("sleep 901") && !site.runs("sleep 902"));
    assert!(site.runs("sleep 903"));
    service.does("person resume cat");
    site.await_sudo("cat", &cat);

    machine.sh(&format!("kill {watcher}")).ok();
    let waited = service.types("person suspend dan --wait --timeout 2s");
    assert!(!waited.succeeded() && waited.stdout.contains("sudo rules"), "{waited:#?}");
    assert!(!site.admits("dan", &dan) && site.may_sudo("dan", "id") && site.runs("sleep 903"));
    machine.write("/var/on-systemctl", "[[ $1 != is-active ]]");
    assert!(machine.helper("doctor").stdout.contains("systemctl start keyvouch-accounts"));
    assert!(machine.helper("status").stdout.contains("follow an older list"));
    let id = service.lists("revocation list", "id").pop().unwrap();
    machine.helper("accounts").ok();
    crate::revocation::await_confirmation(service, &id);
    assert!(!site.may_sudo("dan", "id") && !site.runs("sleep 903"));
}

#[test]
fn every_answer_shows_sudo_as_a_way_to_root() {
    let Some(site) = &Site::new() else { return };
    let service = &site.service;
    let (cat, _dan) = (site.member("cat"), person(service, "dan"));
    let grant = site.grant(json!({ "sudo": true }));
    service.does("grant add prod --person dan --own-account --unix-group adm");
    site.apply().ok();
    site.machine.helper("sync").ok();

    assert_eq!(service.granted("--account root", "person"), ["cat"]);
    assert_eq!(service.granted("--node web-1 --person dan", "to_root"), ["false"]);
    let review = service.json("review");
    let mut rows = review["items"].as_array().unwrap().iter();
    assert!(rows.any(|row| row["person"] == "cat" && row["to_root"] == true), "{review}");
    let explained = service.types(&format!("explain root@web-1 {}", cat.file()));
    assert!(explained.stdout.contains("leads to root from the account cat"), "{explained:#?}");
    let admin = Visitor::with_token(service, &service.token);
    admin
        .get(&format!("/console/clusters/prod/grants/{grant}/remove"))
        .says(200, &["cat", "then root"]);
    admin.get("/console/clusters/prod/access?account=root").says(200, &["cat", "then root"]);
    admin.get("/console/people/cat").says(200, &["70000"]);
    assert_eq!(column(&service.json("node list prod")["items"], "manages_accounts"), ["true"]);
}

#[test]
fn a_node_that_has_not_opted_in_changes_nothing_and_uninstall_takes_every_right_away() {
    let Some(site) = &Site::plain() else { return };
    let Site { machine, service } = site;
    let (ann, cat) = (site.member("ann"), site.member("cat"));
    site.grant(json!({ "sudo": true, "unix_groups": ["adm"] }));
    site.apply().fails_with("install --accounts");
    assert!(site.admits("ann", &ann) && !site.admits("cat", &cat) && !site.may_sudo("ann", "id"));
    machine.helper("sync").ok();
    assert_eq!(service.granted("--node web-1 --account root", "person"), [""; 0]);

    assert!(service.types("access --account root").ok().contains("no node manages accounts"));
    service.does("group remove-member sre ann");
    machine.helper("install --accounts").ok();
    assert!(machine.read("/var/calls").contains("keyvouch-accounts.service"));
    site.apply().ok();
    assert!(site.may_sudo("cat", "id"));
    machine.helper("uninstall --force").ok();
    machine.sh(&format!("test ! -e {SUDOERS} && ! grep accounts /etc/keyvouch/helper.toml")).ok();
    assert_eq!(machine.sh("id -Gn cat").ok(), "cat\n");
    machine.helper("accounts delete cat").ok();
}
