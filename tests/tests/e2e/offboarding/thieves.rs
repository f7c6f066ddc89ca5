//! `--with-made`: undoing what a thief created, and nothing that others did.

use std::time::SystemTime;

use keylist::Time;
use keyvouch_tests::eventually;

use crate::support::credentials::*;

#[test]
fn it_takes_only_what_was_made_since_and_shows_that_first() {
    for target in ["--person ann", "KEY"] {
        let service = two_clusters();
        let (ann, _bob) = (with_role(&service, "ann", "admin"), Member::join(&service, "bob"));
        let [glass, planted] = [(); 2].map(|()| Key::ed25519());
        ann.does(&format!(
            "group create sre\ngroup add-member sre bob\ngrant add prod --group sre --account core
             key add prod --account root --break-glass {}\nbot create shipper",
            glass.file()
        ));
        let (honest, _) = secret(&ann, "token create logs --bot shipper");
        let now = || Time::from(SystemTime::now());
        let before = now();
        eventually("the clock has moved on", || now() > before);
        let theft = now();
        ann.does(&format!(
            "key add prod --account root {}\ngrant add test --group sre --account root",
            planted.file()
        ));
        let (stolen, _) = secret(&ann, "token create backdoor --bot shipper");

        let revoke =
            format!("revoke {} --with-made --since {theft}", target.replace("KEY", ann.key.file()));
        let trail = checkpoint(&service);
        let trial = service.json(&format!("{revoke} --dry-run"));
        assert_eq!(
            (kinds(&trial["taken_back"]), checkpoint(&service)),
            ("grant key_grant token".into(), trail)
        );
        assert_eq!(service.json(&revoke)["taken_back"], trial["taken_back"]);
        assert_eq!(service.granted("", "account"), ["core", "root"]);
        assert_eq!(service.lists("key list prod", "fingerprint"), [glass.fingerprint()]);
        assert_eq!([&honest, &stolen].map(|token| is_known(&service, token)), [true, false]);
    }
}

#[apply(on_both_engines!)]
fn it_needs_force_for_the_last_break_glass_key_and_changes_nothing_without() {
    let service = two_clusters();
    let (ann, glass) = (with_role(&service, "ann", "operator"), Key::ed25519());
    ann.does(&format!("key add prod --account root --break-glass {}", glass.file()));
    for dry_run in ["--dry-run", ""] {
        service
            .types(&format!("revoke --person ann --with-made {dry_run}"))
            .fails_with("last break-glass key");
    }
    assert!(ann.is_signed_in());
    service.does("revoke --person ann --with-made --force");
    assert!(service.granted("", "grant").is_empty());
}

#[test]
fn it_takes_nothing_outside_the_revocations_clusters() {
    let service = two_clusters();
    let (ann, key) = (with_role(&service, "ann", "operator"), Key::ed25519());
    for cluster in ["prod", "test"] {
        ann.does(&format!("key add {cluster} --account root {}", key.file()));
    }
    let revoked = service.json(&format!("revoke {} --cluster test --with-made", ann.key.file()));
    assert_eq!(column(&revoked["made"], "cluster"), ["prod"]);
    assert_eq!(service.granted("", "cluster"), ["prod"]);
}

#[apply(on_both_engines!)]
fn a_keys_owner_takes_back_the_key_that_a_thief_registered_on_them() {
    let service = two_clusters();
    let ann = Member::join(&service, "ann");
    let thief = Member { key: ann.add_key(), ..Member::stranger() };
    thief.sign_in(&format!("{} --pin {}", service.url, text(&service.json("whoami")["pin"]))).ok();
    thief.add_key();
    ann.does(&format!("revoke {} --with-made", thief.key.file()));
    assert_eq!(column(&ann.json("person show")["keys"], "fingerprint"), [ann.key.fingerprint()]);
}

#[test]
fn a_token_for_all_clusters_is_taken_back_by_who_may_and_fails_the_command_for_who_may_not() {
    let service = two_clusters();
    let (carl, olga) =
        (with_role(&service, "carl", "operator"), with_role(&service, "olga", "operator"));
    let (token, id) = secret(&carl, "token create planted --role operator");
    let revoke = format!("revoke {} --with-made", carl.key.file());
    let ran = with_role(&service, "pat", "operator --cluster prod")
        .types(&revoke)
        .fails_with("ask an admin");
    assert!(!format!("{ran:?}").contains(&id) && is_known(&service, &token));
    olga.does(&revoke);
    assert!(!is_known(&service, &token));
}

#[apply(on_both_engines!)]
fn a_namesake_answers_for_nothing_that_the_earlier_person_made() {
    let (service, key) = (two_clusters(), Key::ed25519());
    with_role(&service, "alex", "operator")
        .does(&format!("key add prod --account a {}", key.file()));
    service.does("person remove alex\nperson add alex\nrevoke --person alex --with-made");
    assert_eq!(service.granted("", "fingerprint"), [key.fingerprint()]);
}

#[test]
fn the_connection_of_a_key_that_a_thief_granted_ends_and_a_bystanders_is_named() {
    if !keyvouch_tests::root_or_skip() {
        return;
    }
    let service = two_clusters();
    let (host, account) =
        (crate::revocation::pam::PamNode::start(&service), keyvouch_tests::user());
    let _daemons = (host.node.start("agent"), host.enforcer());
    let (thief, planted, bystanders) =
        (with_role(&service, "ann", "operator"), Key::ed25519(), Key::ed25519());
    service.grant(&bystanders, json!({ "account": "other" }));
    let [mut master, other] = [&planted, &bystanders].map(|key| {
        thief.does(&format!("key add prod --account {account} {}", key.file()));
        host.node.sync();
        host.connect(key, &account)
    });
    eventually("both are reported", || service.lists("logins --open", "node").len() == 2);

    let revoked = service.json(&format!("revoke {} --with-made --wait", thief.key.file()));
    master.await_end();
    assert!(
        other.opens_shells() && revoked["warnings"].to_string().contains(&bystanders.fingerprint())
    );
    let receipt = format!("revocation show {}", text(&revoked["id"]));
    eventually("the receipt counts it", || service.json(&receipt)["connections_ended"] == 1);
    let later = service.json(&format!("revoke {} --wait", planted.file()));
    assert_eq!(later["connections_ended"], 0, "an earlier revocation ended it");
}
