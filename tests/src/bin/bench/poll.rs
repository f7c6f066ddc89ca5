//! How many no-change polls the service answers a second, compared with nginx answering 304.

use std::fs;
use std::process::Command;
use std::thread::available_parallelism;
use std::time::Duration;

use keyvouch_tests::{Node, Relay, Run, Service, scratch};
use serde_json::json;

use crate::figure::Figure;
use crate::goal::Goal;
use crate::measure::{Samples, cpu_seconds, family};
use crate::peers::{FILES, Nginx, Unpacked};
use crate::report::Report;

const KEYS: usize = 10_000;
/// The number of nodes, and of wrk's connections.
const NODES: usize = 32;
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(2);

pub fn run(report: &mut Report) {
    let mut service = Service::with_prod(json!({}));
    service.grant_numbered(0..KEYS);
    let (wrk, nginx) = match (Unpacked::find("wrk"), Nginx::start()) {
        (Ok(wrk), Ok(nginx)) => (wrk, nginx),
        (Err(why), _) | (_, Err(why)) => {
            return report.add(Figure::missing("nginx, 304", &why).decides(Goal::Poll));
        }
    };
    let requests = vec![nginx.conditional_request(); NODES];
    let mut loads = [
        Load::on(format!("https://{}", nginx.address), nginx.daemon.id(), requests),
        Load::on(service.url.clone(), service.daemon.id(), polls(&service)),
    ];
    for _ in 0..ROUNDS {
        loads.iter_mut().for_each(|load| load.run(&wrk));
    }
    service.stop();

    let [peer, own] = &loads;
    for (what, load) in [("nginx, 304", peer), ("keyvouch, a newly signed head", own)] {
        report.add(Figure::median(what, &load.rates, "").under("Answers a second"));
        report.add(Figure::median(what, &load.costs, "µs").under("Server's CPU for each"));
        report.add(Figure::median(what, &load.wrk_costs, "µs").under("wrk's CPU for each"));
    }
    report.table("poll-ratios");
    report.add(Figure::median("Its rate over nginx's", &own.rates.over(&peer.rates), "x"));
    // wrk takes more CPU from nginx than from the service, so the rate alone favours keyvouch.
    let what = "The same for each second of the server's CPU";
    report.add(Figure::median(what, &peer.costs.over(&own.costs), "x").decides(Goal::Poll));
}

/// The sync requests that real nodes sent when nothing had changed.
fn polls(service: &Service) -> Vec<String> {
    let relay = Relay::start(service);
    let token = relay.pinned_in(&service.join_token("prod", json!({})));
    let poll = |number| {
        let node = Node::blank();
        node.enroll(&[&relay.url], &token, &format!("web-{number}")).ok();
        node.sync();
        let mut calls = relay.take_record().into_iter().map(|(call, _)| call);
        let call = calls.rfind(|call| call.route == "sync").unwrap();
        let (bearer, body) = (call.bearer.unwrap(), call.body.to_string());
        let reply = service.call_as(&bearer, "POST", "/v1/node/sync", Some(&call.body)).expect(200);
        assert!(reply["pages"].as_array().is_none_or(Vec::is_empty), "something had changed");
        format!(
            "POST /v1/node/sync HTTP/1.1\r\nhost: {}\r\nauthorization: Bearer {bearer}\r\n\
             content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            service.address(),
            body.len()
        )
    };
    (0..NODES).map(poll).collect()
}

#[derive(Default)]
struct Load {
    url: String,
    server: u32,
    requests: Vec<String>,
    rates: Samples,
    costs: Samples,
    wrk_costs: Samples,
}

impl Load {
    fn on(url: String, server: u32, requests: Vec<String>) -> Self {
        Self { url, server, requests, ..Self::default() }
    }

    fn run(&mut self, wrk: &Unpacked) {
        let (mut command, folder) = (Command::new(wrk.program("wrk")), scratch());
        command.env("LD_LIBRARY_PATH", wrk.libraries());
        command.args([
            &format!("-t{}", available_parallelism().unwrap()),
            &format!("-c{NODES}"),
            &format!("-d{}", ROUND.as_secs()),
            "-s",
        ]);
        command.args([&format!("{FILES}/requests.lua"), &self.url, "--"]);
        for (number, request) in self.requests.iter().enumerate() {
            let file = folder.path().join(number.to_string());
            fs::write(&file, request).unwrap();
            command.arg(file);
        }
        let cpu = || family(self.server).into_iter().map(cpu_seconds).sum::<f64>();
        let own_cpu = || cpu_seconds(std::process::id());
        let (before, own_before, output) = (cpu(), own_cpu(), command.run().ok());
        let totals = output.lines().last().unwrap().split(' ').map(|n| n.parse().unwrap());
        let [answers, microseconds, errors]: [f64; 3] = Vec::from_iter(totals).try_into().unwrap();
        assert!(answers > 0.0 && errors == 0.0, "{output}");
        self.costs.add((cpu() - before) * 1e6 / answers);
        self.wrk_costs.add((own_cpu() - own_before) * 1e6 / answers);
        self.rates.add(answers * 1e6 / microseconds);
    }
}
