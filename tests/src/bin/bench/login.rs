//! A whole ssh login through the helper, compared with logins through key files.

use std::time::Instant;

use keyvouch_tests::{Key, Node, Service, Sshd};
use serde_json::json;

use crate::goal::Goal;
use crate::measure::ms_since;
use crate::race::Race;
use crate::report::Report;

const KEYS: usize = 100_000;
const ROUNDS: usize = 9;
const TURNS: usize = 7;
/// A slow shell start-up file would make the ratios look better than they are.
pub const NO_START_UP_FILES: &str = "SetEnv HOME=/nonexistent";

const ONE_LINE: &str = "authorized_keys, one line";
const HELPER: &str = "keyvouch, 100,000 keys";
const LONG: &str = "authorized_keys, 100,000 lines";

pub fn run(report: &mut Report) {
    let (service, key) = (Service::with_prod(json!({ "refresh_after": "1d" })), Key::ed25519());
    service.grant_numbered(1..KEYS);
    service.grant(&key, json!({}));
    let node = Node::enrolled(&service, "web-1");
    drop(service);
    let helper = Sshd::start_with(&node, NO_START_UP_FILES, &[]);
    // sshd reads a file up to the key, so the middle is the average case.
    let mut lines = Vec::from_iter((1..KEYS).map(Key::numbered));
    lines.insert(KEYS / 2, key.line());
    let (short, long) = (by_file(&key.line()), by_file(&lines.join("\n")));

    let login = |sshd: &Sshd| {
        let start = Instant::now();
        sshd.run(&key, "true").ok();
        ms_since(start)
    };
    let mut race = Race::default();
    race.enter(ONE_LINE, 1, Ok(|_| login(&short.0)));
    race.enter(HELPER, 1, Ok(|_| login(&helper)));
    race.enter(LONG, TURNS, Ok(|_| login(&long.0)));
    let times = race.run(ROUNDS, TURNS);

    times.names().for_each(|name| report.add(times.figure(name).under("Time")));
    report.add(times.ratio(HELPER, ONE_LINE).under("Over one line").decides(Goal::Login));
    report.add(times.ratio(LONG, ONE_LINE).under("Over one line"));
}

/// Starts the same sshd with only a key file. The `Node` just holds its files.
fn by_file(keys: &str) -> (Sshd, Node) {
    let folder = Node::blank();
    let file = folder.path("authorized_keys");
    std::fs::write(&file, format!("{keys}\n")).unwrap();
    let settings = format!(
        "{NO_START_UP_FILES}\nAuthorizedKeysCommand none\nRevokedKeys none\nAuthorizedKeysFile {}",
        file.display()
    );
    (Sshd::start_with(&folder, &settings, &[]), folder)
}
