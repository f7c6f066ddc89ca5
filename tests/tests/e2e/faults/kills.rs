//! `kill -9`: of the service during writes, and of the helper at each step of a sync.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use keyvouch_tests::{Key, Node, Relay, Run, Service, binary, eventually, user};
use serde_json::json;

use super::{
    KEYS, admits, cut_off, enrol_through, found_or_skip, grant, listed, patient_node, receipt,
    reconnect, status,
};

/// Which concurrent writes were acknowledged. Write `n` grants the keys `3n` to `3n + 2` in one
/// batch, and then revokes the last of them.
#[derive(Default)]
pub struct Ledger {
    begun: AtomicUsize,
    granted: Mutex<BTreeSet<usize>>,
    revoked: Mutex<BTreeSet<usize>>,
}

impl Ledger {
    /// Causes `fault` while four writers run. Each stops at its first failure.
    pub fn write_until(&self, service: &mut Service, fault: impl FnOnce(&mut Service)) {
        let (http, url, token) =
            (service.http().clone(), service.url.clone(), service.token.clone());
        let is_acknowledged = |path: &str, body| {
            let reply = http.post(format!("{url}{path}")).bearer_auth(&token).json(&body).send();
            reply.is_ok_and(|reply| reply.status() == 201)
        };
        let write = || {
            let n = self.begun.fetch_add(1, SeqCst);
            let batch = json!({ "keys": ([0, 1, 2].map(|place| grant(3 * n + place))) });
            let revocation = json!({ "public_key": Key::numbered(3 * n + 2) });
            is_acknowledged(&format!("{KEYS}/batch"), batch)
                && self.granted.lock().unwrap().insert(n)
                && is_acknowledged("/v1/revocations", revocation)
                && self.revoked.lock().unwrap().insert(n)
        };
        let revoked = || self.revoked.lock().unwrap().len();
        let enough = revoked() + 6;
        std::thread::scope(|scope| {
            let writers = [(); 4].map(|()| scope.spawn(|| while write() {}));
            let has_failed = || writers.iter().any(|writer| writer.is_finished());
            eventually("writes are under way", || revoked() >= enough || has_failed());
            let failed_early = has_failed();
            fault(service);
            assert!(!failed_early, "a write failed before the fault");
        });
    }

    /// Asserts that acknowledged writes are stored, that others are complete or absent, and that
    /// the node's list matches the database. Returns the numbers of batches and revocations.
    pub fn check_writes(&self, service: &Service, node: &Node) -> (usize, usize) {
        let stored = BTreeSet::from_iter(listed(service, &["key", "list", "prod"], "public_key"));
        let bans = listed(service, &["revocation", "list"], "fingerprint");
        let mut batches = 0;
        for n in 0..self.begun.load(SeqCst) {
            let keys = [0, 1, 2].map(|place| Key::numbered(3 * n + place));
            let last = keys[2].parse::<keylist::PublicKey>().unwrap().fingerprint();
            let is_banned = bans.contains(&last.to_string());
            let held = keys.map(|key| stored.contains(&key));
            assert!(held[0] || !self.granted.lock().unwrap().contains(&n), "lost batch {n}");
            assert!(is_banned || !self.revoked.lock().unwrap().contains(&n), "lost revocation {n}");
            assert_eq!(held, [held[0], held[0], held[0] && !is_banned], "write {n} is torn");
            batches += usize::from(held[0]);
        }
        node.sync();
        let admitted = node.look_up(&user(), "").stdout;
        assert_eq!(BTreeSet::from_iter(admitted.lines().map(String::from)), stored);
        assert_eq!(status(node)["list"]["revocations"], bans.len());
        (batches, bans.len())
    }

    /// As `check_writes`, and asserts that the audit trail records exactly those writes.
    pub fn check(&self, service: &Service, node: &Node) {
        let written = self.check_writes(service, node);
        service.cli(&["audit", "verify"]).ok();
        let actions = listed(service, &["audit", "list"], "action");
        let count = |kind| actions.iter().filter(|action| action.starts_with(kind)).count();
        assert_eq!((count("key."), count("revocation.")), written);
    }
}

/// Repeatedly kills the service during writes. It must have the cluster `prod`.
pub fn assert_survives_kills(mut service: Service) {
    let (ledger, node) = (Ledger::default(), patient_node(&service, "web-1"));
    // A list that was signed and then lost would halt the cluster.
    let _agent = node.start("agent");
    for _ in 0..5 {
        ledger.write_until(&mut service, |service| {
            service.daemon.end(rustix::process::Signal::KILL);
        });
        service.restart();
        ledger.check(&service, &node);
    }
}

#[test]
fn a_killed_service_loses_no_acknowledged_write_on_sqlite() {
    assert_survives_kills(Service::on_sqlite(&[]).and_prod(json!({})));
}

/// The system calls by which a sync changes a file or tells the service anything.
const EFFECTS: &str = "/^(p?write|send|rename|unlink|mkdir|ftruncate|fchmod|f(data)?sync)";

#[test]
fn a_sync_that_is_killed_at_any_system_call_leaves_one_whole_list_and_confirms_no_other() {
    let traced = Command::new("strace").arg("true").output().ok();
    if found_or_skip("strace", traced.filter(|traced| traced.status.success())).is_none() {
        return;
    }
    let (service, node) = (Service::with_prod(json!({})), Node::blank());
    let relay = Relay::start(&service);
    service.grant_numbered(0..1);
    enrol_through(&relay, &service, &node, "web-1");

    // Each round replaces the one granted key, and syncs under strace.
    let (mut old, mut outcomes) = (0, BTreeSet::new());
    let mut is_killed_by = |expression: &str| {
        service.post(KEYS, grant(old + 1)).expect(201);
        let revocation = service.revoke(&Key::numbered(old));
        let mut strace = Command::new("strace");
        strace.args(["-e", expression, "-o"]).arg(node.path("trace"));
        strace.arg(binary("keyvouch-helper")).arg("--config").arg(node.config());
        let sync = strace.arg("sync").run();
        let is_killed = sync.status.signal() == Some(9);
        assert!(is_killed || sync.succeeded(), "{sync:#?}");

        cut_off(&relay);
        let is_new = admits(&node, old + 1);
        assert_ne!(admits(&node, old), is_new, "neither list is whole after {expression}");
        let krl = status(&node)["krl"]["condition"].clone();
        assert_ne!(krl, "broken", "after {expression}");
        let is_confirmed = receipt(&service, &revocation)["nodes_confirmed"] == 1;
        assert!(!is_confirmed || is_new && krl == "current", "confirmed early at {expression}");
        outcomes.insert((is_killed, is_new));

        reconnect(&relay, &node);
        node.sync();
        assert_eq!(status(&node)["problems"], json!([]), "after {expression} and a sync");
        old += 1;
        is_killed
    };

    assert!(!is_killed_by(&format!("trace={EFFECTS}")));
    let trace = fs::read_to_string(node.path("trace")).unwrap();
    let calls = trace.lines().filter_map(|line| Some(line.split_once('(')?.0));
    for call in BTreeSet::from_iter(calls) {
        (1..).find(|nth| !is_killed_by(&format!("inject={call}:signal=KILL:when={nth}")));
    }
    assert_eq!(outcomes, BTreeSet::from([(true, false), (true, true), (false, true)]));
}
