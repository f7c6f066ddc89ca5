//! Enrolling in a cluster, and enrolling again.

use std::fs;

use keylist::join::JoinToken;
use keyvouch_tests::{Answer, Key, Node, Ran, Relay, Run, Service, eventually};
use serde_json::{Value, json};

use crate::support::scene::{Scene, credential, files, patient_node};

fn start(terms: Value) -> (Service, String) {
    let service = Service::with_prod(json!({ "refresh_after": "0s" }));
    service.grant_numbered(0..1);
    let token = service.join_token("prod", terms);
    (service, token)
}

fn try_enroll(service: &Service, token: &str, name: &str) -> Ran {
    Node::blank().enroll(&[&service.url], token, name)
}

/// One field of each active node.
fn nodes(service: &Service, field: &str) -> Vec<Value> {
    let listed = service.get("/v1/clusters/prod/nodes").expect(200);
    listed["items"].as_array().unwrap().iter().map(|node| node[field].clone()).collect()
}

#[test]
fn enrolling_again_changes_nothing_even_with_a_token_that_is_used_up() {
    let (service, token) = start(json!({ "uses": 1, "labels": { "role": "web" } }));
    let node = patient_node(&service.url, &token, "web-1");
    let (ids, identity) = (nodes(&service, "id"), fs::read(node.state("identity")).unwrap());
    let config = fs::read(node.config()).unwrap();

    node.enroll(&[&service.url], &token, "web-1").ok();
    assert_eq!(nodes(&service, "id"), ids);
    assert_eq!(nodes(&service, "labels"), [json!({ "role": "web" })]);
    assert_eq!(fs::read(node.state("identity")).unwrap(), identity);
    assert_eq!(fs::read(node.config()).unwrap(), config);
    try_enroll(&service, &token, "web-2").fails_with("used up; make a new one");
}

#[test]
fn after_a_lost_reply_the_same_command_completes_the_same_enrolment() {
    let (service, token) = start(json!({ "uses": 1 }));
    let (relay, node) = (Relay::start(&service), Node::blank());
    relay.on("enroll", |call| {
        call.pass_on();
        Answer::Raw(Vec::new())
    });
    node.enroll(&[&relay.url], &relay.pinned_in(&token), "web-1").fails_with("could not enrol");
    let ids = nodes(&service, "id");
    assert_eq!(ids.len(), 1);

    node.enroll(&[&service.url], &token, "web-1").ok();
    assert_eq!(nodes(&service, "id"), ids);
    assert!(node.admits(&Key::numbered(0)));
}

#[apply(on_both_engines!)]
fn a_taken_name_is_refused_unless_the_token_replaces_that_node() {
    let (service, token) = start(json!({ "labels": { "role": "web" } }));
    let (old, new) = (patient_node(&service.url, &token, "web-1"), Node::blank());
    new.enroll(&[&service.url], &token, "web-1").fails_with("--replace web-1");
    assert!(old.admits(&Key::numbered(0)));

    let token = service.join_token("prod", json!({ "replace": "web-1" }));
    new.enroll(&[&service.url], &token, "web-1").ok();
    assert_eq!(nodes(&service, "labels"), [json!({ "role": "web" })]);
    assert!(new.admits(&Key::numbered(0)));
    assert!(!old.admits(&Key::numbered(0)));
    old.enroll(&[&service.url], &token, "web-1").fails_with("used up");
}

#[test]
fn an_ephemeral_token_gives_a_taken_name_or_localhost_a_suffix() {
    let (service, token) = start(json!({ "ephemeral": true }));
    for name in ["web", "web", "localhost"] {
        try_enroll(&service, &token, name).ok();
    }
    let names = nodes(&service, "name");
    let stems = names.iter().map(|name| name.as_str().unwrap().split_inclusive('-').next());
    assert_eq!(Vec::from_iter(stems.flatten()), ["web", "web-", "localhost-"]);
}

#[test]
fn an_expired_withdrawn_or_cut_token_enrols_nobody() {
    let (service, token) = start(json!({}));
    let tokens = "/v1/clusters/prod/join-tokens";
    try_enroll(&service, &token[..token.len() - 4], "web-1").fails_with("not a whole join token");

    let id = service.get(tokens).expect(200)["items"][0]["id"].as_str().unwrap().to_owned();
    service.delete(&format!("{tokens}/{id}")).expect(204);
    try_enroll(&service, &token, "web-1").fails_with("unknown or was removed");

    let brief = service.post(tokens, json!({ "ttl": "1s" })).expect(201);
    let expiry: keylist::Time = brief["expires_at"].as_str().unwrap().parse().unwrap();
    eventually("the token expires", || expiry < std::time::SystemTime::now().into());
    try_enroll(&service, brief["token"].as_str().unwrap(), "web-1").fails_with("expired at");
    assert!(nodes(&service, "id").is_empty());
}

