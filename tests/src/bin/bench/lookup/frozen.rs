//! Lookups on a stale cache while the service is frozen: it accepts connections and never replies.

use std::cell::Cell;
use std::thread::sleep;
use std::time::Duration;

use keyvouch_tests::{Node, Service, binary};
use rustix::process::Signal;
use serde_json::json;

use super::admitting;
use crate::figure::Figure;
use crate::goal::Goal;
use crate::measure::Samples;
use crate::peers::{Peer, Sssd};
use crate::race::Race;
use crate::report::Report;

const KEYS: usize = 1_000;
const TRIALS: usize = 3;
const TURNS: usize = 100;
/// A lookup that takes this many milliseconds has waited for the service.
const WAITED: f64 = 500.0;
const FIRST: &str = "The first lookup";
const NEXT: &str = "The next ones";

pub fn run(report: &mut Report) {
    let mut service = Service::with_prod(json!({ "refresh_after": "1d" }));
    service.grant_numbered(0..KEYS);
    let (helper, warm) = (&binary("keyvouch-helper"), Node::enrolled(&service, "warm"));
    service.patch("/v1/clusters/prod", json!({ "refresh_after": "0s" })).expect(200);
    let nodes = Vec::from_iter((0..TRIALS).map(|n| Node::enrolled(&service, &format!("web-{n}"))));
    service.daemon.signal(Signal::STOP);

    let (mut first, mut next, mut over_warm) = <(Samples, Samples, Samples)>::default();
    let waits = Cell::new(0.0);
    for node in &nodes {
        first.add(admitting(helper, node, 0));
        let mut race = Race::default();
        let stale = |turn| {
            let ms = admitting(helper, node, turn);
            waits.update(|waits| waits + f64::from(ms >= WAITED));
            ms
        };
        race.enter("stale", 1, Ok(stale));
        race.enter("warm", 1, Ok(|turn| admitting(helper, &warm, turn)));
        let times = race.run(1, TURNS);
        next.add(times.figure("stale").value.unwrap());
        over_warm.add(times.ratio("stale", "warm").value.unwrap());
    }
    let first = Figure::percentile("keyvouch", &first, 100, "ms");
    report.add(first.under(FIRST).decides(Goal::FrozenFirst));
    report.add(Figure::median("keyvouch", &next, "ms").under(NEXT));
    let over_warm = Figure::median("keyvouch", &over_warm, "x");
    report.add(over_warm.under("Over a warm one").decides(Goal::FrozenNext));
    let waits = Figure::once("keyvouch", waits.get(), "");
    report.add(waits.under("Further waits").decides(Goal::FrozenAgain));

    let trials: Peer<Vec<_>> = (0..TRIALS).map(|_| sssd_trial()).collect();
    for (place, column, percent) in [(0, FIRST, 100), (1, NEXT, 50)] {
        let ms = trials.clone().map(|trials| Samples::from_iter(trials.iter().map(|ms| ms[place])));
        let figure = ms.map(|ms| Figure::percentile("SSSD", &ms, percent, "ms"));
        report.add(Figure::or_missing("SSSD", figure).under(column));
    }
}

/// The first lookup's time, and the median time of the later ones.
fn sssd_trial() -> Peer<[f64; 2]> {
    let sssd = Sssd::start(KEYS, 1)?;
    sssd.freeze_directory();
    // Let the entries expire. SSSD counts in whole seconds.
    sleep(Duration::from_millis(2100));
    Ok([sssd.time(0), Samples::from_iter((1..20).map(|turn| sssd.time(turn))).median()])
}
