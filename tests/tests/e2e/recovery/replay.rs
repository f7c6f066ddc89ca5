//! `restore --replay`, with exports that are old, forged or unusable. `random` has the usual case.

use keyvouch_tests::{Key, Service, eventually, scratch};
use serde_json::json;

use crate::support::operations::{KEYS, Safe, admits, always_asking, forge, listed, node_of};
use crate::support::team::Typist;

#[apply(on_both_engines!)]
fn replacing_every_key_after_the_backup_locks_nobody_out() {
    let service = Service::with_prod(always_asking());
    let old = service.grant(&Key::ed25519(), json!({}));
    let (node, safe) = (node_of(&service, "web-1"), Safe::with_backup_of(&service));
    service.grant_numbered(0..1500);
    service.delete(&format!("{KEYS}/{old}")).expect(204);
    node.sync();
    let before = service.json("key list prod");
    let (service, said) = safe.replay(service);
    assert!(!said.contains("warning"), "{said}");
    assert_eq!(service.json("key list prod"), before);
    node.sync();
    assert_eq!(admits(&node, [0, 1499, 1500]), [true, true, false]);
}

#[test]
fn records_that_anyone_could_have_added_are_replayed_only_on_the_operators_word() {
    let service = Service::with_prod(always_asking());
    let expired = service.grant(&Key::ed25519(), json!({}));
    let (node, safe) = (node_of(&service, "web-1"), Safe::with_backup_of(&service));
    service.grant_numbered(0..1);
    node.sync();
    safe.export(&service);
    let first = safe.read("export").lines().count() + 1;
    let export =
        forge(&safe.read("export"), "key.expire", &json!({ "ids": [expired], "short_grants": [] }));
    let unknown = safe.write("unknown", &forge(&export, "made.up", &json!({})));
    safe.restore(&scratch(), &["--replay", &unknown])
        .fails_with(&format!("the records from {first} on have no valid seal"));
    safe.restore(&scratch(), &["--replay", &unknown, "--trust-unsealed"])
        .fails_with("use a newer keyvouch");
    let export = safe.write("export", &export);
    service.types(&format!("cluster resume prod --replay {export}")).fails_with("may be forged");

    let (service, _) = safe.replace(service, &["--replay", &export, "--trust-unsealed"]);
    service.does("audit verify");
    node.sync();
    assert_eq!((admits(&node, [0]), listed(&service, KEYS, "id").len()), ([true], 1));
}

#[test]
fn a_filtered_edited_stale_or_foreign_export_restores_nothing() {
    let (service, other, safe) =
        (Service::with_prod(json!({})), Service::with_prod(json!({})), Safe::new());
    let export = |service: &Service, filter: &[&str]| {
        service.cli(&[&["audit", "list", "-o", "jsonl"], filter].concat()).ok()
    };
    let stale = export(&service, &[]);
    service.grant_numbered(0..2);
    service.on_host(&["backup", &safe.path("backup")]).ok();
    service.revoke(&Key::numbered(0));
    service.grant_numbered(2..3);
    service.revoke(&Key::numbered(1));
    let (whole, directory) = (export(&service, &[]), scratch());
    let last = whole.lines().last().unwrap();
    let unusable = [
        (String::new(), "the export is empty"),
        (stale, "before the database does"),
        (export(&service, &["--action", "revocation"]), "whole, unfiltered export"),
        (last.into(), "whole, unfiltered export"),
        (whole.replacen("revocation.create", "revocation.lift", 1), "does not follow"),
        (export(&other, &[]), "does not follow"),
        (whole[..whole.len() - 9].into(), "is not a whole audit record"),
    ];
    for (text, cause) in unusable {
        safe.restore(&directory, &["--replay", &safe.write("export", &text)]).fails_with(cause);
    }
    // As when the command that appends to the file was started twice.
    safe.restore(&directory, &["--replay", &safe.write("export", &whole.repeat(2))]).ok();
    assert_eq!(
        listed(&Service::in_directory(directory, &[]), KEYS, "public_key"),
        [Key::numbered(2)]
    );
}

#[test]
fn a_backup_from_before_a_new_root_is_refused_for_the_one_made_with_it() {
    let service = Service::with_prod(json!({}));
    let (node, old, new) =
        (node_of(&service, "web-1"), Safe::with_backup_of(&service), Safe::new());
    service.on_host(&["rotate", "root", "--backup", &new.path("backup")]).ok();
    eventually("it is announced", || listed(&service, "/v1/audit?action=keys.", "seq").len() == 1);
    node.sync();
    let export = new.export(&service);
    old.restore(&scratch(), &["--replay", &export]).fails_with("restore the backup made then");
    let _restored = new.replace(service, &["--replay", &export]);
    node.sync();
}
