//! A sign-in needs no key.

use std::net::Ipv4Addr;
use std::time::Duration;

use keyvouch_api::people::CreatePerson;
use keyvouch_api::roles::AddRole;
use keyvouch_api::sign_ins::{SignInMethod, SignedIn};
use keyvouch_core::auth::{Action, Actor};
use keyvouch_core::change::Change;
use keyvouch_core::clusters::CreateCluster;
use keyvouch_core::error::{Code, Result};
use keyvouch_core::join_tokens::MakeJoinToken;
use keyvouch_core::people::offboarding::{RemovePerson, SuspendPerson};
use keyvouch_core::service::Service;
use keyvouch_core::write::Write;
use keyvouch_tests::Key;
use serde_json::json;

use super::{actor, request, with_service};

const HOUR: Duration = Duration::from_secs(3600);

/// Stands in for a method that authenticates a person without a key.
#[derive(Clone)]
struct Start(SignedIn);

impl Change for Start {
    type Outcome = String;

    fn action(&self) -> Action<'_> {
        Action::ManagePeople
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<String> {
        Ok(write.start_sign_in(self.0, None).await?.token)
    }
}

/// Makes an operator who has no key, and signs them in for an hour. Returns the sign-in's token.
async fn sign_in(service: &Service, admin: &Actor, name: &str) -> String {
    service.run(admin, request::<CreatePerson>(json!({ "name": name }))).await.unwrap();
    let role: AddRole = request(json!({ "person": name, "role": "operator" }));
    service.run(admin, role).await.unwrap();
    let sign_in = SignedIn {
        id: format!("s_{name}").parse().unwrap(),
        person: name.parse().unwrap(),
        method: SignInMethod::Invitation,
        fingerprint: None,
        expires_at: service.now() + HOUR,
        created_at: service.now(),
    };
    service.run(admin, Start(sign_in)).await.unwrap()
}

#[apply(on_both_engines!)]
fn it_has_its_persons_roles_and_ends_by_suspension_removal_or_expiry() {
    with_service(async |service, admin| {
        let mut tokens = Vec::new();
        for name in ["ann", "bob", "cy"] {
            tokens.push(sign_in(service, admin, name).await);
        }
        let ann = actor(service, &tokens[0]).await;
        assert!(ann.may(Action::ManageNodes("prod")) && !ann.may(Action::ManagePeople));
        let stored = service.signed_in(&ann, "s_ann").await.unwrap();
        assert_eq!((stored.method, stored.fingerprint), (SignInMethod::Invitation, None));

        let works = async |token: &str| {
            service.authenticate(token, Ipv4Addr::LOCALHOST.into()).await.is_ok()
        };
        service.run(admin, SuspendPerson("ann", Default::default())).await.unwrap();
        assert!(!works(&tokens[0]).await && works(&tokens[1]).await);
        service.run(admin, RemovePerson("bob", Default::default())).await.unwrap();
        assert!(!works(&tokens[1]).await && works(&tokens[2]).await);
        service.clock().advance(HOUR);
        assert!(!works(&tokens[2]).await);
    });
}

#[apply(on_both_engines!)]
fn its_short_grant_outlasts_other_changes_and_ends_with_its_person() {
    with_service(async |service, admin| {
        service.run(admin, CreateCluster(request(json!({ "name": "prod" })))).await.unwrap();
        let join = service.run(admin, MakeJoinToken("prod", request(json!({})))).await.unwrap();
        let secret = join.token.parse::<keylist::join::JoinToken>().unwrap().secret;
        let bearer = keylist::Digest(secret).to_string();
        let joiner = service.authenticate_join_token(&bearer, Ipv4Addr::LOCALHOST.into()).await;
        let credential = keylist::Digest::of("web");
        let node =
            json!({ "name": "web", "credential": credential, "host_keys": [Key::numbered(1)] });
        service.enroll(&joiner.unwrap(), request(node)).await.unwrap();

        let ann = actor(service, &sign_in(service, admin, "ann").await).await;
        let mut ask = json!({ "nodes": ["web"], "account": "core" });
        let refusal = service.ask(&ann, request(ask.clone())).await.unwrap_err();
        assert!(refusal.code == Code::Invalid && refusal.is_about("public_key"));
        ask["public_key"] = Key::numbered(2).into();
        service.ask(&ann, request(ask)).await.unwrap();

        let access = async || service.access(admin, Default::default()).await.unwrap().items.len();
        sign_in(service, admin, "bob").await;
        assert_eq!(access().await, 1);
        service.run(admin, SuspendPerson("ann", Default::default())).await.unwrap();
        assert_eq!(access().await, 0);
    });
}
