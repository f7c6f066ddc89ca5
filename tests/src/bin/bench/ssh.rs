//! `keyvouch ssh NODE -- true` against a plain login to the same sshd with a standing key.

use std::process::Command;
use std::time::Instant;

use keyvouch_tests::{Key, Node, Run, Service, Sshd, eventually};
use serde_json::json;

use crate::figure::Figure;
use crate::login::NO_START_UP_FILES;
use crate::measure::{Samples, ms_since};
use crate::report::Report;

const KEYS: usize = 10_000;
const ROUNDS: usize = 30;

pub fn run(report: &mut Report) {
    let (service, node, key) = (Service::with_prod(json!({})), Node::blank(), Key::ed25519());
    service.grant_numbered(0..KEYS);
    service.grant(&key, json!({}));
    let sshd = Sshd::start_with(&node, NO_START_UP_FILES, &[]);
    let token = service.join_token("prod", json!({}));
    let address = format!("127.0.0.1:{}", sshd.port);
    let arguments = [&service.url, "--ssh-address", &address, "--host-key", sshd.host_key.file()];
    node.enroll(&arguments, &token, "web-1").ok();
    let agent = node.start("agent");
    eventually("the agent runs", || agent.log().contains("installed"));

    let time = |command: &mut Command| {
        let start = Instant::now();
        command.run().ok();
        ms_since(start)
    };
    let (mut plain, mut short) = (Samples::default(), Samples::default());
    for _ in 0..ROUNDS {
        plain.add(time(sshd.ssh(&key).arg("true")));
        // Use the plain login's fast key exchange, so that the two are comparable.
        let ssh = ["ssh", "web-1", "--", "-o", "KexAlgorithms=curve25519-sha256", "true"];
        short.add(time(service.command().args(ssh)));
    }

    report.add(Figure::median("plain ssh, standing key", &plain, "ms"));
    report.add(Figure::median("keyvouch ssh, fresh key", &short, "ms"));
    let ratios = short.over(&plain);
    report.add(Figure::median("keyvouch ssh over plain ssh", &ratios, "x").at_most(1.5));
}
