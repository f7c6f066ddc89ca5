//! A fleet against the real service: all nodes enrol at once, receive revocations, idle, take
//! logins, and reconnect after the service crashes.

mod agents;
mod board;
pub mod load;
mod node;
mod running;
mod simulator;
mod site;

use std::thread::sleep;
use std::time::{Duration, Instant};

use keyvouch_tests::Run;

pub use agents::weigh_an_agent;
pub use node::simulate;

use self::board::Mark;
use self::load::keyvouch_ssh;
use self::running::{Fleet, OPERATORS_PAUSE, Revocations};
use self::simulator::NODES_PER_PROCESS;
use self::site::{Engine, Site};
use crate::figure::{Figure, rounded};
use crate::goal::Goal;
use crate::measure::ms_since;
use crate::peers::nchan::{self, Subscriber};
use crate::report::Report;

/// The fleet for which most targets are set.
const TARGETED: usize = 10_000;
/// The default size of `fleet-large`.
const LARGE: usize = 20_000;
/// Each node renews its head every 15 to 20 s, so on average once in this time.
const RENEWAL: Duration = Duration::from_millis(17_500);
const REFUSAL_P99: &str = "Revocation to refusal, p99";

pub fn on_sqlite<const NODES: usize>(report: &mut Report) {
    report.table("fleet-sqlite");
    run(report, Engine::Sqlite, NODES);
}

pub fn on_postgres<const NODES: usize>(report: &mut Report) {
    report.table("fleet-postgres");
    run(report, Engine::Postgres(2), NODES);
}

/// `KEYVOUCH_FLEET` sets another size.
pub fn large(report: &mut Report) {
    let nodes = std::env::var("KEYVOUCH_FLEET").map_or(LARGE, |nodes| nodes.parse().unwrap());
    run(report, Engine::Postgres(nodes.div_ceil(NODES_PER_PROCESS).max(2)), nodes);
}

fn run(report: &mut Report, engine: Engine, nodes: usize) {
    let mut column = Column { report, nodes };
    let mut fleet = match Site::start(engine, nodes) {
        Ok(site) => Fleet::start(site, nodes),
        Err(lack) => return column.add(Figure::missing(REFUSAL_P99, lack)),
    };
    column.enrol(&mut fleet);
    column.revoke(&mut fleet);
    column.idle(&mut fleet);
    if nodes == TARGETED {
        column.ssh(&mut fleet, engine);
    }
    if nodes <= TARGETED {
        column.restart(&mut fleet);
    }
}

/// The table column for one fleet size.
struct Column<'a> {
    report: &'a mut Report,
    nodes: usize,
}

