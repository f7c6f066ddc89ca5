//! The REST API, with valid requests.

use keyvouch_tests::{Key, Node, Service};
use serde_json::{Value, json};

use crate::support::scene::{KEYS, grant_of};

fn count(service: &Service, path: &str) -> usize {
    service.get(path).expect(200)["items"].as_array().unwrap().len()
}

#[apply(on_both_engines!)]
fn the_same_grant_again_is_the_same_grant_whatever_its_comment() {
    let (service, key) = (Service::with_prod(json!({})), Key::ed25519());
    let add = |line| service.post(KEYS, json!({ "account": "core", "public_key": line }));
    let first = add(key.line() + " ann@laptop").expect(201);
    assert_eq!(first["fingerprint"], key.fingerprint());
    let again = add(key.line() + " another comment\n").expect(200);
    assert_eq!((&again["id"], &again["warnings"]), (&first["id"], &json!([])));

    assert_ne!(add(Key::numbered(0) + " ann@laptop").expect(201)["id"], first["id"]);
    let listed = &service.get(KEYS).expect(200)["items"][0];
    for absent in ["options", "nodes", "expires_at", "person"] {
        assert_eq!(listed.get(absent), Some(&Value::Null));
    }
}

#[test]
fn a_grant_that_is_shadowed_or_cancels_a_restriction_gets_a_warning() {
    let service = Service::with_prod(json!({}));
    for (number, (older, warning)) in (0..).zip([
        (json!({ "options": "restrict" }), "shadows this one"),
        (json!({ "options": "from=\"10.0.0.0/8\"" }), "is wider than the older grant"),
        (json!({ "nodes": "role=web" }), "is wider than the older grant"),
        (json!({ "ttl": "1h" }), "is wider than the older grant"),
    ]) {
        let older = service.post(KEYS, grant_of(number, older)).expect(201);
        let warnings =
            service.post(KEYS, grant_of(number, json!({}))).expect(201)["warnings"].to_string();
        assert!(
            warnings.contains(warning) && warnings.contains(older["id"].as_str().unwrap()),
            "{warnings}"
        );
    }
}

#[test]
fn a_batch_is_stored_whole_or_not_at_all() {
    let service = Service::with_prod(json!({}));
    service.revoke(&Key::numbered(9));
    let batch = |last| {
        let keys = [grant_of(0, json!({})), grant_of(0, json!({})), grant_of(1, json!({})), last];
        service.post(&format!("{KEYS}/batch"), json!({ "keys": keys }))
    };
    batch(grant_of(2, json!({ "options": "no-such" }))).refused(422, "keys[3].options");
    batch(grant_of(2, json!({ "account": "a b" }))).refused(422, "keys[3].account");
    batch(grant_of(9, json!({}))).refused(409, "keys[3].public_key");
    assert_eq!(count(&service, KEYS), 0);
    assert_eq!(batch(grant_of(2, json!({}))).expect(201)["created"], 3);
    assert_eq!(count(&service, KEYS), 3);
}

#[test]
fn paging_yields_each_item_once_although_items_are_removed_meanwhile() {
    let service = Service::with_prod(json!({}));
    service.grant_numbered(0..7);
    let (mut query, mut seen) = (Some(String::new()), Vec::new());
    while let Some(after) = query {
        let page = service.get(&format!("{KEYS}?limit=3{after}")).expect(200);
        for item in page["items"].as_array().unwrap() {
            seen.push(item["public_key"].as_str().unwrap().to_owned());
            service.delete(&format!("{KEYS}/{}", item["id"].as_str().unwrap())).expect(204);
        }
        query = page["next"].as_str().map(|next| format!("&after={next}"));
    }
    assert_eq!(seen, Vec::from_iter((0..7).map(Key::numbered)));
}

#[apply(on_both_engines!)]
fn a_revoked_key_cannot_be_added_in_any_cluster_until_the_revocation_is_lifted() {
    let service = Service::with_prod(json!({}));
    service.grant_numbered(0..1);
    let id = service.revoke(&Key::numbered(0));
    service.post("/v1/clusters", json!({ "name": "later" })).expect(201);
    for path in [KEYS, "/v1/clusters/later/keys"] {
        service.post(path, grant_of(0, json!({}))).refused(409, "is revoked");
    }
    service
        .post(&format!("/v1/revocations/{id}/lift"), json!({ "reason": "a mistake" }))
        .expect(200);
    assert_eq!(count(&service, KEYS), 0);
    service.post(KEYS, grant_of(0, json!({}))).expect(201);
}

#[apply(on_both_engines!)]
fn revoking_a_ca_or_the_last_break_glass_key_takes_force() {
    let service = Service::with_prod(json!({}));
    service.post(KEYS, grant_of(0, json!({ "options": "cert-authority" }))).expect(201);
    for number in [1, 2] {
        service.post(KEYS, grant_of(number, json!({ "break_glass": true }))).expect(201);
    }
    let revoke = |number, force| {
        service
            .post("/v1/revocations", json!({ "public_key": Key::numbered(number), "force": force }))
    };
    revoke(0, false).refused(409, "is a CA");
    revoke(1, false).expect(201);
    revoke(2, false).refused(409, "the last break-glass key");
    assert_eq!(count(&service, KEYS), 2);
    for (number, matched) in [(0, 1), (2, 1), (3, 0)] {
        assert_eq!(revoke(number, true).expect(201)["grants_matched"], matched);
    }
}

