//! A fleet against the real service: all nodes enrol at once, receive revocations, idle, and
//! reconnect after the service crashes.

mod agents;
mod node;
mod simulator;
mod site;

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use keylist::PublicKey;
use keyvouch_tests::{Key, user};
use serde_json::json;

pub use agents::weigh_an_agent;

use self::agents::Agents;
use self::simulator::{DEADLINE, Mark, Round, Simulator};
use self::site::{Engine, Site};
use crate::figure::{Figure, rounded};
use crate::goal::Goal;
use crate::measure::{Samples, ms_since};
use crate::report::Report;

const REFUSAL_P99: &str = "Revocation to refusal, p99";
const REAL_REFUSAL_P99: &str = "Revocation to refusal on the real agents, p99";
/// The pause between the operator's writes, and between polls of a receipt.
const OPERATORS_PAUSE: Duration = Duration::from_millis(200);

pub fn on_sqlite<const NODES: usize>(report: &mut Report) {
    report.table("fleet-sqlite");
    run(report, Engine::Sqlite, NODES);
}

pub fn on_postgres<const NODES: usize>(report: &mut Report) {
    report.table("fleet-postgres");
    run(report, Engine::Postgres, NODES);
}

fn run(report: &mut Report, engine: Engine, nodes: usize) {
    let mut column = Column { report, nodes };
    if !Simulator::has_room_for(nodes) {
        return column.add_missing("`ulimit -Hn` is too low");
    }
    let Some(site) = Site::start(engine) else {
        return column.add_missing("PostgreSQL is not installed");
    };
    let token = site.replicas[0].join_token("prod", json!({}));
    let agents = Agents::start(&site, &token);
    let simulator = Simulator::start(nodes, &site.urls(), &token);
    let mut fleet = Fleet { simulator, agents, site, column, writes: 0 };
    fleet.enrol();
    fleet.revoke();
    fleet.idle();
    fleet.restart();
}

/// The table column for one fleet size.
struct Column<'a> {
    report: &'a mut Report,
    nodes: usize,
}

impl Column<'_> {
    fn add(&mut self, figure: Figure) {
        let figure = match (figure.what.as_str(), self.nodes) {
            (REFUSAL_P99 | REAL_REFUSAL_P99, 1000) => figure.decides(Goal::Revocation1000),
            (REFUSAL_P99 | REAL_REFUSAL_P99, 10_000) => figure.decides(Goal::Revocation10000),
            _ => figure,
        };
        self.report.add(figure.under(&format!("{} nodes", rounded(self.nodes as f64))));
    }

    fn add_once(&mut self, what: &str, value: f64, unit: &str) {
        self.add(Figure::once(what, value, unit));
    }

    fn add_missing(&mut self, why: &str) {
        self.add(Figure::missing(REFUSAL_P99, why));
    }
}

struct Fleet<'a> {
    simulator: Simulator,
    agents: Agents,
    site: Site,
    column: Column<'a>,
    writes: usize,
}

