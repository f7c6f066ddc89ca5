//! The protocol: what is refused on the way to the provider and back, and the settings.

use std::time::SystemTime;

use keyvouch_tests::console::Visitor;
use keyvouch_tests::{Service, eventually};
use serde_json::json;

use super::{Company, assert_has};
use crate::support::member::Member;
use crate::support::operations::Safe;
use crate::support::team::{Typist, text};

#[test]
fn an_id_token_with_anything_wrong_is_refused() {
    let Some(company) = Company::new(json!({})) else { return };
    let Company { service, provider } = &company;
    provider.account("ann", json!({}));
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    for (forgery, cause) in [
        (json!({ "claims": { "iss": "https://other.example" } }), "another issuer"),
        (json!({ "claims": { "iss": [provider.issuer] } }), "another issuer"),
        (json!({ "claims": { "aud": "other" } }), "another audience"),
        (json!({ "claims": { "aud": ["keyvouch", "other"] } }), "another audience"),
        (json!({ "claims": { "azp": "other" } }), "another audience"),
        (json!({ "claims": { "nonce": "other" } }), "another nonce"),
        (json!({ "claims": { "nonce": null } }), "another nonce"),
        (json!({ "claims": { "exp": now - 300 } }), "has expired"),
        (json!({ "claims": { "exp": null } }), "has expired"),
        (json!({ "claims": { "iat": now + 3000 } }), "another time"),
        (json!({ "claims": { "iat": now - 3000 } }), "another time"),
        (json!({ "claims": { "nbf": now + 3000 } }), "another time"),
        (json!({ "claims": { "sub": "bob" } }), "another account"),
        (json!({ "header": { "alg": "none" } }), "its algorithm"),
        (json!({ "header": { "alg": "HS256" }, "key": "secret" }), "its algorithm"),
        (json!({ "header": { "alg": "RS512" } }), "its algorithm"),
        (json!({ "header": { "kid": "2" } }), "its signature"),
        (json!({ "key": "other" }), "its signature"),
    ] {
        provider.set(json!({ "forgery": forgery }));
        let answer = provider.sign_on(service, "ann").says(403, &[cause]);
        assert_eq!(answer.header("set-cookie"), "", "{forgery}");
    }
    assert_eq!(service.lists("person list", "name"), [""; 0]);
    provider.set(json!({ "forgery": {} }));
    company.signs_on("ann");
}

#[test]
fn only_the_browser_that_started_a_sign_in_can_finish_it_and_only_once() {
    let Some(Company { service, provider }) = &Company::new(json!({})) else { return };
    provider.account("ann", json!({}));
    let stranger = Visitor::stranger(service);
    let [(own, back), (other, _)] = [(); 2].map(|()| {
        let departure = stranger.get("/console/sso/start?to=https://other.example");
        let browser =
            stranger.with_cookie(departure.header("set-cookie").split(';').next().unwrap());
        (browser, provider.authorize(departure.header("location"), "ann").replace(&service.url, ""))
    });
    stranger.get(&back).says(403, &["did not start"]);
    other.get(&back).says(403, &["did not start"]);
    own.get(&back.replace("state=", "state=0")).says(403, &["did not start"]);
    own.get(&back.replace("iss=http", "iss=https")).says(403, &["another issuer"]);
    assert!(stranger.signed_in_by(&own.get(&back)).is_signed_in());
    own.get(&back).says(403, &["invalid_grant"]);
    provider.sign_on(service, "nobody").says(403, &["access_denied"]);
}

#[apply(on_postgres!)]
fn a_link_to_someone_elses_request_gives_them_nothing() {
    let Some(company) = Company::new(json!({})) else { return };
    let Company { service, provider } = &company;
    provider.account("ann", json!({}));
    let anonymous = |path, body| service.call_as("", "POST", path, Some(&body));
    let victim = Visitor::stranger(service);

    let request = anonymous("/v1/sso/requests", json!({ "port": 9 })).expect(201);
    let collect = |returned: Option<&str>| {
        anonymous(
            "/v1/sso/requests/collect",
            json!({ "secret": request["secret"], "returned": returned }),
        )
    };
    let departure = victim.get(&text(&request["path"]));
    let answer = provider.visit(service, &departure, departure.header("location"), "ann");
    let returned = answer.header("location").strip_prefix("http://127.0.0.1:9/?returned=").unwrap();
    for guess in [None, Some("kvb_0")] {
        assert_eq!(collect(guess).expect(200)["sign_in"], json!(null));
    }
    assert_eq!(service.lists("person list", "name"), [""; 0]);
    assert_eq!(collect(Some(returned)).expect(200)["sign_in"]["method"], "sso");
    collect(Some(returned)).expect(401);

    let code =
        text(&anonymous("/v1/sso/requests", json!({ "machine": "<b>x" })).expect(201)["code"]);
    assert!(!victim.get(&format!("/console/sso/confirm?code={code}")).html.contains(&code));
    let foreign = victim
        .form("/console/sso/confirm", &[("code", &code)])
        .header("sec-fetch-site", "cross-site");
    assert_eq!(foreign.send().unwrap().status(), 403);
    victim.post("/console/sso/confirm", &[("code", "BBBB-BBBB-BBBB")]).says(401, &["unknown"]);
    assert!(
        !victim
            .post("/console/sso/confirm", &[("code", &code)])
            .says(200, &["<b>x"])
            .html
            .contains("<b>x")
    );

    assert_has(&company.logs_in(&Member::stranger(), "nobody", ""), &["access_denied"]);
}

