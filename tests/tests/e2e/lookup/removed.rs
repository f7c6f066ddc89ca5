//! What a removed node is still told.

use std::fs;

use keyvouch_tests::{Key, Node, Service, user};
use serde_json::json;

use crate::support::scene::{KEYS, credential, files, grant_of, patient_node};

fn holds(node: &Node, text: &str) -> bool {
    let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
    files(&node.state("")).into_iter().any(|path| read(path).contains(text))
}

#[test]
fn it_learns_of_revocations_and_of_what_ends_its_break_glass_grants_and_nothing_else() {
    let service = Service::with_prod(json!({ "refresh_after": "0s" }));
    let grant = |number, terms| {
        let id = service.post(KEYS, grant_of(number, terms)).expect(201)["id"].clone();
        format!("{KEYS}/{}", id.as_str().unwrap())
    };
    let kept = [0, 1, 2].map(|number| grant(number, json!({ "break_glass": true })));
    let token = service.join_token("prod", json!({}));
    let [node, active] = ["old", "active"].map(|name| patient_node(&service.url, &token, name));
    service.delete("/v1/clusters/prod/nodes/old").expect(204);

    let secret = "command=\"backup --password hunter2\"";
    grant(3, json!({ "options": secret }));
    grant(4, json!({ "options": secret, "break_glass": true }));
    grant(0, json!({ "options": secret, "break_glass": true, "account": "other" }));
    service.delete(&kept[1]).expect(204);
    service.revoke(&Key::numbered(2));
    // Enough revocations to need pages of their own.
    let many = Vec::from_iter((10..400).map(|n| grant_of(n, json!({ "person": "bot" }))));
    service.post(&format!("{KEYS}/batch"), json!({ "keys": many })).expect(201);
    service.post("/v1/revocations", json!({ "person": "bot" })).expect(201);

    assert_eq!(
        [0, 1, 2, 3, 4].map(|n| node.admits(&Key::numbered(n))),
        [true, false, false, false, false]
    );
    assert!(node.look_up(&user(), &Key::numbered(399)).stderr.contains("the key is revoked"));
    for node in [&node, &active] {
        node.sync();
    }
    assert!(holds(&active, "hunter2") && !holds(&node, "hunter2"));
    assert_eq!(
        fs::read(node.state("revoked.krl")).unwrap(),
        fs::read(active.state("revoked.krl")).unwrap()
    );

    // Knowing a page's digest is not enough.
    let sync = json!({ "formats": [1], "nonce": "0".repeat(64), "root_version": 1 });
    let call = |node, route: &str, body| {
        service
            .call_as(&credential(node), "POST", &format!("/v1/node/{route}"), Some(&body))
            .expect(200)
    };
    let top: keylist::protocol::PageBytes =
        call(&active, "sync", sync)["pages"][0].as_str().unwrap().parse().unwrap();
    let grants = json!({ "digests": [keylist::list::children(&top.0)[0].1] });
    assert_ne!(call(&active, "pages", grants.clone())["pages"], json!([]));
    assert_eq!(call(&node, "pages", grants)["pages"], json!([]));
}
