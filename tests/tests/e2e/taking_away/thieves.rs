//! `--with-made`: taking back a thief's work, and nobody else's.

use std::time::SystemTime;

use keylist::Time;
use keyvouch_tests::eventually;

use super::*;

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
        assert_eq!(service.lists("access", "account"), ["core", "root"]);
        assert_eq!(service.lists("key list prod", "fingerprint"), [glass.fingerprint()]);
        assert_eq!([&honest, &stolen].map(|token| is_known(&service, token)), [true, false]);
    }
}

#[test]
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
    assert!(service.lists("access", "grant").is_empty());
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
    assert_eq!(service.lists("access", "cluster"), ["prod"]);
}

#[test]
fn a_keys_owner_takes_back_the_key_that_a_thief_registered_on_them() {
    let service = two_clusters();
    let ann = Member::join(&service, "ann");
    let thief = Member { key: ann.add_key(), ..Member::stranger() };
    thief.sign_in(&format!("{} --pin {}", service.url, text(&service.json("whoami")["pin"]))).ok();
    thief.add_key();
    ann.does(&format!("revoke {} --with-made", thief.key.file()));
    assert_eq!(column(&ann.json("person show")["keys"], "fingerprint"), [ann.key.fingerprint()]);
}
