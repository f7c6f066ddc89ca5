//! Suspending, removing and revoking a person stop the same things.

use std::fs;

use keyvouch_tests::{Sshd, eventually, root_or_skip, user};

use crate::revocation::pam::PamNode;
use crate::support::credentials::*;

#[test]
fn an_operators_token_and_join_token_end_with_her_and_her_grants_to_others_stay() {
    let service = two_clusters();
    let (node, _bob) = (web(&service), Member::join(&service, "bob"));
    for (number, command) in COMMANDS.into_iter().enumerate() {
        let ann = with_role(&service, &format!("ann{number}"), "operator");
        let (token, _) = secret(&ann, "token create ci --role operator");
        let (child, _) = secret(&Program(&service, &token), "token create child --role operator");
        let (join_token, _) = secret(&ann, "join-token create prod");
        let theirs = Key::ed25519();
        ann.does(&format!("key add prod --account {} --person bob {}", user(), theirs.file()));

        let before = checkpoint(&service);
        let trial = service.json(&format!("{command} ann{number} --dry-run"));
        assert!(checkpoint(&service) == before && is_known(&service, &child), "{command}");
        let done = service.json(&format!("{command} ann{number}"));
        assert_eq!((&trial["ended"], &trial["made"]), (&done["ended"], &done["made"]));
        assert_eq!(
            (kinds(&done["ended"]), kinds(&done["made"])),
            ("join_token token token".into(), "key_grant".into())
        );

        assert_eq!(
            [&token, &child].map(|token| grants_root(&service, token, "prod")),
            [401; 2],
            "{command}"
        );
        assert!(!enrols(&service, &join_token) && !ann.is_signed_in(), "{command}");
        assert!(node.admits(&theirs.line()), "{command}");
    }
}

#[test]
fn an_attributed_key_stops_with_its_connection_and_its_copy_in_a_key_file() {
    if !root_or_skip() {
        return;
    }
    let service = Service::with_prod(json!({}));
    let host = PamNode::start(&service);
    let _daemons = (host.node.start("agent"), host.enforcer());
    for (number, command) in COMMANDS.into_iter().enumerate() {
        let (name, key) = (format!("ann{number}"), Key::ed25519());
        service.does(&format!("person add {name}"));
        service.grant(&key, json!({ "person": name }));
        host.node.sync();
        let mut master = host.connect(&key, &user());
        fs::write(host.node.path("stray"), key.line()).unwrap();

        let done = service.json(&format!("{command} {name} --wait"));
        assert_eq!((&done["nodes_confirmed"], &done["nodes_total"]), (&json!(1), &json!(1)));
        assert!(!host.sshd.admits(&key), "{command}");
        master.await_end();
        let receipt = format!("revocation show {}", text(&done["id"]));
        eventually("the receipt counts it", || service.json(&receipt)["connections_ended"] == 1);
    }
}

#[test]
fn wait_fails_while_a_node_has_not_confirmed() {
    let service = two_clusters();
    let _silent = web(&service);
    for (number, command) in COMMANDS.into_iter().enumerate() {
        Member::join(&service, &format!("ann{number}"));
        let ran = service.types(&format!("{command} ann{number} --wait --timeout 1s"));
        assert!(ran.fails_with("1 node still pending").stdout.contains("web-1"), "{command}");
    }
}

#[test]
fn resuming_brings_back_exactly_what_the_suspension_held() {
    let service = two_clusters();
    let (ann, node) = (with_role(&service, "ann", "operator --cluster prod"), web(&service));
    let (stolen, attributed, in_file) = (ann.add_key(), Key::ed25519(), ann.add_key());
    let sshd = Sshd::start_with(
        &node,
        &format!("AuthorizedKeysFile {}", node.path("file").display()),
        &[],
    );
    fs::write(node.path("file"), in_file.line()).unwrap();
    service.does(&format!(
        "group create sre\ngroup add-member sre ann\ngrant add prod --group sre --account {}",
        user()
    ));
    service.grant(&attributed, json!({ "person": "ann", "options": "no-pty" }));
    let (token, _) = secret(&ann, "token create ci --role operator --cluster prod");
    let (join_token, _) = secret(&ann, "join-token create prod");
    let admitted = || {
        node.sync();
        [&ann.key, &attributed, &in_file, &stolen].map(|key| sshd.admits(key))
    };
    let access = || service.json("access --person ann")["items"].as_array().unwrap().clone();
    let mut before = access();

    let new = Key::ed25519();
    let suspension = text(&service.json("person suspend ann")["id"]);
    assert_eq!((admitted(), access()), ([false; 4], vec![]));
    service
        .types(&format!("revocation lift {suspension} --reason back"))
        .fails_with("person resume");
    service
        .types(&format!("key add prod --account a --person ann {}", new.file()))
        .fails_with("is suspended");
    service.does(&format!("revoke {}\nperson resume ann", stolen.file()));

    assert_eq!(admitted(), [true, true, true, false]);
    before.retain(|way| way["fingerprint"] != stolen.fingerprint());
    assert_eq!(access(), before);
    assert!(grants_root(&service, &token, "prod") == 201 && enrols(&service, &join_token));
    assert!(service.json(&format!("revocation show {suspension}"))["lifted_at"].is_string());
}

