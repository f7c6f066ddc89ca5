//! Enrolling by a join rule. `platforms/daemonset.rs` does it with a real API server's token.

use keyvouch_tests::{Key, Node, Ran, Service};
use serde_json::{Value, json};

use crate::support::issuer::Issuer;
use crate::support::team::{Typist, text};

#[apply(on_both_engines!)]
fn a_node_gets_the_name_in_its_token_and_the_labels_of_the_rule() {
    let service = Service::with_prod(json!({}));
    service.grant_numbered(0..1);
    let issuer = Issuer::added(&service, "k8s");
    let pin = service
        .types("join-rule add prod --issuer k8s --claim sub=helper --label role=worker")
        .ok();
    let enrol = |node: &Node, jwt: &str| -> Ran {
        std::fs::write(node.path("jwt"), format!("{jwt}\n")).unwrap();
        let [file, state] =
            [node.path("jwt"), node.state("")].map(|path| path.display().to_string());
        node.helper(&[
            "enroll",
            &service.url,
            "--pin",
            pin.trim(),
            "--jwt-file",
            &file,
            "--name",
            "db-1",
            "--state-dir",
            &state,
        ])
    };
    let pod_on = |node: Value| {
        issuer.token(&service, json!({ "sub": "helper", "kubernetes.io": { "node": node } }))
    };
    let (node, other, token) = (Node::blank(), Node::blank(), pod_on(json!({ "name": "node-a" })));
    for _ in 0..2 {
        assert!(enrol(&node, &token).ok().contains("Enrolled as node-a in cluster prod"));
    }
    assert!(node.admits(&Key::numbered(0)));
    assert_eq!(service.json("node show prod node-a")["labels"], json!({ "role": "worker" }));

    enrol(&other, &pod_on(json!({ "name": "node-a" }))).fails_with("node-a is taken");
    enrol(&other, &pod_on(Value::Null)).fails_with("bound to a pod");
    enrol(&other, &issuer.token(&service, json!({ "sub": "other" })))
        .fails_with("matches no join rule");
    service.does("node remove prod node-a");
    enrol(&other, &token).fails_with("works only once");

    service
        .types("join-rule add prod --issuer k8s --claim sub=helper --claim a=b")
        .fails_with("would match both");
    let rule = text(&service.json("join-rule list prod")["items"][0]["id"]);
    assert_eq!(
        service.get("/v1/audit?action=node.enroll").body["items"][0]["actor"],
        format!("join-rule:{rule}")
    );
    service.does(&format!("join-rule remove prod {rule}"));
    enrol(&other, &pod_on(json!({ "name": "node-b" }))).fails_with("matches no join rule");
}
