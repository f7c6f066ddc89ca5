//! What a lookup prints, and when it asks the service.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use keyvouch_tests::{Key, Run, eventually, user};
use serde_json::json;

use crate::support::scene::{HOUR, KEYS, Scene, assert_refused, files};

#[test]
fn a_young_cache_answers_with_no_network_and_no_write() {
    let scene = Scene::seldom_asking();
    let times = || {
        let paths = files(&scene.node.state("")).into_iter();
        Vec::from_iter(paths.map(|path| (fs::metadata(&path).unwrap().modified().unwrap(), path)))
    };
    let before = times();
    assert_eq!(scene.look_up(0).stdout, Key::numbered(0) + "\n");
    assert!(scene.relay.take_record().is_empty());
    assert_eq!(times(), before);
}

#[test]
fn a_key_added_just_after_it_was_refused_works_at_once() {
    let scene = Scene::seldom_asking();
    scene.refuses(1, "no grant in this cluster");
    scene.grant(1, json!({}));
    assert!(scene.admits(1));
    assert_eq!(scene.take_syncs(), 2);
}

#[test]
fn unknown_keys_cause_about_one_refresh_a_second() {
    let scene = Scene::seldom_asking();
    let started = Instant::now();
    (1..40).for_each(|number| scene.refuses(number, "no grant"));
    let allowed = 2 + started.elapsed().as_secs() as usize;
    let syncs = scene.take_syncs();
    assert!((1..=allowed).contains(&syncs), "{syncs} refreshes, where {allowed} are allowed");
}

#[test]
fn an_old_cache_is_refreshed_before_it_admits_anyone() {
    let scene = Scene::seldom_asking();
    scene.service.revoke(&Key::numbered(0));
    assert!(scene.admits(0));
    scene.reboot_after(HOUR);
    scene.refuses(0, "the key is revoked");
}

#[test]
fn concurrent_lookups_share_one_fetch() {
    let scene = Scene::seldom_asking();
    fs::remove_dir_all(scene.node.state("cache")).unwrap();
    let gate = Arc::new(OnceLock::new());
    let own_gate = gate.clone();
    scene.relay.on("sync", move |call| {
        own_gate.wait();
        call.pass_on()
    });
    let lookups = [(); 8].map(|()| {
        let mut command = scene.node.command();
        command.args(["keys", "--", &user()]).args(Key::numbered(0).split(' '));
        command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
    });
    eventually("each has found no cache and begun to refresh", || {
        let threads = |id| fs::read_dir(format!("/proc/{id}/task")).unwrap().count();
        lookups.iter().all(|lookup| threads(lookup.id()) > 1)
    });
    gate.set(()).unwrap();
    for lookup in lookups {
        assert_eq!(lookup.wait_with_output().unwrap().stdout, (Key::numbered(0) + "\n").as_bytes());
    }
    assert_eq!(scene.take_syncs(), 1);
}

#[test]
fn removing_the_last_key_locks_it_out_offline_too() {
    let scene = Scene::always_asking();
    let listed = scene.service.get(KEYS).expect(200);
    scene
        .service
        .delete(&format!("{KEYS}/{}", listed["items"][0]["id"].as_str().unwrap()))
        .expect(204);
    scene.node.sync();
    scene.go_offline();
    scene.refuses(0, "no grant");
    assert_refused(&scene.node.look_up(&user(), ""), "0 lines");
}

#[test]
fn a_removed_node_admits_break_glass_keys_only_and_still_learns_revocations() {
    let scene = Scene::always_asking();
    scene.grant(1, json!({ "break_glass": true }));
    scene.service.delete("/v1/clusters/prod/nodes/web-1").expect(204);
    scene.refuses(0, "removed or replaced");
    assert!(scene.admits(1));
    scene.node.helper(&["status"]).fails_with("this node was removed");

    scene.service.revoke(&Key::numbered(1));
    scene.refuses(1, "the key is revoked");
}

#[test]
fn an_account_is_matched_byte_for_byte() {
    let scene = Scene::always_asking();
    let accounts =
        ["al", "alice", "Alice", "a.b", "a@b", r"DOM\u", "host$", "-h", "--config", "zoë"];
    for (number, account) in (1..).zip(accounts) {
        scene.grant(number, json!({ "account": account }));
    }
    for (number, account) in (1..).zip(accounts) {
        assert_eq!(
            scene.node.look_up(account, "").stdout,
            Key::numbered(number) + "\n",
            "{account}"
        );
    }
    assert_refused(&scene.node.look_up("al", &Key::numbered(2)), "no grant for this account");
}

