//! `revoked.krl`: what it refuses, and that sshd can always read it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use keyvouch_tests::{
    Daemon, Key, Node, Run, Service, Sshd, eventually, root_or_skip, scratch, user,
};
use rustix::process::Signal;
use serde_json::json;

use super::{await_confirmation, pending, receipt, status};
use crate::installing::fleet::Fleet;
use crate::support::scene::{KEYS, grant_of};

const KRL: &str = "revoked.krl";

/// Which of the first `count` numbered keys `ssh-keygen -Q` finds revoked. The KRL must be valid.
#[track_caller]
fn revoked_among(count: usize, krl: &Path) -> Vec<usize> {
    let (keys, mut query) = (scratch(), Command::new("ssh-keygen"));
    query.args(["-Q", "-f"]).arg(krl).current_dir(&keys);
    for number in 0..count {
        fs::write(keys.path().join(number.to_string()), Key::numbered(number)).unwrap();
        query.arg(number.to_string());
    }
    let ran = query.run();
    assert_eq!(ran.stdout.lines().count(), count, "{ran:#?}");
    let verdicts = ran.stdout.lines().enumerate();
    verdicts.filter(|(_, line)| line.ends_with("REVOKED")).map(|(number, _)| number).collect()
}

/// Revokes these numbered keys in one revocation.
fn revoke_many(service: &Service, numbers: std::ops::Range<usize>) -> String {
    let grant = |n| json!({ "account": "core", "person": "bot", "public_key": Key::numbered(n) });
    let keys = Vec::from_iter(numbers.map(grant));
    service.post("/v1/clusters/prod/keys/batch", json!({ "keys": keys })).expect(201);
    let revoked = service.post("/v1/revocations", json!({ "person": "bot" })).expect(201);
    revoked["id"].as_str().unwrap().to_owned()
}

#[test]
fn a_key_in_a_stray_file_is_refused_once_the_node_has_confirmed() {
    let service = Service::with_prod(json!({}));
    let (node, leaver, stayer) = (Node::enrolled(&service, "n"), Key::ed25519(), Key::ed25519());
    fs::write(node.path("stray"), format!("{}\n{}\n", leaver.line(), stayer.line())).unwrap();
    let settings = format!("AuthorizedKeysFile {}", node.path("stray").display());
    let sshd = Sshd::start_with(&node, &settings, &[]);
    assert!(sshd.admits(&leaver));

    let _agent = node.start("agent");
    let id = service.revoke(&leaver.line());
    await_confirmation(&service, &id);
    assert!(!sshd.admits(&leaver));
    assert!(sshd.admits(&stayer));
    let found = receipt(&service, &id);
    assert_eq!((&found["krl_unread"], &found["krl_unknown"]), (&json!(0), &json!(0)));
}

#[test]
fn certificates_of_a_revoked_key_or_ca_are_refused_though_sshd_trusts_the_ca() {
    let service = Service::with_prod(json!({}));
    let node = Node::enrolled(&service, "web-1");
    let (ca, ann, bob) = (Key::ed25519(), Key::ed25519(), Key::ed25519());
    ann.certify(&ca, &user());
    bob.certify(&ca, &user());
    let sshd = Sshd::start_with(&node, &format!("TrustedUserCAKeys {}", ca.file()), &[]);
    service.revoke(&ann.line());
    node.sync();
    assert!(!sshd.admits(&ann) && sshd.admits(&bob));
    service.revoke(&ca.line());
    node.sync();
    assert!(!sshd.admits(&bob));
}

#[test]
fn ssh_keygen_agrees_with_every_krl_from_enrolment_on() {
    let service = Service::with_prod(json!({}));
    let node = Node::enrolled(&service, "web-1");
    let mut ids = Vec::new();
    for number in 0..4 {
        assert_eq!(revoked_among(6, &node.state(KRL)), Vec::from_iter(0..number));
        ids.push(service.revoke(&Key::numbered(number)));
        node.sync();
    }
    for (number, id) in ids.iter().enumerate() {
        service.cli(&["revocation", "lift", id, "--reason", "a mistake"]).ok();
        node.sync();
        assert_eq!(revoked_among(6, &node.state(KRL)), Vec::from_iter(number + 1..4));
    }
}

