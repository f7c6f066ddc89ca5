//! A token never has more rights than its creator has now, and ends when they leave.

use crate::support::credentials::*;

#[test]
fn a_token_shrinks_with_its_makers_roles() {
    let service = two_clusters();
    let ann = with_role(&service, "ann", "viewer");
    let everywhere = text(&service.json("role add operator --person ann")["id"]);
    service.does(
        "group create ops\ngroup add-member ops ann\nrole add operator --group ops --cluster test",
    );
    let (token, id) = secret(&ann, "token create ci --role operator");
    let (child, _) = secret(&Program(&service, &token), "token create child --role operator");
    let (join_token, _) = secret(&ann, "join-token create prod");
    let statuses = || {
        [(&token, "prod"), (&child, "prod"), (&child, "test")]
            .map(|(token, cluster)| grants_root(&service, token, cluster))
    };
    assert_eq!(statuses(), [201; 3]);

    service.does(&format!("role remove {everywhere}"));
    assert_eq!(statuses(), [403, 403, 201]);
    assert!(!enrols(&service, &join_token));
    assert_eq!(
        column(&service.json(&format!("token show {id}"))["holds"], "role"),
        ["viewer", "operator"]
    );
    service.does("group remove-member ops ann");
    assert_eq!(statuses(), [403; 3]);

    // The token never gains more than the role that it was created with.
    service.does("role add admin --person ann");
    assert_eq!(statuses(), [201; 3]);
    Program(&service, &token).types("person add eve").fails_with("role admin");
}

#[test]
fn what_a_token_made_ends_when_it_is_removed_or_the_admin_token_is_reset() {
    let mut service = two_clusters();
    for is_reset in [false, true] {
        let (parent, id) = match is_reset {
            true => (service.token.clone(), String::new()),
            false => secret(&service, "token create parent --role admin"),
        };
        let maker = Program(&service, &parent);
        let (child, _) = secret(&maker, "token create child --role operator");
        let (grandchild, _) =
            secret(&Program(&service, &child), "token create grandchild --role operator");
        let (join_token, _) = secret(&maker, "join-token create prod");
        let (invitation, _) = secret(&maker, &format!("person invite eve-{is_reset}"));

        let said = match is_reset {
            true => service.on_host(&["token", "reset-admin"]).ok(),
            false => service.types(&format!("token remove {id}")).ok(),
        };
        service.token =
            std::fs::read_to_string(service.data_dir().join("admin.token")).unwrap().trim().into();
        assert!(said.contains("grandchild") && said.contains("join_token"), "{said}");
        assert_eq!(
            [&child, &grandchild].map(|token| grants_root(&service, token, "prod")),
            [401; 2]
        );
        assert!(!enrols(&service, &join_token));
        Member::stranger().accept(&service.url, &invitation).fails_with("invitation");
        assert_eq!(service.lists("token list", "name"), ["admin"]);
    }
}

#[test]
fn an_invitation_works_only_while_its_maker_is_an_admin() {
    let service = two_clusters();
    let ann = with_role(&service, "ann", "admin");
    let (invitation, _) = secret(&ann, "person invite eve");
    service.does("person suspend ann");
    Member::stranger().accept(&service.url, &invitation).fails_with("ann, is suspended");
    service.does("person resume ann");
    Member::stranger().accept(&service.url, &invitation).ok();
}

#[apply(on_both_engines!)]
fn the_last_admin_cannot_leave_by_way_of_a_token_that_would_end_with_it() {
    let service = two_clusters();
    let (second, _) = secret(&service, "token create second --role admin");
    let first = text(&service.json("whoami")["id"]);
    Program(&service, &second).types(&format!("token remove {first}")).fails_with("last admin");
}

#[apply(on_both_engines!)]
fn a_chain_of_tokens_has_an_end_and_a_token_can_rotate_itself_instead() {
    let service = two_clusters();
    let (mut token, mut id) = (service.token.clone(), String::new());
    for _ in 1..8 {
        (token, id) = secret(&Program(&service, &token), "token create next --role operator");
    }
    Program(&service, &token).types("token create next --role viewer").fails_with("token rotate");
    let (new, _) = secret(&Program(&service, &token), &format!("token rotate {id}"));
    assert!(is_known(&service, &new) && !is_known(&service, &token));
}

#[test]
fn only_its_person_rotates_a_persons_token_and_the_new_secret_goes_back_to_that_key() {
    let service = two_clusters();
    let ann = with_role(&service, "ann", "operator");
    let (_, id) = secret(&ann, "token create ci --role operator");
    service.types(&format!("token rotate {id}")).fails_with("the token is ann's");
    let own = text(&service.json("whoami")["id"]);
    service.types(&format!("token rotate {own}")).fails_with("reset-admin");

    let thief = Member { key: ann.add_key(), ..Member::stranger() };
    thief.sign_in(&format!("{} --pin {}", service.url, text(&service.json("whoami")["pin"]))).ok();
    let (stolen, _) = secret(&thief, &format!("token rotate {id}"));
    let theft = text(&service.json("audit list --action sign-in.create")["items"][1]["at"]);
    service.does(&format!("revoke {} --cluster prod", thief.key.file()));
    thief.types(&format!("token rotate {id}")).fails_with("is revoked in a cluster");
    thief.types(&format!("revoke {}", ann.key.file())).ok();
    assert!(ann.is_signed_in(), "a suspect key revokes as an operator, and not as the owner");
    service.does(&format!("revoke {} --with-made --since {theft}", thief.key.file()));
    assert!(!is_known(&service, &stolen));
}