impl Column<'_> {
    fn add(&mut self, figure: Figure) {
        self.report.add(figure.under(&format!("{} nodes", rounded(self.nodes as f64))));
    }

    fn add_once(&mut self, what: &str, value: f64, unit: &str) {
        self.add(Figure::once(what, value, unit));
    }

    fn add_for(&mut self, goal: Goal, figure: Figure) {
        self.add(match (self.nodes, goal) {
            (TARGETED, _) => figure.decides(goal),
            (1000, Goal::Revocation10000) => figure.decides(Goal::Revocation1000),
            _ => figure,
        });
    }

    fn enrol(&mut self, fleet: &mut Fleet) {
        let before = fleet.cpu();
        let (listed, writes) = fleet.write_throughout();
        let share = (fleet.cpu() - before).simulators_share();
        self.add_once("Enrolling all at once", fleet.simulator.time_to_enrol() / 1000.0, "s");
        self.add_once("Enrolling: until all hold the list", listed, "s");
        let failures = fleet.simulator.failures() as f64;
        self.add_once("Enrolling: requests that were repeated", failures, "");
        self.add(Figure::median("Enrolling: an operator's write", &writes, "ms"));
        self.add_once("Enrolling: the simulator's share of the CPU", share, "%");
        fleet.settle();
    }

    fn revoke(&mut self, fleet: &mut Fleet) {
        let rounds = (20_000 / self.nodes).clamp(10, 20);
        let (failures, mut times) = (fleet.simulator.failures(), Revocations::default());
        let before = fleet.cpu();
        for number in 1..=rounds {
            fleet.revoke(number, &mut times);
            sleep(Duration::from_millis(20));
        }
        let (cpu, notices) = (fleet.cpu() - before, (rounds * self.nodes) as f64 / 1000.0);
        let Revocations { on_simulated, on_real, receipts, bytes, .. } = &times;
        self.add(Figure::median("Revocation to refusal, p50", on_simulated, "ms"));
        self.add_for(
            Goal::Revocation10000,
            Figure::percentile(REFUSAL_P99, on_simulated, 99, "ms"),
        );
        let what = "Revocation to refusal on the real agents, p99";
        self.add_for(Goal::Revocation10000, Figure::percentile(what, on_real, 99, "ms"));
        self.add(Figure::median("Revocation to a complete receipt", receipts, "ms"));
        let failures = (fleet.simulator.failures() - failures) as f64;
        self.add_once("Revocation: requests that were repeated", failures, "");
        self.add_once("Revocation: the simulator's share of the CPU", cpu.simulators_share(), "%");
        self.add(Figure::median("Revocation: bytes for a node", bytes, "KiB"));
        self.add_once("Revocation: service CPU for a node", cpu.service / notices, "µs");
        if cpu.database > 0.0 {
            self.add_once("Revocation: PostgreSQL CPU for a node", cpu.database / notices, "µs");
        }
        if self.nodes == TARGETED {
            fleet.simulator.begin(&Mark::Refreshed);
            fleet.simulator.times();
            let [_, peer] = [
                ("nchan's CPU for a subscriber that polls", Subscriber::LongPoll),
                ("nchan's CPU for one that holds a stream", Subscriber::Stream),
            ]
            .map(|(what, kind)| {
                let cost = nchan::cost(self.nodes, kind);
                self.add(Figure::or_missing(
                    what,
                    cost.clone().map(|us| Figure::once(what, us, "µs")),
                ));
                cost
            });
            let what = "The service's CPU over that";
            let ratio = peer.map(|peer| Figure::once(what, cpu.service / notices / peer, "x"));
            self.add_for(Goal::NoticeCost, Figure::or_missing(what, ratio));
        }
    }

    fn idle(&mut self, fleet: &mut Fleet) {
        fleet.simulator.begin(&Mark::Refreshed);
        sleep(Duration::from_millis(2500));
        let (writing, start, before) = (fleet.site.time_writing(), Instant::now(), fleet.cpu());
        sleep(RENEWAL);
        let (cpu, ms) = (fleet.cpu() - before, ms_since(start));
        let writing = (fleet.site.time_writing() - writing) * 1000.0;
        fleet.simulator.times();
        self.add_once("Service CPU, idle", 100.0 * cpu.service / ms, "% of a core");
        if cpu.database > 0.0 {
            self.add_once("PostgreSQL CPU, idle", 100.0 * cpu.database / ms, "% of a core");
        }
        self.add_once("The write lock is held, idle", 100.0 * writing / ms, "% of the time");
        let waiting = fleet.site.memory("VmRSS");
        self.add_for(
            Goal::ServiceMemory,
            Figure::once("Service memory, all waiting", waiting, "MiB"),
        );
        self.add_once("Service memory, peak", fleet.site.memory("VmHWM"), "MiB");
    }

    /// Compares the service's CPU time for `keyvouch ssh` with that in a fleet of 100.
    fn ssh(&mut self, fleet: &mut Fleet, engine: Engine) {
        let mut small = Fleet::start(Site::start(engine, 100).unwrap(), 100);
        small.simulator.times();
        let [(few, _), (many, later)] = [&mut small, fleet].map(cost_of_ssh);
        self.add_once("`keyvouch ssh`: service CPU among 100 nodes", few, "ms");
        self.add_once("`keyvouch ssh`: service CPU", many, "ms");
        self.add_for(Goal::SshCost, Figure::once("`keyvouch ssh`: that over 100", many / few, "x"));
        self.add_once("`keyvouch ssh`: and in the nodes' next renewals", later, "ms");
    }

    fn restart(&mut self, fleet: &mut Fleet) {
        fleet.site.kill();
        // Replies that were in flight must not count as reconnections.
        sleep(OPERATORS_PAUSE);
        fleet.simulator.begin(&Mark::Refreshed);
        fleet.site.restart();
        let (back, writes) = fleet.write_throughout();
        self.add_once("Restart: until all nodes are back", back, "s");
        self.add(Figure::median("Restart: an operator's write", &writes, "ms"));
    }
}

/// The service's milliseconds of CPU for one `keyvouch ssh`, beyond what it uses when idle: until the
/// command has ended, and afterwards until every node has renewed its list.
fn cost_of_ssh(fleet: &mut Fleet) -> (f64, f64) {
    const RUNS: usize = 30;
    let measure = |fleet: &mut Fleet, work: &dyn Fn(&mut Fleet)| {
        let (start, before) = (Instant::now(), fleet.cpu());
        work(fleet);
        ((fleet.cpu() - before).service, ms_since(start))
    };
    let (idle, time) = measure(fleet, &|_| sleep(RENEWAL));
    let beyond_idle = |(cpu, ms): (f64, f64)| (cpu - idle * ms / time).max(0.0) / RUNS as f64;
    let at_once = measure(fleet, &|fleet| {
        (0..RUNS).for_each(|node| _ = keyvouch_ssh(&fleet.site.replicas[0], node).run().ok());
    });
    let later = measure(fleet, &|fleet| {
        fleet.simulator.begin(&Mark::Refreshed);
        fleet.simulator.times();
    });
    (beyond_idle(at_once), beyond_idle(later))
}
