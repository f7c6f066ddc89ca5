//! The first-boot script on a machine that has to download the programs.

use std::fs;

use keylist::Digest;
use keyvouch_tests::{Machine, Run, Service, bare_command, binary, node_programs, scratch};
use serde_json::json;

use super::{config, service_with_break_glass};

#[test]
fn both_programs_come_from_a_mirror_that_has_the_release_files() {
    let Some(machine) = Machine::new() else { return };
    let (service, glass) = service_with_break_glass(json!({}));
    // This curl is a mirror with the files of a release, and reaches nothing else.
    let curl =
        "#!/bin/sh\nwhile [ \"$1\" != -o ]; do shift; done\ncp \"/var/mirror/${4##*/}\" \"$2\"\n";
    machine.write("/usr/local/sbin/curl", curl);
    let release = "chmod 755 /usr/local/sbin/curl; mkdir /var/mirror /etc/keyvouch; rm -r /run/systemd; \
        for p in helper node; do mv /usr/local/bin/keyvouch-$p /var/mirror/keyvouch-$p-1-$(uname -m); done";
    machine.sh(release).ok();
    let mirror = "--helper-url https://127.0.0.1:1/keyvouch-helper/keyvouch-helper-1-{arch}";
    let [helper, _] = node_programs().map(|path| Digest::of(fs::read(path).unwrap()));

    let wrong = format!("{mirror} --helper-sha256 {helper},{}", Digest::of("another"));
    machine.write("/var/boot.sh", &config(&service, "shell", &wrong));
    machine.sh("sh /var/boot.sh").fails_with("could not download keyvouch-node");
    machine.sh("test ! -e /usr/local/bin/keyvouch-helper").ok();

    // The service knows which keyvouch-node goes with its own helper.
    let right = format!("{mirror} --helper-sha256 {helper}");
    machine.write("/var/boot.sh", &config(&service, "shell", &right));
    machine.sh("sh /var/boot.sh; keyvouch-helper status").ok();
    assert!(machine.admits("root", &glass));
}

#[test]
fn a_helper_is_not_offered_without_its_keyvouch_node() {
    let folder = scratch();
    let helper = folder.path().join("keyvouch-helper-1");
    fs::copy(binary("keyvouch-helper"), &helper).unwrap();
    let mut serve = bare_command(&folder);
    serve.args(["serve", "--listen", "127.0.0.1:0", "--helper"]).arg(&helper);
    serve.run().fails_with("keyvouch-node-1");

    let service = Service::with_prod(json!({}));
    let pin = format!("--helper-sha256={}", Digest::of("another helper"));
    let arguments =
        ["bootstrap", "prod", "--format=shell", "--helper-url=https://127.0.0.1:1", &pin];
    assert!(service.cli(&arguments).stderr.contains("no hash of keyvouch-node"));
}

#[test]
fn a_caller_that_would_not_install_keyvouch_node_is_given_no_helper() {
    let service = keyvouch_tests::Service::with_prod(serde_json::json!({}));
    let ask = |query: &str| {
        let path = format!("/v1/clusters/prod/bootstrap{query}");
        service.post(&path, serde_json::json!({})).expect(201)
    };
    assert!(ask("?with_node=true")["helpers"][0]["node_sha256"].is_string());
    let without = ask("");
    assert!(without["helpers"][0].is_null() && without["warnings"].to_string().contains("upgrade"));
}