impl Fleet<'_> {
    fn enrol(&mut self) {
        let (round, before) = (self.simulator.round(), self.site.cpu());
        let (listed, writes) = self.write_throughout(&round);
        let share = (self.site.cpu() - before).simulators_share();
        let enrolled = *self.simulator.board.all_enrolled.get().unwrap() - round.start;
        let column = &mut self.column;
        column.add_once("Enrolling all at once", enrolled.as_secs_f64(), "s");
        column.add_once("Enrolling: until all hold the list", listed, "s");
        column.add_once(
            "Enrolling: requests that were repeated",
            self.simulator.failures() as f64,
            "",
        );
        column.add(Figure::median("Enrolling: an operator's write", &writes, "ms"));
        column.add_once("Enrolling: the simulator's share of the CPU", share, "%");
        self.settle();
    }

    fn revoke(&mut self) {
        let (nodes, rounds) = (self.column.nodes, (20_000 / self.column.nodes).clamp(5, 20));
        let [mut simulated, mut real, mut receipts, mut bytes] = <[Samples; 4]>::default();
        let (before, failures) = (self.site.cpu(), self.simulator.failures());
        for number in 1..=rounds {
            let (line, witness) = (Key::numbered(number), &self.agents.nodes[1]);
            assert!(witness.admits(&line));
            let bytes_before = self.agents.bytes();
            let Revoked { on_simulated, on_real, receipt } = self.revoke_one(&line);
            on_simulated.into_iter().for_each(|ms| simulated.add(ms));
            on_real.into_iter().for_each(|ms| real.add(ms));
            receipts.add(receipt);
            bytes.add((self.agents.bytes() - bytes_before) as f64 / 1024.0);
            assert!(!witness.admits(&line));
        }
        let (cpu, changes) = (self.site.cpu() - before, (rounds * nodes) as f64);
        let failures = (self.simulator.failures() - failures) as f64;
        let column = &mut self.column;
        column.add(Figure::median("Revocation to refusal, p50", &simulated, "ms"));
        column.add(Figure::percentile(REFUSAL_P99, &simulated, 99, "ms"));
        column.add(Figure::percentile(REAL_REFUSAL_P99, &real, 99, "ms"));
        column.add(Figure::median("Revocation to a complete receipt", &receipts, "ms"));
        column.add_once("Revocation: requests that were repeated", failures, "");
        column.add_once(
            "Revocation: the simulator's share of the CPU",
            cpu.simulators_share(),
            "%",
        );
        column.add(Figure::median("Bytes for one change, a node", &bytes, "KiB"));
        column.add_once("Service CPU for one change, a node", cpu.service / changes, "ms");
        if cpu.database > 0.0 {
            column.add_once("PostgreSQL CPU for one change, a node", cpu.database / changes, "ms");
        }
    }

    /// Revokes a key and polls the receipt, as `keyvouch revoke --wait` does.
    fn revoke_one(&self, line: &str) -> Revoked {
        let (service, key) =
            (&self.site.replicas[0], line.parse::<PublicKey>().unwrap().fingerprint());
        let round = self.simulator.begin(Mark::Refuses(user().parse().unwrap(), key.into()));
        let revoked = scope(|scope| {
            let on_real = scope.spawn(|| self.agents.time_refusals(key, round.start));
            let path = format!("/v1/revocations/{}", service.revoke(line));
            while service.get(&path).expect(200)["nodes_confirmed"]
                != self.column.nodes + agents::COUNT
            {
                assert!(round.start.elapsed() < DEADLINE, "a receipt stays incomplete");
                pause_within(&round);
            }
            let receipt = ms_since(round.start);
            assert!(round.is_over(), "the receipt is complete, yet a node admits the key");
            Revoked { on_simulated: round.times(), on_real: on_real.join().unwrap(), receipt }
        });
        // An agent pauses briefly between refreshes.
        sleep(Duration::from_millis(100));
        revoked
    }

    /// Waits until every node is idle, which a complete receipt shows.
    fn settle(&self) {
        self.revoke_one(&Key::numbered(0));
    }

    /// Each node renews its head every 15 to 20 s, so on average once in 17.5 s.
    fn idle(&mut self) {
        let round = self.simulator.begin(Mark::Refreshed);
        sleep(Duration::from_millis(2500));
        let (start, before) = (Instant::now(), self.site.cpu());
        sleep(Duration::from_millis(17_500));
        self.simulator.finish(&round);
        let (cpu, ms) = (self.site.cpu() - before, ms_since(start));
        let column = &mut self.column;
        column.add_once("Service CPU, idle", 100.0 * cpu.service / ms, "% of a core");
        if cpu.database > 0.0 {
            column.add_once("PostgreSQL CPU, idle", 100.0 * cpu.database / ms, "% of a core");
        }
        let waiting = Figure::once("Service memory, all waiting", self.site.memory("VmRSS"), "MiB");
        column.add(if column.nodes == 10_000 {
            waiting.decides(Goal::ServiceMemory)
        } else {
            waiting
        });
        column.add_once("Service memory, peak", self.site.memory("VmHWM"), "MiB");
    }

    fn restart(&mut self) {
        self.site.kill();
        // Replies that were in flight must not count as reconnections.
        sleep(Duration::from_millis(200));
        let round = self.simulator.begin(Mark::Refreshed);
        self.site.restart();
        let (back, writes) = self.write_throughout(&round);
        self.column.add_once("Restart: until all nodes are back", back, "s");
        self.column.add(Figure::median("Restart: an operator's write", &writes, "ms"));
    }

    /// Writes until the round ends. Returns the round's seconds and each write's milliseconds.
    fn write_throughout(&mut self, round: &Round) -> (f64, Samples) {
        let mut writes = Samples::default();
        loop {
            self.writes += 1;
            writes.add(self.site.time_a_write(self.writes));
            pause_within(round);
            if round.is_over() || round.start.elapsed() > DEADLINE {
                self.simulator.finish(round);
                return (round.times().into_iter().fold(0.0, f64::max) / 1000.0, writes);
            }
        }
    }
}

/// Times in milliseconds, from just before the revocation request.
struct Revoked {
    on_simulated: Vec<f64>,
    on_real: Vec<f64>,
    receipt: f64,
}

/// Sleeps for [`OPERATORS_PAUSE`], or until the round ends.
fn pause_within(round: &Round) {
    let start = Instant::now();
    sleep(Duration::from_millis(5));
    while !round.is_over() && start.elapsed() < OPERATORS_PAUSE {
        sleep(Duration::from_millis(5));
    }
}
