//! How long a revocation takes to hold on a fleet of real agents, and what an idle agent weighs.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use keylist::PublicKey;
use keyvouch_tests::{Key, Node, Service, eventually};
use serde_json::json;

use crate::figure::Figure;
use crate::goal::Goal;
use crate::measure::{Samples, memory, ms_since};
use crate::report::Report;

const AGENTS: usize = 50;
const KEYS: usize = 10_000;
const REVOCATIONS: usize = 200;

pub fn run(report: &mut Report) {
    // With a cache that stays young, only the agents can bring the news.
    let service = Service::with_prod(json!({ "refresh_after": "1d" }));
    service.grant_numbered(0..KEYS);
    let nodes = Vec::from_iter((0..AGENTS).map(|n| Node::enrolled(&service, &format!("web-{n}"))));
    let agents = Vec::from_iter(nodes.iter().map(|node| node.start("agent")));
    eventually("all agents run", || agents.iter().all(|agent| agent.log().contains("installed")));

    let (mut refusals, mut receipts) = (Samples::default(), Samples::default());
    for number in 0..REVOCATIONS {
        let (key, witness) = (Key::numbered(number), &nodes[number % AGENTS]);
        assert!(witness.admits(&key));
        let start = Instant::now();
        let id = service.revoke(&key);
        scope(|scope| {
            scope.spawn(|| time_refusals(&nodes, &key, start, &mut refusals));
            let path = format!("/v1/revocations/{id}");
            poll(start, || service.get(&path).expect(200)["nodes_confirmed"] == AGENTS);
            receipts.add(ms_since(start));
        });
        assert!(!witness.admits(&key));
    }

    for (what, ms) in [("To refusal on a node", refusals), ("To the complete receipt", receipts)] {
        report.add(Figure::median(what, &ms, "ms").under("p50"));
        report.add(Figure::percentile(what, &ms, 99, "ms").under("p99").at_most(1000.0));
    }
    let idle: Samples = agents.iter().map(|agent| memory(agent.id(), "VmRSS")).collect();
    report.table("agent");
    report.add(
        Figure::percentile("RSS of an idle agent", &idle, 100, "MiB").decides(Goal::AgentMemory),
    );
}

/// A node writes its KRL after its list, so once the key is in that file, both sshd and the helper
/// refuse it. Polling with lookups instead would take the processors from the agents.
fn time_refusals(nodes: &[Node], key: &str, start: Instant, times: &mut Samples) {
    let hash = key.parse::<PublicKey>().unwrap().fingerprint().0;
    let mut pending = Vec::from_iter(nodes.iter().map(|node| node.state("revoked.krl")));
    poll(start, || {
        pending.retain(|krl| {
            let refuses = std::fs::read(krl).unwrap().array_windows().any(|bytes| *bytes == hash);
            refuses.then(|| times.add(ms_since(start))).is_none()
        });
        pending.is_empty()
    });
}

/// Unlike `eventually`, it keeps a short step, which is the error of each sample.
fn poll(start: Instant, mut is_done: impl FnMut() -> bool) {
    while !is_done() {
        assert!(start.elapsed() < Duration::from_secs(60), "a revocation did not reach every node");
        sleep(Duration::from_millis(5));
    }
}
