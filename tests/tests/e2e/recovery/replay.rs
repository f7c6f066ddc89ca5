//! `restore --replay`, with exports that are old, forged or unusable. `random` has the usual case.

use keylist::Digest;
use keyvouch_tests::{Key, Service, eventually, scratch, user};
use serde_json::{Value, json};

use crate::support::operations::{KEYS, Safe, admits, always_asking, listed, node_of};
use crate::support::team::Typist;

/// Appends a record with the right hash, as anyone can who holds the export.
fn forge(export: &str, action: &str, detail: &Value) -> String {
    let mut record: Value = serde_json::from_str(export.lines().last().unwrap()).unwrap();
    let previous: Digest = record["hash"].as_str().unwrap().parse().unwrap();
    record["seq"] = (record["seq"].as_i64().unwrap() + 1).into();
    (record["action"], record["cluster"], record["detail"]) =
        (action.into(), "prod".into(), detail.clone());
    let head = Value::from_iter(
        ["seq", "at", "actor", "address", "action", "cluster"].map(|name| record[name].clone()),
    );
    record["hash"] = previous.then(format!("{head}{detail}")).to_string().into();
    format!("{export}{record}\n")
}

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
fn a_record_that_anyone_could_have_added_may_take_access_but_gives_none() {
    let service = Service::with_prod(always_asking());
    let expired = service.grant(&Key::ed25519(), json!({}));
    let (node, safe) = (node_of(&service, "web-1"), Safe::with_backup_of(&service));
    service.grant_numbered(0..1);
    node.sync();
    safe.export(&service);
    let key: keylist::PublicKey = Key::numbered(1).parse().unwrap();
    let grant = json!({ "id": "g_1", "seq": 999, "account": user(), "fingerprint": key.fingerprint(), "public_key": key });
    let export =
        forge(&safe.read("export"), "key.add", &json!({ "added": [grant], "renewed": [] }));
    let export = forge(&export, "key.expire", &json!({ "ids": [expired], "short_grants": [] }));
    let unknown = safe.write("unknown", &forge(&export, "webhook.create", &json!({})));
    safe.restore(&scratch(), &["--replay", &unknown]).fails_with("use a newer keyvouch");

    let (service, said) = safe.replace_from(service, &safe.write("export", &export));
    assert!(said.contains("may be forged") && said.contains("cluster prod is halted"), "{said}");
    assert!(service.lists("audit list --about g_1", "seq").is_empty());
    service.does("audit verify\ncluster resume prod --accept-loss");
    node.sync();
    assert_eq!((admits(&node, [0, 1]), listed(&service, KEYS, "id").len()), ([true, false], 1));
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
