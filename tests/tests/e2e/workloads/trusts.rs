//! What a trust admits, and what ends it.

use keyvouch_tests::{Key, Service};
use serde_json::{Value, json};

use crate::support::credentials::{is_known, with_role};
use crate::support::issuer::{Issuer, URL, now, sign_in};
use crate::support::operations::Safe;
use crate::support::team::{Typist, text};

fn with_trust() -> (Service, Issuer) {
    let service = Service::with_prod(json!({}));
    let issuer = Issuer::added(&service, "ci");
    service.post("/v1/bots", json!({ "name": "deploy" })).expect(201);
    service
        .post(
            "/v1/bots/deploy/trusts",
            json!({ "issuer": "ci", "claims": { "sub": "job", "/a/n": "7" } }),
        )
        .expect(201);
    (service, issuer)
}

fn job(mut others: Value) -> Value {
    let fields = others.as_object_mut().unwrap();
    fields.entry("sub").or_insert(json!("job"));
    fields.entry("a").or_insert(json!({ "n": 7 }));
    others
}

#[apply(on_both_engines!)]
fn every_claim_must_match_exactly_and_the_token_must_be_current() {
    let (service, issuer) = with_trust();
    let try_with = |claims| sign_in(&service, &issuer.token(&service, job(claims)));
    for (claims, why) in [
        (json!({ "sub": "JOB" }), "matches no trust"),
        (json!({ "sub": "job2" }), "matches no trust"),
        (json!({ "a": { "n": ["7"] } }), "matches no trust"),
        (json!({ "a": null }), "matches no trust"),
        (json!({ "exp": now() - 1 }), "has expired"),
        (json!({ "exp": null }), "has no `exp`"),
        (json!({ "iat": null }), "has no `iat`"),
        (json!({ "nbf": now() + 300 }), "not valid yet"),
        (json!({ "aud": null }), "audience"),
        (json!({ "aud": format!("{}.example.com", service.url) }), "audience"),
        (json!({ "iss": format!("{URL}/") }), "knows no issuer"),
    ] {
        try_with(claims).refused(401, why);
    }
    // Another Kubernetes cluster has the same URL, but other keys.
    let twin = Issuer::added(&service, "twin");
    sign_in(&service, &twin.token(&service, job(json!({}))))
        .refused(401, "from the issuer twin, but matches no trust");
    sign_in(&service, &Issuer::new().token(&service, job(json!({})))).refused(401, "signature");
    let unnumbered =
        issuer.token(&service, job(json!({ "jti": null, "aud": ["other", service.url] })));
    let signed_in = sign_in(&service, &unnumbered).expect(201);
    sign_in(&service, &unnumbered).refused(401, "works only once");
    let time = |name: &str| text(&signed_in[name]).parse::<keylist::Time>().unwrap();
    assert_eq!(time("expires_at").since(time("created_at")).unwrap().as_secs(), 600);

    service.does("bot create plan\nbot trust plan --issuer ci --claim sub=job");
    let both = issuer.token(&service, job(json!({})));
    sign_in(&service, &both).refused(409, "both deploy and plan");
    let as_plan = service.post("/v1/sign-ins", json!({ "jwt": both, "bot": "plan" })).expect(201);
    assert_eq!(as_plan["bot"], "plan");
    service.does("issuer remove ci");
    assert!(
        !is_known(&service, &text(&as_plan["token"]))
            && !is_known(&service, &text(&signed_in["token"]))
    );
}

#[test]
fn a_rule_that_would_admit_too_much_and_a_secret_key_are_refused() {
    let (service, issuer) = with_trust();
    let github = "https://token.actions.githubusercontent.com";
    service
        .post("/v1/issuers", json!({ "name": "github", "url": github, "jwks": issuer.jwks() }))
        .expect(201);
    for path in ["/v1/bots/deploy/trusts", "/v1/clusters/prod/join-rules"] {
        let add = |issuer: &str, claims| {
            service.post(path, json!({ "issuer": issuer, "claims": claims }))
        };
        add("ci", json!({})).refused(422, "every token of the issuer");
        add("ci", json!({ "aud": service.url })).refused(422, "every token of the issuer");
        add("ci", json!({ "sub": "" })).refused(422, "lacks a name or a value");
        add("github", json!({ "repository": "acme/web" })).refused(409, "repository_id");
        add("github", json!({ "repository_id": "1" })).expect(201);
    }
    service
        .types("bot trust deploy --issuer ci --claim ref=a --claim ref=b")
        .fails_with("given twice");
    for (more, why) in [
        (
            json!({ "jwks": { "keys": [{ "kty": "oct", "k": "c2VjcmV0" }] } }),
            "private or a shared key",
        ),
        (json!({ "jwks": { "keys": [] } }), "no public key"),
        (json!({ "url": "http://issuer.invalid" }), "not an HTTPS URL"),
    ] {
        let mut request = json!({ "name": "other", "url": URL });
        request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        service.post("/v1/issuers", request).refused(422, why);
    }
}

#[test]
fn what_a_thief_set_up_goes_with_the_stolen_key() {
    let (service, _) = with_trust();
    let (thief, own) = (with_role(&service, "ann", "admin"), Issuer::new());
    let jwks = thief.home.path().join("jwks.json");
    std::fs::write(&jwks, own.jwks().to_string()).unwrap();
    thief.does(&format!(
        "issuer add own {URL} --jwks {}
         bot trust deploy --issuer own --claim sub=job
         bot trust deploy --issuer ci --claim sub=mine
         join-rule add prod --issuer ci --claim sub=mine
         webhook add http://127.0.0.1:1/",
        jwks.display()
    ));
    let token = text(&sign_in(&service, &own.token(&service, job(json!({})))).expect(201)["token"]);
    service.does(&format!("revoke {} --with-made", thief.key.file()));
    assert!(!is_known(&service, &token));
    assert_eq!(service.lists("issuer list", "name"), ["ci"]);
    assert_eq!(service.get("/v1/bots/deploy/trusts").body["items"].as_array().unwrap().len(), 1);
    assert!(
        service.lists("join-rule list prod", "id").is_empty()
            && service.lists("webhook list", "id").is_empty()
    );
}

#[test]
fn a_restore_does_not_let_a_used_token_work_again() {
    let (service, issuer) = with_trust();
    service.grant(&Key::ed25519(), json!({}));
    let safe = Safe::with_backup_of(&service);
    let used = issuer.token(&service, job(json!({ "iat": now() - 5 })));
    let token = text(&sign_in(&service, &used).expect(201)["token"]);
    let (service, _) = safe.replay(service);
    assert!(!is_known(&service, &token));
    sign_in(&service, &used).refused(401, "before the service's last recovery");
    sign_in(&service, &issuer.token(&service, job(json!({})))).expect(201);
}
