//! `keyvouch-helper setup`: installing the binary, running it again, clones and SELinux.

use keyvouch_tests::{Key, Machine, eventually};
use serde_json::json;

use super::{nodes, provide, service_with_break_glass};
use crate::installing::fleet::DROP_IN;

fn become_machine(machine: &Machine, digit: &str) {
    machine.write("/etc/machine-id", &format!("{}\n", digit.repeat(32)));
}

#[test]
fn it_places_enrols_and_wires_once_and_then_needs_neither_service_nor_token() {
    let Some(machine) = Machine::new() else { return };
    let (mut service, glass) = service_with_break_glass(json!({}));
    machine
        .sh("cd /usr/local/bin; mv keyvouch-helper /var/tmp/new; mv keyvouch-node /var/tmp")
        .ok();
    let token = service.join_token("prod", json!({}));
    let setup = format!("KEYVOUCH_JOIN_TOKEN={token} /var/tmp/new setup {}", service.url);
    let before = machine.snapshot();
    assert!(machine.sh(&format!("{setup} --dry-run")).ok().contains("Would enrol"));
    assert_eq!(machine.snapshot(), before);

    let said = machine.sh(&setup).ok();
    assert!(said.contains("Done: enrol as") && !said.contains(&token), "{said}");
    assert!(machine.read(DROP_IN).contains("Command /usr/local/bin/keyvouch-helper keys"));
    assert!(machine.admits("root", &glass));

    service.stop();
    let before = machine.snapshot();
    for again in [&setup, "/var/tmp/new setup", "/var/tmp/new setup --dry-run"] {
        let said = machine.sh(again).ok();
        assert!(!said.contains("Done: ") && !said.contains("Would "), "{said}");
    }
    assert_eq!(machine.snapshot(), before);

    assert!(
        machine.sh("echo >>/var/tmp/new; /var/tmp/new setup").ok().contains("Done: put keyvouch-")
    );
    assert!(machine.read("/var/calls").contains("systemctl try-restart keyvouch-agent"));
    machine
        .sh("cd /var/tmp; echo >>keyvouch-node; ./new setup; cmp {.,/usr/local/bin}/keyvouch-node")
        .ok();
    assert!(machine.admits("root", &glass));
}

#[test]
fn an_enrolled_node_takes_new_urls_only_if_its_own_service_answers_there() {
    let Some(machine) = Machine::new() else { return };
    let [(service, _), (other, _)] = [(); 2].map(|()| service_with_break_glass(json!({})));
    machine.enroll(&service, "");
    let before = machine.read("/etc/keyvouch/helper.toml");
    for url in ["https://127.0.0.1:1", &other.url] {
        machine.helper(&format!("setup {url}")).fails_with("so the old ones are kept");
    }
    assert_eq!(machine.read("/etc/keyvouch/helper.toml"), before);
    machine.helper(&format!("setup {} https://127.0.0.1:1", service.url)).ok();
    assert!(machine.read("/etc/keyvouch/helper.toml").contains("https://127.0.0.1:1"));
}

#[test]
fn an_upgrade_renews_the_units_of_a_node_that_is_wired_to_this_binary_and_no_other() {
    let Some(machine) = Machine::new() else { return };
    let (before, unit) = (machine.snapshot(), "/etc/systemd/system/keyvouch-agent.service");
    machine.helper("setup --upgrade").ok();
    assert_eq!(machine.snapshot(), before);

    machine.helper("install").ok();
    let shipped = machine.read(unit);
    machine.write(unit, "[Unit]\n");
    machine
        .sh("cp /usr/local/bin/keyvouch-* /usr/local/sbin; keyvouch-helper setup --upgrade")
        .ok();
    assert_eq!(machine.read(unit), "[Unit]\n");
    machine.sh("/usr/local/bin/keyvouch-helper setup --upgrade").ok();
    assert_eq!(machine.read(unit), shipped);
}

#[test]
fn a_clone_is_noticed_confirms_no_revocation_and_enrols_as_a_node_of_its_own() {
    let Some(machine) = Machine::new() else { return };
    let (service, glass) = service_with_break_glass(json!({}));
    let (_, setup) = provide(&machine, &service, json!({ "ephemeral": true }));
    become_machine(&machine, "a");
    machine.helper(&setup).ok();

    become_machine(&machine, "b");
    machine.helper("status").fails_with("this machine is a clone");
    machine.helper("doctor").fails_with("this machine is a clone");
    machine.helper("setup").fails_with("give a join token");
    let revocation = service.revoke(&Key::numbered(1));
    machine.helper("sync").ok();
    assert!(nodes(&service)[0]["last_error"].as_str().unwrap().contains("is a clone"));
    assert_eq!(service.get(&format!("/v1/revocations/{revocation}")).body["nodes_confirmed"], 0);
    assert!(machine.admits("root", &glass));

    machine.helper(&setup).ok();
    machine.helper("status").ok();
    assert_eq!(nodes(&service).len(), 2);
    assert!(machine.admits("root", &glass));
}