#[test]
fn the_krl_is_valid_at_every_instant_of_a_run_of_kills() {
    const ROUNDS: usize = 40;
    let service = Service::with_prod(json!({}));
    let node = Node::enrolled(&service, "web-1");
    service.revoke(&Key::numbered(0));
    let started = Instant::now();
    node.sync();
    let (whole_sync, mut seen) = (started.elapsed(), BTreeSet::new());
    // Hold the KRL open, like an sshd that is in the middle of reading it.
    let (mut opened, first) =
        (File::open(node.state(KRL)).unwrap(), fs::read(node.state(KRL)).unwrap());
    for round in 1..ROUNDS {
        service.revoke(&Key::numbered(round));
        let (started, mut sync) = (Instant::now(), node.start("sync"));
        while started.elapsed() < whole_sync.mul_f64(round as f64 / ROUNDS as f64) {
            seen.insert(fs::read(node.state(KRL)).unwrap());
            std::thread::sleep(Duration::from_micros(200));
        }
        sync.end(Signal::KILL);
        seen.insert(fs::read(node.state(KRL)).unwrap());
    }
    node.sync();
    assert_eq!(revoked_among(ROUNDS, &node.state(KRL)).len(), ROUNDS);
    let mut still = Vec::new();
    opened.read_to_end(&mut still).unwrap();
    assert_eq!(still, first);
    for bytes in seen {
        fs::write(node.path("seen.krl"), bytes).unwrap();
        let revoked = revoked_among(ROUNDS, &node.path("seen.krl"));
        assert_eq!(revoked, Vec::from_iter(0..revoked.len().max(1)));
    }
}

/// Removes, truncates, garbles and alters the KRL in turn, and expects `repair` to bring it back.
fn survives_damage(node: &Node, repair: impl Fn(&dyn Fn() -> bool)) {
    let (path, whole) = (node.state(KRL), fs::read(node.state(KRL)).unwrap());
    let mut altered = whole.clone();
    *altered.last_mut().unwrap() ^= 1;
    let is_whole = || fs::read(&path).is_ok_and(|found| found == whole);
    for damaged in [None, Some(&whole[..whole.len() - 1]), Some(b"junk"), Some(&altered)] {
        damaged.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
        repair(&is_whole);
        assert!(is_whole());
    }
}

fn node_with_a_revocation(service: &Service) -> Node {
    service.revoke(&Key::numbered(0));
    Node::enrolled(service, "web-1")
}

#[test]
fn the_agent_repairs_the_krl_with_the_service_up_or_down() {
    let mut service = Service::with_prod(json!({}));
    let node = node_with_a_revocation(&service);
    let _agent = node.start("agent");
    survives_damage(&node, |is_whole| eventually("the KRL is back", is_whole));
    service.stop();
    survives_damage(&node, |is_whole| eventually("the KRL is back", is_whole));
}

#[test]
fn sync_repairs_the_krl_though_it_cannot_refresh() {
    let mut service = Service::with_prod(json!({}));
    let node = node_with_a_revocation(&service);
    service.stop();
    survives_damage(&node, |_| drop(node.helper(&["sync"]).fails_with("could not refresh")));
    node.set("ca_file", node.path("missing.pem").to_str().unwrap());
    survives_damage(&node, |_| drop(node.helper(&["sync"]).fails_with("missing.pem")));
}

#[test]
fn repair_ends_the_lockout_of_a_missing_krl_offline() {
    let (mut service, key) = (Service::with_prod(json!({})), Key::ed25519());
    service.grant(&key, json!({}));
    let node = node_with_a_revocation(&service);
    let sshd = Sshd::start(&node);
    service.stop();
    fs::remove_file(node.state(KRL)).unwrap();
    assert!(!sshd.admits(&key));
    node.helper(&["repair"]).ok();
    assert!(sshd.admits(&key));

    survives_damage(&node, |_| {
        node.helper(&["status"]).fails_with("keyvouch-helper repair");
        node.helper(&["repair"]).ok();
    });
}

