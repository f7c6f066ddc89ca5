//! Who may revoke where, and what an action in one cluster changes or reveals in another.

use keyvouch_tests::console::Visitor;
use keyvouch_tests::user;

use crate::support::credentials::*;

#[test]
fn an_admin_who_is_revoked_in_one_cluster_loses_nothing_but_that_cluster_and_lifting_the_ban() {
    for target in ["--person ann", "KEY"] {
        let service = two_clusters();
        let (ann, mallory) = (
            with_role(&service, "ann", "admin"),
            with_role(&service, "mallory", "operator --cluster test"),
        );
        let revoked = mallory
            .json(&format!("revoke {} --cluster test", target.replace("KEY", ann.key.file())));
        assert!(revoked["warnings"].to_string().contains("can still sign in"), "{revoked}");
        let lift = format!("revocation lift {} --reason mine", text(&revoked["id"]));

        let [bobs, stolen] = [(); 2].map(|()| Key::ed25519());
        ann.types("key list test").fails_with("needs the role");
        ann.types(&lift).fails_with("another admin");
        ann.does(&format!(
            "person invite bob\nperson key add --person bob {}\nperson suspend mallory\nrevoke --person bob\nrevoke {} --cluster prod",
            bobs.file(), stolen.file()
        ));
        with_role(&service, "cat", "admin").does(&lift);
        ann.does("key list test");
    }
}

#[apply(on_both_engines!)]
fn a_revocation_shows_only_where_its_person_or_key_had_access() {
    let service = two_clusters();
    let (viewer, _) = secret(&service, "token create v --role viewer --cluster test");
    let (stolen, shared) = (Key::ed25519(), Key::ed25519());
    Member::join(&service, "ann");
    service.grant(&Key::ed25519(), json!({ "person": "attributed" }));
    service.grant(&stolen, json!({}));
    service.does(&format!(
        "grant add prod --person ann --account core\nkey add test --account core {}",
        shared.file()
    ));
    let _pending = node_in(&service, "test", "web-1", json!({}));
    let revoke =
        |target: &str| text(&service.json(&format!("revoke {target} --reason confidential"))["id"]);
    let hidden = ["--person attributed", "--person ann", stolen.file()].map(revoke);

    let (program, browser) = (Program(&service, &viewer), Visitor::with_token(&service, &viewer));
    for id in &hidden {
        program.types(&format!("revocation show {id}")).fails_with("no revocation");
        browser.get(&format!("/console/revocations/{id}")).says(404, &[]);
    }
    let key_page =
        format!("/console/keys/{}", keyvouch_tests::console::encoded(&stolen.fingerprint()));
    for page in ["/console", "/console/revocations", "/console/audit", &key_page] {
        let shown = browser.get(page).says(200, &[]).html;
        assert!(
            !shown.contains("confidential") && hidden.iter().all(|id| !shown.contains(id)),
            "{page}"
        );
    }
    let shown = [text(&service.json(&format!("revoke {}", shared.file()))["id"])];
    assert_eq!(program.lists("revocation list", "id"), shown);
    assert_eq!(program.lists("revocation list --cluster test", "id"), shown);
    assert_eq!(service.lists("revocation list --cluster test", "id").len(), 4);
}

#[apply(on_both_engines!)]
fn a_new_cluster_of_an_old_name_shows_nothing_of_the_old_ones_trail() {
    let service = two_clusters();
    service.grant(&Key::ed25519(), json!({ "reason": "confidential" }));
    service.does("cluster remove prod --force\ncluster create prod");
    let (viewer, _) = secret(&service, "token create v --role viewer --cluster prod");
    assert_eq!(
        Program(&service, &viewer).lists("audit list", "action"),
        ["cluster.create", "token.create"]
    );
    assert!(
        !Visitor::with_token(&service, &viewer)
            .get("/console/audit")
            .text()
            .contains("confidential")
    );
    assert!(service.types("audit list --cluster prod -o json").ok().contains("confidential"));
}

