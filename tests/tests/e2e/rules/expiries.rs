//! What happens to requests, receipts and old events as time passes.

use std::net::Ipv4Addr;
use std::time::Duration;

use keyvouch_api::approvals::{CreateRequest, RequestState};
use keyvouch_api::events::EventFilter;
use keyvouch_api::revocations::Revoke;
use keyvouch_core::auth::Actor;
use keyvouch_core::clusters::CreateCluster;
use keyvouch_core::join_tokens::MakeJoinToken;
use keyvouch_core::revocations::RevokeIn;
use keyvouch_core::service::Service;
use keyvouch_tests::Key;
use serde_json::json;

use super::{request, with_service};

const MINUTE: Duration = Duration::from_secs(60);

async fn types(service: &Service, admin: &Actor, wanted: &str) -> Vec<String> {
    let filter = EventFilter { types: Some(wanted.into()), ..EventFilter::default() };
    service.events(admin, filter).await.unwrap().items.into_iter().map(|event| event.kind).collect()
}

#[test]
fn a_pending_request_expires() {
    with_service(async |service, admin| {
        service
            .run(admin, CreateCluster(request(json!({ "name": "prod", "require_approval": true }))))
            .await
            .unwrap();
        let ask: CreateRequest =
            request(json!({ "cluster": "prod", "account": "root", "reason": "r" }));
        let id = service.run(admin, ask).await.unwrap().0.id;
        for (minutes, state) in [(59, RequestState::Pending), (1, RequestState::Expired)] {
            service.clock().advance(minutes * MINUTE);
            assert_eq!(service.request(admin, id.as_str()).await.unwrap().state, state);
        }
        service.end_overdue_requests().await.unwrap();
        assert_eq!(types(service, admin, "request").await, ["request.create", "request.end"]);
    });
}

#[apply(on_both_engines!)]
fn a_receipt_that_a_node_does_not_confirm_stalls() {
    with_service(async |service, admin| {
        service.run(admin, CreateCluster(request(json!({ "name": "prod" })))).await.unwrap();
        let token =
            service.run(admin, MakeJoinToken("prod", request(json!({})))).await.unwrap().token;
        let secret =
            keylist::Digest(token.parse::<keylist::join::JoinToken>().unwrap().secret).to_string();
        let joiner =
            service.authenticate_joiner(&secret, Ipv4Addr::LOCALHOST.into()).await.unwrap();
        let credential = keylist::Digest::of("a node");
        service
            .enroll(&joiner, request(json!({ "name": "web-1", "credential": credential })))
            .await
            .unwrap();
        let node = service.authenticate_node("a node").await.unwrap();
        service
            .sync_as_json(
                &node,
                request(json!({ "formats": [1], "nonce": credential, "root_version": 1 })),
            )
            .await
            .unwrap();
        let revoke: Revoke = request(json!({ "public_key": Key::numbered(1) }));
        service.run(admin, RevokeIn(None, revoke)).await.unwrap();
        service.clock().advance(MINUTE);
        while types(service, admin, "receipt").await.is_empty() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        assert_eq!(types(service, admin, "receipt").await, ["receipt.stall"]);
    });
}
