//! Nobody can escalate their privileges, and the last admin cannot be removed.

use std::fs;

use keyvouch_tests::{Key, Run, Service, bare_command, eventually};
use serde_json::json;

use crate::support::member::Member;
use crate::support::team::{Typist, column, node_in, text, two_clusters};

fn operator_of_test(service: &Service) -> Member {
    let member = Member::join(service, "mallory");
    service.does("role add operator --person mallory --cluster test");
    member
}

#[test]
fn a_key_attributed_in_one_cluster_gains_nothing_that_the_person_has_in_another() {
    let service = two_clusters();
    let (ann, mallory) = (Member::join(&service, "ann"), operator_of_test(&service));
    let (node, key) = (node_in(&service, "prod", "web-1", json!({})), Key::ed25519());
    service.does(&format!("grant add prod --person ann --account {}", keyvouch_tests::user()));
    mallory.does(&format!("key add test --account core --person ann {}", key.file()));
    mallory.types(&format!("person key add --person ann {}", key.file())).fails_with("role admin");
    assert!(node.admits(&ann.key.line()) && !node.admits(&key.line()));
}

#[test]
fn only_an_admin_registers_a_key_that_the_service_knows() {
    let service = two_clusters();
    let (ann, known, newcomer) =
        (Member::join(&service, "ann"), Key::ed25519(), Member::stranger());
    for key in [&known, &newcomer.key] {
        service.does(&format!("key add prod --account core {}", key.file()));
    }
    ann.types(&format!("person key add {}", known.private.display())).fails_with("ask an admin");
    newcomer
        .accept(&service.url, &service.types("person invite bob").ok())
        .fails_with("ask an admin");
    service.does(&format!("person key add --person ann {}", known.file()));
    let again = format!("person key add --person bob {}", known.file());
    service.types(&again).fails_with("is registered on ann");
    service.revoke(&known.line());
    service.types(&again).fails_with("is revoked");
}

#[test]
fn nobody_hands_out_or_takes_away_more_than_they_hold() {
    let service = two_clusters();
    let mallory = operator_of_test(&service);
    for role in ["admin", "operator", "viewer", "viewer --cluster prod", "admin --cluster test"] {
        mallory.types(&format!("token create t --role {role}")).fails_with("needs the role");
        mallory.types(&format!("role add {role} --person mallory")).fails_with("needs the role");
    }
    mallory.does("token create t --role operator --cluster test");
    service.does("role add operator --person mallory");
    let admin = text(&service.json("token create second --role admin")["id"]);
    mallory.types(&format!("token remove {admin}")).fails_with("role admin");
    service.types("token create t --role admin --cluster test").fails_with("all clusters");
}

#[test]
fn a_token_expires_and_cannot_make_one_that_outlasts_it() {
    let service = two_clusters();
    let parent = service.json("token create parent --role operator --ttl 1h");
    let body = json!({ "name": "child", "role": "viewer" });
    let child = service.call_as(&text(&parent["token"]), "POST", "/v1/tokens", Some(&body));
    assert_eq!(child.expect(201)["expires_at"], parent["expires_at"]);
    let brief = text(&service.json("token create brief --role viewer --ttl 1s")["token"]);
    eventually("it has expired", || {
        service.call_as(&brief, "GET", "/v1/whoami", None).status == 401
    });
}

#[test]
fn listings_show_nothing_of_a_cluster_that_one_may_not_view() {
    let unowned = Key::ed25519();
    let service = two_clusters();
    let (mallory, ann) = (operator_of_test(&service), Member::join(&service, "ann"));
    for cluster in ["prod", "test"] {
        service.does(&format!(
            "grant add {cluster} --person ann --account core
             token create t --role viewer --cluster {cluster}
             role add viewer --person ann --cluster {cluster}
             revoke {} --cluster {cluster}",
            unowned.file()
        ));
    }
    let key = format!("access --key {}", ann.key.file());
    for listing in
        ["access --person ann", &key, "token list", "role list", "revocation list", "audit list"]
    {
        let mut clusters = mallory.lists(listing, "cluster");
        clusters.dedup();
        assert_eq!(clusters, ["test"], "{listing}");
    }
    assert_eq!(mallory.lists("cluster list", "name"), ["test"]);
    assert_eq!(mallory.lists("sign-in list", "person"), ["mallory"]);
}

#[test]
fn revoking_a_person_in_one_cluster_leaves_them_whole_in_another() {
    let service = two_clusters();
    let (mallory, ann) = (operator_of_test(&service), Member::join(&service, "ann"));
    for cluster in ["prod", "test"] {
        service.does(&format!("grant add {cluster} --person ann --account core"));
        service.does(&format!("role add operator --person ann --cluster {cluster}"));
    }
    let revoked = mallory.json("revoke --person ann --cluster test");
    assert_eq!(revoked["still_works"], json!([]), "mallory may not see prod");
    assert_eq!(ann.granted("--person ann", "cluster"), ["prod"]);
    assert_eq!(column(&ann.json("whoami")["roles"], "cluster"), ["prod"]);
}

#[test]
fn roles_do_not_pass_to_a_new_cluster_person_or_group_of_the_same_name() {
    let service = two_clusters();
    let mallory = operator_of_test(&service);
    let token = text(&service.json("token create t --role operator --cluster test")["token"]);
    service.delete("/v1/clusters/test?force=true").expect(204);
    service.does(
        "cluster create test\ngroup create sre\nrole add admin --group sre\ngroup remove sre",
    );
    service.does("group create sre\ngroup add-member sre mallory");
    mallory.types("key list test").fails_with("needs the role");
    service.call_as(&token, "GET", "/v1/clusters/test", None).expect(401);
    service.does("role add admin --person mallory\nperson remove mallory");
    assert_eq!(Member::join(&service, "mallory").json("whoami")["roles"], json!([]));
}

#[test]
fn the_last_admin_cannot_be_removed() {
    let service = Service::start(&[]);
    let first = format!("token remove {}", text(&service.json("whoami")["id"]));
    service.types(&first).fails_with("last admin");
    // An admin with no key cannot sign in, and so does not count.
    service.does("person add keyless\nrole add admin --person keyless");
    service.types(&first).fails_with("last admin");

    let ann = Member::join(&service, "ann");
    service.does("group create admins\ngroup add-member admins ann");
    let role = text(&service.json("role add admin --group admins")["id"]);
    ann.does(&first);
    let key = ann.key.file();
    let attempts = format!(
        "role remove {role}\ngroup remove admins\ngroup remove-member admins ann\nperson suspend ann
         person remove ann\nperson key remove {key}\nrevoke {key}\nrevoke --person ann"
    );
    attempts.lines().for_each(|attempt| _ = ann.types(attempt).fails_with("last admin"));
    ann.does("cluster create prod");
}

#[test]
fn a_lost_admin_token_is_replaced_on_the_host_while_the_service_runs() {
    let mut service = Service::start(&[]);
    let file = service.data_dir().join("admin.token");
    fs::remove_file(&file).unwrap();
    let mut reset = bare_command(&service.directory);
    reset.args(["token", "reset-admin", "--data-dir"]).arg(service.data_dir()).run().ok();
    service.get("/v1/whoami").expect(401);
    service.token = fs::read_to_string(file).unwrap().trim().into();
    assert_eq!(service.lists("audit list --action token.reset", "actor"), ["host"]);
    service.does("cluster create prod\naudit verify");
    Member::stranger().types("token reset-admin").fails_with("on the service's host");
}
