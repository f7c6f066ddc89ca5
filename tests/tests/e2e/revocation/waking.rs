//! A change wakes the nodes that it concerns, and no others.

use keyvouch_tests::{Key, Node, Service, eventually, user};
use serde_json::json;

use super::wait_as;
use crate::support::team::{Typist, column};

const NODES: [(&str, &str); 3] = [("web-1", "web"), ("web-2", "web"), ("db-1", "db")];

#[apply(on_both_engines!)]
fn a_change_is_due_on_the_nodes_that_it_concerns_and_the_others_decide_as_if_they_had_it() {
    let service = Service::with_prod(json!({}));
    let host_key = Key::ed25519();
    let nodes = NODES.map(|(name, role)| {
        let token = service.join_token("prod", json!({ "labels": { "role": role } }));
        let node = Node::blank();
        node.enroll(&[&service.url, "--host-key", host_key.file()], &token, name).ok();
        node.set("agent_only", true);
        node
    });
    let lines = |node: &Node| node.helper(&["keys", "--", &user()]).ok();
    let check = |change: &str, concerned: &[&str]| {
        let listed = service.get("/v1/clusters/prod/nodes").expect(200)["items"].take();
        for (index, (node, (name, _))) in nodes.iter().zip(NODES).enumerate() {
            let is_due = concerned.contains(&name);
            assert_eq!(listed[index]["current"], !is_due, "{change}: {name}");
            assert_eq!(column(&listed, "state")[index] == "lagging", is_due, "{change}: {name}");
            let is_woken =
                || wait_as(&service, node, json!({ "timeout_ms": 0 }))["changed"] == true;
            eventually("the wait agrees", || is_woken() == is_due);
            let before = lines(node);
            node.sync();
            assert!(is_due || lines(node) == before, "{change}: {name}");
        }
    };
    let grant = |number, nodes: &str| {
        let key = json!({ "account": user(), "public_key": Key::numbered(number), "nodes": nodes });
        service.post("/v1/clusters/prod/keys", key).expect(201)["id"].as_str().unwrap().to_owned()
    };
    let all = NODES.map(|(name, _)| name);

    let by_label = grant(1, "role=web");
    check("a grant by label", &["web-1", "web-2"]);
    let by_name = grant(2, "name=db-1");
    check("a grant by name", &["db-1"]);
    let ask = json!({ "nodes": ["web-2"], "account": user(), "public_key": Key::numbered(3) });
    service.post("/v1/short-grants", ask).expect(201);
    check("a short grant", &["web-2"]);
    for (change, concerned) in [
        (&*format!("key set prod {by_name} --nodes name=web-1"), &["web-1", "db-1"][..]),
        ("node label prod db-1 role=web", &["db-1"]),
        ("node label prod web-1 role=cache", &["web-1"]),
        (&format!("key remove prod {by_label}"), &["web-2", "db-1"]),
        ("cluster set prod --login-retention 30d", &[]),
        ("cluster set prod --max-offline 3d", &all),
    ] {
        service.does(change);
        check(change, concerned);
    }
    service.grant_numbered(4..5);
    check("a grant for all nodes", &all);
    let id = service.revoke(&Key::numbered(2));
    check("a ban", &all);
    service.does(&format!("revocation lift {id} --reason mistake"));
    check("a lift", &all);
}

#[test]
fn a_held_wait_ends_for_its_own_change_and_not_for_another_nodes() {
    let service = Service::with_prod(json!({}));
    let [one, other] = ["web-1", "web-2"].map(|name| Node::enrolled(&service, name));
    let grant = |number, name| {
        let nodes = format!("name={name}");
        let key = json!({ "account": "core", "public_key": Key::numbered(number), "nodes": nodes });
        service.post("/v1/clusters/prod/keys", key).expect(201);
    };
    std::thread::scope(|scope| {
        let [one, other] =
            [&one, &other].map(|node| scope.spawn(|| wait_as(&service, node, json!({}))));
        grant(1, "web-1");
        assert_eq!(one.join().unwrap(), json!({ "changed": true }));
        service.get("/v1/clusters/prod/nodes").expect(200);
        assert!(!other.is_finished());
        grant(2, "web-2");
        assert_eq!(other.join().unwrap(), json!({ "changed": true }));
    });
}
