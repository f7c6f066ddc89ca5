//! Bots outlive whoever made them, and hold only their own roles and grants.

use keyvouch_tests::console::Visitor;
use keyvouch_tests::{eventually, root_or_skip, user};

use crate::ssh::connections::enforcing;
use crate::ssh::fleet::{Caller, Running, claim};
use crate::support::credentials::*;

impl Caller for Program<'_> {
    fn program(&self) -> std::process::Command {
        self.keyvouch()
    }
}

#[test]
fn a_bots_token_outlives_its_maker_who_is_named_as_having_seen_it_until_it_is_rotated() {
    let service = two_clusters();
    let ann = with_role(&service, "ann", "admin");
    ann.does("bot create shipper\nrole add operator --bot shipper --cluster prod");
    let (token, id) = secret(&ann, "token create logs --bot shipper");
    // Ann may have used the bot's token to create another for herself.
    let (planted, _) =
        secret(&Program(&service, &token), "token create spare --role operator --cluster prod");

    let revoked = service.json("revoke --person ann");
    assert_eq!(sorted(column(&revoked["bot_tokens"], "holder")), ["logs", "spare"]);
    assert!(service.types("revoke --person ann --dry-run").ok().contains(&id));
    assert_eq!(["prod", "test"].map(|cluster| grants_root(&service, &token, cluster)), [201, 403]);
    assert_eq!(
        service.lists("audit list --action key.add", "actor"),
        [format!("bot:shipper/{id}")]
    );

    let browser = Visitor::with_token(&service, &token);
    let (new, _) = secret(&service, &format!("token rotate {id}"));
    assert_eq!(
        [&token, &planted, &new].map(|token| is_known(&service, token)),
        [false, false, true]
    );
    assert!(!browser.is_signed_in());
    assert_eq!(service.json("revoke --person ann --dry-run")["bot_tokens"], json!([]));
}

#[apply(on_both_engines!)]
fn a_routine_rotation_can_keep_what_the_token_made() {
    let service = two_clusters();
    service.does("bot create infra\nrole add operator --bot infra");
    let (token, id) = secret(&service, "token create terraform --bot infra");
    let (join_token, _) = secret(&Program(&service, &token), "join-token create prod");
    service.does(&format!("token rotate {id} --keep-made"));
    assert!(enrols(&service, &join_token) && !is_known(&service, &token));
    service.does(&format!("token rotate {id}"));
    assert!(!enrols(&service, &join_token));
}

#[test]
fn a_persons_token_and_join_token_move_to_a_bot_and_then_outlive_her() {
    let service = two_clusters();
    let ann = with_role(&service, "ann", "operator");
    let (token, id) = secret(&ann, "token create ci --role operator");
    let (child, _) = secret(&Program(&service, &token), "token create child --role operator");
    let (join_token, join_id) = secret(&ann, "join-token create prod");
    service.does("bot create ci");
    ann.types(&format!("token set {id} --bot ci")).fails_with("role admin");
    service
        .types(&format!("join-token set prod {join_id} --bot ci"))
        .fails_with("no operator of prod");
    service.does(&format!(
        "role add operator --bot ci --cluster prod\ntoken set {id} --bot ci
         join-token set prod {join_id} --bot ci\nperson remove ann"
    ));
    for token in [&token, &child] {
        assert_eq!(
            ["prod", "test"].map(|cluster| grants_root(&service, token, cluster)),
            [201, 403]
        );
    }
    assert!(enrols(&service, &join_token));
    assert_eq!(kinds(&service.json("bot show ci")["tokens"]), "join_token token token");
    Visitor::with_token(&service, &service.token)
        .get("/console/bots")
        .says(200, &["ci", "operator in prod"]);

    service.does("bot remove ci\nbot create ci");
    assert!(
        !is_known(&service, &token)
            && !is_known(&service, &child)
            && !enrols(&service, &join_token)
    );
    assert_eq!(service.json("bot show ci")["roles"], json!([]));
}

#[apply(on_both_engines!)]
fn a_bot_asks_for_one_account_on_some_nodes_and_is_no_operator() {
    let service = two_clusters();
    let [node, _] = ["web-1", "db-1"].map(|name| claim(&service, name, "unused.invalid:22"));
    service.does("bot create deploy");
    service.types("bot create Deploy").fails_with("the bot deploy exists");
    service.types("grant add prod --bot deploy --account app").fails_with("--on-request");
    let grant =
        service.json("grant add prod --bot deploy --account app --nodes name=web-1 --on-request");
    let (token, _) = secret(&service, "token create ci --bot deploy");
    let job = Program(&service, &token);
    job.types("ssh app@web-1 -- -G").ok();
    job.types("ssh root@web-1 -- -G").fails_with("no on-request grant");
    job.types("ssh app@db-1 -- -G").fails_with("no node `db-1`");
    assert_eq!(grants_root(&service, &token, "prod"), 403);

    let key = Key::ed25519();
    let ask = json!({ "nodes": ["web-1"], "fresh_key": fresh(&key) });
    service.call_as(&token, "POST", "/v1/short-grants", Some(&ask)).expect(201);
    assert_eq!(service.lists(&format!("access --key {}", key.file()), "bot"), ["deploy"]);
    assert!(!node.look_up("app", &key.line()).stdout.is_empty());
    service.does(&format!("grant remove prod {}", text(&grant["id"])));
    assert!(node.look_up("app", &key.line()).stdout.is_empty());
}

#[apply(on_both_engines!)]
fn a_bots_login_names_it_and_its_connection_ends_with_its_token() {
    if !root_or_skip() {
        return;
    }
    let service = two_clusters();
    let _web = enforcing(&service);
    service.does(&format!(
        "bot create deploy\ngrant add prod --bot deploy --account {} --on-request",
        user()
    ));
    for ending in ["token rotate ID", "token remove ID", "bot remove deploy"] {
        let (token, id) = secret(&service, "token create ci --bot deploy");
        let mut session = Running::session(&Program(&service, &token), "web-1");
        eventually("its login is reported", || {
            service.lists("logins --bot deploy --open", "bot") == ["deploy"]
        });
        service.does(&ending.replace("ID", &id));
        session.await_end();
        eventually("its end is reported", || service.lists("logins --open", "bot").is_empty());
    }
}