#[test]
fn without_a_cache_a_whole_krl_is_kept_and_a_broken_one_becomes_empty() {
    let node = node_with_a_revocation(&Service::with_prod(json!({})));
    fs::remove_dir_all(node.state("cache")).unwrap();
    node.helper(&["repair"]).ok();
    assert_eq!(revoked_among(1, &node.state(KRL)), [0]);
    fs::write(node.state(KRL), "junk").unwrap();
    node.helper(&["repair"]).ok();
    assert!(revoked_among(1, &node.state(KRL)).is_empty());
}

/// Moves the node's state to a small disk, which lasts as long as the returned process.
fn move_to_small_disk(node: &Node) -> (Daemon, PathBuf) {
    let script = r#"mount -t tmpfs -o size=2m tmpfs "$2" && cp -a "$1/." "$2" && echo ready &&
        exec sleep 600"#;
    fs::create_dir(node.path("disk")).unwrap();
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script, "sh"]).args([node.state(""), node.path("disk")]);
    let holder = Daemon::start(&mut command, &node.path("disk.log"));
    eventually("the disk is mounted", || holder.log().contains("ready"));
    let disk = format!("/proc/{}/root{}", holder.id(), node.path("disk").display());
    node.set("state_dir", &*disk);
    (holder, disk.into())
}

fn fill(disk: &Path, leaving: u64) {
    let mut filler = File::options().append(true).create(true).open(disk.join("filler")).unwrap();
    while filler.write_all(&[0; 4096]).is_ok() {}
    filler.set_len(filler.metadata().unwrap().len() - leaving).unwrap();
}

#[test]
fn on_a_full_disk_the_krl_is_written_in_the_room_set_aside_and_the_node_does_not_confirm() {
    if !root_or_skip() {
        return;
    }
    let service = Service::with_prod(json!({}));
    revoke_many(&service, 2..2000);
    let node = Node::enrolled(&service, "web-1");
    let (_holder, disk) = move_to_small_disk(&node);
    let mut ids = Vec::new();
    for (number, revoked) in [(1, &[1, 2][..]), (0, &[0, 1, 2])] {
        fill(&disk, 0);
        ids.push(service.revoke(&Key::numbered(number)));
        node.helper(&["sync"]).fails_with("No space left");
        assert_eq!(revoked_among(3, &disk.join(KRL)), revoked);
        assert!(ids.iter().all(|id| pending(&service, id) == ["web-1"]));
    }
    fs::remove_file(disk.join("filler")).unwrap();
    service.cli(&["revocation", "lift", &ids[0], "--reason", "a mistake"]).ok();
    node.sync();
    assert_eq!(revoked_among(3, &disk.join(KRL)), [0, 2]);
    assert!(pending(&service, &ids[1]).is_empty());
}

#[test]
fn with_no_room_set_aside_the_old_krl_stays_and_the_node_does_not_confirm() {
    if !root_or_skip() {
        return;
    }
    let service = Service::with_prod(json!({}));
    revoke_many(&service, 1..2000);
    let node = Node::enrolled(&service, "web-1");
    fs::remove_file(node.state("revoked.krl.spare")).unwrap();
    let (_holder, disk) = move_to_small_disk(&node);
    let id = service.revoke(&Key::numbered(0));
    // First no room at all, then room for the list's new pages but not for a second KRL.
    for room in [0, 48 * 1024] {
        fill(&disk, room);
        node.helper(&["sync"]).fails_with("No space left");
        assert_eq!(status(&node)["krl"]["condition"], "behind");
        assert_eq!(revoked_among(3, &disk.join(KRL)), [1, 2]);
        assert_eq!(pending(&service, &id), ["web-1"]);
    }
}

#[test]
fn with_a_full_disk_and_an_agent_a_revoked_key_stays_dead_through_an_outage() {
    if !root_or_skip() {
        return;
    }
    let mut service = Service::with_prod(json!({ "refresh_after": "1h" }));
    service.grant_numbered(0..3);
    let removed = service.post(KEYS, grant_of(3, json!({}))).expect(201)["id"].clone();
    let node = Node::enrolled(&service, "web-1");
    node.set("timeout", "60s");
    let (_holder, disk) = move_to_small_disk(&node);
    fill(&disk, 0);
    let agent = node.start("agent");
    // A list that is too large for any reserve must not take the room of revocations.
    service.grant_numbered(10..500);
    service.delete(&format!("{KEYS}/{}", removed.as_str().unwrap())).expect(204);
    eventually("the agent has failed", || agent.log().contains("the disk is full"));
    assert!(!node.admits(&Key::numbered(3)), "the young cache still counts as fresh");

    for number in [0, 1] {
        service.revoke(&Key::numbered(number));
        eventually("the KRL has it", || revoked_among(2, &disk.join(KRL)).contains(&number));
    }
    service.stop();
    assert_eq!([0, 1, 2].map(|number| node.admits(&Key::numbered(number))), [false, false, true]);
}