#[test]
fn a_clone_that_kept_the_machine_id_is_told_by_its_hardware_at_the_next_scan() {
    let Some(machine) = Machine::new() else { return };
    let (service, _) = service_with_break_glass(json!({}));
    let uuid = "/sys/class/dmi/id/product_uuid";
    machine.sh("mount -t tmpfs tmpfs /sys/class").ok();
    machine.write(uuid, "ec2a0000-0000-0000-0000-000000000001\n");
    machine.sh(&format!("chmod 400 {uuid}")).ok();
    machine.helper(&provide(&machine, &service, json!({})).1).ok();
    let error_after_a_scan = || {
        machine.sh("keyvouch-helper scan --save; keyvouch-helper sync").ok();
        nodes(&service)[0]["last_error"].to_string()
    };
    assert_eq!(error_after_a_scan(), "null");
    machine.write(uuid, "ec2a0000-0000-0000-0000-000000000002\n");
    assert!(error_after_a_scan().contains("is a clone"));
}

#[test]
fn it_neither_moves_a_node_to_another_cluster_nor_brings_a_removed_one_back() {
    let Some(machine) = Machine::new() else { return };
    let (service, _) = service_with_break_glass(json!({}));
    let (made, setup) = provide(&machine, &service, json!({}));
    machine.helper(&setup).ok();
    service.cli(&["cluster", "create", "test"]).ok();
    let with_token_of = |cluster| {
        machine.helper(&format!("setup --token {}", service.join_token(cluster, json!({}))))
    };
    with_token_of("test").fails_with("the token is for another cluster");
    with_token_of("prod").ok();
    assert_eq!(nodes(&service).len(), 1);

    service.cli(&["node", "remove", "prod", "web-1"]).ok();
    machine.helper("sync").ok();
    assert!(machine.helper(&setup).ok().contains("This node was removed"));

    let other = service.post("/v1/clusters/test/bootstrap", json!({})).expect(201);
    let list = format!("/var/{}.list", made["id"].as_str().unwrap());
    machine.write(&list, &other["list"].to_string());
    let refused = machine.helper(&setup).fails_with("enrolled in prod, not test");
    assert_eq!(refused.status.code(), Some(78));
}

#[test]
fn clones_of_an_image_made_during_an_outage_do_not_share_its_proposed_credential() {
    let Some(machine) = Machine::new() else { return };
    let (mut service, _) = service_with_break_glass(json!({}));
    let (_, setup) = provide(&machine, &service, json!({ "ephemeral": true }));
    service.stop();
    become_machine(&machine, "a");
    machine.helper(&setup).fails_with("refused");
    machine.sh("cp -a /var/lib/keyvouch /var/image").ok();
    service.restart();
    for digit in ["b", "c"] {
        machine.sh("rm -r /var/lib/keyvouch; cp -a /var/image /var/lib/keyvouch").ok();
        become_machine(&machine, digit);
        machine.helper(&setup).ok();
    }
    assert_eq!(nodes(&service).len(), 2);
}

#[test]
fn under_selinux_the_state_is_labelled_and_only_the_agent_fetches() {
    let Some(machine) = Machine::new() else { return };
    let (service, _) = service_with_break_glass(json!({ "refresh_after": "0s" }));
    machine.enable_selinux(true);
    machine.helper(&provide(&machine, &service, json!({})).1).ok();
    assert!(machine.read("/var/calls").contains("restorecon -R /var/lib/keyvouch\n"));

    let added = Key::ed25519();
    service.grant(&added, json!({ "account": "ann" }));
    assert!(!machine.admits("ann", &added));
    machine.sh("setsid -f keyvouch-helper agent >/dev/null 2>&1").ok();
    eventually("the agent has fetched the key", || machine.admits("ann", &added));

    machine.write("/var/on-systemctl", "[[ $1 != is-active ]]");
    machine.helper("doctor").fails_with("the agent is not running");
    machine.sh("sed -i /agent_only/d /etc/keyvouch/helper.toml").ok();
    machine.helper("doctor").fails_with("lookups try the network");
}
