//! Expiry, tested with a clock that the test advances.

use std::net::Ipv4Addr;
use std::time::Duration;

use keyvouch_api::people::{CreateGroup, CreatePerson};
use keyvouch_api::roles::{AddRole, CreateToken};
use keyvouch_core::clusters::CreateCluster;
use keyvouch_core::error::Code;
use keyvouch_core::groups::ChangeGroup;
use keyvouch_core::keys::GrantKey;
use keyvouch_core::sign_ins::browsers::OpenConsole;
use keyvouch_tests::Key;
use serde_json::json;

use super::{request, with_service};

const MINUTE: Duration = Duration::from_secs(60);

#[apply(on_both_engines!)]
fn a_token_works_until_it_expires_and_cannot_write_after_that() {
    with_service(async |service, admin| {
        let token: CreateToken = request(json!({ "name": "ci", "role": "admin", "ttl": "1h" }));
        let token = service.run(admin, token).await.unwrap().token;
        let authenticate = async || service.authenticate(&token, Ipv4Addr::LOCALHOST.into()).await;
        service.clock().advance(59 * MINUTE);
        let actor = authenticate().await.unwrap();
        service.clock().advance(MINUTE);
        assert_eq!(authenticate().await.unwrap_err().code, Code::Unauthenticated);
        let change = CreateCluster(request(json!({ "name": "prod" })));
        assert_eq!(service.run(&actor, change).await.unwrap_err().code, Code::Unauthenticated);
    });
}

#[apply(on_both_engines!)]
fn a_console_link_works_for_a_minute() {
    with_service(async |service, admin| {
        for (wait, works) in [(Duration::ZERO, true), (MINUTE, false)] {
            let (link, _) = service.run(admin, OpenConsole::Link).await.unwrap();
            service.clock().advance(wait);
            let followed = service.follow_console_link(&link.0, Ipv4Addr::LOCALHOST.into()).await;
            assert_eq!(followed.is_ok(), works);
        }
    });
}

#[apply(on_both_engines!)]
fn an_expired_grant_gives_no_access_and_a_jump_of_the_clock_does_not_delete_it() {
    with_service(async |service, admin| {
        service.run(admin, CreateCluster(request(json!({ "name": "prod" })))).await.unwrap();
        let key = json!({ "public_key": Key::numbered(1), "account": "core", "ttl": "1h" });
        service.run(admin, GrantKey("prod", request(key))).await.unwrap();
        let access = async || {
            service.access(admin, request(json!({ "via": "key" }))).await.unwrap().items.len()
        };
        service.prune().await.unwrap();
        service.clock().advance(59 * MINUTE);
        assert_eq!(access().await, 1);
        service.clock().advance(MINUTE);
        assert_eq!(access().await, 0);

        service.clock().advance(365 * 24 * 60 * MINUTE);
        service.prune().await.unwrap();
        assert_eq!(service.keys(admin, "prod", Default::default()).await.unwrap().items.len(), 1);
    });
}

#[apply(on_both_engines!)]
fn an_expired_membership_counts_no_more_and_an_expired_role_stays_listed() {
    with_service(async |service, admin| {
        service.run(admin, request::<CreatePerson>(json!({ "name": "ann" }))).await.unwrap();
        service.run(admin, request::<CreateGroup>(json!({ "name": "sre" }))).await.unwrap();
        service
            .run(admin, ChangeGroup("sre", request(json!({ "add": ["ann"], "ttl": "30s" }))))
            .await
            .unwrap();
        service
            .run(
                admin,
                request::<AddRole>(json!({ "person": "ann", "role": "viewer", "ttl": "30s" })),
            )
            .await
            .unwrap();
        for members in [1, 0] {
            service.prune().await.unwrap();
            let roles = service.role_bindings(admin, Default::default()).await.unwrap().items;
            assert_eq!(
                [service.group(admin, "sre").await.unwrap().members, roles.len() as u64],
                [members, 1]
            );
            service.clock().advance(MINUTE);
        }
    });
}
