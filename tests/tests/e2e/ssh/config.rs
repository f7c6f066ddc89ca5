//! Plain `ssh` and `scp` through the generated config.

use std::fs;
use std::process::Command;

use keyvouch_tests::{Key, Ran, Run, scratch};
use serde_json::json;

use super::fleet::*;
use crate::support::tools::folder_or_skip;

/// Runs `ssh` or `scp` with a config that `ssh-config` printed, in the caller's environment.
fn plain(caller: &impl Caller, config: &str, words: &[&str]) -> Ran {
    let (folder, own, mut command) = (scratch(), caller.program(), Command::new(words[0]));
    fs::write(folder.path().join("config"), config).unwrap();
    command.env_clear().envs(own.get_envs().map(|(name, value)| (name, value.unwrap())));
    command
        .arg("-F")
        .arg(folder.path().join("config"))
        .args(["-o", "BatchMode=yes"])
        .args(&words[1..])
        .run()
}

#[test]
fn scp_copies_by_node_name_directly_and_through_a_jump_for_someone_on_request() {
    let service = prod();
    let hosts = ["web-1", "bastion"].map(|name| Host::start(&service, name, json!({})));
    let (ann, _) = Person::on_request(&service, "ann", "--nodes name=web-1");
    let config = || ann.says(&format!("ssh-config {}", dash_i(&ann.key))).ok();
    let folder = scratch();
    let [original, there, back] =
        ["a", "b", "c"].map(|name| format!("{}/{name}", folder.path().display()));
    let content = Vec::from_iter((0..3_000_000_u32).map(|n| (n % 251) as u8));
    fs::write(&original, &content).unwrap();

    // With -O, scp needs no sftp-server.
    plain(&ann, &config(), &["scp", "-O", &original, &format!("web-1:{there}")]).ok();
    service.says("node set prod web-1 --jump bastion").ok();
    ann.says("ssh web-1 -- true").fails_with("--jump-account");
    service.says("ssh-settings prod --jump-account ME").ok();
    ann.says("ssh web-1 -- true").fails_with("must confirm the address of web-1");
    service.says(&format!("node set prod web-1 --ssh-address {}", hosts[0].address())).ok();
    plain(&ann, &config(), &["scp", "-O", &format!("web-1.prod:{there}"), &back]).ok();
    assert!(fs::read(back).unwrap() == content);
    assert!(audited(&service, "short_grant.add").contains("\"jump\""));
    plain(&ann, &config(), &["ssh", "bastion", "true"]).fails_with("Permission denied");
}

#[test]
fn a_standing_key_still_gets_in_during_an_outage_and_the_host_key_stays_pinned() {
    let mut service = prod();
    let [web, bastion] = ["web-1", "bastion"].map(|name| Host::start(&service, name, json!({})));
    let key = Key::ed25519();
    service.grant(&key, json!({}));
    service.says("node set prod web-1 --jump bastion").ok();
    let [asking, standing] = ["", "--standing"]
        .map(|flag| service.says(&format!("ssh-config prod {flag} {}", dash_i(&key))).ok());
    [&web, &bastion].iter().for_each(|host| host.node.sync());
    service.stop();

    assert_eq!(plain(&service, &asking, &["ssh", "bastion", "echo in"]).ok(), "in\n");
    assert_eq!(plain(&service, &standing, &["ssh", "web-1", "echo in"]).ok(), "in\n");
    let elsewhere = format!("Port={}", web.sshd.port);
    plain(&service, &standing, &["ssh", "-o", &elsewhere, "bastion", "true"])
        .fails_with("Host key verification failed");
}

#[test]
fn rsync_and_ansible_reach_a_node_by_its_name_with_short_grants() {
    let Some((rsync, ansible)) = folder_or_skip("rsync").zip(folder_or_skip("ansible")) else {
        return;
    };
    let service = prod();
    let _web = Host::start(&service, "web-1", json!({}));
    let (ann, _) = Person::on_request(&service, "ann", "");
    let folder = scratch();
    fs::write(folder.path().join("config"), ann.says("ssh-config prod").ok()).unwrap();
    fs::write(folder.path().join("notes"), "copied").unwrap();
    let run = |script: &str| {
        let (own, mut shell) = (ann.program(), Command::new("sh"));
        shell.env_clear().envs(own.get_envs().map(|(name, value)| (name, value.unwrap())));
        shell.env("RSYNC", rsync.join("bin/rsync")).env("ANSIBLE", ansible.join("bin/ansible"));
        shell.env("LC_ALL", "C.UTF-8").current_dir(&folder).args(["-c", script]).run()
    };
    let by_rsync =
        r#""$RSYNC" -e 'ssh -F config' --rsync-path "$RSYNC" notes "web-1:$PWD/by-rsync""#;
    let by_ansible = r#"ANSIBLE_REMOTE_TMP=$PWD/tmp "$ANSIBLE" all -i web-1.prod, --ssh-common-args "-F $PWD/config" \
        -e '{"ansible_ssh_args": "", "ansible_ssh_transfer_method": "piped"}' -e "ansible_python_interpreter=${ANSIBLE%/*}/python" \
        -m copy -a "src=notes dest=$PWD/by-ansible""#;
    for (script, copy) in [(by_rsync, "by-rsync"), (by_ansible, "by-ansible")] {
        run(script).ok();
        assert_eq!(fs::read_to_string(folder.path().join(copy)).unwrap(), "copied");
    }
    assert!(audited(&service, "short_grant.add").contains(&ann.key.fingerprint()));
    service.says("person suspend ann").ok();
    run(by_rsync).fails_with("Permission denied");
}