#[test]
fn a_key_registered_during_a_suspension_is_held_too() {
    let service = two_clusters();
    let (node, key) = (web(&service), Key::ed25519());
    service.does("person add ann\nperson suspend ann");
    service.grant(&key, json!({}));
    service.does(&format!("person key add --person ann {}", key.file()));
    assert!(!node.admits(&key.line()));
    service.does("person resume ann");
    assert!(node.admits(&key.line()));
}

#[test]
fn the_released_routes_stop_as_much_and_answer_as_they_did() {
    let service = two_clusters();
    let (node, keys) = (web(&service), [Key::ed25519(), Key::ed25519()]);
    for (name, key) in ["ann", "bob"].iter().zip(&keys) {
        service.does(&format!("person add {name}"));
        service.grant(key, json!({ "person": name }));
    }
    let ann = service.patch("/v1/people/ann", json!({ "suspended": true })).expect(200);
    service.delete("/v1/people/bob").expect(204);
    assert!(keys.iter().all(|key| !node.admits(&key.line())));
    assert_eq!(service.lists("revocation list", "kind"), ["suspension", "removal"]);
    let again = service.json("person suspend ann");
    assert!(
        ann.as_object().unwrap().iter().all(|(field, value)| again[field] == *value),
        "{again}"
    );
}

#[apply(on_both_engines!)]
fn a_removed_persons_name_is_free_and_only_an_admin_brings_their_key_back() {
    let service = two_clusters();
    let (old, node) = (with_role(&service, "ann", "operator"), web(&service));
    let (token, _) = secret(&old, "token create ci --role operator");
    service.does("person suspend ann\nperson remove ann");
    service.types(&format!("key add prod --account a {}", old.key.file())).fails_with("revoked");
    old.accept(&service.url, &service.types("person invite ann").ok()).fails_with("revoked");

    service.does(&format!(
        "role add operator --person ann\ngrant add prod --person ann --account {}",
        user()
    ));
    assert!(!is_known(&service, &token));
    service.does(&format!("person key add --person ann {}", old.key.file()));
    assert!(node.admits(&old.key.line()));
}

#[apply(on_both_engines!)]
fn a_suspension_is_never_held_up_by_the_last_break_glass_key_but_says_so() {
    let (service, key) = (two_clusters(), Key::ed25519());
    service.does("person add ann");
    service.grant(&key, json!({ "person": "ann", "break_glass": true }));
    service.types("revoke --person ann").fails_with("the last break-glass key");
    let ran = service.types("person suspend ann");
    assert!(
        ran.succeeded() && ran.stderr.contains("the last break-glass key of cluster prod"),
        "{ran:#?}"
    );
}

#[test]
fn what_follows_a_suspension_takes_over_the_bans_of_its_fresh_keys() {
    let service = two_clusters();
    let node = crate::ssh::fleet::claim(&service, "web-1", "unused.invalid:22");
    for (name, command) in [("ann", "person remove"), ("bob", "revoke --person")] {
        let (member, key) = (with_role(&service, name, "operator"), Key::ed25519());
        let ask = json!({ "nodes": ["web-1"], "account": user(), "fresh_key": fresh(&key) });
        service.call_as(&member.token(), "POST", "/v1/short-grants", Some(&ask)).expect(201);
        service.does(&format!("person suspend {name}"));
        let last = text(&service.json(&format!("{command} {name}"))["id"]);
        assert!(node.look_up(&user(), &key.line()).stderr.contains("is revoked"), "{command}");
        let banning = service.json(&format!("revocation list --key {}", key.fingerprint()));
        assert!(column(&banning["items"], "id").contains(&last), "{command}");
    }
}

#[test]
fn someone_whose_revocation_is_lifted_is_suspended_in_full_until_resumed() {
    let (service, key) = (two_clusters(), Key::ed25519());
    for (name, flag) in [("ann", ""), ("bob", "--keep-keys")] {
        service.does(&format!("person add {name}"));
        let id = text(&service.json(&format!("revoke --person {name}"))["id"]);
        service.does(&format!("revocation lift {id} --reason back {flag}"));
        let add = format!("key add prod --account a --person {name} {}", key.file());
        service.types(&add).fails_with("is suspended");
        service.does(&format!("person resume {name}\n{add}"));
    }
}
