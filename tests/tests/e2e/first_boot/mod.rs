//! Nodes that work from first boot: `keyvouch bootstrap`, `setup` and the bootstrap list.

mod booted;
mod configs;
mod downloads;
mod lists;
mod setup;

use std::path::PathBuf;

use keyvouch_tests::{Key, Machine, Service, skip};
use serde_json::{Value, json};

/// A service whose cluster `prod` has a break-glass key for root.
pub fn service_with_break_glass(settings: Value) -> (Service, Key) {
    let (service, key) = (Service::with_prod(settings), Key::ed25519());
    service.grant(&key, json!({ "account": "root", "break_glass": true }));
    (service, key)
}

/// What `keyvouch bootstrap prod` prints with these further arguments.
fn config(service: &Service, format: &str, arguments: &str) -> String {
    let mut command = vec!["bootstrap", "prod", "--format", format];
    command.extend(arguments.split_whitespace());
    service.cli(&command).ok()
}

fn program_or_skip(name: &str) -> Option<PathBuf> {
    let found = keyvouch_node::program::find(name);
    if found.is_none() {
        skip(name);
    }
    found
}

fn nodes(service: &Service) -> Vec<Value> {
    service.get("/v1/clusters/prod/nodes").expect(200)["items"].as_array().unwrap().clone()
}

/// Gives the machine a new join token and bootstrap list. Returns the service's reply, and the
/// helper's arguments for a `setup` that uses them.
pub fn provide(machine: &Machine, service: &Service, terms: Value) -> (Value, String) {
    let made = service.post("/v1/clusters/prod/bootstrap?with_node=true", terms).expect(201);
    let id = made["id"].as_str().unwrap();
    machine.write(&format!("/var/{id}.token"), made["token"].as_str().unwrap());
    machine.write(&format!("/var/{id}.list"), &made["list"].to_string());
    let files = format!("--token-file /var/{id}.token --bootstrap /var/{id}.list");
    (made, format!("setup {} --name web-1 {files} --replace-command --force", service.url))
}
