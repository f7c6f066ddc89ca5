//! A service with its real and simulated nodes, and what an operator does to it.

use std::thread::{scope, sleep};
use std::time::Duration;

use keylist::PublicKey;
use keyvouch_tests::{Key, user};
use serde_json::json;

use super::agents::{self, Agents};
use super::board::Mark;
use super::simulator::{DEADLINE, Simulator};
use super::site::{Cpu, Site};
use crate::measure::{Samples, ms_since};

/// The pause between the operator's writes, and between polls of a receipt.
pub const OPERATORS_PAUSE: Duration = Duration::from_millis(200);

pub struct Fleet {
    pub simulator: Simulator,
    pub agents: Agents,
    pub site: Site,
    nodes: usize,
    writes: usize,
}

/// Times are in milliseconds, from just before the request.
#[derive(Default)]
pub struct Revocations {
    pub on_simulated: Samples,
    pub on_real: Samples,
    pub receipts: Samples,
    /// The KiB that one agent sent and received.
    pub bytes: Samples,
    /// How long to wait for a receipt before it counts among `open_receipts`. `None` is until [`DEADLINE`].
    pub patience: Option<Duration>,
    pub open_receipts: usize,
}

impl Fleet {
    /// Returns as the nodes begin to enrol.
    pub fn start(site: Site, nodes: usize) -> Self {
        let token = site.replicas[0].join_token("prod", json!({}));
        let agents = Agents::start(&site, &token);
        let simulator = Simulator::start(nodes, &site.urls(), &token);
        Self { simulator, agents, site, nodes, writes: 0 }
    }

    pub fn cpu(&self) -> Cpu {
        self.site.cpu(&self.simulator)
    }

    /// Waits until every node is idle, which a complete receipt shows.
    pub fn settle(&mut self) {
        self.revoke(0, &mut Revocations::default());
    }

    pub fn revoke(&mut self, number: usize, into: &mut Revocations) {
        let Self { site, agents, simulator, nodes, .. } = self;
        revoke((site, agents, simulator), *nodes, number, into);
    }

    /// Writes until the round ends. Returns the round's seconds and each write's milliseconds.
    pub fn write_throughout(&mut self) -> (f64, Samples) {
        let mut writes = Samples::default();
        loop {
            self.writes += 1;
            writes.add(self.site.time_a_write(self.writes));
            if self.simulator.is_over(OPERATORS_PAUSE) {
                return (self.simulator.times().into_iter().fold(0.0, f64::max) / 1000.0, writes);
            }
        }
    }
}

/// Revokes a numbered key and polls the receipt, as `keyvouch revoke --wait` does.
pub fn revoke(
    (site, agents, simulator): (&Site, &Agents, &mut Simulator),
    nodes: usize,
    number: usize,
    into: &mut Revocations,
) {
    let (service, line, witness) = (&site.replicas[0], Key::numbered(number), &agents.nodes[1]);
    let key = line.parse::<PublicKey>().unwrap().fingerprint();
    assert!(witness.admits(&line));
    simulator.begin(&Mark::Refuses(user().parse().unwrap(), key));
    let (start, bytes_before) = (simulator.start, agents.bytes());
    let receipt = scope(|scope| {
        let on_real = scope.spawn(|| agents.time_refusals(key, start));
        let path = format!("/v1/revocations/{}", service.revoke(&line));
        let receipt = loop {
            if service.get(&path).expect(200)["nodes_confirmed"] == nodes + agents::COUNT {
                break Some(ms_since(start));
            } else if into.patience.is_some_and(|patience| start.elapsed() > patience) {
                break None;
            }
            assert!(start.elapsed() < DEADLINE, "a receipt stays incomplete");
            sleep(Duration::from_millis(5));
            simulator.is_over(OPERATORS_PAUSE);
        };
        on_real.join().unwrap().into_iter().for_each(|ms| into.on_real.add(ms));
        receipt
    });
    let times = simulator.times();
    let is_honest = |receipt| times.iter().all(|ms| *ms < receipt);
    assert!(receipt.is_none_or(is_honest), "the receipt was complete before a refusal");
    receipt.into_iter().for_each(|ms| into.receipts.add(ms));
    into.open_receipts += usize::from(receipt.is_none());
    times.into_iter().for_each(|ms| into.on_simulated.add(ms));
    into.bytes.add((agents.bytes() - bytes_before) as f64 / 1024.0);
    assert!(!witness.admits(&line));
}
