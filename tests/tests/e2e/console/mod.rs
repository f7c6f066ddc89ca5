//! The web console: in real Chromium where a browser matters, and otherwise over plain HTTP.

mod actions;
pub mod browser;
mod deployed;
mod formatting;
mod guards;
mod in_chromium;
mod jobs;
mod lists;
mod repeats;
mod screenshots;
mod sign_in;

use std::process::Command;

use keyvouch_tests::console::{Shown, Visitor};
use keyvouch_tests::{Key, Run, Service};
use serde_json::{Value, json};

const NO_FIELDS: &[(&str, &str)] = &[];

fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}

/// A service with the cluster `prod`, and its admin signed in to the console.
fn admin_at_prod() -> (Service, Visitor) {
    let service = Service::with_prod(json!({}));
    let admin = Visitor::with_token(&service, &service.token);
    (service, admin)
}

/// Returns the token's id and its secret.
fn token(service: &Service, role: &str, cluster: Option<&str>) -> (String, String) {
    let made =
        service.post("/v1/tokens", json!({ "name": role, "role": role, "cluster": cluster }));
    let made = made.expect(201);
    (text(&made["id"]), text(&made["token"]))
}

fn invitation(service: &Service, person: &str) -> String {
    text(&service.post("/v1/invitations", json!({ "person": person })).expect(201)["token"])
}

/// A person with no role: their key, and the token of their sign-in.
fn signed_in_person(service: &Service, name: &str) -> (Key, String) {
    let key = Key::ed25519();
    let challenge = text(&service.post("/v1/challenges", json!({})).expect(201)["challenge"]);
    let mut sign = Command::new("ssh-keygen");
    sign.args(["-Y", "sign", "-n", "keyvouch-register", "-f"]).arg(&key.private);
    let signature = sign.run_with(format!("{} {challenge}", service.url).as_bytes()).ok();
    let proof = json!({ "challenge": challenge, "audience": service.url, "signature": signature });
    let request = json!({ "proof": proof, "invitation": invitation(service, name) });
    (key, text(&service.post("/v1/sign-ins", request).expect(201)["token"]))
}

/// Runs the command that a page shows, with this key's file. Returns stdout and stderr together.
fn run_proof(command: &str, key: &Key) -> String {
    let command = command.replace("~/.ssh/id_ed25519", key.private.to_str().unwrap());
    Command::new("sh").args(["-c", &format!("{command} 2>&1")]).run().ok()
}

/// The first command on a page.
fn command(page: &Shown) -> String {
    page.between("<pre>", "</pre>").remove(0)
}

/// The audit trail's checkpoint, which changes only when something is written.
fn checkpoint(service: &Service) -> String {
    text(&service.get("/v1/audit/verify").expect(200)["checkpoint"])
}
