//! Forged posts, headers, and unexpected input.

use std::fs;

use keyvouch_tests::Key;
use keyvouch_tests::console::{Shown, Visitor, encoded};

use super::{admin_at_prod, checkpoint, invitation, token};

#[test]
fn a_post_needs_its_own_sign_ins_token_and_this_origin() {
    let (service, admin) = admin_at_prod();
    let other = Visitor::with_token(&service, &service.token);
    let before = checkpoint(&service);
    let form =
        |csrf: &str| admin.form("/console/new-cluster", &[("name", "forged"), ("csrf", csrf)]);
    let bare = admin.request("POST", "/console/new-cluster").body("name=forged");
    for request in [bare, form("0"), form(&other.csrf)] {
        Shown::to(request).says(403, &["not from your present sign-in"]);
    }
    let signing_in =
        || Visitor::stranger(&service).form("/console/sign-in", &[("secret", &service.token)]);
    for (name, value) in [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", "https://other.example"),
        ("origin", "null"),
    ] {
        for request in [form(&admin.csrf), signing_in()] {
            Shown::to(request.header(name, value)).says(403, &["Another site sent this"]);
        }
    }
    admin
        .get(&format!("/console/new-cluster?name=forged&step=confirm&csrf={}", admin.csrf))
        .says(200, &[]);
    let by_cookie = admin.request("POST", "/v1/clusters").body(r#"{"name":"forged"}"#);
    assert_eq!(Shown::to(by_cookie).status, 401);
    assert_eq!(checkpoint(&service), before);
    assert_eq!(Shown::to(form(&admin.csrf).header("origin", &service.url)).status, 303);
    service.get("/v1/clusters/forged").expect(200);
}

#[test]
fn every_answer_forbids_framing_inline_code_and_caching() {
    let (service, admin) = admin_at_prod();
    let stranger = Visitor::stranger(&service);
    let answers = [
        stranger.get("/console"),
        stranger.get("/console/sign-in"),
        stranger.get("/console/link/none"),
        admin.get("/console"),
        admin.get("/console/clusters/none"),
        admin.post("/console/clusters/prod/add-nodes", &[("ttl", "1h")]),
    ];
    for answer in answers {
        let policy = answer.header("content-security-policy");
        assert!(
            policy.starts_with("default-src 'none'; ")
                && policy.ends_with("frame-ancestors 'none'")
        );
        assert!(!policy.contains("unsafe") && !policy.contains(['*', ':']), "{policy}");
        let others = ["cache-control", "referrer-policy", "x-content-type-options"]
            .map(|name| answer.header(name));
        assert_eq!(others, ["no-store", "same-origin", "nosniff"]);
    }
}

#[test]
fn a_secret_pasted_by_mistake_goes_to_no_page_address_or_log() {
    let (service, admin) = admin_at_prod();
    let private = fs::read_to_string(&Key::ed25519().private).unwrap();
    let inside = private.lines().nth(2).unwrap();
    for (path, field) in [
        ("search", "q"),
        ("clusters/prod/add-key", "public_key"),
        ("clusters/prod/add-key", "reason"),
        ("revoke", "public_key"),
        ("invite", "person"),
    ] {
        let fields = [("public_key", &*Key::numbered(1)), ("account", "core"), (field, &private)];
        let answer = admin.post(&format!("/console/{path}"), &fields).says(422, &["private key"]);
        assert!(!answer.html.contains(inside), "{path}");
    }
    let link = service.cli(&["console"]).ok();
    let join = service.join_token("prod", serde_json::json!({}));
    for secret in [&service.token, &invitation(&service, "ann"), &join, &link] {
        let answer =
            admin.post("/console/search", &[("q", secret)]).says(422, &["must stay secret"]);
        assert!(!answer.html.contains(secret.trim()));
    }
    assert!(!service.daemon.log().contains(inside));
}

#[test]
fn odd_addresses_and_forms_get_a_page_that_says_why() {
    let (_service, admin) = admin_at_prod();
    let long = "x".repeat(2000);
    let values = [
        "%00",
        "%FF",
        "-1",
        "9223372036854775807",
        "9223372036854775807_%27",
        "1_%00",
        "%E2%80%AE",
        "a%1Bb",
        &long,
    ];
    let places = "/clusters/{} /clusters/prod?after={} /clusters/prod?state={} /clusters/prod/access?account={} \
        /clusters/prod/access?after={} /clusters/prod/keys?show=unused&after={} /clusters/prod/logins?after={} \
        /clusters/prod/nodes/{} /clusters/prod/grants/{} /clusters/prod/join-tokens/{}/remove /keys/{} /people/{} \
        /groups/{} /bots/{} /done/{} /clusters/prod/map?by={} /new-group?draft={} /tokens/{}/remove \
        /people/{}/add-key /revocations/{} /revocations?after={} /audit?after={} /audit?about={} \
        /audit?since={} /search?q={} /revoke?public_key={} /invite?person={} /new-cluster?name={} ?after={} /{}";
    for (place, value) in
        places.split_whitespace().flat_map(|place| values.map(|value| (place, value)))
    {
        let answer = admin.get(&format!("/console{}", place.replace("{}", value)));
        assert!(
            [200, 404, 422].contains(&answer.status) && answer.html.contains("</html>"),
            "{place} {value}: {answer:?}"
        );
        assert!(!answer.html.contains(['\0', '\u{202e}', '\x1b']), "{place} {value}");
    }
    let huge = admin.post(
        "/console/clusters/prod/add-key",
        &[("public_key", "A".repeat(130_000).replacen('A', "/", 600))],
    );
    huge.says(413, &["send less"]);
    for field in ["person", "group"] {
        let grant =
            admin.post("/console/clusters/prod/add-grant", &[(field, "a\0b"), ("account", "core")]);
        grant.says(422, &["control character"]);
    }
}

#[test]
fn a_viewer_of_one_cluster_learns_nothing_of_another() {
    let (service, admin) = admin_at_prod();
    let key = Key::ed25519();
    service.post("/v1/clusters", serde_json::json!({ "name": "lab" })).expect(201);
    service.grant(&key, serde_json::json!({ "person": "hidden-person", "account": "hidden", "note": "hidden-note" }));
    let _node = keyvouch_tests::Node::enrolled(&service, "hidden-node");
    let revocation =
        serde_json::json!({ "public_key": Key::numbered(1), "reason": "hidden-reason" });
    service.post("/v1/clusters/prod/revocations", revocation).expect(201);
    let viewer = Visitor::with_token(&service, &token(&service, "viewer", Some("lab")).1);
    let fingerprint = encoded(&key.fingerprint());
    let paths = [
        "",
        "/audit",
        "/revocations",
        "/search?q=hid",
        "/people/hidden-person",
        &format!("/keys/{fingerprint}"),
    ];
    for path in paths.map(|path| format!("/console{path}")) {
        let reveals = |visitor: &Visitor| {
            let page = visitor.get(&path);
            page.status == 200 && ["prod", "hidden"].iter().any(|word| page.text().contains(word))
        };
        assert!(reveals(&admin) && !reveals(&viewer), "{path}");
    }
    let start = format!("/console/search?q={}", encoded(&key.fingerprint()[..16]));
    admin.get(&start).says(200, &[&key.fingerprint()]);
    viewer.get(&start).says(200, &["Nothing found"]);
}
