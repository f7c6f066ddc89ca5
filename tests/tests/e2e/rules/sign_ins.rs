//! A sign-in needs no key.

use std::net::Ipv4Addr;
use std::time::Duration;

use keyvouch_api::people::CreatePerson;
use keyvouch_api::roles::AddRole;
use keyvouch_api::sign_ins::{SignInMethod, SignedIn};
use keyvouch_core::auth::{Action, Actor};
use keyvouch_core::change::Change;
use keyvouch_core::clusters::CreateCluster;
use keyvouch_core::db::dump::Chunk;
use keyvouch_core::error::{Code, Result};
use keyvouch_core::join_tokens::MakeJoinToken;
use keyvouch_core::people::keys::{AddPersonKey, RemovePersonKey};
use keyvouch_core::people::offboarding::{RemovePerson, SuspendPerson};
use keyvouch_core::service::Service;
use keyvouch_core::write::Write;
use keyvouch_tests::Key;
use serde_json::json;

use super::{actor, request, with_service, with_store};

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
        method: SignInMethod::Other,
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
        assert_eq!((stored.method, stored.fingerprint), (SignInMethod::Other, None));

        let works = async |token: &str| {
            service.authenticate(token, Ipv4Addr::LOCALHOST.into()).await.is_ok()
        };
        let with_key = SignedIn {
            fingerprint: Some(Key::ed25519().fingerprint().parse().unwrap()),
            ..stored.clone()
        };
        assert_eq!(service.run(admin, Start(with_key)).await.unwrap_err().code, Code::Forbidden);
        service.run(admin, SuspendPerson("ann", Default::default())).await.unwrap();
        assert_eq!(service.run(admin, Start(stored)).await.unwrap_err().code, Code::Forbidden);
        assert!(!works(&tokens[0]).await && works(&tokens[1]).await);
        service.run(admin, RemovePerson("bob", Default::default())).await.unwrap();
        assert!(!works(&tokens[1]).await && works(&tokens[2]).await);
        service.clock().advance(HOUR);
        assert!(!works(&tokens[2]).await);
    });
}

#[apply(on_both_engines!)]
fn its_short_grant_outlasts_other_changes_and_ends_with_its_key_or_its_person() {
    with_service(async |service, admin| {
        service.run(admin, CreateCluster(request(json!({ "name": "prod" })))).await.unwrap();
        let join = service.run(admin, MakeJoinToken("prod", request(json!({})))).await.unwrap();
        let secret = join.token.parse::<keylist::join::JoinToken>().unwrap().secret;
        let bearer = keylist::Digest(secret).to_string();
        let joiner = service.authenticate_joiner(&bearer, Ipv4Addr::LOCALHOST.into()).await;
        let credential = keylist::Digest::of("web");
        let node =
            json!({ "name": "web", "credential": credential, "host_keys": [Key::numbered(1)] });
        service.enroll(&joiner.unwrap(), request(node)).await.unwrap();

        let ann = actor(service, &sign_in(service, admin, "ann").await).await;
        let mut ask = json!({ "nodes": ["web"], "account": "core" });
        let refusal = service.ask(&ann, request(ask.clone())).await.unwrap_err();
        assert!(refusal.code == Code::Invalid && refusal.is_about("public_key"));
        ask["public_key"] = Key::numbered(2).into();
        service.ask(&ann, request(ask.clone())).await.unwrap();
        let own = request(json!({ "public_key": Key::numbered(3) }));
        let (own, _) = service.run(admin, AddPersonKey("ann", own)).await.unwrap();
        ask["public_key"] = Key::numbered(3).into();
        service.ask(&ann, request(ask)).await.unwrap();

        let access = async || {
            service.access(admin, request(json!({ "via": "short" }))).await.unwrap().items.len()
        };
        sign_in(service, admin, "bob").await;
        assert_eq!(access().await, 2);
        service
            .run(admin, RemovePersonKey("ann", &own.fingerprint.to_string(), false))
            .await
            .unwrap();
        assert_eq!(access().await, 1);
        service.run(admin, SuspendPerson("ann", Default::default())).await.unwrap();
        assert_eq!(access().await, 0);
    });
}

#[apply(on_both_engines!)]
fn sign_ins_from_before_methods_keep_their_keys_and_their_browsers() {
    let rows = json!({
        "people": { "name": "ann", "seq": 1, "created_at": 1, "created_by": "host" },
        "person_keys": { "fingerprint": "F", "seq": 2, "person": "ann", "public_key": "K", "created_at": 1, "created_by": "host" },
        "sign_ins": { "id": "s_1", "seq": 3, "secret": "a", "person": "ann", "fingerprint": "F", "expires_at": 9, "created_at": 1 },
        "console_sign_ins": { "secret": "b", "seq": 4, "is_link": 0, "sign_in": "s_1", "expires_at": 9 },
    });
    with_store(async |store, _| {
        let mut db = store.write().await.unwrap();
        db.migrate(Some(7)).await.unwrap();
        for table in ["people", "person_keys", "sign_ins", "console_sign_ins"] {
            let (columns, row): (Vec<_>, Vec<_>) = rows[table].as_object().unwrap().iter().unzip();
            db.load(7, request(json!({ "table": table, "columns": columns, "rows": [row] })))
                .await
                .unwrap();
        }
        db.commit().await.unwrap();

        let mut db = store.write().await.unwrap();
        db.migrate(Some(8)).await.unwrap();
        let mut tables = json!({});
        let keep = |chunk: &Chunk| {
            let chunk = json!(chunk);
            for (index, column) in chunk["columns"].as_array().unwrap().iter().enumerate() {
                tables[chunk["table"].as_str().unwrap()][column.as_str().unwrap()] =
                    chunk["rows"][0][index].clone();
            }
            Ok(())
        };
        db.dump(8, keep).await.unwrap();
        assert_eq!([&tables["sign_ins"]["by_key"], &tables["sign_ins"]["method"]], ["F", "key"]);
        assert_eq!(tables["console_sign_ins"]["sign_in"], "s_1");
    });
}
