//! Grants to people and groups, as nodes see them.

use keyvouch_tests::{Key, Service, Sshd, user};
use serde_json::json;

use crate::support::member::Member;
use crate::support::team::{Typist, node_in, text, two_clusters};

#[test]
fn sshd_follows_membership_suspension_and_a_persons_keys() {
    let service = two_clusters();
    let (ann, node) =
        (Member::join(&service, "ann"), node_in(&service, "prod", "web-1", json!({})));
    let sshd = Sshd::start(&node);
    service.does(&format!("group create sre\ngrant add prod --group sre --account {}", user()));
    assert!(!sshd.admits(&ann.key));
    service.does("group add-member sre ann");
    let second = ann.add_key();
    assert!(sshd.admits(&ann.key) && sshd.admits(&second));
    ann.does(&format!("person key remove {}", second.file()));
    assert!(!sshd.admits(&second));
    for (change, admitted) in [
        ("person suspend ann", false),
        ("person resume ann", true),
        ("group remove-member sre ann", false),
    ] {
        service.does(change);
        // sshd never asks the helper about a key in the KRL, so no lookup would refresh the KRL.
        if change.contains("resume") {
            node.sync();
        }
        assert_eq!(sshd.admits(&ann.key), admitted, "{change}");
    }
}

#[test]
fn one_write_reaches_every_cluster_that_it_concerns_and_no_other() {
    let service = two_clusters();
    let ann = Member::join(&service, "ann");
    service.does(
        "cluster create other\ngroup create sre
         grant add prod --group sre --account core\ngrant add test --group sre --account core",
    );
    let state =
        || (service.lists("cluster list", "generation"), service.lists("audit list", "seq").len());
    let changes: [&dyn Fn(); 3] =
        [&|| service.does("group add-member sre ann"), &|| drop(ann.add_key()), &|| {
            service.does("group remove sre")
        }];
    for change in changes {
        let (before, records) = state();
        change();
        let (after, now) = state();
        let moved: Vec<_> = before.iter().zip(&after).map(|(a, b)| a != b).collect();
        assert_eq!((moved, now), (vec![true, true, false], records + 1));
    }
}

#[test]
fn own_account_lets_each_member_into_their_login_name_alone() {
    let service = two_clusters();
    let (ann, bob) = (Member::join(&service, "ann"), Member::join(&service, "bob@example.com"));
    let node = node_in(&service, "prod", "web-1", json!({}));
    service.does(
        "person set bob@example.com --login bob\ngroup create sre
         group add-member sre ann bob@example.com\ngrant add prod --group sre --own-account",
    );
    let accounts = |key: &Key| {
        let admits = |account: &&str| !node.look_up(account, &key.line()).stdout.is_empty();
        Vec::from_iter(["ann", "bob", "robert"].into_iter().filter(admits))
    };
    assert_eq!((accounts(&ann.key), accounts(&bob.key)), (vec!["ann"], vec!["bob"]));
    service.does("person set bob@example.com --login robert");
    assert_eq!(accounts(&bob.key), ["robert"]);
}

#[test]
fn a_grant_to_a_person_takes_options_an_expiry_and_a_selector_that_follows_labels() {
    let service = two_clusters();
    let (ann, node) =
        (Member::join(&service, "ann"), node_in(&service, "prod", "web-1", json!({})));
    let _other = node_in(&service, "prod", "web-2", json!({ "role": "db" }));
    let add =
        "grant add prod --person ann --account core --options no-pty --nodes role=web --ttl 1h";
    let grant = service.json(add);
    assert!(grant["expires_at"].is_string());
    assert_eq!(service.json(add)["id"], grant["id"]);
    let lines = || node.look_up("core", &ann.key.line()).stdout;
    assert_eq!(lines(), "");
    service.does("node label prod web-1 role=web zone=a");
    assert!(lines().contains("no-pty"));
    assert_eq!(service.lists("node list prod --nodes role=web", "name"), ["web-1"]);
    assert_eq!(service.lists("node list prod --nodes zone!=a", "name"), ["web-2"]);
    service.does("node label prod web-1 role-");
    assert_eq!(lines(), "");
    service.does("node label prod web-1 role=web");
    service.does(&format!("grant remove prod {}", text(&grant["id"])));
    assert_eq!(lines(), "");
    service.types("grant add prod --person nobody --account core").fails_with("there is no person");
    service
        .types("grant add prod --person ann --account a --options cert-authority")
        .fails_with("CAs");
}

#[test]
fn names_stay_text_in_tables_logs_and_csv() {
    let service = Service::with_prod(json!({}));
    for name in ["a\x1b[2Jb", "a\nb", "a\u{202e}b"] {
        service.post("/v1/people", json!({ "name": name })).refused(422, "control character");
        let shown = service.get(&format!("/v1/people/{}", name.replace('\n', "%0A"))).expect(404);
        assert!(!text(&shown["detail"]).contains(name));
    }
    let names = ["=cmd|'/c calc'!A1", "<b>\"x\", y</b>", "../100%?#"];
    for name in names {
        let member = Member::stranger();
        member.accept(&service.url, &service.cli(&["person", "invite", name]).ok()).ok();
        assert_eq!(member.json("person show")["name"], name);
        service.cli(&["grant", "add", "prod", "--person", name, "--account", "@core"]).ok();
        assert!(service.types("access").ok().contains(name));
        assert!(service.daemon.log().contains(&format!("actor=person:{name}/")));
    }
    let csv = service.types("access --via person -o csv").ok();
    for cell in [",'=cmd|'/c calc'!A1,", ",\"<b>\"\"x\"\", y</b>\",", "'@core,"] {
        assert!(csv.contains(cell), "{cell} in {csv}");
    }
    assert_eq!(csv.lines().count(), 1 + names.len());
}
