//! A provider that is down, wrong or refusing everybody, replicas, and restores.

use keyvouch_tests::console::Visitor;
use keyvouch_tests::{Postgres, eventually, user};
use serde_json::{Value, json};

use super::{Company, assert_has};
use crate::scim::Scim;
use crate::support::member::Member;
use crate::support::operations::{Safe, metric, node_of};
use crate::support::team::Typist;

#[apply(on_postgres!)]
fn a_provider_that_is_down_or_set_up_wrongly_changes_nobodys_access() {
    let Some(company) = Company::watchful() else { return };
    let Company { service, provider } = &company;
    let ann = Member::stranger();
    provider.account("ann", json!({}));
    company.logs_in(&ann, "ann", &format!("-i {}", ann.key.private.display()));
    provider.set(json!({ "givesRefreshTokens": false }));
    company.hires("bob", json!({}));
    let fails_with = |cause: &str| {
        eventually(cause, || company.status()["failure"].to_string().contains(cause));
        assert_eq!(company.status()["held_back"], 0);
    };

    provider.set(json!({ "outage": 503 }));
    fails_with("answers 503");
    service.does("sso set --lease 1s");
    company.await_round();
    company.await_round();
    fails_with("answers 503");
    assert_eq!(metric(service, "sso_failing"), Some(1.0));
    Visitor::with_token(service, &service.token)
        .get("/console")
        .says(200, &["Leavers may go unnoticed"]);
    ann.sign_in("").ok();
    service.does("person unlink bob@example.com\nsso set --client-secret wrong");
    provider.set(json!({ "outage": null }));
    fails_with("invalid_client");
    service.does("sso set --client-id other --client-secret x");
    company.await_round();
    fails_with("invalid_client");

    // The token has lasted through all that.
    service.put("/v1/sso", provider.settings(json!({ "check_every": "1s" }))).expect(200);
    eventually("the alert ends", || metric(service, "sso_failing") == Some(0.0));
    assert_eq!(company.person("ann")["sign_in_by"], Value::Null);
    provider.disable(&["ann"]);
    eventually("ann is held back", || company.person("ann")["held_back"] == "refused");
}

#[test]
fn a_token_that_was_lost_to_a_timeout_or_a_restore_gives_time_to_sign_in_again() {
    let Some(company) = Company::watchful() else { return };
    let is_given_time = |company: &Company, name| {
        eventually("a short lease begins", || company.person(name)["sign_in_by"].is_string());
        assert_eq!(company.person(name)["held_back"], Value::Null);
    };
    company.hires("ann", json!({}));
    company.provider.set(json!({ "losesAnswers": true }));
    is_given_time(&company, "ann");
    company.provider.set(json!({ "losesAnswers": false }));

    let others = ["dan", "eve", "fay"];
    others.iter().for_each(|name| drop(company.hires(name, json!({}))));
    company.provider.set(json!({ "losesAnswers": true }));
    eventually("many wait for an admin", || company.status()["refused"][2].is_string());
    company.provider.set(json!({ "losesAnswers": false }));
    company.service.does("sso dismiss");

    company.hires("bob", json!({}));
    company.hires("cat", json!({}));
    let safe = Safe::with_backup_of(&company.service);
    Scim::of(&company.service)
        .add_user(json!({ "userName": "hal@example.com", "externalId": "hal" }));
    company.hires("hal", json!({}));
    company.provider.disable(&["cat"]);
    eventually("cat is held back", || company.person("cat")["held_back"] == "refused");
    company.await_round();
    let company = Company { service: safe.replay(company.service).0, provider: company.provider };
    is_given_time(&company, "bob");
    is_given_time(&company, "hal");
    assert_eq!(company.person("cat")["held_back"], "refused");
}

#[apply(on_postgres!)]
fn objections_to_many_people_at_once_wait_for_an_admin() {
    let Some(company) = Company::watchful() else { return };
    let Company { service, provider } = &company;
    service.does(&format!("group create sre\ngroup set sre --from-provider sre\ngrant add prod --group sre --account {}", user()));
    let names = ["a", "b", "c", "d", "e", "f", "g"];
    Scim::of(service).add_user(json!({ "userName": "g@example.com", "externalId": "g" }));
    let keys = names.map(|name| company.hires(name, json!({ "groups": ["sre"] })));
    let node = node_of(service, "web-1");
    let admitted = || keys.each_ref().map(|key| u8::from(node.admits(&key.line())));
    let await_waiting = |count: f64| {
        eventually("they wait", || metric(service, "sso_unconfirmed_refusals") == Some(count))
    };

    service.does("sso set --groups-claim typo");
    await_waiting(7.0);
    company.signs_on("a");
    company.await_round();
    assert_eq!(admitted(), [1; 7]);
    service.does("sso set --groups-claim team");
    company.await_round();
    assert_eq!(admitted(), [1; 7]);
    service.does("sso set --groups-claim groups");
    await_waiting(0.0);

    provider.disable(&names[..3]);
    await_waiting(3.0);
    assert_has(&service.types("sso show").stderr, &["a@example.com, b@example.com, c@example.com"]);
    provider.disable(&["d"]);
    await_waiting(4.0);
    assert_eq!(admitted(), [1; 7]);
    let admin = Visitor::with_token(service, &service.token);
    admin.get("/console/sso").says(200, &["Waiting for an admin", "a@example.com"]);
    admin.post("/console/sso/refusals/confirm", &[("step", "confirm")]);
    assert_eq!(admitted(), [0, 0, 0, 0, 1, 1, 1]);

    provider.disable(&names[4..]);
    await_waiting(3.0);
    service.does("sso dismiss");
    await_waiting(0.0);
    assert_eq!((admitted(), &company.status()["on_lease"]), ([0, 0, 0, 0, 1, 1, 1], &json!(3)));
}

#[test]
fn replicas_never_use_a_refresh_token_twice() {
    Postgres::as_default_engine(|| {
        let Some(company) = Company::watchful() else { return };
        let replicas = [company.service.replica(), company.service.replica()];
        // More people than one batch holds.
        for number in 0..20 {
            let (account, service) = (format!("p{number}"), &replicas[number % 2]);
            company.provider.account(&account, json!({}));
            assert_eq!(company.provider.sign_on(service, &account).status, 303);
        }
        let presented =
            || company.provider.set(json!({}))["presented"].as_object().unwrap().clone();
        // A change of the settings makes a round due at once, even while one is running.
        let mut days = 1;
        eventually("there have been many rounds", || {
            days = days % 300 + 1;
            let settings = json!({ "check_every": "1s", "lease": format!("{days}d") });
            company.service.put("/v1/sso", company.provider.settings(settings)).expect(200);
            presented().len() > 200
        });
        assert!(presented().values().all(|times| times == 1));
        let status = company.status();
        assert_eq!(
            [&status["held_back"], &status["on_lease"], &status["failure"]],
            [&json!(0), &json!(0), &Value::Null]
        );
    });
}
