//! Wall clocks that are a year fast or slow, on the node or on the service.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::SystemTime;

use keylist::Time;
use keyvouch_tests::{Daemon, Key, Node, Run, Service, bare_command, eventually, user};
use serde_json::{Value, json};

use super::{KEYS, admits, found_or_skip, grant, patient_node, receipt, restart_by, text};
use crate::support::operations::metric;

pub const YEAR: i64 = 365 * 86_400;

/// libfaketime, set to move the wall clock and leave the others alone.
pub struct Faketime(PathBuf);

impl Faketime {
    pub fn or_skip() -> Option<Self> {
        let by_architecture = fs::read_dir("/usr/lib").unwrap().flatten().map(|entry| entry.path());
        let folders = by_architecture.chain(["/usr/lib".into(), "/usr/lib64".into()]);
        let mut libraries = folders.map(|folder| folder.join("faketime/libfaketimeMT.so.1"));
        found_or_skip("libfaketime", libraries.find(|library| library.exists()).map(Self))
    }

    pub fn ahead_by(&self, seconds: i64, mut command: Command) -> Command {
        command.env("LD_PRELOAD", &self.0).env("FAKETIME", format!("{seconds:+}"));
        command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        command
    }
}

pub fn seconds_ahead(time: &Value) -> i64 {
    let (time, now): (Time, Time) = (text(time).parse().unwrap(), SystemTime::now().into());
    (time.unix_ms() - now.unix_ms()) / 1000
}

#[track_caller]
fn assert_is_ahead_by(time: &Value, seconds: i64) {
    assert!((seconds_ahead(time) - seconds).abs() < 3600, "the clock was not moved: {time}");
}

fn grant_for(service: &Service, number: usize, ttl: &str) -> Value {
    let mut request = grant(number);
    request["ttl"] = ttl.into();
    service.post(KEYS, request).expect(201)
}

#[test]
fn a_node_that_is_a_year_off_enrols_admits_confirms_and_expires_on_time() {
    let Some(faketime) = Faketime::or_skip() else { return };
    for skew in [YEAR, -YEAR] {
        let (mut service, node) = (Service::with_prod(json!({})), Node::blank());
        let helper = || faketime.ahead_by(skew, node.command());
        let admits = |number| {
            let (mut lookup, key) = (helper(), Key::numbered(number));
            !lookup.args(["keys", "--", &user()]).args(key.split(' ')).run().ok().is_empty()
        };
        service.grant_numbered(0..2);
        grant_for(&service, 2, "1h");
        let token = service.join_token("prod", json!({}));
        let enroll = ["enroll", &service.url, "--name", "web-1", "--token", &token, "--state-dir"];
        helper().args(enroll).arg(node.state("")).run().ok();
        node.set("sshd_config", node.path("sshd_config").to_str().unwrap());
        let head = fs::read_to_string(node.state("cache/head")).unwrap();
        let head: Value = serde_json::from_str(head.split_once('\n').unwrap().1).unwrap();
        assert_is_ahead_by(&head["asked"]["wall"], skew);

        let _agent = Daemon::start(helper().arg("agent"), &node.path("agent.log"));
        grant_for(&service, 3, "2s");
        let revocation = service.revoke(&Key::numbered(1));
        eventually("the node confirms", || receipt(&service, &revocation)["nodes_confirmed"] == 1);
        service.stop();
        eventually("the short grant expires offline", || !admits(3));
        assert_eq!([0, 1, 2].map(admits), [true, false, true]);
        // The answers stay the same once the clock is corrected.
        assert_eq!([0, 1, 2, 3].map(|n| super::admits(&node, n)), [true, false, true, false]);
    }
}

#[test]
fn a_service_whose_clock_jumps_by_a_year_and_back_strands_no_node() {
    let Some(faketime) = Faketime::or_skip() else { return };
    let mut service = Service::with_prod(json!({}));
    service.grant_numbered(0..1);
    let (node, absent) = (patient_node(&service, "web-1"), patient_node(&service, "web-2"));
    let mut newcomers = Vec::new();
    for (number, skew) in (1..).zip([YEAR, 0, -YEAR, 0]) {
        let keyvouch = faketime.ahead_by(skew, bare_command(&service.directory));
        restart_by(&mut service, keyvouch, &[]);
        assert_is_ahead_by(&grant_for(&service, number, "800d")["created_at"], skew.max(0));
        newcomers.push(patient_node(&service, &format!("new-{number}")));
        let revocation = service.revoke(&Key::numbered(number - 1));
        node.sync();
        assert_eq!(receipt(&service, &revocation)["nodes_confirmed"], 1);
        service.stop();
        assert_eq!([number - 1, number].map(|number| admits(&node, number)), [false, true]);
    }
    service.restart();
    for node in newcomers.iter().chain([&absent]) {
        node.sync();
        assert_eq!([0, 3, 4].map(|number| admits(node, number)), [false, false, true]);
    }
    service.cli(&["audit", "verify"]).ok();
}

#[test]
fn a_jump_of_the_services_clock_prunes_no_grant() {
    let Some(faketime) = Faketime::or_skip() else { return };
    let mut service = Service::with_prod(json!({}));
    let grant = grant_for(&service, 1, "90d");
    let keyvouch = faketime.ahead_by(YEAR, bare_command(&service.directory));
    restart_by(&mut service, keyvouch, &[]);
    // Pruning queues for the write lock at start-up, so it has run once these writes finish.
    (2..6).for_each(|number| _ = grant_for(&service, number, "1h"));
    service.restart();
    service.get(&format!("{KEYS}/{}", text(&grant["id"]))).expect(200);
}

#[test]
fn what_has_expired_stays_expired_when_the_services_clock_goes_back() {
    let Some(faketime) = Faketime::or_skip() else { return };
    let mut service = Service::with_prod(json!({ "refresh_after": "0s" }));
    service.grant_numbered(0..1);
    grant_for(&service, 1, "1s");
    let node = patient_node(&service, "web-1");
    eventually("the grant has expired", || !admits(&node, 1));
    service.stop();
    let keyvouch = faketime.ahead_by(-2 * 86_400, bare_command(&service.directory));
    restart_by(&mut service, keyvouch, &[]);
    node.sync();
    let newcomer = patient_node(&service, "web-2");
    assert_eq!(
        [&node, &newcomer].map(|node| [0, 1].map(|number| admits(node, number))),
        [[true, false]; 2]
    );
    assert!(metric(&service, "clock_behind_seconds").unwrap() > 170_000.0);
    assert!(service.get("/readyz").expect(200)["warnings"].to_string().contains("clock"));
    eventually("the log says so", || service.daemon.log().contains("keyvouch reset-clock"));
}

#[test]
fn reset_clock_ends_the_lead_that_a_fast_clock_left() {
    let Some(faketime) = Faketime::or_skip() else { return };
    let mut service = Service::with_prod(json!({}));
    let keyvouch = faketime.ahead_by(2 * 86_400, bare_command(&service.directory));
    restart_by(&mut service, keyvouch, &[]);
    grant_for(&service, 0, "1h");
    service.restart();
    assert_is_ahead_by(&grant_for(&service, 1, "1h")["created_at"], 2 * 86_400);
    service.on_host(&["reset-clock"]).ok();
    eventually("it has followed", || metric(&service, "clock_behind_seconds") == Some(0.0));
    assert_is_ahead_by(&grant_for(&service, 2, "1h")["created_at"], 0);
}