#[test]
fn secrets_stay_unreadable_and_outlast_a_rotation() {
    let Some(mut company) = Company::watchful() else { return };
    let ann = Member::stranger();
    company.provider.account("ann", json!({}));
    assert_has(&company.logs_in(&ann, "ann", ""), &["Signed in as ann@example.com", "no key yet"]);
    company.await_round();
    let safe = Safe::with_backup_of(&company.service);
    let state = company.provider.set(json!({}));
    let tokens = state["presented"].as_object().unwrap().keys().cloned();
    let contexts = std::fs::read_to_string(ann.contexts()).unwrap();
    let seen =
        [safe.read("backup"), company.status().to_string(), company.service.daemon.log(), contexts]
            .concat();
    assert!(
        tokens.len() > 0
            && !tokens.chain([text(&state["secret"])]).any(|secret| seen.contains(&secret))
    );

    company.service.stop();
    company.service.on_host(&["rotate", "tls", "--backup", &safe.path("second")]).ok();
    company.service.restart();
    company.service.reload_authority();
    company.service.does("sso test");
    company.provider.disable(&["ann"]);
    eventually("ann is held back", || company.person("ann")["held_back"] == "refused");
}

#[test]
fn wrong_settings_are_refused_or_named_by_the_test() {
    let Some(Company { service, provider }) = &Company::new(json!({})) else { return };
    for (wrong, cause) in [
        (json!({ "issuer": "http://login.example.com" }), "HTTPS"),
        (
            json!({ "issuer": "https://a.example/.well-known/openid-configuration" }),
            "its configuration",
        ),
        (json!({ "client_id": "other", "client_secret": null }), "needs its own"),
        (json!({ "client_secret": " " }), "is empty"),
        (json!({ "allow": { "team": [] } }), "no value"),
        (json!({ "ca": "text" }), "no certificate"),
        (json!({ "check_every": "0s" }), "from 1s"),
        (json!({ "alow": {} }), "unknown field"),
    ] {
        service.put("/v1/sso", provider.settings(wrong)).refused(422, cause);
    }
    assert_has(&service.types("sso test").ok(), &["openid email profile groups offline_access"]);
    service.does("sso set --lease 7d --allow team=eng --allow team=ops");
    assert_has(&service.types("sso show").ok(), &["7d", "team is eng or ops"]);
    let secret = text(&provider.settings(json!({}))["client_secret"]);
    let safe = Safe::new();
    service.does(&format!(
        "sso set --client-secret-file {}",
        safe.write("secret", &format!("\u{feff}{secret}\r\n"))
    ));
    service.does("sso test\nsso set --client-secret wrong");
    service.types("sso test").fails_with("check the client's id and secret");
    service.does(&format!("sso set --issuer {}/ --client-secret x", provider.issuer));
    service.types("sso test").fails_with("must be exactly that");
    provider.set(json!({ "outage": 302 }));
    service.types("sso test").fails_with("answers 302");

    let admin = Visitor::with_token(service, &service.token);
    assert_has(&admin.get("/console/sso/set").html, &["value=\"7d\"", "team=eng\nteam=ops"]);
    provider.set(json!({ "outage": null }));
    let form = [
        ("issuer", &*provider.issuer),
        ("client_id", "keyvouch"),
        ("client_secret", &secret),
        ("allow", "team=a b\r\nteam=c"),
    ];
    admin.post("/console/sso/set", &form).says(200, &["accepts the client"]);
    assert_eq!(service.json("sso show")["allow"], json!({ "team": ["a b", "c"] }));

    service.does("sso remove");
    assert!(!Visitor::stranger(service).get("/console/sign-in").html.contains("sso/start"));
    Service::start(&[]).types("sso test").fails_with("keyvouch sso set");
}
