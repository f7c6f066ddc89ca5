//! A person's revocation also covers their future keys, until it is lifted.

use keyvouch_tests::user;

use crate::support::credentials::*;

#[test]
fn a_ban_in_one_cluster_holds_against_her_next_key_there_until_it_is_lifted() {
    let service = two_clusters();
    let ann = Member::join(&service, "ann");
    let nodes = [web(&service), node_in(&service, "test", "web-2", json!({}))];
    service.does("group create sre\ngroup add-member sre ann\nrole add operator --group sre");
    for cluster in ["prod", "test"] {
        service.does(&format!("grant add {cluster} --group sre --account {}", user()));
    }
    let (token, _) = secret(&ann, "token create ci --role operator");
    let id = text(&service.json("revoke --person ann --cluster prod")["id"]);
    nodes[0].sync();

    let ann = Member { key: ann.add_key(), ..ann };
    assert_eq!(
        service.json(&format!("revocation show {id}"))["nodes_confirmed"],
        0,
        "the ban has grown"
    );
    ann.sign_in("").ok();
    assert_eq!(nodes.each_ref().map(|node| node.admits(&ann.key.line())), [false, true]);
    ann.types("key list prod").fails_with("needs the role");
    assert_eq!(["prod", "test"].map(|cluster| grants_root(&service, &token, cluster)), [403, 201]);
    let other = Key::ed25519();
    service
        .types(&format!("key add prod --account a --person Ann {}", other.file()))
        .fails_with(&id);
    service.does(&format!("key add test --account a --person ann {}", other.file()));

    service.does(&format!("revocation lift {id} --reason mistake"));
    assert!(nodes[0].admits(&ann.key.line()));
    ann.does("key list prod");
}

#[apply(on_both_engines!)]
fn a_ban_in_all_clusters_refuses_imports_invitations_and_resuming() {
    let service = two_clusters();
    let (ann, new) = (Member::join(&service, "ann"), Key::ed25519());
    let id = text(&service.json("revoke --person ann")["id"]);
    service.does("cluster create later");
    let attempts = format!(
        "import prod --account core --person ann {0}\nkey add later --account core --person ANN {0}
         person key add --person ann {0}\nperson invite ann\nperson resume ann",
        new.file()
    );
    attempts.lines().for_each(|attempt| _ = service.types(attempt).fails_with(&id));
    service.does("person remove ann");
    service.types("person add Ann").fails_with(&id);

    // Someone with the same name joins, and the old key stays revoked.
    service.does(&format!("revocation lift {id} --keep-keys --reason namesake"));
    Member::join(&service, "ann");
    service
        .types(&format!("person key add --person ann {}", ann.key.file()))
        .fails_with("is revoked");
}

#[apply(on_both_engines!)]
fn revoking_a_person_again_is_the_same_revocation_and_takes_what_they_got_since() {
    let service = two_clusters();
    Member::join(&service, "ann");
    let first = service.json("revoke --person ann --cluster prod");
    service.does("role add viewer --person ann --cluster prod");
    let again = service.json("revoke --person ann --cluster prod");
    assert_eq!((&again["id"], &again["created"]), (&first["id"], &json!(false)));
    assert!(service.lists("role list", "id").is_empty());
}
