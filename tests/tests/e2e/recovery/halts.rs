//! Nodes as witnesses of what the database has lost, and what can be done in a halt.

use std::fs;

use keyvouch_tests::{Key, Node, Service, user};
use serde_json::json;

use super::incident::Incident;
use crate::support::credentials::{grants_root, is_known, secret, with_role};
use crate::support::operations::{Safe, admits, always_asking, node_of};
use crate::support::team::{Typist, column};

fn is_halted(service: &Service) -> bool {
    service.get("/v1/clusters/prod").expect(200)["halted_at"].is_string()
}

#[apply(on_both_engines!)]
fn a_revocation_after_the_export_halts_the_restored_cluster_for_every_node() {
    let service = Service::with_prod(always_asking());
    service.grant_numbered(0..2);
    let [witness, behind] = ["web-1", "web-2"].map(|name| node_of(&service, name));
    let safe = Safe::with_backup_of(&service);
    service.grant_numbered(2..3);
    let short = safe.write("short", &service.types("audit list -o jsonl").ok());
    service.grant_numbered(3..4);
    let longer = safe.write("longer", &service.types("audit list -o jsonl").ok());
    service.revoke(&Key::numbered(1));
    witness.sync();
    let whole = safe.export(&service);

    let (service, _) = safe.replace_from(service, &short);
    assert_eq!(admits(&witness, [0, 1, 3]), [true, false, true]);
    behind.helper(&["sync"]).fails_with("rolled back");
    service
        .types(&format!("cluster resume prod --replay {longer}"))
        .fails_with("is not in the export");
    assert!(is_halted(&service));
    service.does(&format!("cluster resume prod --replay {whole}"));
    for node in [&witness, &behind] {
        node.sync();
        assert_eq!(admits(node, [0, 1, 3]), [true, false, true]);
    }
}

#[test]
fn an_apply_with_nothing_to_do_does_not_pass_in_a_halt() {
    let mut incident = Incident::begin();
    incident.revoke_key_1();
    incident.node.sync();
    incident.roll_back();
    incident.node.helper(&["sync"]).fails_with("rolled back");
    let request = json!({ "config": { "clusters": { "prod": {} } } });
    assert!(
        incident.service.post("/v1/config/plan", request.clone()).expect(200)["left_out"]
            .is_string()
    );
    incident
        .service
        .post("/v1/config/apply", request)
        .refused(503, "nothing was changed, but the database was rolled back");
}

#[test]
fn a_node_that_the_database_has_forgotten_proves_the_rollback_and_opens_receipts() {
    let mut incident = Incident::begin();
    let late = Node::enrolled(&incident.service, "web-2");
    incident.roll_back();
    let id = incident.revoke_key_1();
    late.helper(&["sync"]).fails_with("rolled back");
    let receipt = || incident.service.get(&format!("/v1/revocations/{id}")).expect(200);
    assert_eq!(column(&receipt()["obstacles"], "cause"), ["halted"]);
    incident
        .service
        .types(&format!("revocation show {id} --wait --timeout 0s"))
        .fails_with("halted");

    incident.resume("prod").ok();
    assert_eq!(column(&receipt()["pending"], "node"), ["web-2"]);
    late.sync();
    assert_eq!(admits(&late, [0, 1]), [true, false]);
}

#[test]
fn the_loss_of_any_right_is_witnessed_and_only_the_hosts_admin_gives_access_meanwhile() {
    let mut incident = Incident::begin();
    let service = &incident.service;
    let ann = with_role(service, "ann", "operator");
    let (token, id) = secret(service, "token create ci --role admin");
    let (join_token, join_id) = secret(service, "join-token create prod");
    let role = service.lists("role list", "id").remove(0);
    let invitation = service.types("person invite bob").ok();
    for removal in [
        format!("token remove {id}"),
        format!("role remove {role}"),
        format!("join-token remove prod {join_id}"),
    ] {
        incident.snapshot();
        incident.service.does(&removal);
        incident.node.sync();
        incident.roll_back();
        incident.node.helper(&["sync"]).fails_with("rolled back");
        if removal.starts_with("token") {
            let service = &incident.service;
            assert_eq!(
                [&token, &ann.token(), &service.token]
                    .map(|token| grants_root(service, token, "prod")),
                [503, 503, 201]
            );
            ann.types("token create spare --role operator").fails_with("only the admin token");
            Node::blank().enroll(&[&service.url], &join_token, "web-2").fails_with("rolled back");
            crate::support::member::Member::stranger()
                .accept(&service.url, &invitation)
                .fails_with("rolled back");
            let accept = json!({ "accept_loss": true });
            service
                .call_as(&token, "POST", "/v1/clusters/prod/resume", Some(&accept))
                .refused(503, "only the admin token");
        }
        incident.resume("prod").ok();
        incident.node.sync();
    }
    assert!(!is_known(&incident.service, &token));
}