#[test]
fn someone_with_no_role_revokes_their_own_key_and_sees_it_confirmed_though_it_signs_them_out() {
    let service = two_clusters();
    let (ann, bob, node) =
        (Member::join(&service, "ann"), Member::join(&service, "bob"), web(&service));
    let attributed = Key::ed25519();
    service.grant(&attributed, json!({ "person": "ann" }));
    service.does(&format!("grant add prod --person ann --account {}", user()));
    for others in
        [&format!("revoke {}", bob.key.file()), "revoke --person bob", "revoke --person ann"]
    {
        ann.types(others).fails_with("role operator");
    }
    let revoked = ann.json(&format!("revoke {}", attributed.file()));
    assert_eq!(revoked["cluster"], "prod", "only where it is attributed to her");

    let second = ann.add_key();
    let pending = ann.types(&format!("revoke {} --wait --timeout 1s", second.file()));
    assert!(!pending.fails_with("1 node still pending").stdout.contains("web-1"));
    let _agent = node.start("agent");
    let receipt = ann.json(&format!("revoke {} --wait", ann.key.fingerprint()));
    assert_eq!((&receipt["nodes_confirmed"], &receipt["cluster"]), (&json!(1), &Value::Null));
    assert!(
        !ann.is_signed_in()
            && [&ann.key, &second, &attributed].iter().all(|key| !node.admits(&key.line()))
    );
    ann.types(&format!("revocation show {}", text(&revoked["id"]))).ok();
    bob.types(&format!("revocation show {}", text(&receipt["id"]))).fails_with("role viewer");
}

#[apply(on_both_engines!)]
fn someone_with_no_role_revokes_their_own_key_in_the_console() {
    let service = two_clusters();
    let ann = Member::join(&service, "ann");
    service.does("grant add prod --person ann --account core");
    let browser = Visitor::with_token(&service, &ann.token());
    for (key, is_signer) in [(&ann.add_key(), false), (&ann.key, true)] {
        let fingerprint = key.fingerprint();
        browser
            .post("/console/revoke", &[("public_key", &fingerprint)])
            .says(200, &["Access that ends", "core"]);
        let done =
            browser.post("/console/revoke", &[("public_key", &*fingerprint), ("step", "confirm")]);
        match is_signer {
            true => done.says(200, &["you are signed out"]),
            false => browser.get(done.header("location")).says(200, &["Receipt"]),
        };
    }
    assert!(service.granted("", "grant").is_empty());
}

#[test]
fn an_operator_revokes_in_all_of_their_clusters_at_once_and_in_no_other() {
    let service = two_clusters();
    service.does("cluster create payments");
    let (ann, key) = (with_role(&service, "ann", "operator --cluster prod"), Key::ed25519());
    service.does("role add operator --person ann --cluster test");
    for cluster in ["prod", "test", "payments"] {
        service.does(&format!("key add {cluster} --account core {}", key.file()));
    }
    let said =
        ann.types(&format!("revoke {} --wait", key.file())).fails_with("may still get in").stdout;
    assert!(
        said.contains("all of your clusters")
            && said.contains("clusters prod, test")
            && !said.contains("payments"),
        "{said}"
    );
    assert_eq!(service.granted("", "cluster"), ["payments"]);
    let again = ann.json(&format!("revoke {}", key.file()));
    assert_eq!((&again["created"], &again["clusters"]), (&json!(false), &json!(["prod", "test"])));

    let (viewer, _) = secret(&service, "token create v --role viewer --cluster test");
    assert_eq!(Program(&service, &viewer).lists("revocation list", "clusters"), [r#"["test"]"#]);
    assert!(service.lists("revocation list --cluster payments", "id").is_empty());

    // An operator of every cluster cannot sign an admin out.
    let (boss, all) =
        (with_role(&service, "boss", "admin"), with_role(&service, "all", "operator"));
    assert_eq!(all.json("revoke --person boss")["clusters"], json!(["prod", "test", "payments"]));
    boss.does("person suspend all");
}

#[test]
fn data_dir_wins_over_the_environment() {
    let (named, other) = (two_clusters(), two_clusters());
    let key = Key::ed25519();
    let line = format!(
        "--data-dir {} key add prod --account core {}",
        named.data_dir().display(),
        key.file()
    );
    other.command().env("KEYVOUCH_CONTEXT", "elsewhere").args(line.split(' ')).run().ok();
    assert_eq!([&named, &other].map(|service| service.lists("key list prod", "id").len()), [1, 0]);
    other.types(&format!("{line} --context elsewhere")).fails_with("give one of them");
}
