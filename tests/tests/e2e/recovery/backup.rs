//! `backup` and `restore`.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use keyvouch_tests::{
    Key, Postgres, Run, Service, bare_command, eventually, root_or_skip, scratch,
};
use serde_json::json;

use crate::support::operations::{KEYS, Safe, admits, always_asking, does, listed, node_of};

#[test]
fn a_backup_under_concurrent_writes_is_of_one_moment() {
    let (service, safe) = (Service::with_prod(always_asking()), Safe::new());
    let node = node_of(&service, "web-1");
    let (written, done) = (AtomicUsize::new(0), AtomicBool::new(false));
    let before = std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in (0..400).take_while(|_| !done.load(SeqCst)) {
                service.grant_numbered(number..number + 1);
                written.store(number + 1, SeqCst);
            }
        });
        eventually("writes are under way", || written.load(SeqCst) >= 3);
        let before = written.load(SeqCst);
        service.on_host(&["backup", &safe.path("backup")]).ok();
        done.store(true, SeqCst);
        before
    });

    let (service, _) = safe.replace(service, &["--accept-loss"]);
    let held = listed(&service, KEYS, "id").len();
    assert!(held >= before);
    assert_eq!(listed(&service, "/v1/audit?action=key.", "seq").len(), held);
    does(&service, "audit verify");
    assert_eq!(admits(&node, [held - 1, held]), [true, false]);
}

#[test]
fn a_backup_is_private_says_so_and_replaces_only_its_own_kind() {
    let (service, other, safe) = (Service::start(&[]), Service::start(&[]), Safe::new());
    let backup = safe.write("backup", "");
    for _ in 0..2 {
        let ran = service.on_host(&["backup", &backup]);
        assert!((ran.stderr.clone() + &ran.ok()).contains("(mode 0600). It holds the service's"));
        assert_eq!(fs::metadata(&backup).unwrap().mode() & 0o777, 0o600);
    }
    safe.write("notes", "precious");
    for name in ["backup", "notes"] {
        let before = safe.read(name);
        other.on_host(&["backup", &safe.path(name)]).fails_with("not a backup of this service");
        assert_eq!(safe.read(name), before);
    }
}

#[test]
fn a_cut_or_damaged_backup_restores_nothing() {
    let service = Service::with_prod(json!({}));
    let (safe, directory) = (Safe::with_backup_of(&service), scratch());
    let whole = safe.read("backup");
    let lines = Vec::from_iter(whole.split_inclusive('\n'));
    let damaged = [
        (String::new(), "not a file that `keyvouch backup` wrote"),
        (whole[..whole.len() - 20].into(), "truncated or damaged"),
        (lines[..lines.len() - 1].concat(), "truncated or damaged"),
        ([&lines[..lines.len() - 2], &lines[lines.len() - 1..]].concat().concat(), "damaged"),
        (whole.replace("\"prod\"", "\"prud\""), "truncated or damaged"),
        (whole.replace("\"keyvouch_backup\":1", "\"keyvouch_backup\":2"), "a newer keyvouch"),
    ];
    for (text, cause) in damaged {
        safe.write("backup", &text);
        safe.restore(&directory, &["--accept-loss"]).fails_with(cause);
        assert!(!directory.path().join("data/keys/keyring.json").exists());
    }
    safe.write("backup", &whole);
    safe.restore(&directory, &["--accept-loss"]).ok();
    Service::in_directory(directory, &[]).get(KEYS).expect(200);
}

#[test]
fn a_restore_never_overwrites_a_service() {
    let mut service = Service::on_sqlite(&[]);
    let safe = Safe::with_backup_of(&service);
    does(&service, "cluster create prod");
    safe.restore(&service.directory, &["--accept-loss"]).fails_with("stop it first");
    service.stop();
    safe.restore(&service.directory, &["--accept-loss"]).fails_with("never overwrites");
    let keyring = service.data_dir().join("keys/keyring.json");
    fs::rename(&keyring, safe.path("keyring")).unwrap();
    safe.restore(&service.directory, &["--accept-loss"]).fails_with("is not empty");
    fs::rename(safe.path("keyring"), &keyring).unwrap();
    service.restart();
    service.get(KEYS).expect(200);
}

