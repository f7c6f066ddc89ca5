//! How `plan` grows with the people in its files, and what an apply of one change costs the writer.

use std::time::Instant;

use keyvouch_tests::{Key, Node, Service};
use serde_json::{Map, Value, json};

use crate::figure::Figure;
use crate::measure::{Samples, memory, ms_since};
use crate::report::Report;

const CLUSTERS: usize = 20;
const GROUP: usize = 50;

pub fn run(report: &mut Report) {
    let (small, _) = at_size(report, "1,000 people", 1000);
    let (large, service) = at_size(report, "10,000 people", 10_000);
    for ((what, small), (_, large)) in small.into_iter().zip(large) {
        report.add(
            Figure::once(what, large / small, "x").under("Ten times the people").at_most(15.0),
        );
    }
    report.table("config-writer");
    writer(report, &service, 10_000);
}

/// The people from `first` on, and with `extra` one more grant.
fn config(first: usize, people: usize, extra: bool) -> Value {
    let person = |number| (format!("p{number}"), json!({ "keys": [Key::numbered(number)] }));
    let group = |number: usize| {
        let members = (number * GROUP..(number + 1) * GROUP).filter(|person| *person >= first);
        (
            format!("g{number}"),
            json!({ "members": Vec::from_iter(members.map(|person| format!("p{person}"))) }),
        )
    };
    let cluster = |number: usize| {
        let groups = (0..people / GROUP).filter(|group| group % 10 == number % 10);
        let mut grants = Vec::from_iter(
            groups.map(|group| json!({ "group": format!("g{group}"), "account": "core" })),
        );
        grants.extend((extra && number == 0).then(|| json!({ "group": "g1", "account": "extra" })));
        (format!("c{number}"), json!({ "grants": grants }))
    };
    json!({
        "people": Map::from_iter((first..people).map(person)),
        "groups": Map::from_iter((0..people / GROUP).map(group)),
        "clusters": Map::from_iter((0..CLUSTERS).map(cluster)),
    })
}

/// Runs `keyvouch WORDS FILE`, and returns its seconds and its reply.
fn with_file(service: &Service, words: &[&str], config: &Value) -> (f64, Value) {
    let file = service.directory.path().join("access.yaml");
    std::fs::write(&file, format!("{config:#}")).unwrap();
    let start = Instant::now();
    let ran = service.cli(&[words, &[file.to_str().unwrap(), "-o", "json"]].concat());
    (ms_since(start) / 1000.0, ran.json())
}

fn at_size(
    report: &mut Report,
    column: &str,
    people: usize,
) -> (Vec<(&'static str, f64)>, Service) {
    let service = Service::on_sqlite(&[]);
    for name in (0..CLUSTERS).map(|number| format!("c{number}")) {
        service.post("/v1/clusters", json!({ "name": name })).expect(201);
        Node::blank().enroll(&[&service.url], &service.join_token(&name, json!({})), "web").ok();
    }
    let mut figures = Vec::new();
    for (what, words, first, gains, losses) in [
        ("The first plan", &["plan"][..], 0, 2 * people, 0),
        ("The first apply", &["apply", "--yes"], 0, 2 * people, 0),
        ("A plan with no change", &["plan"], 0, 0, 0),
        ("A plan in which one person leaves", &["plan"], 1, 0, 2),
    ] {
        let (seconds, plan) = with_file(&service, words, &config(first, people, false));
        assert_eq!(
            ["gains", "losses"].map(|side| plan[side].as_array().unwrap().len()),
            [gains, losses]
        );
        report.add(Figure::once(what, seconds, "s").under(column));
        figures.push((what, seconds));
    }
    report.add(
        Figure::once("Peak RSS of the service", memory(service.daemon.id(), "VmHWM"), "MiB")
            .under(column),
    );
    (figures, service)
}

fn writer(report: &mut Report, service: &Service, people: usize) {
    let held_ms = || {
        let metrics =
            service.http().get(format!("{}/metrics", service.url)).send().unwrap().text().unwrap();
        let line = metrics
            .lines()
            .find_map(|line| line.strip_prefix("keyvouch_write_lock_seconds_total "));
        line.unwrap().parse::<f64>().unwrap() * 1000.0
    };
    let [mut by_hand, mut applied] = [(); 2].map(|()| Samples::default());
    for _ in 0..10 {
        let start = held_ms();
        let grant = service
            .cli(&["grant", "add", "c0", "--group", "g1", "--account", "extra", "-o", "json"])
            .json();
        service.cli(&["grant", "remove", "c0", grant["id"].as_str().unwrap()]).ok();
        let between = held_ms();
        for extra in [true, false] {
            let (_, plan) = with_file(service, &["apply", "--yes"], &config(0, people, extra));
            assert_eq!(plan["changes"].as_array().unwrap().len(), 1);
        }
        by_hand.add((between - start) / 2.0);
        applied.add((held_ms() - between) / 2.0);
    }
    report.add(Figure::median("One change by hand", &by_hand, "ms"));
    report.add(Figure::median("The same by `apply`", &applied, "ms"));
    report.add(Figure::median("`apply` over by hand", &applied.over(&by_hand), "x").at_most(1.0));
}
