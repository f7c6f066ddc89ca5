//! Making people and tokens, and finding out what they can still do.

pub use keyvouch_tests::{Key, Node, Run, Service};
pub use serde_json::{Value, json};

pub use crate::support::member::Member;
pub use crate::support::team::{Typist, checkpoint, column, node_in, sorted, text, two_clusters};

pub const COMMANDS: [&str; 3] = ["person suspend", "person remove", "revoke --person"];

/// Someone who has joined, and holds a role such as `operator --cluster prod`.
pub fn with_role(service: &Service, name: &str, role: &str) -> Member {
    let member = Member::join(service, name);
    service.does(&format!("role add {role} --person {name}"));
    member
}

pub fn web(service: &Service) -> Node {
    node_in(service, "prod", "web-1", json!({}))
}

/// The secret and the id of what a command makes.
#[track_caller]
pub fn secret(maker: &impl Typist, line: &str) -> (String, String) {
    let made = maker.json(line);
    (text(&made["token"]), text(&made["id"]))
}

/// The HTTP status of an attempt, with this token, to grant root to a new key.
pub fn grants_root(service: &Service, token: &str, cluster: &str) -> u16 {
    let grant = json!({ "account": "root", "public_key": Key::ed25519().line() });
    service.call_as(token, "POST", &format!("/v1/clusters/{cluster}/keys"), Some(&grant)).status
}

pub fn is_known(service: &Service, token: &str) -> bool {
    service.call_as(token, "GET", "/v1/whoami", None).status == 200
}

#[track_caller]
pub fn enrols(service: &Service, join_token: &str) -> bool {
    let name = format!("n{}", &Key::ed25519().line()[40..].replace(['+', '/'], ""));
    let ran = Node::blank().enroll(&[&service.url], join_token, &name);
    ran.succeeded() || {
        assert!(
            ran.stderr.contains("join token") || ran.stderr.contains("wrong tokens"),
            "{ran:#?}"
        );
        false
    }
}

/// A program that holds a token.
pub struct Program<'a>(pub &'a Service, pub &'a str);

impl Typist for Program<'_> {
    fn keyvouch(&self) -> std::process::Command {
        let mut command = self.0.command();
        command.env("KEYVOUCH_TOKEN", self.1);
        command
    }
}

pub fn kinds(things: &Value) -> String {
    sorted(column(things, "kind")).join(" ")
}

/// The key with its own signature, as a request for a short grant presents a fresh key.
pub fn fresh(key: &Key) -> Value {
    let mut sign = std::process::Command::new("ssh-keygen");
    sign.args(["-Y", "sign", "-n", "keyvouch-fresh-key", "-f"]).arg(&key.private);
    json!({ "public_key": key.line(), "signature": sign.run_with(key.line().as_bytes()).ok() })
}
