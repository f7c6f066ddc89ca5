//! Logins with the real `ssh` through a real sshd.

use keyvouch_tests::{Key, Node, Service, Sshd};
use serde_json::json;

#[test]
fn a_key_is_admitted_then_revoked_and_others_get_in_through_an_outage() {
    let mut service = Service::with_prod(json!({ "refresh_after": "0s" }));
    let node = Node::enrolled(&service, "web-1");
    let sshd = Sshd::start(&node);
    let (ann, bob) = (Key::ed25519(), Key::ed25519());
    assert!(!sshd.admits(&ann));

    service.grant(&ann, json!({}));
    service.grant(&bob, json!({}));
    assert!(sshd.admits(&ann));

    service.revoke(&ann.line());
    assert!(!sshd.admits(&ann));

    service.stop();
    assert!(sshd.admits(&bob));
    assert!(!sshd.admits(&ann));
}
