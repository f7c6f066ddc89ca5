//! Small jobs beside large data, each at one size and at ten times that. None should grow with it.

use std::time::Instant;

use keylist::{Digest, PublicKey};
use keyvouch_tests::{Key, Run, Service, user};
use serde_json::json;

use crate::access::grant_to_a_group;
use crate::figure::Figure;
use crate::measure::{Samples, memory, ms_since};
use crate::report::Report;

const RUNS: usize = 21;
/// How many times more a job may cost beside ten times the data.
const MOST_GROWTH: f64 = 1.5;

/// A row's name, its unit, and its samples at a scale of 1 or 10.
type Job = (&'static str, &'static str, fn(usize) -> Samples);

const JOBS: [Job; 5] = [
    ("A login by a key with 150 grants", "ms", login),
    ("Host keys for `ssh-config`, among 1,000 nodes", "ms", known_hosts),
    ("Adding a key beside 20,000 short grants", "ms", key_beside_short_grants),
    ("The reply to `access?limit=1`, with a group of 5,000", "KiB", first_way_in),
    ("The service's memory after 3,000 writes", "MiB", memory_after_writes),
];

pub fn run(report: &mut Report) {
    for (what, unit, job) in JOBS {
        let [small, large] = [1, 10].map(job);
        report.add(Figure::median(what, &small, unit).under("At that size"));
        report.add(Figure::median(what, &large, unit).under("At ten times that"));
        let growth = Figure::once(what, large.median() / small.median(), "x");
        report.add(growth.under("Growth").at_most(MOST_GROWTH));
    }
}

fn prod() -> Service {
    Service::on_sqlite(&[]).and_prod(json!({}))
}

fn timed(mut job: impl FnMut(usize)) -> Samples {
    let time = |run| {
        let start = Instant::now();
        job(run);
        ms_since(start)
    };
    (0..RUNS).map(time).collect()
}

fn credential(node: usize) -> String {
    format!("kvn_{}", Digest::of(node.to_string()))
}

/// Enrols the nodes `web-0` and so on, and returns their ids.
fn enrol(service: &Service, nodes: usize) -> Vec<String> {
    let token: keylist::join::JoinToken = service.join_token("prod", json!({})).parse().unwrap();
    let one = |node| {
        let body = json!({
            "name": format!("web-{node}"), "credential": Digest::of(credential(node)),
            "host_keys": [Key::numbered(node)],
        });
        let secret = Digest(token.secret).to_string();
        let reply = service.call_as(&secret, "POST", "/v1/node/enroll", Some(&body)).expect(200);
        reply["id"].as_str().unwrap().to_owned()
    };
    (0..nodes).map(one).collect()
}

fn login(scale: usize) -> Samples {
    let (service, key) = (prod(), Key::numbered(0));
    enrol(&service, 1);
    let grant = |number| json!({ "account": format!("a{number}"), "public_key": key });
    let grants = json!({ "keys": Vec::from_iter((0..150 * scale).map(grant)) });
    service.post("/v1/clusters/prod/import", grants).expect(201);
    let grant = service.get("/v1/clusters/prod/keys?limit=1").expect(200)["items"][0].take();
    timed(|run| {
        let event = json!({
            "id": format!("l{run}"), "account": grant["account"], "grant": grant["id"],
            "fingerprint": key.parse::<PublicKey>().unwrap().fingerprint(), "started_at": grant["created_at"],
        });
        let body = json!({ "events": [event] });
        service.call_as(&credential(0), "POST", "/v1/node/logins", Some(&body)).expect(204);
    })
}

fn known_hosts(scale: usize) -> Samples {
    let service = prod();
    let ids = enrol(&service, 1000 * scale);
    service.cli(&["ssh-config", "prod"]).ok();
    timed(|run| {
        let lines = service.command().args(["known-hosts", "prod", &ids[run]]).run().ok();
        assert!(lines.trim_end().ends_with(&Key::numbered(run)), "{lines}");
    })
}

fn key_beside_short_grants(scale: usize) -> Samples {
    const NODES: usize = 32;
    let service = prod();
    enrol(&service, NODES);
    let nodes = Vec::from_iter((0..NODES).map(|node| format!("web-{node}")));
    for number in 0..20_000 * scale / NODES {
        let key = Key::numbered(1000 + number);
        let ask =
            json!({ "cluster": "prod", "nodes": nodes, "account": "root", "public_key": key });
        service.post("/v1/short-grants", ask).expect(201);
    }
    timed(|run| {
        let key = json!({ "account": user(), "public_key": Key::numbered(run) });
        service.post("/v1/clusters/prod/keys", key).expect(201);
    })
}

fn first_way_in(scale: usize) -> Samples {
    let service = prod();
    grant_to_a_group(&service, "prod", 0..5000 * scale);
    let reply = service.get("/v1/access?limit=1&account=core").expect(200);
    assert_eq!(reply["items"].as_array().unwrap().len(), 1);
    Samples::from_iter([reply.to_string().len() as f64 / 1024.0])
}

fn memory_after_writes(scale: usize) -> Samples {
    let service = prod();
    for number in 0..3000 * scale {
        let key = json!({ "account": user(), "public_key": Key::numbered(number) });
        service.post("/v1/clusters/prod/keys", key).expect(201);
    }
    Samples::from_iter([memory(service.daemon.id(), "VmRSS")])
}