#[test]
fn in_a_halt_every_removal_fails_and_says_what_to_do_and_no_replay_undoes_it() {
    let mut incident = Incident::begin();
    let [banned, spare] = [(); 2].map(|()| Key::ed25519());
    incident.service.does(&format!(
        "person add ann\nperson add bob\ngroup create sre\ngrant add prod --group sre --account {}",
        user()
    ));
    incident.service.does("group add-member sre ann");
    incident.snapshot();
    incident.service.grant(&banned, json!({}));
    incident
        .service
        .does(&format!("person key add --person ann {}\ngroup add-member sre bob", spare.file()));
    incident.node.sync();
    incident.roll_back();
    incident.node.helper(&["sync"]).fails_with("rolled back");

    let id = incident.service.lists("key list prod", "id").remove(1);
    for removal in [
        &format!("revoke {}", banned.file()),
        &format!("key remove prod {id}"),
        "person suspend ann",
    ] {
        incident
            .service
            .types(removal)
            .fails_with("this is stored")
            .fails_with("keyvouch cluster resume");
    }
    incident.service.types("group remove-member sre bob").fails_with("then repeat this");
    incident.resume("prod").ok();
    incident.assert_key_1_alone_is_refused();
    assert!(!incident.node.admits(&banned.line()) && !incident.node.admits(&spare.line()));
}

#[test]
fn a_restore_keeps_a_halt_and_the_loss_that_was_accepted() {
    let mut incident = Incident::begin();
    let safe = Safe::with_backup_of(&incident.service);
    incident.revoke_key_1();
    incident.roll_back();
    incident.node.helper(&["sync"]).fails_with("rolled back");
    let (service, said) = safe.replay(incident.service);
    assert!(is_halted(&service) && said.contains("cluster prod is halted"), "{said}");
    service.does("cluster resume prod --accept-loss");
    let (service, _) = safe.replay(service);
    incident.node.sync();
    assert!(!is_halted(&service));
}

#[test]
fn a_node_of_a_removed_cluster_halts_no_later_one() {
    let service = Service::with_prod(json!({}));
    let node = Node::enrolled(&service, "web-1");
    service.does("node remove prod web-1\ncluster remove prod --force");
    node.helper(&["sync"]).fails_with("credential is unknown");
    service.does("cluster create prod");
    node.helper(&["sync"]).fails_with("credential is unknown");
    assert!(!is_halted(&service));
}

#[test]
fn a_node_follows_a_restore_to_another_url_with_no_token() {
    let mut old = Service::with_prod(always_asking());
    let (node, safe, directory) =
        (node_of(&old, "web-1"), Safe::with_backup_of(&old), keyvouch_tests::scratch());
    safe.restore(&directory, &["--replay", &safe.export(&old)]).ok();
    old.stop();
    let (new, stranger) = (Service::in_directory(directory, &[]), Service::start(&[]));
    let config = fs::read(node.config()).unwrap();
    node.helper(&["enroll", &stranger.url]).fails_with("the old ones are kept");
    assert_eq!(fs::read(node.config()).unwrap(), config);
    node.helper(&["enroll", &new.url]).ok();
    new.grant_numbered(0..1);
    assert_eq!(admits(&node, [0]), [true]);
    assert_eq!(new.lists("node list prod", "name"), ["web-1"]);
}