#[test]
fn a_krl_that_is_lost_on_a_full_disk_locks_nobody_out() {
    if !root_or_skip() {
        return;
    }
    let (service, key) = (Service::with_prod(json!({})), Key::ed25519());
    service.grant(&key, json!({}));
    let node = node_with_a_revocation(&service);
    let (_holder, disk) = move_to_small_disk(&node);
    let sshd = Sshd::start_with(&node, &format!("RevokedKeys {}", disk.join(KRL).display()), &[]);
    let lose_it = || {
        fs::remove_file(disk.join(KRL)).unwrap();
        fill(&disk, 0);
        assert!(!sshd.admits(&key));
    };
    lose_it();
    node.helper(&["repair"]).ok();
    assert_eq!(revoked_among(1, &disk.join(KRL)), [0]);
    // That has used up the spare.
    lose_it();
    node.helper(&["repair"]).fails_with("No space left");
    assert!(sshd.admits(&key));
    node.helper(&["status"]).fails_with("KRL");
}

#[test]
fn beyond_5000_revocations_the_oldest_is_reported_as_not_covered() {
    let service = Service::with_prod(json!({}));
    let oldest = service.revoke(&Key::numbered(0));
    let middle = revoke_many(&service, 1..5000);
    let node = Node::enrolled(&service, "web-1");
    assert_eq!(status(&node)["krl"]["not_covered"], 0);
    assert_eq!(receipt(&service, &oldest)["krl_not_covered"], json!([]));

    service.revoke(&Key::numbered(5000));
    node.sync();
    assert_eq!(revoked_among(5002, &node.state(KRL)), Vec::from_iter(1..=5000));
    assert!(node.helper(&["status"]).ok().contains("older revocations not covered: 1"));
    assert_eq!(receipt(&service, &middle)["krl_not_covered"], json!([]));
    let shown = service.cli(&["revocation", "show", &oldest]).ok();
    assert!(shown.contains("The full KRL of prod does not cover it"), "{shown}");
    assert!(node.look_up("core", &Key::numbered(0)).stderr.contains("the key is revoked"));
}

#[test]
fn a_key_that_a_scan_has_seen_stays_in_the_krl_however_many_bans_follow() {
    let Some(Fleet { machine, service, in_file, .. }) = &Fleet::new() else { return };
    machine.sh("keyvouch-helper install; keyvouch-helper scan --save").ok();
    service.revoke(&in_file.line());
    revoke_many(service, 0..5000);
    // The next scan misses the file, as if a home directory were not mounted.
    let miss = "cd ~ann; mv .ssh away; keyvouch-helper scan --save; mv away .ssh";
    machine.sh(&format!("keyvouch-helper sync; {miss}; keyvouch-helper sync")).ok();
    assert!(!machine.admits("ann", in_file));
    assert_eq!(machine.helper("status -o json").json()["krl"]["condition"], "current");
}

#[test]
fn status_and_the_receipt_say_when_sshd_does_not_read_the_krl() {
    let service = Service::with_prod(json!({}));
    let node = Node::enrolled(&service, "web-1");
    let id = service.revoke(&Key::numbered(0));
    let both_say = |on_node: &str, in_receipt: &str| {
        node.sync();
        let (said, shown) = (node.helper(&["status"]), service.cli(&["revocation", "show", &id]));
        assert!(said.stdout.contains(on_node), "{said:#?}");
        assert!(shown.stdout.contains(in_receipt), "{shown:#?}");
    };
    both_say("cannot tell whether sshd reads it", "1 node cannot tell");
    let _sshd = Sshd::start_with(&node, "RevokedKeys none", &[]);
    both_say("sshd does not read it", "On 1 node, sshd does not read the KRL");
}
