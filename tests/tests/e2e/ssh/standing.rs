//! `keyvouch ssh` for someone whose key has a standing grant.

use keyvouch_tests::user;
use serde_json::json;

use super::fleet::*;
use crate::support::team::{checkpoint, node_in};

#[test]
fn a_standing_grant_is_used_as_it_is_and_only_while_it_admits_the_key() {
    let service = prod();
    let _hosts = ["web-1", "bastion"].map(|name| Host::start(&service, name, json!({})));
    let ann = Person::join(&service, "ann");
    ann.says("ssh web-1 -- true").fails_with("grant");
    service.says("grant add prod --person ann --account ME --nodes name=web-1").ok();

    let before = checkpoint(&service);
    for target in ["web-1", "web-1.prod", "ME@web-1 --cluster prod"] {
        assert_eq!(ann.says(&format!("ssh {target} -- id -un")).ok().trim(), user());
    }
    ann.says("ssh bastion -- true").fails_with("grant");
    ann.says("ssh nobody@web-1 -- true").fails_with("grant");
    assert_eq!(checkpoint(&service), before);

    service.says("node set prod web-1 --jump bastion").ok();
    ann.says("ssh web-1 -- true").fails_with("does not cover the jump host");
    service.says("grant add prod --person ann --account ME").ok();
    ann.says("ssh web-1 -- true").ok();

    service.says(&format!("revoke {} --cluster prod", ann.key.file())).ok();
    assert!(!ann.says("ssh web-1 -- true").succeeded());
    assert_eq!(audited(&service, "short_grant.add"), "");
}

#[test]
fn a_name_in_two_clusters_needs_its_cluster_and_neither_config_claims_it() {
    let service = prod();
    service.says("cluster create test").ok();
    let _hosts = ["web-1", "db-1"].map(|name| Host::start(&service, name, json!({})));
    let twin = node_in(&service, "test", "web-1", json!({}));
    service.says("node set test web-1 --ssh-address 127.0.0.1:1").ok();
    drop(twin);

    service.says("ssh ME@web-1 -- true").fails_with("write NODE.CLUSTER");
    service.says("ssh ME@web-1.prod -- true").ok();
    let claims = |cluster| {
        let config = service.says(&format!("ssh-config {cluster}")).ok();
        let names = config.lines().filter_map(|line| line.strip_prefix("Host "));
        Vec::from_iter(names.flat_map(str::split_whitespace).map(String::from))
    };
    let mut all = [claims("prod"), claims("test")].concat();
    all.retain(|name| !name.starts_with("n_"));
    all.sort();
    assert_eq!(all, ["db-1", "db-1.prod", "web-1.prod", "web-1.test"]);
}

#[test]
fn a_node_that_takes_anothers_full_name_gets_none_of_its_logins() {
    let service = prod();
    let _hosts = ["web-1", "web-1.prod"].map(|name| Host::start(&service, name, json!({})));
    service.says("ssh ME@web-1.prod -- true").fails_with("both a node web-1 and a node web-1.prod");
    service.says("ssh ME@web-1.prod.prod -- true").ok();
    service.says("ssh ME@web-1 -- true").ok();
}

#[test]
fn a_standing_grant_that_would_not_give_a_shell_yields_to_a_short_one() {
    let service = prod();
    let _hosts = ["web-1", "web-2", "bastion"].map(|name| Host::start(&service, name, json!({})));
    let ann = Person::join(&service, "ann");
    for terms in [
        "--nodes name=web-1 --options command=\"false\"",
        "--nodes name=bastion --options restrict",
        "",
    ] {
        service.says(&format!("grant add prod --person ann --account ME {terms}")).ok();
    }
    service.says("role add operator --person ann").ok();
    service.says("node set prod web-2 --jump bastion").ok();
    for node in ["web-1", "web-2"] {
        assert_eq!(ann.says(&format!("ssh ME@{node} -- echo in")).ok(), "in\n");
    }
}
