//! Reaching a node through jump hosts.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use keyvouch_tests::{Node, Run, Sshd, eventually, root_or_skip};
use rustix::process::Signal;
use serde_json::json;

use super::fleet::*;

const SSHD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/sshd.sh");

#[test]
fn a_node_in_another_network_namespace_is_reached_only_through_its_jump() {
    if !root_or_skip() {
        return;
    }
    let service = prod();
    let [mut inner, bastion] =
        ["db-1", "bastion"].map(|name| Host::start(&service, name, json!({})));
    // The sshds run in a private network namespace. The agents stay outside, with the service.
    let _agents = [&inner, &bastion].map(|host| host.node.start("agent"));
    inner.sshd.daemon.end(Signal::TERM);
    let mut hidden = Command::new("unshare");
    hidden.args([
        "--net",
        "sh",
        "-c",
        "ip link set lo up && exec \"$@\"",
        "sh",
        SSHD,
        "-D",
        "-e",
        "-f",
    ]);
    hidden.arg(inner.node.path("sshd_config")).arg(format!("-oListenAddress={}", inner.address()));
    let hidden = Running::until("Server listening", &mut hidden);
    // The jump host accepts connections outside the namespace, and makes its own inside it.
    let door = TcpListener::bind("127.0.0.1:0").unwrap();
    service
        .says(&format!("node set prod bastion --ssh-address {}", door.local_addr().unwrap()))
        .ok();
    let (namespace, config) =
        (format!("--net=/proc/{}/ns/net", hidden.daemon.id()), bastion.node.path("sshd_config"));
    std::thread::spawn(move || {
        for stream in door.incoming().flatten().map(OwnedFd::from) {
            let mut sshd = Command::new("nsenter");
            sshd.args([&namespace, SSHD, "-i", "-E", "/dev/null", "-f"]).arg(&config);
            sshd.stdin(stream.try_clone().unwrap())
                .stdout(stream)
                .stderr(Stdio::null())
                .status()
                .unwrap();
        }
    });
    service.says("ssh db-1 -- true").fails_with("Connection refused");

    service.says("ssh-settings prod --jump bastion").ok();
    let there = std::fs::read_link(format!("/proc/{}/ns/net", hidden.daemon.id())).unwrap();
    assert_eq!(
        service.says("ssh db-1 -- readlink /proc/self/ns/net").ok().trim(),
        there.to_str().unwrap()
    );
    service.says("probe prod --timeout 60s").ok();
}

#[test]
fn the_grant_on_a_jump_allows_nothing_but_forwarding_to_the_target() {
    let service = prod();
    let [web, bastion] = ["web-1", "bastion"].map(|name| Host::start(&service, name, json!({})));
    service.says("ssh-settings prod --jump bastion --jump-account ME").ok();
    service.says(&format!("node set prod web-1 --ssh-address {}", web.address())).ok();
    let (ann, _) = Person::on_request(&service, "ann", "--nodes name=web-1");
    let session = Running::session(&ann, &format!("web-1 {}", dash_i(&ann.key)));
    let key = copy_fresh_key(
        ssh_arguments(&session).iter().find(|a| a.starts_with("ProxyCommand=")).unwrap(),
    );
    let on_jump = |arguments: &[&str]| bastion.sshd.ssh(&key).args(arguments).run();

    assert!(on_jump(&["-W", &web.address()]).stdout.starts_with("SSH-2.0"));
    let shell = on_jump(&["echo in"]);
    assert_eq!((shell.status.code(), &*shell.stdout), (Some(1), ""));
    on_jump(&["-W", &bastion.address()]).fails_with("administratively prohibited");
    for listen in ["0", "NOWHERE:1", "nowhere:1"] {
        let forward = format!("{listen}:{}", web.address());
        on_jump(&["-N", "-o", "ExitOnForwardFailure=yes", "-R", &forward])
            .fails_with("forwarding failed");
    }
    assert!(!bastion.sshd.admits(&ann.key) && !web.sshd.admits(&key));
    ann.says("ssh bastion -- true").fails_with("role or grant");
    drop(session);
    eventually("the jump's grant has ended", || !bastion.node.admits(&key.line()));
}

#[test]
fn each_host_key_along_two_jumps_is_pinned() {
    let service = prod();
    let hosts = ["db-1", "inner", "outer"].map(|name| Host::start(&service, name, json!({})));
    service.says("ssh-settings prod --jump outer").ok();
    service.says("node set prod db-1 --jump inner").ok();
    assert_eq!(service.says("ssh db-1 -- echo in").ok(), "in\n");
    assert!(hosts.iter().all(|host| host.sshd.daemon.log().contains("Accepted publickey")));

    let impostor = Node::blank();
    let impostor = (Sshd::start(&impostor), impostor);
    for name in ["db-1", "inner", "outer"] {
        service
            .says(&format!("node set prod {name} --ssh-address 127.0.0.1:{}", impostor.0.port))
            .ok();
        service.says("ssh db-1 -- true").fails_with(&format!("is not that of {name}"));
    }
}

#[test]
fn a_jump_must_be_another_active_node_and_make_no_loop() {
    let service = prod();
    let _nodes = ["a", "b"].map(|name| claim(&service, name, "unused.invalid:22"));
    service.says("ssh-settings prod --jump c").fails_with("has no node c");
    service.says("node set prod a --jump c").fails_with("no active node");
    service.says("node set prod a --jump a").fails_with("its own");
    service.says("node set prod a --jump b").ok();
    service.says("node set prod b --jump a").fails_with("loop");
    service.says("ssh-settings prod --jump a").fails_with("loop");
    service.says("node remove prod b").ok();
    service.says("ssh a -- -G").fails_with("no active node");
    service.says("node set prod a --direct").ok();
    service.says("ssh a -- -G").ok();
}
