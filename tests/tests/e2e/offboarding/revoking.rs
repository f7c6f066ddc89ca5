//! Revoking a person, and cleaning up after a thief who signed in.

use keyvouch_tests::{Key, Run, Service};
use serde_json::{Value, json};

use crate::support::member::Member;
use crate::support::team::{Typist, checkpoint, column, sorted, text, two_clusters};

fn kinds(revoked: &Value) -> Vec<String> {
    sorted(column(&revoked["made"], "kind"))
}

#[test]
fn a_dry_run_tells_what_the_real_one_does_and_changes_nothing() {
    let unowned = Key::ed25519();
    let service = two_clusters();
    let (ann, attributed) = (Member::join(&service, "ann"), Key::ed25519());
    let second = ann.add_key();
    service.does("role add operator --person ann\ngrant add prod --person ann --account core");
    service.does(&format!("key add test --account core --person ann {}", attributed.file()));
    ann.does("token create ci --role viewer\njoin-token create prod");
    ann.does(&format!("key add prod --account app {}", unowned.file()));

    let before = checkpoint(&service);
    let trial = service.json("revoke --person ann --dry-run");
    assert!(checkpoint(&service) == before && ann.is_signed_in());
    let real = service.json("revoke --person ann");
    for field in ["keys", "grants_matched", "made", "ended", "still_works"] {
        assert_eq!(trial[field], real[field], "{field}");
    }
    assert_eq!(kinds(&real), ["key_grant"]);
    assert_eq!(sorted(column(&real["ended"], "kind")), ["join_token", "token"]);
    assert!(!ann.is_signed_in() && service.lists("access --person ann", "grant").is_empty());

    assert_eq!(service.lists("revocation list", "id"), [text(&real["id"])]);
    let receipt = service.json(&format!("revocation show {}", text(&real["id"])));
    let keys = [&ann.key, &second, &attributed].map(Key::fingerprint);
    assert_eq!(sorted(column(&receipt["keys"], "fingerprint")), sorted(keys.into()));

    service.does("revoke --person ann --with-made");
    assert_eq!(service.json("revoke --person ann --dry-run")["made"], json!([]));
    assert_eq!(service.lists("token list", "name"), ["admin"]);
}

#[test]
fn a_mislabelled_key_is_banned_only_where_it_was_attributed_and_listed_where_it_still_works() {
    let (service, key) = (two_clusters(), Key::ed25519());
    let grant = service.grant(&key, json!({ "person": "bob" }));
    service.does(&format!("key add test --account core --person leaver {}", key.file()));
    let shown = service.types("revoke --person leaver --dry-run").ok();
    assert!(shown.contains("still work elsewhere") && shown.contains(&grant), "{shown}");
    let revoked = service.json("revoke --person leaver");
    assert_eq!(revoked["keys"], json!([{ "fingerprint": key.fingerprint(), "cluster": "test" }]));
    assert_eq!(column(&revoked["still_works"], "grant"), [grant]);
    assert_eq!(service.granted("", "cluster"), ["prod"]);
    service.types("revoke --person laever").fails_with("nobody is called");
}

#[test]
fn a_leaver_cannot_save_a_key_by_removing_it_first() {
    let service = two_clusters();
    let ann = Member::join(&service, "ann");
    let second = ann.add_key();
    ann.does(&format!("person key remove {}", second.file()));
    service.does("revoke --person ann");
    service.types(&format!("key add prod --account core {}", second.file())).fails_with("revoked");
}

#[test]
fn revoking_a_key_takes_back_what_its_sign_ins_made_however_indirectly() {
    let unowned = Key::ed25519();
    let service = two_clusters();
    let owner = Member::join(&service, "ann");
    service.does("role add admin --person ann\ngroup create sre");
    owner.does("token create honest --role viewer");
    let mut thief = Member { key: owner.add_key(), ..Member::stranger() };
    thief.sign_in(&format!("{} --pin {}", service.url, text(&service.json("whoami")["pin"]))).ok();

    // The thief signs in through an intermediate key, which they later remove.
    let hop = thief.add_key();
    let stolen = std::mem::replace(&mut thief.key, hop);
    thief.sign_in("").ok();
    let planted = thief.add_key();
    let token = text(&thief.json("token create backdoor --role admin")["token"]);
    service.call_as(&token, "POST", "/v1/clusters/prod/join-tokens", None).expect(201);
    let accomplice = Member::stranger();
    accomplice.accept(&service.url, &thief.types("person invite eve").ok()).ok();
    thief.does(&format!(
        "person invite later\ngroup add-member sre eve\nrole add operator --person eve
         grant add prod --person eve --account root\nkey add prod --account root {}
         person key remove {}",
        unowned.file(),
        thief.key.file()
    ));

    let revoke = format!("revoke {}", stolen.file());
    assert!(service.types(&revoke).stderr.contains("--with-made"));
    let all = "grant invitation join_token key key key_grant membership role token";
    assert_eq!(kinds(&service.json(&revoke)).join(" "), all);
    service.does(&format!("{revoke} --with-made"));
    assert_eq!(service.json(&revoke)["made"], json!([]));
    service.call_as(&token, "GET", "/v1/whoami", None).expect(401);
    service.types(&format!("key add prod --account a {}", planted.file())).fails_with("revoked");
    assert!(owner.is_signed_in() && !accomplice.is_signed_in());
    assert_eq!(service.lists("token list", "name"), ["admin", "honest"]);
}

#[test]
fn at_a_terminal_each_thing_is_offered_in_turn() {
    let service = Service::start(&[]);
    let ann = Member::join(&service, "ann");
    service.does("role add operator --person ann");
    ann.does("token create kept --role viewer\ntoken create planted --role viewer");
    let mut terminal = service.by_way_of("script");
    terminal.env("KEY", ann.key.file());
    let shown = terminal
        .args(["-qec", r#""$KEYVOUCH" revoke "$KEY""#, "/dev/null"])
        .run_with(b"y\n\n")
        .ok();
    assert!(shown.contains("(planted)? [y/N]") && shown.contains("(kept)? [y/N]"), "{shown}");
    assert_eq!(service.lists("token list", "name"), ["admin", "kept"]);
}