#[test]
fn a_service_moves_to_postgresql_and_back_with_its_token_and_its_nodes() {
    let Some(postgres) = Postgres::start_or_skip() else { return };
    let mut service = Service::on_sqlite(&[]).and_prod(always_asking());
    service.grant_numbered(0..1200);
    service.grant(&Key::ed25519(), json!({ "ttl": "1h", "reason": "it's \"naïve\"?" }));
    service.revoke(&Key::numbered(0));
    does(&service, "person add ann\ngroup create ops\ngroup add-member ops ann");
    let (node, token, url) =
        (node_of(&service, "web-1"), service.token.clone(), postgres.database());
    let contents = |service: &Service| {
        ["key list prod", "revocation list", "person list", "token list"]
            .map(|line| service.cli(&Vec::from_iter(line.split(' ').chain(["-o", "json"]))).json())
    };
    for (number, engine) in [(1, &["--database", &url][..]), (2, &[])] {
        let (safe, before) = (Safe::with_backup_of(&service), contents(&service));
        let export = safe.export(&service);
        let arguments = [&["--replay", &export], engine].concat();
        service = safe.replace(service, &arguments).0;
        assert_eq!(service.database_url().is_some(), !engine.is_empty());
        assert_eq!((contents(&service), &service.token), (before, &token));
        service.revoke(&Key::numbered(number));
        assert_eq!(admits(&node, [0, number, 1199]), [false, false, true]);
        does(&service, "audit verify");
        if !engine.is_empty() {
            safe.restore(&scratch(), &arguments).fails_with("is not empty");
        }
    }
}

#[test]
fn an_offline_root_stays_out_of_the_backup_and_out_of_the_restored_directory() {
    let (service, other, safe) = (Service::with_prod(json!({})), Service::start(&[]), Safe::new());
    let (node, root) = (node_of(&service, "web-1"), safe.path("root.key"));
    fs::rename(service.data_dir().join("keys/root.key"), &root).unwrap();
    let ran = service.on_host(&["backup", &safe.path("backup")]);
    assert!((ran.stderr.clone() + &ran.ok()).contains("lacks the root key"));
    assert!(!safe.read("backup").contains(safe.read("root.key").lines().nth(1).unwrap()));

    safe.restore(&scratch(), &["--accept-loss"]).fails_with("give --root-key");
    let wrong = other.data_dir().join("keys/root.key").display().to_string();
    safe.restore(&scratch(), &["--accept-loss", "--root-key", &wrong])
        .fails_with("not the current root key");
    let (service, _) = safe.replace(service, &["--accept-loss", "--root-key", &root]);
    assert!(!service.data_dir().join("keys/root.key").exists());
    node.sync();
}

#[test]
fn a_loss_must_be_accepted_and_only_later_nodes_then_enrol_again() {
    let service = Service::with_prod(always_asking());
    service.grant_numbered(0..1);
    let (early, safe) = (node_of(&service, "web-1"), Safe::with_backup_of(&service));
    let late = node_of(&service, "web-2");
    // The nodes are then ahead of the backup in both generation and signing key.
    service.on_host(&["rotate", "signing-key"]).ok();
    eventually("it is announced", || listed(&service, "/v1/audit?action=keys.", "seq").len() == 1);
    service.grant_numbered(1..2);
    early.sync();

    safe.restore(&scratch(), &[]).fails_with("--replay with an audit export, or --accept-loss");
    let (service, said) = safe.replace(service, &["--accept-loss"]);
    assert!(said.contains("enrol later nodes again"), "{said}");
    assert_eq!(admits(&early, [0, 1]), [true, false]);
    late.helper(&["sync"]).fails_with("enrol it again with --force");
    late.enroll(&[&service.url, "--force"], &service.join_token("prod", json!({})), "web-2").ok();
    assert_eq!(admits(&late, [0, 1]), [true, false]);
}

#[test]
fn what_root_writes_belongs_to_the_services_user_in_a_directory_as_systemd_lays_it_out() {
    if !root_or_skip() {
        return;
    }
    let (safe, private) = (Safe::with_backup_of(&Service::start(&[])), scratch());
    let data = private.path().join("data");
    fs::create_dir(&data).unwrap();
    chown(&data, Some(61_000), Some(61_000)).unwrap();
    fs::set_permissions(&private, PermissionsExt::from_mode(0o700)).unwrap();
    safe.restore(&private, &["--accept-loss"]).ok();
    fs::remove_file(data.join("admin.token")).unwrap();
    let backup = safe.path("backup");
    for command in [&["token", "reset-admin"][..], &["rotate", "root", "--backup", &backup]] {
        bare_command(&private).args(command).arg("--data-dir").arg(&data).run().ok();
    }
    assert_eq!(Command::new("find").arg(&data).args(["!", "-uid", "61000"]).run().ok(), "");
}
