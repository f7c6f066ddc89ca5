//! `keyvouch ssh` as an operator: what it grants, and what passes through it.

use keyvouch_tests::{Key, Node, Run, Service, Sshd, eventually, user};
use rustix::process::Signal;
use serde_json::json;

use super::fleet::*;
use crate::support::scene::credential;

#[test]
fn a_grant_works_on_one_node_and_not_its_neighbour_and_expires_offline() {
    let mut service = prod();
    let [web, neighbour] = ["web-1", "web-2"].map(|name| Host::start(&service, name, json!({})));
    let key = Key::ed25519();
    service.says(&format!("ssh web-1 --ttl 1h {} -- true", dash_i(&key))).ok();
    assert!(web.sshd.admits(&key), "with -i the grant outlasts the command");
    assert!(!neighbour.sshd.admits(&key));

    let brief = Key::ed25519();
    service.says(&format!("ssh web-1 --ttl 6s {} -- -G", dash_i(&brief))).ok();
    web.node.sync();
    service.stop();
    eventually("the grant has expired", || {
        web.node.look_up(&user(), &brief.line()).stderr.contains("expired at")
    });
    assert!(!web.sshd.admits(&brief));
    assert!(web.sshd.admits(&key));
}

#[test]
fn input_output_status_and_ssh_options_pass_through_with_no_prompt() {
    let service = prod();
    let _web = Host::start(&service, "web-1", json!({}));
    let mut ssh = service.line("ssh ME@web-1 --cluster prod --");
    let ran = ssh.arg("cat; echo oops >&2; exit 7").run_with(b"hello");
    assert_eq!((ran.status.code(), &*ran.stdout), (Some(7), "hello"), "{ran:#?}");
    assert!(ran.stderr.ends_with("oops\n"), "{ran:#?}");
    assert!(service.says("ssh web-1 -- -v true").stderr.contains("Authenticated to"));
    let failed = service.says("ssh web-9 -- true").fails_with("there is no node `web-9`");
    assert_eq!(failed.status.code(), Some(255));
}

#[test]
fn a_fresh_key_and_its_grant_end_with_the_command_even_on_a_signal() {
    let service = prod();
    let web = Host::start(&service, "web-1", json!({}));
    let mut session = Running::session(&service, "web-1");
    let (copy, ssh) = (fresh_key(&session), descendants(session.daemon.id())[0]);
    assert!(web.sshd.admits(&copy));
    assert_eq!(short_grants(&service)[0]["fingerprint"], copy.fingerprint());

    assert!(!session.daemon.end(Signal::TERM).success());
    assert!(!std::path::Path::new(&format!("/proc/{ssh}")).exists());
    assert!(short_grants(&service).is_empty());
    assert!(!web.sshd.admits(&copy));
}

#[test]
fn the_fresh_key_is_in_no_directory() {
    let (service, temporary) = (prod(), keyvouch_tests::scratch());
    let _web = Host::start(&service, "web-1", json!({}));
    let mut ssh = service.line("ssh web-1 -- ls -A");
    assert_eq!(ssh.arg(temporary.path()).env("TMPDIR", temporary.path()).run().ok(), "");
}

#[test]
fn logins_in_quick_succession_all_work_on_a_node_with_a_young_cache_and_no_agent() {
    let service = Service::with_prod(json!({ "refresh_after": "1d" }));
    let _web = Host::start(&service, "web-1", json!({}));
    for _ in 0..5 {
        let ran = service.says("ssh web-1 -- echo in");
        assert!(ran.stdout == "in\n" && !ran.stderr.contains("denied"), "{ran:#?}");
    }
}

#[test]
fn a_node_with_an_agent_confirms_the_grant_before_the_answer() {
    let service = prod();
    let node = claim(&service, "web-1", "web-1.invalid:22");
    let _agent = node.start("agent");
    let ask = json!({ "nodes": ["web-1"], "account": "core", "public_key": Key::numbered(0) });
    eventually("a grant is confirmed", || {
        service.post("/v1/short-grants", ask.clone()).expect(201)["routes"][0]["target"]["confirmed"]
            == true
    });
    assert_eq!(short_grants(&service).len(), 1, "asking again renews");
}

#[test]
fn a_name_in_two_clusters_needs_the_cluster() {
    let service = prod();
    let _web = Host::start(&service, "web-1", json!({}));
    service.says("cluster create test").ok();
    let other = keyvouch_tests::Node::blank();
    other.enroll(&[&service.url], &service.join_token("test", json!({})), "web-1").ok();
    service.says("ssh web-1 -- true").fails_with("add --cluster");
    service.says("ssh web-1 --cluster prod -- true").ok();
}

#[test]
fn a_fresh_key_works_under_a_fips_policy_and_where_a_scan_shows_that_p256_is_barred() {
    let service = prod();
    for (name, types) in [("fips", "ecdsa-sha2-nistp256,rsa-sha2-512"), ("hardened", "ssh-ed25519")]
    {
        let node = Node::blank();
        let sshd = Sshd::start_with(&node, &format!("PubkeyAcceptedKeyTypes {types}"), &[]);
        let host = Host { node, sshd }.enrolled(&service, name, json!({}));
        if name == "hardened" {
            service.says("ssh hardened -- true").fails_with("Permission denied");
            let scan = json!({
                "keyvouch_scan": 1, "node": name, "scanned_at": "2026-01-01T00:00:00Z", "wired": true,
                "reads_krl": true, "strays": [], "refused_key_types": ["ecdsa-sha2-nistp256"],
            });
            service
                .call_as(&credential(&host.node), "POST", "/v1/node/scan", Some(&scan))
                .expect(204);
        }
        service.says(&format!("ssh {name} -- true")).ok();
    }
}
