//! A few real agents beside the simulated nodes, with their lists and KRLs on disk.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use keylist::Fingerprint;
use keyvouch_tests::{Daemon, Key, Node, Service, eventually};
use serde_json::json;

use super::simulator::DEADLINE;
use super::site::Site;
use crate::figure::Figure;
use crate::goal::Goal;
use crate::measure::{Samples, memory, ms_since};
use crate::report::Report;

pub const COUNT: usize = 4;

pub struct Agents {
    _daemons: Vec<Daemon>,
    pub nodes: Vec<Node>,
    /// The bytes that the first agent has sent and received, TLS included.
    bytes: Arc<AtomicUsize>,
}

impl Agents {
    pub fn start(site: &Site, token: &str) -> Self {
        let (mut urls, bytes) = (site.urls(), Arc::default());
        let metered = meter(site.replicas[0].address().into(), Arc::clone(&bytes));
        let nodes = Vec::from_iter((0..COUNT).map(|number| {
            let own =
                if number == 0 { vec![&*metered] } else { urls.iter().map(|u| &**u).collect() };
            let node = Node::blank();
            node.enroll(&own, token, &format!("real-{number}")).ok();
            urls.rotate_left(1);
            node
        }));
        let daemons = Vec::from_iter(nodes.iter().map(|node| node.start("agent")));
        eventually("all agents run", || daemons.iter().all(|d| d.log().contains("installed")));
        Self { _daemons: daemons, nodes, bytes }
    }

    /// The milliseconds from `start` until each agent refuses the key. A node writes its KRL after
    /// its list, so once the key is in the KRL, both sshd and the helper refuse it.
    pub fn time_refusals(&self, key: Fingerprint, start: Instant) -> Vec<f64> {
        let mut pending = Vec::from_iter(self.nodes.iter().map(|node| node.state("revoked.krl")));
        let mut times = Vec::new();
        while !pending.is_empty() {
            assert!(start.elapsed() < DEADLINE, "a revocation did not reach every agent");
            thread::sleep(Duration::from_millis(5));
            pending.retain(|krl| {
                let refuses = std::fs::read(krl).unwrap().array_windows().any(|at| *at == key.0);
                refuses.then(|| times.push(ms_since(start))).is_none()
            });
        }
        times
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }
}

/// Measures the memory of two idle agents with a large list: one that verifies every page of its
/// cache, and one that must fetch the list.
pub fn weigh_an_agent(report: &mut Report) {
    let service = Service::with_prod(json!({}));
    service.grant_numbered(0..100_000);
    let nodes = ["warm", "cold"].map(|name| Node::enrolled(&service, name));
    std::fs::remove_dir_all(nodes[1].state("cache")).unwrap();
    let daemons = nodes.each_ref().map(|node| node.start("agent"));
    eventually("both agents run", || daemons.iter().all(|d| d.log().contains("installed")));
    let receipt = format!("/v1/revocations/{}", service.revoke(&Key::numbered(0)));
    eventually("both wait", || service.get(&receipt).expect(200)["nodes_confirmed"] == 2);
    let sizes: Samples = daemons.iter().map(|daemon| memory(daemon.id(), "VmRSS")).collect();
    report.table("footprint");
    let figure = Figure::percentile("Idle agent", &sizes, 100, "MiB");
    report.add(figure.under("RSS").decides(Goal::AgentMemory));
}

/// Starts a relay to `address` that counts bytes in both directions. Returns its URL.
fn meter(address: String, bytes: Arc<AtomicUsize>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for node in listener.incoming().flatten() {
            let Ok(service) = TcpStream::connect(&address) else { continue };
            for (from, to) in [(&node, &service), (&service, &node)] {
                let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                let bytes = bytes.clone();
                thread::spawn(move || forward(from, to, &bytes));
            }
        }
    });
    url
}

fn forward(mut from: TcpStream, mut to: TcpStream, bytes: &AtomicUsize) {
    let (mut buffer, _) = ([0; 16_384], to.set_nodelay(true));
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        bytes.fetch_add(length, Ordering::Relaxed);
        if to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Write);
}
