//! A service with two clusters, and running CLI commands as different callers.

use std::process::Command;

use keyvouch_tests::{Node, Ran, Run, Service};
use serde_json::{Value, json};

/// A service with the clusters `prod` and `test`, whose nodes refresh at every lookup.
pub fn two_clusters() -> Service {
    let service = Service::with_prod(json!({ "refresh_after": "0s" }));
    service.post("/v1/clusters", json!({ "name": "test", "refresh_after": "0s" })).expect(201);
    service
}

pub fn node_in(service: &Service, cluster: &str, name: &str, labels: Value) -> Node {
    let (node, token) = (Node::blank(), service.join_token(cluster, json!({ "labels": labels })));
    node.enroll(&[&service.url], &token, name).ok();
    node.set("timeout", "30s");
    node
}

/// A caller who runs the CLI.
pub trait Typist {
    fn keyvouch(&self) -> Command;

    /// Runs `keyvouch` with these space-separated arguments.
    fn types(&self, line: &str) -> Ran {
        self.keyvouch().args(line.split_whitespace()).run()
    }

    /// Another program in this caller's environment, which can run `keyvouch` as `$KEYVOUCH`.
    fn by_way_of(&self, program: &str) -> Command {
        let (own, mut command) = (self.keyvouch(), Command::new(program));
        let environment = own.get_envs().filter_map(|(name, value)| Some((name, value?)));
        command.env_clear().envs(environment).env("KEYVOUCH", own.get_program());
        command
    }

    /// Runs each line, and asserts that it succeeds.
    #[track_caller]
    fn does(&self, lines: &str) {
        for line in lines.lines().filter(|line| !line.trim().is_empty()) {
            self.types(line).ok();
        }
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        self.types(&format!("{line} -o json")).json()
    }

    /// One field of each item of a listing.
    #[track_caller]
    fn lists(&self, line: &str, field: &str) -> Vec<String> {
        column(&self.json(line)["items"], field)
    }

    /// One field of each way in that `access` lists with these flags, and that a listed grant gives.
    #[track_caller]
    fn granted(&self, flags: &str, field: &str) -> Vec<String> {
        column(&of_grants(self.json(&format!("access {flags}"))["items"].take()), field)
    }
}

impl Typist for Service {
    fn keyvouch(&self) -> Command {
        self.command()
    }
}

/// Keeps the ways in that are grants of the latest list.
pub fn of_grants(mut ways: Value) -> Value {
    let is_grant = |way: &Value| ["key", "person", "group", "short"].contains(&&*text(&way["via"]));
    ways.as_array_mut().unwrap().retain(is_grant);
    ways
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

#[track_caller]
pub fn column(items: &Value, field: &str) -> Vec<String> {
    items.as_array().unwrap().iter().map(|item| text(&item[field])).collect()
}

pub fn sorted(mut words: Vec<String>) -> Vec<String> {
    words.sort();
    words
}

/// The audit trail's checkpoint, which changes only when something is written.
pub fn checkpoint(service: &Service) -> String {
    service.get("/v1/audit/verify").expect(200)["checkpoint"].as_str().unwrap().to_owned()
}
