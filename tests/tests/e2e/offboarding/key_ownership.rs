//! Which keys belong to a person.

use std::fs;

use keyvouch_tests::{eventually, user};

use crate::support::credentials::*;

/// Imports a directory entry for each name, with its key.
fn import_ldif(service: &Service, people: &[(&str, &Key)]) -> keyvouch_tests::Ran {
    let entry = |(name, key): &(&str, &Key)| {
        format!("dn: uid={name},dc=example\nuid: {name}\nsshPublicKey: {}\n\n", key.line())
    };
    let file = service.directory.path().join("people.ldif");
    fs::write(&file, String::from_iter(people.iter().map(entry))).unwrap();
    service.types(&format!("import prod {}", file.display()))
}

#[apply(on_both_engines!)]
fn a_key_imported_from_a_directory_is_its_persons_whatever_the_case() {
    let service = two_clusters();
    let (node, key) = (web(&service), Key::ed25519());
    import_ldif(&service, &[("Ann", &key)]).ok();
    Member::join(&service, "ann");
    assert_eq!(service.lists("access --person ann", "fingerprint"), [key.fingerprint()]);
    service.does("revoke --person ann");
    assert!(node.look_up("Ann", &key.line()).stdout.is_empty());
    import_ldif(&service, &[("ANN", &Key::ed25519())]).fails_with("ann is revoked");
}

#[apply(on_both_engines!)]
fn importing_again_attributes_a_grant_that_was_nobodys() {
    let (service, key) = (two_clusters(), Key::ed25519());
    service.grant(&key, json!({ "account": "ann" }));
    import_ldif(&service, &[("ann", &key)]).ok();
    assert_eq!(service.lists("key list prod", "person"), ["ann"]);
}

#[test]
fn another_key_that_opens_her_own_account_is_named_and_fails_the_wait() {
    let service = two_clusters();
    let node = web(&service);
    let _agent = node.start("agent");
    let (granted, in_file) = (Key::ed25519(), Key::ed25519());
    service.does("person add ann@example.com --login ann");
    service.grant(&granted, json!({ "account": "ann" }));
    service.grant(&Key::ed25519(), json!({ "account": "core" }));
    let stray = json!({ "account": "ann", "line": in_file.line(), "live": true, "source": "/home/ann/.ssh/authorized_keys:1" });
    let scan = json!({
        "keyvouch_scan": 1, "node": "web-1", "scanned_at": "2026-01-01T00:00:00Z",
        "wired": true, "reads_krl": true, "strays": [stray],
    });
    fs::write(node.state("scan"), scan.to_string()).unwrap();
    node.sync();

    for command in ["person suspend", "revoke --person"] {
        let ran = service.types(&format!("{command} ann@example.com --wait"));
        let said = ran.fails_with("other keys still open the account ann").stdout;
        assert!([&granted, &in_file].iter().all(|key| said.contains(&key.fingerprint())), "{said}");
    }
    service.does(&format!(
        "revoke {}\nrevoke {}\nrevoke --person ann@example.com --wait",
        granted.file(),
        in_file.file()
    ));
}

#[test]
fn a_registered_keys_older_grants_and_logins_are_its_persons_and_its_grants_end_with_it() {
    let service = two_clusters();
    let (node, key) = (web(&service), Key::ed25519());
    service.grant(&key, json!({}));
    service.does(&format!("key add test --account core --person mislabelled {}", key.file()));
    node.sync();
    let methods = format!("publickey {}\n", key.line());
    let session =
        [("PAM_TYPE", "open_session"), ("PAM_USER", &user()), ("SSH_AUTH_INFO_0", &methods)];
    node.command().arg("hook").envs(session).run().ok();
    eventually("the login is reported", || {
        node.sync();
        service.lists("logins", "person") == ["null"]
    });

    service.does(&format!("person add carla\nperson key add --person carla {}", key.file()));
    let later = service.json(&format!("key add prod --account app --person bob {}", key.file()));
    assert!(later.to_string().contains("registered on carla"), "{later}");
    assert_eq!(service.lists("logins --person carla", "person"), ["carla"]);
    assert_eq!(service.granted("", "person"), ["carla"; 3]);
    service.types("revoke --person mislabelled").fails_with("nobody is called");

    service.does(&format!("person key remove --person carla {}", key.file()));
    assert!(!node.admits(&key.line()) && service.granted("", "grant").is_empty());
}

#[test]
fn removing_a_persons_key_needs_force_to_take_the_last_break_glass_grant_along() {
    let service = two_clusters();
    let ann = Member::join(&service, "ann");
    let key = ann.add_key();
    service.grant(&key, json!({ "break_glass": true }));
    let remove = format!("person key remove {}", key.file());
    ann.types(&remove).fails_with("the last break-glass key");
    ann.does(&format!("{remove} --force"));
    assert!(service.granted("", "grant").is_empty());
}

#[test]
fn a_key_that_an_admin_removed_is_banned_with_its_person_unless_it_is_anothers_by_then() {
    let service = two_clusters();
    let ann = Member::join(&service, "ann");
    let moved = ann.add_key();
    for key in [&ann.key, &moved] {
        service.does(&format!("person key remove --person ann {}", key.file()));
    }
    service.does(&format!("person add bob\nperson key add --person bob {}", moved.file()));
    assert_eq!(
        column(&service.json("revoke --person ann")["keys"], "fingerprint"),
        [ann.key.fingerprint()]
    );
}