#[test]
fn a_server_that_the_token_does_not_pin_is_sent_no_secret() {
    let (service, token) = start(json!({}));
    let (stranger, node) = (Relay::start(&service), Node::blank());
    node.enroll(&[&stranger.url], &token, "web-1").fails_with("not from the pinned authority");
    let record = stranger.take_record();
    assert!(!record.is_empty());
    assert!(record.iter().all(|(call, _)| call.bearer.is_none() && call.body.is_null()));
    assert!(!node.config().exists());
}

#[test]
fn a_removed_node_enrols_again_as_a_new_one() {
    let (service, token) = start(json!({}));
    let node = patient_node(&service.url, &token, "web-1");
    let ids = nodes(&service, "id");
    service.delete("/v1/clusters/prod/nodes/web-1").expect(204);
    assert!(!node.admits(&Key::numbered(0)));

    node.enroll(&[&service.url], &token, "web-1").ok();
    assert_ne!(nodes(&service, "id"), ids);
    assert!(node.admits(&Key::numbered(0)));
}

#[test]
fn moving_to_another_cluster_or_service_takes_force_and_leaves_the_old_keys_behind() {
    let (service, token) = start(json!({}));
    service.post("/v1/clusters", json!({ "name": "test" })).expect(201);
    let other = Service::with_prod(json!({}));
    for (to, cluster) in [(&service, "test"), (&other, "prod")] {
        let node = patient_node(&service.url, &token, &format!("to-{cluster}"));
        let token = to.join_token(cluster, json!({}));
        node.enroll(&[&to.url], &token, "moved").fails_with("--force");
        assert!(node.admits(&Key::numbered(0)));

        node.enroll(&[&to.url, "--force"], &token, "moved").ok();
        assert!(!node.admits(&Key::numbered(0)));
    }
}

#[test]
fn a_token_can_stay_off_the_command_line_and_no_secret_is_kept_in_the_clear() {
    let (mut service, token) = start(json!({}));
    let node = Node::blank();
    let mut enroll = node.command();
    enroll.args(["enroll", &service.url, "--name", "web-1", "--token-file", "-", "--state-dir"]);
    enroll.arg(node.state("")).run_with(format!("{token}\n").as_bytes()).ok();
    service.stop();

    let secret = keylist::Digest(token.parse::<JoinToken>().unwrap().secret).to_string();
    let kept = credential(&node);
    for path in files(service.directory.path()) {
        let text = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
        assert!([&token, &secret, &kept].iter().all(|secret| !text.contains(*secret)), "{path:?}");
        assert_eq!(text.contains(&service.token), path.ends_with("admin.token"), "{path:?}");
    }
}

#[test]
fn each_credential_opens_its_own_routes_only() {
    let Scene { service, node, .. } = Scene::always_asking();
    let token: JoinToken = service.join_token("prod", json!({})).parse().unwrap();
    let (nodes, joiners) = (credential(&node), keylist::Digest(token.secret).to_string());
    for (bearer, path) in [
        (&nodes, "/v1/clusters/prod/keys"),
        (&nodes, "/v1/node/enroll"),
        (&joiners, "/v1/clusters/prod/keys"),
        (&joiners, "/v1/node/sync"),
        (&service.token, "/v1/node/sync"),
    ] {
        service.call_as(bearer, "POST", path, Some(&json!({}))).expect(401);
    }
}

#[test]
fn a_node_cannot_read_another_clusters_pages() {
    let scene = Scene::always_asking();
    scene.node.sync();
    let request = json!({ "digests": [scene.relay.take_record()[0].0.body["have"]] });
    scene.service.post("/v1/clusters", json!({ "name": "test" })).expect(201);
    let outsider =
        patient_node(&scene.service.url, &scene.service.join_token("test", json!({})), "t");
    for (node, pages) in [(&scene.node, 1), (&outsider, 0)] {
        let bearer = credential(node);
        let reply = scene.service.call_as(&bearer, "POST", "/v1/node/pages", Some(&request));
        assert_eq!(reply.expect(200)["pages"].as_array().unwrap().len(), pages);
    }
}
