//! Whether `access` takes time in proportion to its answer.

use std::ops::Range;
use std::time::Instant;

use keyvouch_tests::console::encoded;
use keyvouch_tests::{Key, Service};
use serde_json::json;

use crate::figure::Figure;
use crate::measure::{Samples, ms_since};
use crate::report::Report;

const RUNS: usize = 15;

pub fn run(report: &mut Report) {
    let [small, large] = [1, 10].map(time_questions);
    for ((what, small, few), (_, large, many)) in small.into_iter().zip(large) {
        report.add(Figure::median(what, &small, "ms").under("Small"));
        let limit = (2.0 * small.median() * many as f64 / few as f64).max(10.0).ceil();
        report.add(Figure::median(what, &large, "ms").under("Ten times as large").at_most(limit));
    }
}

/// Grants the account `core` to a group of people, who each have a numbered key.
pub fn grant_to_a_group(service: &Service, cluster: &str, numbers: Range<usize>) {
    let person = |number| json!({ "name": format!("p{number}"), "groups": ["all"], "keys": [Key::numbered(number)] });
    for people in Vec::from_iter(numbers.map(person)).chunks(5000) {
        service.post("/v1/people-imports", json!({ "people": people })).expect(200);
    }
    let grant = json!({ "group": "all", "account": "core" });
    service.post(&format!("/v1/clusters/{cluster}/grants"), grant).expect(201);
}

/// Each question, its milliseconds and the number of ways in that it lists.
fn time_questions(scale: usize) -> [(&'static str, Samples, usize); 4] {
    let service = Service::on_sqlite(&[]).and_prod(json!({}));
    grant_to_a_group(&service, "prod", 1..1 + 500 * scale);
    let grant = |number| json!({ "account": format!("a{number}"), "public_key": Key::numbered(0) });
    service
        .post(
            "/v1/clusters/prod/import",
            json!({ "keys": Vec::from_iter((0..150 * scale).map(grant)) }),
        )
        .expect(201);
    let key =
        encoded(&Key::numbered(0).parse::<keylist::PublicKey>().unwrap().fingerprint().to_string());
    [
        ("Every grant of one key", format!("fingerprint={key}"), true),
        ("Every member of the group", "account=core".into(), true),
        ("The first member of the group", "account=core&limit=1".into(), false),
        ("One person", "person=p1".into(), true),
    ]
    .map(|(what, query, is_whole)| {
        let mut listed = 0;
        let time = |_| {
            let (start, mut after) = (Instant::now(), String::new());
            listed = 0;
            loop {
                let page = service.get(&format!("/v1/access?{query}{after}")).expect(200);
                listed += page["items"].as_array().unwrap().len();
                match page["next"].as_str().filter(|_| is_whole) {
                    Some(next) => after = format!("&after={}", encoded(next)),
                    None => return ms_since(start),
                }
            }
        };
        (what, (0..RUNS).map(time).collect(), listed)
    })
}
