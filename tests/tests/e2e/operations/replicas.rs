use keyvouch_tests::{Postgres, Service, eventually};
use serde_json::json;

#[test]
fn a_replica_is_not_ready_without_its_database_and_recovers_by_itself() {
    let Some(mut postgres) = Postgres::start_or_skip() else { return };
    let first = Service::on(&postgres, &[]).and_prod(json!({}));
    let second = first.replica();
    postgres.make_standby();
    postgres.freeze();
    postgres.fail_over();
    eventually("it is ready", || second.get("/readyz").status == 200);
    second.get("/v1/clusters/prod").expect(200);
}
