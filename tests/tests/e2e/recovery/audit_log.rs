//! Exports that keep themselves current: `serve --audit-log` and `audit list --follow`.

use std::fs;

use keyvouch_tests::{Daemon, Key, Postgres, Service, eventually, scratch};
use rustix::process::Signal;
use serde_json::json;

use super::incident::Incident;
use crate::support::operations::{Safe, admits, metric, serve};
use crate::support::team::Typist;

fn await_whole(safe: &Safe, service: &Service) {
    eventually("the file is the export", || {
        safe.read("log") == service.types("audit list -o jsonl").ok()
    });
}

fn tear_last_line(safe: &Safe) {
    let log = safe.read("log");
    safe.write("log", &log[..log.len() - 30]);
}

#[test]
fn the_log_goes_on_after_a_crash_and_has_other_replicas_records() {
    let (Some(postgres), safe) = (Postgres::start_or_skip(), Safe::new()) else { return };
    let mut service =
        Service::on(&postgres, &["--audit-log", &safe.path("log")]).and_prod(json!({}));
    await_whole(&safe, &service);
    assert_eq!(metric(&service, "audit_log_failing"), Some(0.0));
    serve(&scratch(), &["--audit-log", &safe.path("log")]).fails_with("give each replica its own");

    let other = service.replica();
    service.daemon.end(Signal::KILL);
    tear_last_line(&safe);
    other.grant_numbered(0..1);
    service.restart();
    other.revoke(&Key::numbered(0));
    await_whole(&safe, &service);
    // Both ways in which logs are rotated.
    fs::rename(safe.path("log"), safe.path("log.1")).unwrap();
    eventually("there is a new file", || fs::exists(safe.path("log")).unwrap());
    await_whole(&safe, &service);
    safe.write("log", "");
    await_whole(&safe, &service);
    service.stop();
    serve(&scratch(), &["--audit-log", &safe.path("log")])
        .fails_with("another service's audit log");
    serve(&scratch(), &["--audit-log", &safe.write("notes", "precious")])
        .fails_with("not an audit export");
    assert_eq!(safe.read("notes"), "precious");
}

#[test]
fn the_log_is_a_witness_and_serves_both_the_resumption_and_a_later_restore() {
    let safe = Safe::new();
    let mut incident = Incident::with(&["--audit-log", &safe.path("log")]);
    incident.service.on_host(&["backup", &safe.path("backup")]).ok();
    incident.service.revoke(&Key::numbered(1));
    incident.roll_back();
    // No node has seen the revocation.
    incident.node.helper(&["sync"]).fails_with("rolled back");
    incident.service.does(&format!("cluster resume prod --replay {}", safe.path("log")));
    incident.assert_key_1_alone_is_refused();
    incident.service.restart();
    incident.service.grant_numbered(2..3);
    incident.node.sync();

    incident.service.stop();
    let _restored = safe.replace_from(incident.service, &safe.path("log"));
    incident.node.sync();
    assert_eq!(admits(&incident.node, [0, 1, 2]), [true, false, true]);
}

#[test]
fn a_log_that_cannot_be_written_stops_no_revocation_and_raises_its_metric() {
    if !keyvouch_tests::root_or_skip() {
        return;
    }
    let (safe, mut service) = (Safe::new(), Service::with_prod(json!({})));
    let mut keyvouch = std::process::Command::new("unshare");
    let mount = format!("mount -t tmpfs -o size=64k none {} && exec \"$0\" \"$@\"", safe.path(""));
    keyvouch
        .args(["--mount", "--propagation", "private", "sh", "-c", &mount])
        .arg(keyvouch_tests::binary("keyvouch"));
    crate::faults::restart_by(&mut service, keyvouch, &["--audit-log", &safe.path("log")]);
    let inside = |name| format!("/proc/{}/root{}", service.daemon.id(), safe.path(name));
    fs::write(inside("filler"), [0; 65 << 10]).unwrap_err();
    service.grant_numbered(0..40);
    service.revoke(&Key::numbered(0));
    eventually("the metric says so", || metric(&service, "audit_log_failing") == Some(1.0));
    fs::remove_file(inside("filler")).unwrap();
    let export = service.types("audit list -o jsonl").ok();
    eventually("the file is whole", || fs::read_to_string(inside("log")).unwrap() == export);
}

#[test]
fn following_goes_on_where_its_file_ends() {
    let (service, safe) = (Service::with_prod(json!({})), Safe::new());
    for number in 0..3 {
        let mut command = service.command();
        let follower = Daemon::start(
            command.args(["audit", "list", "--follow", "-o", "jsonl"]),
            safe.path("log").as_ref(),
        );
        service.grant_numbered(number..number + 1);
        await_whole(&safe, &service);
        drop(follower);
        if number == 1 {
            tear_last_line(&safe);
        }
    }
}
