//! The service's runbooks, with their commands read from the manual. The test stands in for
//! systemd, and scratch directories replace the machine's.

use std::fs;
use std::process::Command;

use keyvouch_tests::{Key, Postgres, Run, Service, Sshd, binary, eventually, scratch, user};
use serde_json::json;
use tempfile::TempDir;

use crate::support::operations::{KEYS, Safe, admits, always_asking, listed, node_of};

/// The `sh` blocks of a page under docs/.
fn blocks(page: &str) -> Vec<String> {
    let page =
        fs::read_to_string(format!("{}/../docs/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0.into()).collect()
}

/// Runs a script in `safe`'s folder, as on the host whose data directory is in `host`.
#[track_caller]
fn shell(safe: &Safe, host: &TempDir, script: &str) -> String {
    let data = host.path().join("data");
    let script = script.replace("--data-dir /var/lib/keyvouch-server", "");
    let script = script.replace("/var/lib/keyvouch-server", data.to_str().unwrap());
    let keyvouch = format!("keyvouch() {{ {:?} --data-dir {data:?} \"$@\"; }}", binary("keyvouch"));
    let mut shell = Command::new("sh");
    shell.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", host.path());
    shell.current_dir(safe.path("")).args(["-ec", &format!("{keyvouch}\n{script}")]).run().ok()
}

/// Runs all the commands of a page.
#[track_caller]
fn follow(page: &str, safe: &Safe, service: &mut Service) -> String {
    let mut printed = String::new();
    for line in blocks(page).concat().lines() {
        match line {
            "systemctl stop keyvouch" => service.stop(),
            "systemctl start keyvouch" => service.restart(),
            // The tests in `packages` cover this.
            _ if line.starts_with("apt-get install ") => {}
            _ => printed += &shell(safe, &service.directory, line),
        }
    }
    printed
}

#[test]
fn add_a_replica() {
    let Some(postgres) = Postgres::start_or_skip() else { return };
    let (mut first, safe) = (Service::on(&postgres, &[]).and_prod(always_asking()), Safe::new());
    let (node, host) = (node_of(&first, "web-1"), scratch());
    let [pack, unpack, announce] = &blocks("runbooks/add-replica.md")[..] else { panic!() };
    let (unpack, check) = unpack.split_once("systemctl enable --now keyvouch\n").unwrap();
    shell(&safe, &first.directory, pack);
    shell(&safe, &host, unpack);
    let second = Service::in_directory(host, &[]);
    assert!(shell(&safe, &second.directory, check).contains("prod"));

    shell(
        &safe,
        &first.directory,
        &announce.replace("https://keys-2.example.com:7422", &second.url),
    );
    eventually("it is announced", || listed(&first, "/v1/audit?action=keys.", "seq").len() == 1);
    let [new, old] = [&first, &second].map(|replica| replica.data_dir().join("keys/keyring.json"));
    fs::copy(new, old).unwrap();
    node.sync();
    first.stop();
    eventually("the second is ready", || second.get("/readyz").status == 200);
    second.grant_numbered(0..1);
    assert_eq!(admits(&node, [0]), [true]);
}

#[test]
fn back_up_and_restore() {
    let (mut service, safe) = (Service::with_prod(always_asking()), Safe::new());
    service.grant_numbered(0..2);
    let [backup, export] = &blocks("guide/backup.md")[..] else { panic!() };
    shell(&safe, &service.directory, backup);
    let node = node_of(&service, "web-1");
    service.revoke(&Key::numbered(0));
    shell(&safe, &service.directory, export);
    assert!(follow("runbooks/restore.md", &safe, &mut service).contains("web-1"));
    node.sync();
    assert_eq!(admits(&node, [0, 1]), [false, true]);
}

#[test]
fn end_a_rollback() {
    let (mut service, safe) = (Service::on_sqlite(&[]).and_prod(always_asking()), Safe::new());
    service.grant_numbered(0..2);
    let (node, database) = (node_of(&service, "web-1"), service.data_dir().join("keyvouch.db"));
    service.stop();
    let snapshot = fs::read(&database).unwrap();
    service.restart();
    service.revoke(&Key::numbered(0));
    node.sync();
    fs::rename(safe.export(&service), safe.path("audit.jsonl")).unwrap();
    service.stop();
    fs::write(&database, snapshot).unwrap();
    service.restart();
    node.helper(&["sync"]).fails_with("rolled back");

    assert!(follow("runbooks/rollback.md", &safe, &mut service).contains("HALTED"));
    node.sync();
    assert_eq!(admits(&node, [0, 1]), [false, true]);
}

#[test]
fn a_stolen_signing_key() {
    let (mut service, safe) = (Service::with_prod(always_asking()), Safe::new());
    let node = node_of(&service, "web-1");
    let authority = || fs::read(service.data_dir().join("ca.pem")).unwrap();
    let stolen = authority();
    let [replace, look] = &blocks("runbooks/stolen-signing-key.md")[..] else { panic!() };
    shell(&safe, &service.directory, replace);
    eventually("the service has the new keys", || authority() != stolen);
    node.sync();
    let printed = shell(&safe, &service.directory, look);
    assert!(printed.contains("token.reset") && printed.contains("web-1"), "{printed}");
    service.reload_authority();
    service.get(KEYS).expect(401);
}

#[test]
fn upgrade() {
    let (mut service, safe) = (Service::with_prod(json!({})), Safe::new());
    assert!(follow("runbooks/upgrade.md", &safe, &mut service).contains("prod"));
    fs::rename(safe.path("before-upgrade.backup"), safe.path("backup")).unwrap();
    safe.restore(&scratch(), &["--replay", &safe.export(&service)]).ok();
}

#[test]
fn get_in_when_everything_is_down() {
    let mut service = Service::with_prod(json!({ "max_offline": "2s", "refresh_after": "0s" }));
    let (safe, emergency, usual) = (Safe::new(), Key::ed25519(), Key::ed25519());
    fs::copy(&emergency.public, safe.path("emergency.pub")).unwrap();
    let prepare = blocks("runbooks/outage.md")[0].replace("root", &user());
    shell(&safe, &service.directory, &prepare);
    service.grant(&usual, json!({}));
    let node = node_of(&service, "web-1");
    let sshd = Sshd::start(&node);
    service.stop();
    eventually("the list has expired", || !node.admits(&usual.line()));
    assert_eq!([&usual, &emergency].map(|key| sshd.admits(key)), [false, true]);

    fs::remove_file(node.state("revoked.krl")).unwrap();
    node.helper(&["repair"]).ok();
    assert!(sshd.admits(&emergency));
}
