//! The service on a disk that is full or read-only. Mounts are in a private namespace.

use std::fs;
use std::io::Write;
use std::process::Command;

use keyvouch_tests::{
    Daemon, Key, Node, Run, Service, bare_command, binary, eventually, root_or_skip,
};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit};
use serde_json::json;

use super::kills::Ledger;
use super::{KEYS, admits, grant, patient_node, receipt, restart_by};
use crate::support::operations::metric;

/// A command that runs `script` in the service's directory, and then `keyvouch`.
fn keyvouch_after(service: &Service, wrapper: &[&str], script: &str) -> Command {
    let mut command = Command::new("env");
    command.args(wrapper).args(["sh", "-ec", &format!("{script}; exec \"$0\" \"$@\"")]);
    command.arg(binary("keyvouch")).current_dir(&service.directory);
    command
}

const PRIVATE_MOUNTS: &[&str] = &["unshare", "--mount", "--propagation", "private"];

/// Makes the disk fail during writes, and fixes it with the service still running.
fn assert_outlasts(service: &mut Service, spoil: impl FnOnce(), fix: impl FnOnce()) {
    let (ledger, spare) = (Ledger::default(), 1_000_000);
    let node = patient_node(service, "web-1");
    service.grant_numbered(spare..spare + 2);
    let earlier = service.revoke(&Key::numbered(spare + 1));
    node.sync();
    // Reading the receipt saves the node's report, which is impossible once the disk fails.
    assert_eq!(receipt(service, &earlier)["nodes_confirmed"], 1);
    ledger.write_until(service, |_| spoil());

    // A small write may still fit in the remaining space.
    let mut replies = (spare + 2..spare + 99).map(|number| service.post(KEYS, grant(number)));
    replies.find(|reply| reply.status != 201).unwrap().refused(503, "see the service's log");
    assert_eq!(receipt(service, &earlier)["nodes_confirmed"], 1);
    service.get(KEYS).expect(200);
    assert_eq!([spare, spare + 1].map(|number| admits(&node, number)), [true, false]);

    fix();
    ledger.check_writes(service, &node);
    service.revoke(&Key::numbered(spare));
    assert!(!admits(&node, spare));
    service.cli(&["audit", "verify"]).ok();
}

#[test]
fn on_a_full_disk_revocations_go_on_and_other_writes_are_refused_whole_until_there_is_room() {
    if !root_or_skip() {
        return;
    }
    let mut service = Service::on_sqlite(&[]).and_prod(json!({ "refresh_after": "0s" }));
    service.stop();
    let mount = "cp -a data copy; mount -t tmpfs -o size=16m none data; cp -a copy/. data";
    let keyvouch = keyvouch_after(&service, PRIVATE_MOUNTS, mount);
    restart_by(&mut service, keyvouch, &[]);
    let filler =
        format!("/proc/{}/root{}/filler", service.daemon.id(), service.data_dir().display());
    let fill = || drop(fs::write(&filler, vec![0; 16 << 20]).unwrap_err());
    assert_outlasts(&mut service, fill, || fs::remove_file(&filler).unwrap());
    assert!(service.daemon.log().contains("disk is full"));

    let node = patient_node(&service, "web-2");
    service.grant_numbered(2_000_000..2_000_005);
    for number in 2_000_000..2_000_005 {
        // Whatever filled the disk takes any room that comes free.
        let mut hog = fs::File::options().append(true).create(true).open(&filler).unwrap();
        hog.write_all(&vec![0; 16 << 20]).unwrap_err();
        service.post(KEYS, grant(3_000_000)).refused(503, "disk is full");
        assert!(admits(&node, number));
        service.revoke(&Key::numbered(number));
        assert!(!admits(&node, number));
    }
    eventually("the metric says so", || metric(&service, "database_writable") == Some(0.0));
    assert!(service.get("/readyz").expect(200)["warnings"].to_string().contains("disk is full"));
}

/// A mount with files open for writing cannot be made read-only, so a file size limit of 0
/// simulates the kernel's read-only remount after an error. The limit also stops the log.
#[test]
fn a_disk_that_stops_taking_writes_and_the_log_is_outlasted() {
    let mut service = Service::on_sqlite(&[]).and_prod(json!({ "refresh_after": "0s" }));
    let keyvouch = keyvouch_after(&service, &[], "trap '' XFSZ");
    restart_by(&mut service, keyvouch, &[]);
    let (id, usual) = (Pid::from_raw(service.daemon.id() as i32), getrlimit(Resource::Fsize));
    let limit = |current| _ = prlimit(id, Resource::Fsize, Rlimit { current, ..usual }).unwrap();
    assert_outlasts(&mut service, || limit(Some(0)), || limit(usual.current));
}

#[test]
fn on_a_read_only_disk_the_service_says_so_and_nodes_go_on_until_it_is_mended() {
    if !root_or_skip() {
        return;
    }
    let mut service = Service::on_sqlite(&[]).and_prod(json!({}));
    service.grant_numbered(0..1);
    let node = Node::enrolled(&service, "web-1");
    service.grant_numbered(1..2);
    service.daemon.end(Signal::KILL);

    let mut keyvouch = keyvouch_after(&service, PRIVATE_MOUNTS, "mount --bind -o ro data data");
    keyvouch.args(["serve", "--listen", service.address(), "--data-dir", "data"]);
    let mut refused = Daemon::start(&mut keyvouch, &node.path("refused.log"));
    eventually("it gives up", || !refused.is_running());
    assert!(refused.log().contains("Read-only file system"));
    assert!(admits(&node, 0));

    service.restart();
    node.sync();
    assert!(admits(&node, 1));
}

#[test]
fn a_backup_that_does_not_fit_leaves_the_one_before_whole() {
    let service = Service::with_prod(json!({}));
    let backup = |mut keyvouch: Command| {
        keyvouch.current_dir(&service.directory).args(["backup", "--data-dir", "data", "backup"]);
        keyvouch.run()
    };
    backup(bare_command(&service.directory)).ok();
    let written = || fs::read(service.directory.path().join("backup")).unwrap();
    let before = written();
    service.grant_numbered(0..500);
    backup(keyvouch_after(&service, &[], "trap '' XFSZ; ulimit -f 128")).fails_with("cannot write");
    assert!(written() == before);
}
