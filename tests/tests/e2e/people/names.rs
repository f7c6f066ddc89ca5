//! A name or login belongs to one person, and an invitation cannot take one over by mistake.

use keyvouch_tests::console::Visitor;

use crate::support::credentials::*;

#[test]
fn inviting_someone_who_has_a_key_needs_existing_in_the_console_too() {
    let service = two_clusters();
    with_role(&service, "alex", "admin");
    let before = checkpoint(&service);
    for name in ["alex", "Alex"] {
        service.types(&format!("person invite {name}")).fails_with("--existing");
    }
    service.types("person invite alx --existing").fails_with("no person `alx`");
    assert_eq!(checkpoint(&service), before);

    let admin = Visitor::with_token(&service, &service.token);
    admin.post("/console/invite", &[("person", "alex")]).says(409, &["alex exists", "tick this"]);
    admin
        .post("/console/invite", &[("person", "alex"), ("existing", "on"), ("step", "confirm")])
        .says(200, &["Copy it now"]);
    let again = Member::stranger();
    again.accept(&service.url, &service.types("person invite Alex --existing").ok()).ok();
    assert_eq!(again.json("whoami")["person"], "alex");
}

#[apply(on_both_engines!)]
fn an_invitation_sets_the_login_and_groups_or_makes_nothing() {
    let service = two_clusters();
    service.does("group create sre\ngroup create oncall");
    service.types("person invite ann --group sre --group nosuch").fails_with("no group `nosuch`");
    assert!(service.lists("person list", "name").is_empty());
    service.does("person invite ann@example.com --login ann --group sre --group oncall");
    let ann = service.json("person show ann@example.com");
    assert_eq!((&ann["login"], &ann["groups"]), (&json!("ann"), &json!(["oncall", "sre"])));
}

#[test]
fn a_name_or_login_that_is_anothers_in_any_case_is_refused_and_root_needs_force() {
    let service = two_clusters();
    service
        .does("person add alice --login asmith\nperson add ann\nperson add Émile\nperson add bob");
    for (attempt, cause) in [
        ("add adam --login asmith", "login of alice"),
        ("add adam --login ASmith", "login of alice"),
        ("add asmith", "login of alice"),
        ("invite adam --login asmith", "login of alice"),
        ("set bob --login asmith", "login of alice"),
        ("add Ann --login other", "ann exists"),
        ("add émile --login other", "Émile exists"),
        ("add adam --login root", "--force"),
        ("add root", "--force"),
        ("invite root", "--force"),
        ("set bob --login root", "--force"),
    ] {
        service.types(&format!("person {attempt}")).fails_with(cause);
    }
    service.does(
        "person set bob --login root --force\nperson set alice --login ASmith\nperson suspend ANN",
    );
    assert!(service.json("person show ann")["suspended_at"].is_string());
}
