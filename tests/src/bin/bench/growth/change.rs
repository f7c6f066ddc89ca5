//! Changes that touch few keys, whose cost should not depend on the cluster's size.

use std::process::Stdio;
use std::time::{Duration, Instant};

use keyvouch_tests::{Answer, Key, Node, Relay, Service, user};
use serde_json::{Value, json};

use super::bulk::importing;
use crate::figure::Figure;
use crate::goal::Goal;
use crate::measure::{Samples, ms_since};
use crate::report::Report;

/// Key numbers from here up are in no import.
const SPARE: usize = 10_000_000;
const ROUNDS: usize = 7;
const PEOPLE: usize = 1000;

/// Times a write in milliseconds. The service replies once the write is durable.
fn write(service: &Service, path: &str, body: Value) -> (f64, Value) {
    let start = Instant::now();
    let reply = service.post(path, body).expect(201);
    (ms_since(start), reply)
}

fn add(service: &Service, number: usize) -> f64 {
    let key = json!({ "account": user(), "public_key": Key::numbered(number) });
    write(service, "/v1/clusters/prod/keys", key).0
}

pub fn one_key(report: &mut Report, service: &Service, keys: usize, column: &str) {
    let small = Service::with_prod(json!({}));
    small.grant_numbered(0..100);
    let (mut numbers, (mut few, mut many)) = (SPARE.., <(Samples, Samples)>::default());
    for _ in 0..ROUNDS {
        let turns = numbers.by_ref().take(15).map(|n| (add(&small, n), add(service, n)));
        let (in_small, in_large): (Vec<_>, Vec<_>) = turns.unzip();
        few.add(Samples::from_iter(in_small).median());
        many.add(Samples::from_iter(in_large).median());
    }

    let (relay, node) = (Relay::start(service), Node::blank());
    let token = relay.pinned_in(&service.join_token("prod", json!({})));
    node.enroll(&[&service.url], &token, "watched").ok();
    node.set("urls", vec![relay.url.clone()]);
    let moved = numbers.take(20).map(|number| {
        add(service, number);
        node.sync();
        let size = |(_, answer)| match answer {
            Answer::Json(_, body) => body.to_string().len(),
            _ => unreachable!("the relay only passes on"),
        };
        let bytes: usize = relay.take_record().into_iter().map(size).sum();
        assert!(node.admits(&Key::numbered(number)) && relay.take_record().is_empty());
        bytes as f64 / 1024.0
    });

    report.add(Figure::median("One key added", &many, "ms").under(column));
    let moved =
        Figure::percentile("One key added: sent to a node, at most", &moved.collect(), 100, "KiB");
    let ratio = Figure::median("One key added, over one among 100", &many.over(&few), "x");
    for (figure, goal) in [(ratio, Goal::ChangeWrite), (moved, Goal::ChangeBytes)] {
        report.add(if keys == 100_000 { figure.decides(goal) } else { figure }.under(column));
    }
}

/// Times granting an account to a large group, and adding a member. Each member has one key.
pub fn group(report: &mut Report, service: &Service, column: &str) {
    let people = Vec::from_iter((0..=PEOPLE).map(|number| format!("p{number}")));
    for (number, name) in (2 * SPARE..).zip(&people) {
        write(service, "/v1/people", json!({ "name": name }));
        let key = json!({ "public_key": Key::numbered(number) });
        write(service, &format!("/v1/people/{name}/keys"), key);
    }
    write(service, "/v1/groups", json!({ "name": "all" }));
    let members = |change| {
        let start = Instant::now();
        service.patch("/v1/groups/all", change).expect(200);
        ms_since(start)
    };
    members(json!({ "add": people[1..] }));
    let (mut grants, mut joins) = <(Samples, Samples)>::default();
    for _ in 0..ROUNDS {
        let grant = json!({ "group": "all", "account": "core" });
        let (ms, grant) = write(service, "/v1/clusters/prod/grants", grant);
        grants.add(ms);
        joins.add(members(json!({ "add": ["p0"] })));
        members(json!({ "remove": ["p0"] }));
        let id = grant["id"].as_str().unwrap();
        service.delete(&format!("/v1/clusters/prod/grants/{id}")).expect(204);
    }
    report.add(Figure::median("A grant to a group of 1,000", &grants, "ms").under(column));
    report.add(Figure::median("One more in that group", &joins, "ms").under(column));
}

/// Times one import alone, then interrupts a second with a revocation partway through, and again
/// each time it restarts.
pub fn revocation_in_import(report: &mut Report, service: &Service) {
    const PAUSE_OF_THE_IMPORT: Duration = Duration::from_secs(5);
    let begin = |numbers| {
        let mut import = importing(service, numbers);
        import.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    };
    let (mut first, start) = (begin(0..100_000), Instant::now());
    assert!(first.wait().unwrap().success());
    let (whole, mut second) = (start.elapsed(), begin(100_000..200_000));
    let interruptions = || service.daemon.log().matches("gives way").count();

    let mut waits = Samples::default();
    for (number, tenths) in (SPARE..).zip([4, 1, 3, 5, 7]) {
        std::thread::sleep(whole * tenths / 10);
        assert!(second.try_wait().unwrap().is_none(), "the import ended before the revocation");
        let before = interruptions();
        let start = Instant::now();
        service.revoke(&Key::numbered(number));
        waits.add(ms_since(start));
        std::thread::sleep(PAUSE_OF_THE_IMPORT);
        if interruptions() == before {
            break;
        }
    }
    assert!(second.wait().unwrap().success() && interruptions() > 0);
    let what = "A revocation during an import of 100,000 keys, at most";
    report.add(Figure::percentile(what, &waits, 100, "ms").at_most(1000.0));
}
