//! The helper beside a keyvouch-node that is missing, broken or lying.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use keyvouch_tests::{Key, Ran, Run, binary, user};
use serde_json::json;

use crate::support::scene::{Scene, assert_refused};

/// A scene with a copy of the helper, which has no keyvouch-node beside it yet.
fn alone() -> Scene {
    let scene = Scene::always_asking();
    Command::new("install").arg(binary("keyvouch-helper")).arg(scene.node.path("")).run().ok();
    scene
}

/// Makes a shell script the keyvouch-node. It runs in the node's folder, with the real one as `$real`.
fn stand_in(scene: &Scene, script: &str) {
    let (real, folder) = (binary("keyvouch-node"), scene.node.path(""));
    let text = format!("#!/bin/sh\nreal={}; cd {}\n{script}\n", real.display(), folder.display());
    let mut install = Command::new("install");
    install.arg("/dev/stdin").arg(scene.node.path("keyvouch-node")).run_with(text.as_bytes()).ok();
    scene.forget_failure();
}

fn helper(scene: &Scene, arguments: &str) -> Ran {
    let mut helper = Command::new(scene.node.path("keyvouch-helper"));
    helper.arg("--config").arg(scene.node.config()).args(arguments.split(' ')).run()
}

fn look_up(scene: &Scene, number: usize) -> Ran {
    helper(scene, &format!("keys -- {} {}", user(), Key::numbered(number)))
}

#[track_caller]
fn assert_answers_from_the_cache(scene: &Scene, why: &str) {
    let lookup = look_up(scene, 0);
    assert!(lookup.stderr.contains(why), "{lookup:#?}");
    assert_eq!(lookup.ok(), Key::numbered(0) + "\n");
}

#[test]
fn without_it_lookups_use_the_cache_the_hook_fails_no_login_and_status_fails() {
    let scene = alone();
    assert_answers_from_the_cache(&scene, "install it beside keyvouch-helper");
    helper(&scene, "status").fails_with("keyvouch-node");
    helper(&scene, "hook").ok();
    assert!(helper(&scene, "--version").ok().starts_with("keyvouch-helper "));

    scene.grant(1, json!({}));
    fs::copy(binary("keyvouch-node"), scene.node.path("keyvouch-node")).unwrap();
    assert_eq!(look_up(&scene, 1).ok(), Key::numbered(1) + "\n");
}

#[test]
fn if_it_crashes_hangs_or_prints_a_key_the_cache_answers_and_status_fails() {
    let scene = alone();
    scene.node.set("timeout", "2s");
    for (script, why) in [
        ("kill -SEGV $$", "stopped early (signal: 11"),
        ("exit 0", "stopped early"),
        (&*format!("echo {}", Key::numbered(1)), "sent something unreadable"),
        ("sleep 600", "keyvouch-node did not respond"),
    ] {
        stand_in(&scene, script);
        assert_answers_from_the_cache(&scene, why);
        assert_refused(&look_up(&scene, 1), why);
        scene.node.helper(&["status"]).fails_with("keyvouch-node failed a lookup");
        // This also shows that nothing is left holding the lock.
        scene.node.sync();
        scene.node.helper(&["status"]).ok();
    }
}

#[test]
fn it_gets_only_a_fingerprint_and_cannot_replay_an_earlier_reply() {
    let scene = alone();
    scene.grant(1, json!({ "account": "someone" }));
    stand_in(&scene, "echo \"$@\" >seen; $real \"$@\" | tee reply");
    let ask = || helper(&scene, &format!("keys -- someone {}", Key::numbered(1)));
    assert_eq!(ask().ok(), Key::numbered(1) + "\n");
    let seen = fs::read_to_string(scene.node.path("seen")).unwrap();
    let key = Key::numbered(1).parse::<keylist::PublicKey>().unwrap().fingerprint().to_string();
    let words = Vec::from_iter(seen.split_whitespace().skip(2));
    assert!(matches!(words[..], ["fetch", _nonce, only] if only == key), "{seen}");

    scene.service.revoke(&Key::numbered(1));
    scene.node.sync();
    stand_in(&scene, "cat reply");
    assert_refused(&ask(), "sent a bad list");
}

#[test]
fn one_that_others_can_change_is_not_run() {
    let scene = alone();
    stand_in(&scene, "touch ran");
    fs::set_permissions(scene.node.path("keyvouch-node"), Permissions::from_mode(0o777)).unwrap();
    assert_answers_from_the_cache(&scene, "others can change");
    helper(&scene, "hook").ok();
    assert!(!scene.node.path("ran").exists());
}

#[test]
fn every_documented_spelling_of_keys_is_answered_by_the_helper_alone() {
    let scene = alone();
    let (config, line) = (scene.node.config(), Key::numbered(0));
    let config = config.display();
    for start in [format!("--config={config} keys --"), format!("keys --config {config}")] {
        let arguments = format!("{start} {} {line}", user());
        let ran = Command::new(scene.node.path("keyvouch-helper")).args(arguments.split(' ')).run();
        assert_eq!(ran.ok().trim(), line);
    }
    let direct = Command::new(binary("keyvouch-node")).args(["keys", "--", &user()]).run();
    assert_eq!(direct.fails_with("only the helper answers sshd").stdout, "");
}
