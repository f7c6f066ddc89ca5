//! Revocation with proof: the agent, receipts, the KRL, logins and open connections.

mod agent;
mod connections;
mod krl;
mod logins;
mod notices;
pub mod pam;
mod reach;
mod receipts;
mod relay;
mod sandboxes;
mod waking;

use keylist::head::{Position, SignedHead};
use keyvouch_tests::{Node, Service, eventually};
use serde_json::{Value, json};

use crate::support::scene::credential;

/// Waits in the node's name, with the list that it has and these further fields.
fn wait_as(service: &Service, node: &Node, mut request: Value) -> Value {
    let saved = std::fs::read_to_string(node.state("cache/head")).unwrap();
    let mut saved: Value = serde_json::from_str(saved.split_once('\n').unwrap().1).unwrap();
    let head: SignedHead = serde_json::from_value(saved["head"].take()).unwrap();
    request["report"]["installed"] = json!(Position::from(&head.claims().unwrap()));
    request["report"]["krl_current"] = true.into();
    request.as_object_mut().unwrap().entry("timeout_ms").or_insert(60_000.into());
    service.call_as(&credential(node), "POST", "/v1/node/wait", Some(&request)).expect(200)
}

fn receipt(service: &Service, id: &str) -> Value {
    service.get(&format!("/v1/revocations/{id}")).expect(200)
}

/// The names of the nodes that have not confirmed a revocation.
fn pending(service: &Service, id: &str) -> Vec<String> {
    let name = |node: &Value| node["node"].as_str().unwrap().to_owned();
    receipt(service, id)["pending"].as_array().unwrap().iter().map(name).collect()
}

#[track_caller]
pub fn await_confirmation(service: &Service, id: &str) {
    eventually("every node has confirmed", || pending(service, id).is_empty());
}

/// What `status` says, whether or not it finds a problem.
fn status(node: &Node) -> Value {
    serde_json::from_str(&node.helper(&["status", "-o", "json"]).stdout).unwrap()
}

/// What `keyvouch logins` lists with these filters.
fn listed_logins(service: &Service, filters: &[&str]) -> Vec<Value> {
    let listing = service.cli(&[&["logins", "-o", "json"], filters].concat()).json();
    listing["items"].as_array().unwrap().clone()
}

fn time(value: &Value) -> keylist::Time {
    value.as_str().unwrap().parse().unwrap()
}
