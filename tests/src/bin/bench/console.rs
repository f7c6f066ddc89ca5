//! Every page of the console, on a ten-node cluster and at 10,000 nodes with 100,000 keys.

use std::time::Instant;

use keyvouch_tests::console::{Sample, Stop, Visitor};
use serde_json::json;

use crate::figure::Figure;
use crate::measure::{Samples, ms_since};
use crate::report::Report;

const RUNS: usize = 7;
/// A page may take five times its time on the small fleet, or this many ms if that is more.
const ALWAYS_FINE: f64 = 200.0;

pub fn run(report: &mut Report) {
    let small = time_every_page(&Sample::make(10, 100));
    let large = time_every_page(&Sample::make(10_000, 100_000));
    for ((name, small, _), (_, large, bytes)) in small.iter().zip(&large) {
        let limit = ALWAYS_FINE.max((5.0 * small.median()).floor());
        report.add(Figure::median(name, small, "ms").under("10 nodes"));
        report.add(Figure::median(name, large, "ms").under("10,000 nodes").at_most(limit));
        report.add(Figure::once(name, *bytes as f64 / 1024.0, "KiB").under("Size at 10,000"));
    }
}

/// Each page's name, milliseconds and bytes.
fn time_every_page(sample: &Sample) -> Vec<(&'static str, Samples, usize)> {
    let admin = Visitor::with_token(&sample.0, &sample.0.token);
    let time = |visitor: &Visitor, Stop { name, path, form }: Stop| {
        let (mut samples, mut bytes) = (Samples::default(), 0);
        for _ in 0..RUNS {
            let start = Instant::now();
            let page =
                if form.is_empty() { visitor.get(&path) } else { visitor.post(&path, &form) };
            samples.add(ms_since(start));
            bytes = page.says(200, &[]).html.len();
        }
        (name, samples, bytes)
    };
    // A viewer's queries must not scan the rows of clusters that they cannot see.
    let token = json!({ "name": "viewer", "role": "viewer", "cluster": "staging" });
    let token = sample.0.post("/v1/tokens", token).expect(201)["token"].take();
    let viewer = Visitor::with_token(&sample.0, token.as_str().unwrap());
    let of_viewer = [
        ("another cluster's viewer: search", "/console/search?q=AAAA"),
        ("another cluster's viewer: person", "/console/people/ann"),
        ("another cluster's viewer: audit", "/console/audit"),
    ];
    let of_viewer = of_viewer
        .map(|(name, path)| time(&viewer, Stop { name, path: path.into(), form: Vec::new() }));
    sample.tour().into_iter().map(|stop| time(&admin, stop)).chain(of_viewer).collect()
}
