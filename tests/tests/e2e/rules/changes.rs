//! The change runner: each change is one transaction, and a dry run makes the same checks.

use keyvouch_api::people::CreateGroup;
use keyvouch_api::roles::{CreateToken, NewToken};
use keyvouch_core::auth::Action;
use keyvouch_core::auth::Actor;
use keyvouch_core::change::{Change, DryRun};
use keyvouch_core::clusters::{ChangeCluster, CreateCluster};
use keyvouch_core::error::{Code, Result};
use keyvouch_core::grants::GrantAccess;
use keyvouch_core::service::Service;
use keyvouch_core::tokens::RemoveToken;
use keyvouch_core::write::Write;
use serde_json::json;

use super::{actor, request, with_service};

/// Makes the cluster `prod` and the group `ops`, and then grants access to the group of this name.
#[derive(Clone)]
struct SetUp(&'static str);

impl Change for SetUp {
    type Outcome = ();

    fn action(&self) -> Action<'_> {
        Action::SelfService
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        write.apply(CreateCluster(request(json!({ "name": "prod" })))).await?;
        write.apply(request::<CreateGroup>(json!({ "name": "ops" }))).await?;
        let grant = request(json!({ "group": self.0, "account": "core" }));
        write.apply(GrantAccess("prod", grant)).await.map(drop)
    }
}

async fn actions(service: &Service, admin: &Actor) -> Vec<String> {
    let records = service.audit(admin, Default::default()).await.unwrap().items;
    records.into_iter().map(|record| record.action).collect()
}

async fn clusters_and_groups(service: &Service, admin: &Actor) -> (usize, usize) {
    let clusters = service.clusters(admin, Default::default()).await.unwrap();
    let groups = service.groups(admin, Default::default()).await.unwrap();
    (clusters.items.len(), groups.items.len())
}

async fn token(service: &Service, admin: &Actor, role: &str) -> NewToken {
    let token: CreateToken = request(json!({ "name": "ci", "role": role }));
    service.run(admin, token).await.unwrap()
}

#[apply(on_both_engines!)]
fn three_changes_in_one_transaction_are_all_stored_or_none_is() {
    with_service(async |service, admin| {
        let before = actions(service, admin).await;
        let refusal = service.run(admin, SetUp("nobody")).await.unwrap_err();
        assert_eq!(refusal.code, Code::NotFound);
        service.run(admin, DryRun(SetUp("ops"))).await.unwrap();
        assert_eq!(clusters_and_groups(service, admin).await, (0, 0));
        assert_eq!(actions(service, admin).await, before);

        service.run(admin, SetUp("ops")).await.unwrap();
        assert_eq!(clusters_and_groups(service, admin).await, (1, 1));
        let grants = service.grants(admin, "prod", Default::default()).await.unwrap();
        assert_eq!(grants.items.len(), 1);
        let added = &actions(service, admin).await[before.len()..];
        assert_eq!(added, ["cluster.create", "group.create", "grant.add"]);
        assert_eq!(service.cluster(admin, "prod").await.unwrap().generation.counter, 1);
        assert!(service.verify_audit(admin, request(json!({}))).await.unwrap().broken.is_none());
    });
}

#[apply(on_both_engines!)]
fn each_change_within_another_is_authorized() {
    with_service(async |service, admin| {
        let operator = actor(service, &token(service, admin, "operator").await.token).await;
        assert_eq!(service.run(&operator, SetUp("ops")).await.unwrap_err().code, Code::Forbidden);
        assert_eq!(clusters_and_groups(service, admin).await, (0, 0));
    });
}

#[apply(on_both_engines!)]
fn rights_are_checked_again_in_the_transaction() {
    with_service(async |service, admin| {
        let made = token(service, admin, "admin").await;
        let second = actor(service, &made.token).await;
        service.run(admin, RemoveToken(made.details.id.as_str())).await.unwrap();
        assert!(second.may(Action::CreateCluster));
        let refusal = service.run(&second, SetUp("ops")).await.unwrap_err();
        assert_eq!(refusal.code, Code::Unauthenticated);
    });
}

#[apply(on_both_engines!)]
fn a_dry_run_makes_the_checks_that_come_last() {
    with_service(async |service, admin| {
        let own = service.whoami(admin).id.unwrap();
        let refusal = service.run(admin, DryRun(RemoveToken(own.as_str()))).await.unwrap_err();
        assert_eq!(refusal.code, Code::LastAdmin);
    });
}

#[apply(on_both_engines!)]
fn a_change_answers_with_the_generation_that_is_stored() {
    with_service(async |service, admin| {
        service.run(admin, SetUp("ops")).await.unwrap();
        // The second time, nothing changes.
        for _ in 0..2 {
            let change = ChangeCluster("prod", request(json!({ "max_offline": "2d" })));
            let answer = service.run(admin, change).await.unwrap();
            assert_eq!(answer.generation, service.cluster(admin, "prod").await.unwrap().generation);
            assert_eq!(answer.generation.counter, 2);
        }
    });
}
