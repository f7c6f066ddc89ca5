//! Restoring the release's backup with its export, which has no seals, under nodes whose heads
//! name no record.

use std::fs;

use keyvouch_tests::{Key, Node, Service, scratch};
use serde_json::{Value, json};

use super::{Fixtures, admitted, node_of, restore};
use crate::support::keyring::Keyring;
use crate::support::operations::forge;

const SET: Fixtures = Fixtures::RELEASED;

fn records() -> Vec<Value> {
    SET.json("listings.json")["listings"]["/v1/audit"]["items"].as_array().unwrap().clone()
}

/// Restores the backup with these later records. The node's head is `ahead` changes past the backup.
fn restored(later: &[(&str, Value)], ahead: u64) -> (Service, Node, String) {
    let export = String::from_iter(records().iter().map(|record| format!("{record}\n")));
    let export =
        later.iter().fold(export, |export, (action, detail)| forge(&export, action, detail));
    let directory = scratch();
    fs::write(directory.path().join("export"), export).unwrap();
    let said = restore(&directory, &SET.path("backup"), &["--replay", "export"]).ok();
    let service = Service::in_directory(directory, &[]);

    let (node, mut trust) = (node_of(SET, &service), SET.json("node/state/trust"));
    Keyring::of(&SET.serve()).sign_again(&mut trust["last_head"], |head| {
        let counter = &mut head["generation"]["counter"];
        *counter = (counter.as_u64().unwrap() + ahead).into();
    });
    fs::write(node.state("trust"), trust.to_string()).unwrap();
    (service, node, said)
}

#[test]
fn an_old_revocation_is_made_again_and_a_head_beyond_the_export_halts() {
    let fingerprint =
        |number| Key::numbered(number).parse::<keylist::PublicKey>().unwrap().fingerprint();
    let revoked = records()[7]["detail"].to_string().replace("r_4", "r_5");
    let revoked = revoked.replace(&fingerprint(2).to_string(), &fingerprint(0).to_string());
    let revoked = ("revocation.create", serde_json::from_str(&revoked).unwrap());
    let (_service, node, _) = restored(std::slice::from_ref(&revoked), 1);
    node.sync();
    assert_eq!(admitted(|| node.command()), [false, true, false]);

    // Removing a join token did not change the list, so it explains nothing.
    let removed = ("join-token.remove", json!({ "id": records()[26]["detail"]["id"] }));
    for (later, ahead) in [(&[][..], 1), (&[revoked, removed], 2)] {
        let (_service, node, _) = restored(later, ahead);
        node.helper(&["sync"]).fails_with("rolled back");
    }
}

#[test]
fn an_old_record_of_a_new_key_is_listed_and_halts_its_cluster() {
    let (_service, node, said) = restored(&[("key.add", records()[4]["detail"].clone())], 1);
    assert!(
        said.contains("record 28, key.add in prod") && said.contains("without the public keys"),
        "{said}"
    );
    node.helper(&["sync"]).fails_with("rolled back");
}
