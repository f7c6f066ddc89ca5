//! Whether a first sync through SCIM grows linearly, and how soon keys are revoked meanwhile.

use std::time::{Duration, Instant};

use keyvouch_tests::{Key, Node, Postgres, Service, user};
use serde_json::{Value, json};

use crate::figure::Figure;
use crate::measure::{Samples, ms_since};
use crate::report::Report;

const PEOPLE_PER_GROUP: usize = 50;
const CONNECTIONS: usize = 4;
const REVOCABLE: usize = 2000;

pub fn on_sqlite(report: &mut Report) {
    run(report, "SQLite", || Service::on_sqlite(&[]));
}

pub fn on_postgres(report: &mut Report) {
    let postgres = Postgres::durable().expect("PostgreSQL is installed");
    run(report, "PostgreSQL", || Service::on(&postgres, &[]));
}

fn run(report: &mut Report, engine: &str, start: impl Fn() -> Service) {
    let [(small, _), (large, waits)] = [2500, 10_000]
        .map(|people| measure(&start().and_prod(json!({ "end_connections": "never" })), people));
    report.table("scim");
    for figure in [
        Figure::once("2,500 people in 50 groups", small, "s"),
        Figure::once("10,000 people in 200 groups", large, "s"),
        Figure::once("Time for each person, 10,000 over 2,500", large / small / 4.0, "x")
            .at_most(1.25),
        Figure::median("A revocation meanwhile, median", &waits, "ms"),
        Figure::percentile("The slowest revocation", &waits, 100, "ms").at_most(1000.0),
    ] {
        report.add(figure.under(engine));
    }
}

/// The seconds that the sync takes, and the milliseconds of each revocation during it.
fn measure(service: &Service, people: usize) -> (f64, Samples) {
    service.grant_numbered(0..REVOCABLE);
    let node = Node::enrolled(service, "web-1");
    let _agent = node.start("agent");
    std::thread::scope(|scope| {
        let sync = scope.spawn(|| sync(service, people));
        let mut waits = Samples::default();
        for key in (0..REVOCABLE).map(Key::numbered).take_while(|_| !sync.is_finished()) {
            std::thread::sleep(Duration::from_millis(500));
            let fingerprint = key.parse::<keylist::PublicKey>().unwrap().fingerprint().to_string();
            assert!(node.admits(&key));
            let start = Instant::now();
            service.cli(&["revoke", &fingerprint, "--wait"]).ok();
            waits.add(ms_since(start));
            assert!(!node.admits(&key));
        }
        (sync.join().unwrap(), waits)
    })
}

/// As Entra does it: it looks each user up and makes them, and adds members one request at a time.
fn sync(service: &Service, people: usize) -> f64 {
    let token = service
        .post("/v1/tokens", json!({ "name": "scim", "role": "provisioner" }))
        .expect(201)["token"]
        .take();
    let call = |method, path: &str, body: Option<Value>, status| {
        service
            .call_as(token.as_str().unwrap(), method, &format!("/scim/v2/{path}"), body.as_ref())
            .expect(status)
    };
    let start = Instant::now();
    let add_group = |number| {
        let id = call("POST", "Groups", Some(json!({ "displayName": format!("g{number}") })), 201)
            ["id"]
            .take();
        service
            .post(
                "/v1/clusters/prod/grants",
                json!({ "group": format!("g{number}"), "account": user() }),
            )
            .expect(201);
        format!("Groups/{}", id.as_str().unwrap())
    };
    let groups = Vec::from_iter((0..people / PEOPLE_PER_GROUP).map(add_group));
    let add_person = |number: usize| {
        let name = format!("p{number}@example.com");
        call("GET", &format!("Users?filter=userName+eq+%22{name}%22"), None, 200);
        let user = json!({ "userName": name, "externalId": format!("e{number}"), "emails": [{ "type": "work", "value": name }] });
        let id = call("POST", "Users", Some(user), 201)["id"].take();
        let join = json!({ "Operations": [{ "op": "Add", "path": "members", "value": [{ "value": id }] }] });
        // The first group holds everybody.
        for group in [&groups[0], &groups[number % groups.len()]] {
            call("PATCH", group, Some(join.clone()), 204);
        }
    };
    std::thread::scope(|scope| {
        for first in 0..CONNECTIONS {
            scope.spawn(move || (first..people).step_by(CONNECTIONS).for_each(add_person));
        }
    });
    let seconds = start.elapsed().as_secs_f64();
    assert_eq!(service.get("/v1/groups/g0").expect(200)["members"], people);
    seconds
}