#[test]
fn wrong_tokens_are_slowed_down_and_never_block_a_valid_one() {
    let service = Service::with_prod(json!({}));
    let node = Node::enrolled(&service, "web-1");
    service.call_as("wrong", "GET", KEYS, None).refused(401, "KEYVOUCH_TOKEN");
    assert!((0..200).any(|_| service.call_as("wrong", "GET", KEYS, None).status == 429));
    service.get(KEYS).expect(200);
    node.sync();
    Node::enrolled(&service, "web-2");
}

#[test]
fn every_route_of_the_openapi_document_is_served_and_demands_a_token_unless_it_says_otherwise() {
    let service = Service::with_prod(json!({}));
    let document = service.call_as("", "GET", "/openapi.json", None).expect(200);
    let mut open = Vec::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let (method, filled) = (method.to_uppercase(), path.replace(['{', '}'], ""));
            let keyvouch_tests::Reply { status, body } =
                service.call_as("", &method, &filled, None);
            if operation["security"] == json!([{}]) {
                let is_routed = status != 405 && !body.to_string().contains("no such route");
                assert!(is_routed, "{method} {path}");
                open.push(path.as_str());
            } else {
                assert_eq!(status, 401, "{method} {path}");
            }
        }
    }
    assert!(open.contains(&"/healthz") && open.contains(&"/readyz"));
    assert!(document["paths"]["/v1/clusters/{cluster}/keys"]["post"].is_object());
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer} is not defined");
    }
}

#[test]
fn an_error_has_a_code_a_field_and_a_hint() {
    let service = Service::with_prod(json!({}));
    let parts = |problem: Value| json!([problem["code"], problem["field"], problem["hint"]]);
    let taken = service.post("/v1/clusters", json!({ "name": "prod" })).expect(409);
    assert_eq!(parts(taken), json!(["exists", "name", "change it with `keyvouch cluster set`"]));
    let missing = service.get("/v1/clusters/none").expect(404);
    assert_eq!(parts(missing), json!(["not_found", null, "see `keyvouch cluster list`"]));

    let key =
        |number, ttl| json!({ "account": "core", "public_key": Key::numbered(number), "ttl": ttl });
    let batch = json!({ "keys": [key(0, "1h"), key(1, "0s")] });
    let refused = service.post("/v1/clusters/prod/import", batch).expect(422);
    let item = &refused["errors"][0];
    assert_eq!(json!([item["index"], item["code"], item["field"]]), json!([1, "invalid", "ttl"]));
    assert_eq!(parts(refused), json!(["invalid", "keys[1].ttl", null]));

    service.post(KEYS, key(2, "1h")).expect(201);
    let in_use = service.delete("/v1/clusters/prod").expect(409);
    assert_eq!(json!([in_use["code"], in_use["field"]]), json!(["needs_force", "force"]));
}

#[test]
fn health_counts_nodes_and_grants_and_names_what_needs_attention() {
    let service = Service::with_prod(json!({}));
    service.grant_numbered(0..2);
    let _node = Node::enrolled(&service, "web-1");
    let health = || service.get("/v1/clusters/prod/health").expect(200);
    let nodes = |current, lagging| json!({ "current": current, "lagging": lagging, "silent": 0, "expired": 0 });
    assert_eq!((&health()["nodes"], &health()["key_grants"]), (&nodes(1, 0), &json!(2)));
    assert_eq!(health()["concerns"], json!([{ "kind": "no_break_glass", "nodes": 1 }]));

    let key = json!({ "public_key": Key::numbered(0) });
    let id = service.post("/v1/revocations", key).expect(201)["id"].clone();
    assert_eq!(health()["nodes"], nodes(0, 1));
    assert_eq!(health()["concerns"][0], json!({ "kind": "unconfirmed", "oldest": id, "count": 1 }));
}

#[test]
fn search_finds_only_what_the_caller_may_view() {
    let service = Service::with_prod(json!({}));
    let _node = Node::enrolled(&service, "web-1");
    service.post("/v1/clusters", json!({ "name": "web" })).expect(201);
    let found = service.get("/v1/search?q=WEB").expect(200);
    assert_eq!(found["clusters"], json!(["web"]));
    assert_eq!(found["nodes"], json!([{ "cluster": "prod", "name": "web-1" }]));

    let viewer = json!({ "name": "viewer", "role": "viewer", "cluster": "web" });
    let token = service.post("/v1/tokens", viewer).expect(201);
    let found = service.call_as(token["token"].as_str().unwrap(), "GET", "/v1/search?q=web", None);
    let found = found.expect(200);
    assert_eq!((&found["clusters"], &found["nodes"]), (&json!(["web"]), &json!([])));
    assert_eq!(service.get("/v1/search").expect(422)["field"], "q");
}
