//! Imports of more keys than the service processes in one batch.

use keyvouch_tests::{Key, Node, Postgres, Service, eventually, user};
use serde_json::{Value, json};

const IMPORT: &str = "/v1/clusters/prod/import";

fn keys(numbers: impl IntoIterator<Item = usize>) -> Vec<Value> {
    let key = |number| json!({ "account": user(), "public_key": Key::numbered(number) });
    numbers.into_iter().map(key).collect()
}

/// Imports on one service, and revokes on the other until the import yields to a revocation.
fn import_gives_way(importing: &Service, revoking: &Service) {
    const KEYS: usize = 5100;
    let request = json!({ "keys": keys(0..KEYS), "skip_invalid": true });
    let imported = std::thread::scope(|scope| {
        let import = scope.spawn(|| importing.post(IMPORT, request).expect(201));
        let mut others = KEYS..;
        eventually("the import gives way", || {
            assert!(!import.is_finished(), "the revocations waited for the import");
            revoking.revoke(&Key::numbered(others.next().unwrap()));
            importing.daemon.log().contains("key.import gives way to a revocation")
        });
        revoking.revoke(&Key::numbered(0));
        import.join().unwrap()
    });
    assert_eq!(imported["refused"][0]["index"], 0);
    assert_eq!(imported["created"], json!(Vec::from_iter(1..KEYS)));
    let node = Node::enrolled(revoking, "web-1");
    assert!(!node.admits(&Key::numbered(0)));
    assert!((1..KEYS).step_by(400).all(|number| node.admits(&Key::numbered(number))));
}

#[test]
fn a_revocation_goes_before_an_import_that_has_begun() {
    let service = Service::with_prod(json!({}));
    import_gives_way(&service, &service);
}

#[test]
fn a_revocation_goes_before_an_import_on_another_replica() {
    let Some(postgres) = Postgres::start_or_skip() else { return };
    let first = Service::on(&postgres, &[]).and_prod(json!({}));
    import_gives_way(&first, &first.replica());
}

#[test]
fn keys_far_apart_in_an_import_are_checked_against_each_other_and_stored_all_or_none() {
    let service = Service::with_prod(json!({}));
    let listed = || service.cli(&["key", "list", "prod", "-o", "jsonl"]).ok().lines().count();
    let mut keys = keys((0..1100).chain([0, 1]));
    keys[1101]["options"] = "no-pty".into();
    for dry_run in [true, false] {
        let mut faulty = keys.clone();
        faulty[1050]["public_key"] = "junk".into();
        let refused = service.post(IMPORT, json!({ "keys": faulty, "dry_run": dry_run }));
        assert_eq!(refused.expect(422)["errors"][0]["index"], 1050);
        assert_eq!(listed(), 0);

        let done = service.post(IMPORT, json!({ "keys": keys, "dry_run": dry_run }));
        let done = done.expect(if dry_run { 200 } else { 201 });
        assert_eq!((&done["existing"], &done["warnings"][0]["index"]), (&json!(1), &json!(1101)));
    }
    assert_eq!(listed(), 1101);
}