#[test]
fn options_are_printed_byte_for_byte_oldest_first_and_comments_never() {
    let scene = Scene::always_asking();
    let key = Key::numbered(1);
    let lines = [
        format!(r#"from="10.0.0.0/8,*.example.com",permitopen="b:2",permitopen="a:1" {key}"#),
        format!(r#"no-pty,command="echo \"a, b\" # é",environment="A=b c" {key}"#),
        key.clone(),
    ];
    for line in &lines {
        let line = format!("{line} command=\"comment\" {}", Key::numbered(2));
        scene.service.post(KEYS, json!({ "account": user(), "public_key": line })).expect(201);
    }
    assert_eq!(scene.look_up(1).stdout, lines.join("\n") + "\n");
    scene.refuses(2, "no grant");
}

#[test]
fn a_reader_that_closes_early_is_no_failure() {
    let scene = Scene::always_asking();
    scene.service.grant_numbered(1..30);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = scene.node.command();
    command.args(["keys", "--", &user()]).stdout(writer.try_clone().unwrap()).stderr(writer);
    assert_eq!(command.status().unwrap().code(), Some(0));
}

#[test]
fn an_odd_account_or_an_unreadable_key_prints_nothing_and_logs_one_clean_line() {
    let scene = Scene::seldom_asking();
    let (account, key, long) = (user(), Key::numbered(0), "A".repeat(100_000));
    let (label, base64) = key.split_once(' ').unwrap();
    let (forged, cut) = (format!("{account}\nAccepted \x1b[2J"), &base64[..40]);
    let odd_accounts =
        ["", "*", "..", "../etc", &forged, &long].map(|odd| vec![odd, label, base64]);
    let odd_keys = [["ssh-rsa", base64], [label, cut], [label, "!"], [label, &long], [&forged, ""]];
    let odd_keys = odd_keys.map(|[label, base64]| vec![&*account, label, base64]);
    let odd_counts = [vec![], vec![&*account, label], vec![&*account, label, base64, "more"]];
    let cases = odd_accounts.iter().chain(&odd_keys).chain(&odd_counts);
    let cases = cases.map(|words| Vec::from_iter(words.iter().map(OsStr::new)));
    for words in cases.chain([vec![OsStr::from_bytes(b"\xff")]]) {
        let ran = scene.node.command().args(["keys", "--"]).args(words).run();
        assert_refused(&ran, "refused: ");
        assert!(!ran.stderr.trim_end().contains(char::is_control), "{ran:?}");
    }
}

#[test]
fn a_wrong_config_gets_a_reason_from_the_lookup_and_from_status() {
    let scene = Scene::seldom_asking();
    let good = fs::read(scene.node.config()).unwrap();
    let faults: [(_, toml::Value, _); 7] = [
        ("timeuot", "2s".into(), "unknown field `timeuot`"),
        ("timeout", "soon".into(), "must be a duration"),
        ("timeout", "0s".into(), "`timeout` must be 1s or more"),
        ("urls", vec![scene.relay.url.replace("https", "http")].into(), "must begin with https://"),
        ("urls", Vec::<String>::new().into(), "`urls` is empty"),
        ("state_dir", "state".into(), "must begin with /"),
        ("root_key", "AAAA".into(), "32 bytes"),
    ];
    for (setting, value, reason) in faults {
        scene.node.set(setting, value);
        let lookup = scene.look_up(0);
        assert!(!lookup.stdout.is_empty() && lookup.stderr.contains(reason), "{lookup:#?}");
        scene.node.helper(&["status"]).fails_with(reason).fails_with("helper.toml");
        fs::write(scene.node.config(), &good).unwrap();
    }
    fs::remove_file(scene.node.config()).unwrap();
    scene.refuses(0, "keyvouch-helper enroll");
}

#[test]
fn explain_gives_the_reason_for_a_file_a_line_or_a_fingerprint() {
    let scene = Scene::always_asking();
    let (key, account) = (Key::ed25519(), user());
    let explain = |key: &str| scene.node.helper(&["explain", &account, key]);
    explain(key.file()).fails_with("no grant in this cluster");
    scene.service.grant(&key, json!({ "nodes": "role=db" }));
    explain(key.file()).fails_with("is for other nodes (role=db)");

    let id = scene.service.grant(&key, json!({ "options": "no-pty" }));
    for named in [key.file(), &key.line(), &key.fingerprint()] {
        assert!(explain(named).ok().contains(&format!("admitted by grant {id}")));
    }
    let told = scene.node.helper(&["explain", &account, key.file(), "-o", "json"]).json();
    assert_eq!(told["lines"], json!([format!("no-pty {}", key.line())]));
    explain(key.private.to_str().unwrap()).fails_with("private key");
}
