//! Many lookups at once on a stale cache, and lookups of granted keys amid a flood of unknown ones.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use keyvouch_tests::{Key, Node, Relay, Service, binary, eventually};
use serde_json::json;

use super::{admitting, floor, lookup};
use crate::figure::Figure;
use crate::measure::{Samples, ms_since, printing};
use crate::report::Report;

const KEYS: usize = 10_000;
const ROUNDS: usize = 4;
const CROWD: usize = 200;
const REFRESH_AFTER: Duration = Duration::from_secs(2);
/// As many unauthenticated connections as sshd allows before it starts to drop them.
const FLOODERS: usize = 10;
const FLOOD: Duration = Duration::from_secs(3);

/// A node whose fetches a relay counts.
struct Watched {
    service: Service,
    relay: Relay,
    node: Node,
    most_at_once: Arc<AtomicUsize>,
}

impl Watched {
    fn new() -> Self {
        let refresh_after = format!("{}s", REFRESH_AFTER.as_secs());
        let service = Service::with_prod(json!({ "refresh_after": refresh_after }));
        service.grant_numbered(0..KEYS);
        let (relay, node) = (Relay::start(&service), Node::blank());
        let token = relay.pinned_in(&service.join_token("prod", json!({})));
        node.enroll(&[&relay.url], &token, "web-1").ok();
        let (open, most_at_once) = (AtomicUsize::new(0), Arc::<AtomicUsize>::default());
        let most = most_at_once.clone();
        relay.on("sync", move |call| {
            most.fetch_max(open.fetch_add(1, Relaxed) + 1, Relaxed);
            let answer = call.pass_on();
            open.fetch_sub(1, Relaxed);
            answer
        });
        Self { service, relay, node, most_at_once }
    }

    fn overlap(&self) -> Figure {
        let most = self.most_at_once.load(Relaxed) as f64;
        Figure::once("Most fetches at one time", most, "").at_most(1.0)
    }

    /// The number of fetches since the last call.
    fn fetches(&self) -> f64 {
        self.relay.take_record().iter().filter(|(call, _)| call.route == "sync").count() as f64
    }

    fn admitting(&self, number: usize) -> f64 {
        admitting(&binary("keyvouch-helper"), &self.node, number)
    }

    fn refusing(&self, number: usize) -> f64 {
        printing(&mut lookup(&binary("keyvouch-helper"), &self.node, number), "")
    }
}

pub fn at_once(report: &mut Report) {
    let watched = Watched::new();
    let (mut lookups, mut trues, mut fetches) = <(Samples, Samples, Samples)>::default();
    let too_late = AtomicUsize::new(0);
    for revoked in CROWD..CROWD + ROUNDS {
        watched.service.revoke(&Key::numbered(revoked));
        sleep(REFRESH_AFTER);
        trues.add(all_at_once(|_| _ = floor()));
        watched.fetches();
        lookups.add(all_at_once(|place| match place % 2 {
            0 => _ = watched.admitting(place),
            _ => {
                let ran =
                    lookup(&binary("keyvouch-helper"), &watched.node, revoked).output().unwrap();
                // A lookup that times out answers from the cache, as in an outage.
                if !ran.stdout.is_empty() {
                    let log = String::from_utf8_lossy(&ran.stderr);
                    assert!(log.contains("no refresh within"), "{log}");
                    too_late.fetch_add(1, Relaxed);
                }
            }
        }));
        fetches.add(watched.fetches());
    }
    report.add(Figure::median("Until the last has answered", &lookups, "ms"));
    report.add(
        Figure::median("Over as many of `/bin/true`", &lookups.over(&trues), "x").at_most(10.0),
    );
    let too_late = too_late.into_inner() as f64;
    report.add(
        Figure::once("Ran out of time, and admitted the revoked key", too_late, "").at_most(0.0),
    );
    // One fetch for the stale cache, plus the two that refused keys may cause in two seconds.
    report.add(Figure::percentile("Fetches", &fetches, 100, "").at_most(3.0));
    report.add(watched.overlap());
}

pub fn flood(report: &mut Report) {
    let watched = Watched::new();
    let (mut honest, mut slowed, mut rates) = <(Samples, Samples, Samples)>::default();
    let (mut fetches, mut flooded, mut new_key) = (0.0, 0.0, Samples::default());
    let honest_lookups = || {
        let start = Instant::now();
        let numbers = (0..KEYS).take_while(|_| start.elapsed() < FLOOD);
        Samples::from_iter(numbers.map(|number| watched.admitting(number)))
    };
    for new in KEYS..KEYS + ROUNDS {
        let (beside_true, _) = during(|_| floor(), honest_lookups);
        watched.fetches();
        let start = Instant::now();
        let work = || {
            let times = honest_lookups();
            watched.service.grant_numbered(new..new + 1);
            let granted = Instant::now();
            eventually("the new key is admitted", || watched.node.admits(&Key::numbered(new)));
            new_key.add(ms_since(granted));
            times
        };
        let (times, offered) = during(|number| watched.refusing(2 * KEYS + number), work);
        let seconds = start.elapsed().as_secs_f64();
        (fetches, flooded) = (fetches + watched.fetches(), flooded + seconds);
        rates.add(offered as f64 / seconds);
        honest.add(times.percentile(99));
        slowed.add(times.median() / beside_true.median());
    }
    report.add(Figure::median("Unknown keys refused", &rates, "a second"));
    report.add(Figure::once("Fetches", fetches / flooded, "a second").at_most(2.0));
    report.add(watched.overlap());
    report.add(Figure::median("An honest lookup, p99", &honest, "ms"));
    report.add(
        Figure::median("Its median, over that in a flood of `/bin/true`", &slowed, "x")
            .at_most(3.0),
    );
    // The flood may just have used up the refreshes allowed in two seconds.
    report.add(
        Figure::percentile("Until a key just granted works", &new_key, 100, "ms").at_most(2500.0),
    );
}

/// Runs `work` on [`CROWD`] threads at once. Returns the milliseconds until the last finishes.
fn all_at_once(work: impl Fn(usize) + Sync) -> f64 {
    let (gate, work) = (&Barrier::new(CROWD + 1), &work);
    let start = scope(|scope| {
        for place in 0..CROWD {
            scope.spawn(move || (gate.wait(), work(place)));
        }
        let start = Instant::now();
        gate.wait();
        start
    });
    ms_since(start)
}

/// Runs `work` while other threads call `flood` in a loop. Also returns the number of calls.
fn during<T>(flood: impl Fn(usize) -> f64 + Sync, work: impl FnOnce() -> T) -> (T, usize) {
    /// Ends the flood even if `work` panics.
    struct End<'a>(&'a AtomicBool);
    impl Drop for End<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    let (is_over, count) = (AtomicBool::new(false), AtomicUsize::new(0));
    let result = scope(|scope| {
        let _end = End(&is_over);
        for _ in 0..FLOODERS {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    flood(count.fetch_add(1, Relaxed));
                }
            });
        }
        work()
    });
    (result, count.into_inner())
}
