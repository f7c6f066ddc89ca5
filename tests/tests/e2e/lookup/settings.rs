//! An error in helper.toml locks nobody out, and is reported everywhere.

use std::fs;

use keyvouch_tests::{Key, eventually};
use serde_json::json;

use crate::installing::fleet::Fleet;
use crate::support::scene::Scene;

#[test]
fn lookups_go_on_by_the_last_good_settings_whatever_is_typed() {
    let scene = Scene::always_asking();
    scene.node.sync();
    let good = fs::read_to_string(scene.node.config()).unwrap();
    let broken = [
        format!("{good}timout = \"5s\"\n").into_bytes(),
        format!("{good}timeout = \"5s\"\n").into(),
        format!("proxy = http://proxy\n{good}").into(),
        format!("[helper\n{good}").into(),
        Vec::new(),
        good.replace("urls", "url").into(),
        good.replace("/state", "/stat").into(),
        good.replace("https", "htps").into(),
        good.replace("root_key = \"", "root_key = \"x").into(),
        [b"# caf\xe9\n", good.as_bytes()].concat(),
    ];
    for (number, text) in (1..).zip(broken) {
        fs::write(scene.node.config(), text).unwrap();
        scene.grant(number, json!({}));
        let lookup = scene.look_up(number);
        assert_eq!(lookup.stdout.trim(), Key::numbered(number), "{lookup:#?}");
        assert!(lookup.stderr.contains("using the last good settings"), "{lookup:#?}");
        scene.node.helper(&["status"]).fails_with("helper.toml");
    }
    fs::write(scene.node.config(), good).unwrap();
    scene.node.helper(&["status"]).ok();
}

#[test]
fn a_node_with_no_copy_yet_leaves_out_the_bad_line() {
    let scene = Scene::always_asking();
    fs::remove_file(scene.node.state("last-good.toml")).unwrap();
    scene.go_offline();
    scene.node.set("timout", "5s");
    assert!(scene.admits(0));
    scene.node.set("timeout", "0s");
    assert!(scene.admits(0));
}

#[test]
fn the_copy_brings_back_neither_a_replaced_pin_nor_a_deleted_file() {
    let scene = Scene::seldom_asking();
    scene.node.set("timout", "5s");
    assert!(scene.admits(0));
    scene.node.set("root_key", "iojj3XQJ8ZX9UtstPLpdcspnCb8dlBIb83SIAbQPb1w");
    scene.refuses(0, "not trusted");
    fs::remove_file(scene.node.config()).unwrap();
    scene.refuses(0, "cannot read");
}

#[test]
fn an_emptied_file_stops_neither_logins_nor_revocations_and_the_service_hears_of_it() {
    let Some(Fleet { machine, service, in_file, break_glass, .. }) = &Fleet::new() else { return };
    machine.sh("keyvouch-helper install; keyvouch-helper sync; : >/etc/keyvouch/helper.toml").ok();
    assert!(machine.admits("root", break_glass));
    machine.helper("doctor").fails_with("PROBLEM  config       using the last good settings");
    machine.helper("install").fails_with("fix /etc/keyvouch/helper.toml");

    machine.sh("setsid -f keyvouch-helper agent >/dev/null 2>&1").ok();
    service.revoke(&in_file.line());
    eventually("the key is refused", || !machine.admits("ann", in_file));
    let node = service.get("/v1/clusters/prod/nodes/web-1").expect(200);
    assert!(node["last_error"].as_str().unwrap().contains("fix /etc/keyvouch/helper.toml"));
}
