//! Pinned host keys, changing them, and what a node may report about itself.

use keyvouch_tests::{Key, Node, Ran, Service, Sshd};
use serde_json::json;

use super::fleet::*;

/// Points `web-1`'s address at a new sshd with a new host key. Returns the old sshd.
fn swap(service: &Service, web: &mut Host) -> Sshd {
    let old = std::mem::replace(&mut web.sshd, Sshd::start(&web.node));
    service.says(&format!("node set prod web-1 --ssh-address {}", web.address())).ok();
    old
}

fn report(node: &Node, new: &Key, voucher: Option<&Key>) -> Ran {
    let vouch = voucher.map(|key| format!("--vouch={}", key.private.display()));
    node.helper(&[&["host-keys", "--host-key", new.file()], vouch.as_deref().as_slice()].concat())
}

#[test]
fn a_swapped_host_key_is_refused_until_an_operator_accepts_that_very_key() {
    let service = prod();
    let mut web = Host::start(&service, "web-1", json!({}));
    let old = swap(&service, &mut web);
    let refused = service.says("ssh web-1 -- echo in").fails_with("is not that of web-1");
    assert_eq!(refused.stdout, "");

    let (new, accept) = (&web.sshd.host_key, "node accept-host-keys prod web-1");
    report(&web.node, new, None).fails_with(&format!("{accept} {}", new.fingerprint()));
    service.says("ssh web-1 -- true").fails_with("has not been accepted");
    assert!(service.says("node list prod").ok().contains("host keys pending"));
    assert!(
        service.says("known-hosts prod").ok().ends_with(&format!(" {}\n", old.host_key.line()))
    );
    service.says(accept).fails_with("has also reported");
    service
        .says(&format!("{accept} {}", Key::ed25519().fingerprint()))
        .fails_with("has not reported");

    service.says(&format!("{accept} {}", new.fingerprint())).ok();
    service.says("ssh web-1 -- true").ok();
    assert!(audited(&service, "node.host_keys").contains(&old.host_key.line()));
}

#[test]
fn the_old_host_key_and_no_other_vouches_for_a_new_one() {
    let service = prod();
    let mut web = Host::start(&service, "web-1", json!({}));
    let neighbour = Host::start(&service, "web-2", json!({}));
    let (old, new) = (swap(&service, &mut web), &web.sshd.host_key);
    for stranger in [new, &neighbour.sshd.host_key] {
        report(&web.node, new, Some(stranger))
            .fails_with("not by a host key that the service trusts");
    }
    service.says("ssh web-1 -- true").fails_with("host key");

    report(&web.node, new, Some(&old.host_key)).ok();
    service.says("ssh web-1 -- true").ok();
    report(&web.node, new, Some(&old.host_key)).ok();
    report(&web.node, &Key::ed25519(), Some(&old.host_key)).fails_with("not by a host key");
}

#[test]
fn an_address_is_never_an_option_or_a_pattern() {
    let service = prod();
    let _web = claim(&service, "web-1", "[::1]:2222");
    for address in [
        "-oProxyCommand=x:22",
        "a b:22",
        "*:22",
        "a:*",
        "%h:22",
        "a\":22",
        "a\nb:22",
        "a:0",
        "[fe80::1%1]:22",
    ] {
        service
            .patch("/v1/clusters/prod/nodes/web-1/ssh", json!({ "ssh_address": address }))
            .refused(422, "HOST:PORT");
        let flag = format!("--ssh-address={address}");
        Node::blank()
            .enroll(&[&service.url, &flag], &service.join_token("prod", json!({})), "evil")
            .fails_with("HOST:PORT");
    }
    let settings = service.says("ssh web-1 -- -G").ok();
    assert!(
        settings.contains("\nhostname ::1\n") && settings.contains("\nport 2222\n"),
        "{settings}"
    );
}

#[test]
fn no_name_that_a_node_chooses_stands_for_another_host() {
    let service = prod();
    let first = claim(&service, "db-1", "unused.invalid:22");
    let id =
        service.get("/v1/clusters/prod/nodes/db-1").expect(200)["id"].as_str().unwrap().to_owned();
    let names = ["web-1", "WEB-1", "github.com", "db-1.prod", &id.to_uppercase()];
    let _nodes = (first, names.map(|name| claim(&service, name, "unused.invalid:22")));

    let (lines, config) = (service.says("known-hosts prod").ok(), service.says("ssh-config").ok());
    let in_lines =
        Vec::from_iter(lines.lines().flat_map(|line| line.split(' ').next().unwrap().split(',')));
    let in_config = config.lines().filter_map(|line| line.strip_prefix("Host "));
    assert_eq!(in_lines, Vec::from_iter(in_config.flat_map(|line| line.split(' '))));
    let count =
        |wanted: &str| in_lines.iter().filter(|name| name.eq_ignore_ascii_case(wanted)).count();
    assert_eq!(["web-1", "web-1.prod", "github.com"].map(count), [0; 3]);
    assert_eq!(["db-1", "db-1.prod", &id, "github.com.prod"].map(count), [1; 4]);
    assert_eq!(
        service.says("known-hosts prod db-1.prod").ok(),
        format!("{}\n", lines.lines().next().unwrap())
    );
}

#[test]
fn people_see_only_the_nodes_of_their_grants_and_the_jumps_before_them() {
    let service = prod();
    let _nodes =
        ["web-1", "db-1", "bastion"].map(|name| claim(&service, name, "unused.invalid:22"));
    service.says("ssh-settings prod --jump bastion").ok();
    let (ann, _) = Person::on_request(&service, "ann", "--nodes name=web-1");
    let hosts = ann.says("known-hosts prod").ok();
    assert_eq!(
        Vec::from_iter(hosts.lines().map(|line| line.split(',').next().unwrap())),
        ["web-1", "bastion"]
    );

    let page = service.get("/v1/hosts?limit=2").expect(200);
    let rest = service
        .get(&format!("/v1/hosts?limit=2&after={}", page["next"].as_str().unwrap()))
        .expect(200);
    assert_eq!((&rest["items"][0]["name"], &rest["next"]), (&json!("bastion"), &json!(null)));
}
