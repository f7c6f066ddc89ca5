//! Follows the manual from an invitation to an offboarding, with the commands read from the page.

use std::fs;

use keyvouch_tests::{Run, Sshd, user};
use serde_json::json;

use crate::support::member::Member;
use crate::support::team::{Typist, node_in, two_clusters};

const MANUAL: &str = include_str!("../../../../docs/guide/add-people.md");

#[test]
fn the_manual_takes_a_person_into_two_clusters_and_out_of_both() {
    let (service, ann) = (two_clusters(), Member::stranger());
    // These nodes have no PAM hook.
    service
        .does("cluster set prod --end-connections never\ncluster set test --end-connections never");
    let nodes = ["prod", "test"].map(|cluster| node_in(&service, cluster, cluster, json!({})));
    let _agents = nodes.each_ref().map(|node| node.start("agent"));
    let sshds = nodes.each_ref().map(Sshd::start);
    let admitted = || sshds.each_ref().map(|sshd| sshd.admits(&ann.key));
    fs::create_dir(ann.home.path().join(".ssh")).unwrap();
    fs::copy(&ann.key.private, ann.home.path().join(".ssh/id_ed25519")).unwrap();

    let mut blocks = MANUAL.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let mut next_block = |who: &dyn Typist| {
        let block = blocks.next().unwrap().replace("https://keys.example.com:7422", &service.url);
        let block = block.replace("--account core", &format!("--account {}", user()));
        let mut shell = who.by_way_of("sh");
        shell.current_dir(ann.home.path());
        shell.args(["-ec", &format!("keyvouch() {{ \"$KEYVOUCH\" \"$@\"; }}\n{block}")]).run().ok()
    };
    next_block(&service);
    assert!(next_block(&ann).contains("Signed in as ann"));
    assert_eq!(admitted(), [false, false]);
    next_block(&service);
    assert_eq!(admitted(), [true, true]);
    assert!(next_block(&service).contains("confirmed by 2 of 2 nodes"));
    assert_eq!(admitted(), [false, false]);
    assert!(!ann.is_signed_in());

    let trail = next_block(&service);
    let actions: Vec<_> =
        trail.lines().skip(1).filter_map(|row| row.split_whitespace().nth(4)).collect();
    assert_eq!(
        actions,
        ["invitation.create", "sign-in.create", "group.members", "revocation.create"]
    );
}
