//! How soon a suspension is enforced while a long write runs.

use std::time::{Duration, Instant};

use keyvouch_tests::{Key, Node, Postgres, Service, eventually, user};
use serde_json::json;

use crate::figure::Figure;
use crate::goal::Goal;
use crate::measure::{Samples, ms_since};
use crate::report::Report;

const IMPORTED: usize = 100_000;
const MEMBERS: usize = 5000;
const CLUSTERS: usize = 21;
/// The first of the numbered keys that belong to people.
const OF_PEOPLE: usize = 1_000_000;
/// When to suspend, as a percentage of the time that the write takes alone. The steps are small
/// near the end, so that one suspension hits the commit, which cannot be interrupted.
const POINTS: [u32; 16] = [10, 30, 50, 70, 80, 85, 88, 91, 94, 97, 100, 104, 108, 115, 130, 200];

pub fn on_sqlite(report: &mut Report) {
    run(report, "SQLite", &Service::on_sqlite(&[]).and_prod(json!({})));
}

pub fn on_postgres(report: &mut Report) {
    let postgres = Postgres::durable().expect("PostgreSQL is installed");
    run(report, "PostgreSQL", &Service::on(&postgres, &[]).and_prod(json!({})));
}

fn add_person(service: &Service, number: usize) -> String {
    let name = format!("p{number}");
    service.post("/v1/people", json!({ "name": name })).expect(201);
    let key = json!({ "public_key": Key::numbered(OF_PEOPLE + number) });
    service.post(&format!("/v1/people/{name}/keys"), key).expect(201);
    name
}

fn run(report: &mut Report, engine: &str, service: &Service) {
    let members = Vec::from_iter((0..MEMBERS).map(|number| add_person(service, number)));
    for group in ["all", "leavers"] {
        service.post("/v1/groups", json!({ "name": group })).expect(201);
    }
    let leavers = MEMBERS..MEMBERS + 3 * POINTS.len();
    let names = Vec::from_iter(leavers.clone().map(|number| add_person(service, number)));
    service.patch("/v1/groups/leavers", json!({ "add": names })).expect(200);
    service
        .post("/v1/clusters/prod/grants", json!({ "group": "leavers", "account": user() }))
        .expect(201);
    let others = (1..CLUSTERS).map(|number| format!("c{number}"));
    others
        .clone()
        .for_each(|name| drop(service.post("/v1/clusters", json!({ "name": name })).expect(201)));
    let grant_to_all = || {
        for cluster in others.clone().chain(["prod".into()]) {
            let grant = json!({ "group": "all", "account": "core" });
            service.post(&format!("/v1/clusters/{cluster}/grants"), grant).expect(201);
        }
    };
    grant_to_all();
    let node = Node::enrolled(service, "web-1");
    let _agent = node.start("agent");
    let mut scene = Scene { service, node: &node, leavers };
    let mut add = |what: &str, waits: Samples| {
        let figure = Figure::percentile(what, &waits, 100, "ms").under(engine);
        report.table("suspension");
        report.add(figure.decides(Goal::Suspension));
    };

    let join = || drop(service.patch("/v1/groups/all", json!({ "add": members })).expect(200));
    let remove = || drop(service.delete("/v1/groups/all").expect(204));
    let (joining, removing) = (timed(join), timed(remove));
    service.post("/v1/groups", json!({ "name": "all" })).expect(201);
    grant_to_all();
    let pause = Duration::from_secs(1);
    add(
        "5,000 people join a group with grants in 21 clusters",
        scene.interrupt(joining, pause, join),
    );
    let again = timed(join);
    add("That group is removed", scene.interrupt(removing, pause, remove));

    let import = |cluster: &str, first: usize| {
        let path = format!("/v1/clusters/{cluster}/import");
        let key = |number| json!({ "account": "ci", "public_key": Key::numbered(number) });
        let request = json!({ "keys": Vec::from_iter((first..first + IMPORTED).map(key)) });
        move || drop(service.post(&path, request.clone()).expect(201))
    };
    let importing = timed(import("c1", 0));
    add(
        "An import of 100,000 keys",
        scene.interrupt(importing, 5 * pause, import("prod", IMPORTED)),
    );

    report.table("suspension-alone");
    for (what, time) in [
        ("Joining the group", joining),
        ("Joining it again", again),
        ("Removing it", removing),
        ("The import", importing),
    ] {
        report.add(Figure::once(what, time.as_secs_f64(), "s").under(engine));
    }
}

fn timed(work: impl Fn()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

struct Scene<'a> {
    service: &'a Service,
    node: &'a Node,
    /// The people who are yet to be suspended.
    leavers: std::ops::Range<usize>,
}

impl Scene<'_> {
    /// Suspends someone at each of the [`POINTS`], until a suspension no longer interrupts the
    /// write. The write takes `whole` alone, and restarts `pause` after each interruption.
    fn interrupt(&mut self, whole: Duration, pause: Duration, write: impl Fn() + Sync) -> Samples {
        let Self { service, node, leavers } = self;
        let interruptions = || service.daemon.log().matches("gives way").count();
        let (mut waits, at_first) = (Samples::default(), interruptions());
        eventually("the node has the latest list", || {
            service.get("/v1/clusters/prod/nodes/web-1").body["current"] == true
        });
        std::thread::scope(|scope| {
            let write = scope.spawn(&write);
            for (point, number) in POINTS.into_iter().zip(leavers) {
                let key = Key::numbered(OF_PEOPLE + number);
                let due = Instant::now() + whole * point / 100;
                assert!(node.admits(&key));
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                if write.is_finished() {
                    break;
                }
                let (before, start) = (interruptions(), Instant::now());
                service.cli(&["person", "suspend", &format!("p{number}"), "--wait"]).ok();
                waits.add(ms_since(start));
                assert!(!node.admits(&key));
                if interruptions() == before {
                    break;
                }
                std::thread::sleep(pause.saturating_sub(start.elapsed()));
            }
        });
        assert!(interruptions() > at_first, "no suspension met the write");
        waits
    }
}
