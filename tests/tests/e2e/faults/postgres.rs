//! PostgreSQL that crashes or freezes, and replicas that die.

use keyvouch_tests::{Key, Node, Postgres, Service, eventually};
use rustix::process::Signal;
use serde_json::json;

use super::kills::{Ledger, assert_survives_kills};
use super::{KEYS, admits, grant, patient_node, receipt};

fn await_readiness(service: &Service, status: u16) {
    eventually(&format!("/readyz answers {status}"), || service.get("/readyz").status == status);
}

#[track_caller]
fn revoke_and_await(service: &Service, number: usize, nodes: usize) {
    let id = service.revoke(&Key::numbered(number));
    eventually("every agent confirms", || receipt(service, &id)["nodes_confirmed"] == nodes);
}

#[test]
fn a_killed_service_loses_no_acknowledged_write_on_postgres() {
    let Some(postgres) = Postgres::start_or_skip() else { return };
    assert_survives_kills(Service::on(&postgres, &[]).and_prod(json!({})));
}

#[test]
fn a_database_that_crashes_among_writers_loses_none_and_is_taken_up_again() {
    let Some(mut postgres) = Postgres::start_or_skip() else { return };
    let mut service = Service::on(&postgres, &[]).and_prod(json!({ "refresh_after": "0s" }));
    let (ledger, node) = (Ledger::default(), patient_node(&service, "web-1"));
    for _ in 0..2 {
        ledger.write_until(&mut service, |_| postgres.stop());
        await_readiness(&service, 503);
        node.helper(&["sync"]).fails_with("503");
        postgres.restart();
        await_readiness(&service, 200);
        ledger.check(&service, &node);
    }
}

#[test]
fn while_the_database_is_frozen_nothing_is_signed_or_left_hanging_and_nobody_is_locked_out() {
    let Some(mut postgres) = Postgres::start_or_skip() else { return };
    let service = Service::on(&postgres, &[]).and_prod(json!({ "refresh_after": "0s" }));
    service.grant_numbered(0..2);
    service.revoke(&Key::numbered(1));
    let (node, waiting) = (Node::enrolled(&service, "web-1"), patient_node(&service, "web-2"));
    let _agent = waiting.start("agent");

    postgres.freeze();
    std::thread::scope(|scope| {
        let write = scope.spawn(|| service.post(KEYS, grant(2)));
        await_readiness(&service, 503);
        service.get("/healthz").expect(200);
        node.helper(&["sync"]).fails_with("could not refresh");
        assert_eq!([0, 1].map(|number| admits(&node, number)), [true, false]);
        eventually("the write is given up", || write.is_finished());
        write.join().unwrap().refused(503, "try again");
    });

    postgres.thaw();
    await_readiness(&service, 200);
    service.post(KEYS, grant(2)).expect(201);
    revoke_and_await(&service, 0, 1);
    node.sync();
    assert_eq!([0, 2].map(|number| admits(&node, number)), [false, true]);
}

#[test]
fn agents_that_wait_on_a_killed_replica_move_to_another_and_back() {
    let Some(postgres) = Postgres::start_or_skip() else { return };
    let first = Service::on(&postgres, &[]).and_prod(json!({}));
    first.grant_numbered(0..5);
    let token = first.join_token("prod", json!({}));
    let mut replicas = [first.replica(), first];
    let nodes = ["web-1", "web-2", "web-3"].map(|name| {
        let node = Node::blank();
        node.enroll(&[&replicas[0].url, &replicas[1].url], &token, name).ok();
        node
    });
    // Only one replica is up at a time, so the test knows which one the agents poll.
    replicas[1].stop();
    let _agents = nodes.each_ref().map(|node| node.start("agent"));
    revoke_and_await(&replicas[0], 0, nodes.len());
    for (number, dying, living) in [(1, 0, 1), (2, 1, 0)] {
        replicas[living].restart();
        replicas[dying].daemon.end(Signal::KILL);
        revoke_and_await(&replicas[living], number, nodes.len());
    }
    replicas[0].stop();
    for node in &nodes {
        assert_eq!([1, 2, 3].map(|number| admits(node, number)), [false, false, true]);
    }
}
