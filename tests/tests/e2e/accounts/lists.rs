//! What the service gives people and puts in lists, with no machine.

use keyvouch_tests::{Key, Service};
use serde_json::json;

use super::site::{Site, person};
use crate::support::team::Typist;

#[apply(on_both_engines!)]
fn no_uid_is_handed_out_twice() {
    let service = Service::start(&[]);
    let ids = |name: &str| {
        let person = service.get(&format!("/v1/people/{name}")).expect(200);
        (person["uid"].as_u64().unwrap(), person["gid"].as_u64().unwrap())
    };
    service.does("person add ann\nperson add bob\nperson remove bob\nperson set ann --uid 70002\nperson add bob");
    assert_eq!([ids("ann"), ids("bob")], [(70_002, 70_002), (70_003, 70_003)]);
    service.types("person set bob --uid 70002").fails_with("is the UID of ann");
    service.types("person set bob --uid 70001").fails_with("someone who was removed");
    service.types("person set bob --uid 70000").fails_with("was the UID of ann");
    service.does("person set bob --uid 70001 --gid 100 --force\nperson set bob --uid 1500");
    assert_eq!(ids("bob"), (1500, 100));
    for change in [
        json!({ "uid": 0 }),
        json!({ "gid": 0 }),
        json!({ "uid": 65_534 }),
        json!({ "uid": u32::MAX }),
        json!({ "shell": "zsh" }),
        json!({ "shell": "/bin/sh:x" }),
    ] {
        let field = change.as_object().unwrap().keys().next().unwrap().clone();
        service.patch("/v1/people/ann", change).refused(422, &field);
    }
}

#[test]
fn privileges_that_could_mean_more_than_they_say_are_refused() {
    let service = Service::with_prod(json!({}));
    service.does("group create sre");
    service.types("grant add prod --group sre --account core --sudo").fails_with("--own-account");
    let add = |flag: &str, value: &str| {
        service.cli(&["grant", "add", "prod", "--group", "sre", "--own-account", flag, value])
    };
    for (command, why) in [
        ("ALL", "full path"),
        ("/usr/bin/", "full path"),
        ("/usr/bin/*", "full path"),
        ("/bin/cat /var/log/*", "grant a script"),
        ("/bin/ls \"\"", "grant a script"),
        ("/bin/id\nALL ALL=(ALL) ALL", "--sudo-command"),
    ] {
        add("--sudo-command", command).fails_with(why);
    }
    add("--unix-group", "adm,sudo").fails_with("only letters");
    assert!(add("--unix-group", "docker").stderr.contains("install --accounts"));
}

#[apply(on_postgres!)]
fn every_kind_of_change_reaches_the_account() {
    let Some(site) = &Site::new() else { return };
    let service = &site.service;
    let key = person(service, "cat");
    let mut grant = site.grant(json!({ "sudo": true }));
    let after = |change: &str, is_open: bool| {
        service.does(change);
        site.apply().ok();
        assert_eq!(
            (!site.is_expired("cat"), site.may_sudo("cat", "id")),
            (is_open, is_open),
            "{change}"
        );
    };
    let lift = || {
        format!(
            "revocation lift {} --reason found",
            service.lists("revocation list", "id").pop().unwrap()
        )
    };
    after("group add-member sre cat", true);
    after("person suspend cat", false);
    after("person resume cat", true);
    after(&format!("revoke {} --force", key.file()), false);
    after(&lift(), true);
    let [lost, old] = [(); 2].map(|()| Key::ed25519());
    after(
        &format!(
            "person key add --person cat {}\nperson key add --person cat {}",
            lost.file(),
            old.file()
        ),
        true,
    );
    after(&format!("revoke {} --force", lost.file()), true);
    after(&format!("person key remove --person cat {}", old.file()), true);
    after("revoke --person cat --cluster prod --force", false);
    after(&lift(), true);
    after(&format!("grant remove prod {grant}"), false);
    grant = site.grant(json!({ "sudo": true, "nodes": "role=db", "force": true }));
    after("", false);
    after("node label prod web-1 role=db", true);
    assert!(site.machine.read(super::site::SUDOERS).contains(&grant));
    after("group remove sre", false);
    after("grant add prod --person cat --own-account --sudo", true);
    after("node remove prod web-1", false);
}
