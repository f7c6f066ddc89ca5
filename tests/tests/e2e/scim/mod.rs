//! SCIM: the standard as a checker reads it, and what Okta and Entra send.

mod groups;
mod users;

use std::path::Path;
use std::process::Command;

use keyvouch_tests::console::{Visitor, encoded};
use keyvouch_tests::{Reply, Run, Service, skip};
use serde_json::{Value, json};

use crate::support::member::Member;
use crate::support::team::{Typist, text};

/// A provisioner.
pub struct Scim<'a> {
    service: &'a Service,
    token: String,
}

impl<'a> Scim<'a> {
    pub fn of(service: &'a Service) -> Self {
        let made = service.post("/v1/tokens", json!({ "name": "scim", "role": "provisioner" }));
        Self { service, token: text(&made.expect(201)["token"]) }
    }

    pub fn call(&self, method: &str, path: &str, body: Value) -> Reply {
        let body = Some(&body).filter(|body| !body.is_null());
        self.service.call_as(&self.token, method, &format!("/scim/v2/{path}"), body)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, Value::Null).expect(200)
    }

    /// Returns the user's path.
    #[track_caller]
    pub fn add_user(&self, user: Value) -> String {
        format!("Users/{}", text(&self.call("POST", "Users", user).expect(201)["id"]))
    }

    pub fn patch(&self, path: &str, operations: Value) -> Reply {
        self.call("PATCH", path, json!({ "Operations": operations }))
    }

    fn set_active(&self, path: &str, active: bool) -> Value {
        self.patch(path, json!([{ "op": "replace", "path": "active", "value": active }]))
            .expect(200)
    }

    fn count(&self, kind: &str, filter: &str) -> Value {
        self.get(&format!("{kind}?filter={}", encoded(filter)))["totalResults"].take()
    }
}

fn id_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}

#[test]
fn scim2_tester_passes_for_all_that_is_declared() {
    let tester = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/platforms/scim/bin/scim2");
    if !tester.exists() {
        return skip("scim2-tester, which `tests/platforms/tools.sh scim` installs");
    }
    let service = Service::start(&[]);
    let header = format!("Authorization: Bearer {}", Scim::of(&service).token);
    let url = format!("{}/scim/v2", service.url);
    let mut command = Command::new(tester);
    command.env_clear().args(["--url", &url, "--header", &header, "--no-verify", "test"]);
    let report = command.args(["--check-status-code", "--check-content-type"]).run().ok();
    let results =
        Vec::from_iter(report.lines().filter(|line| line.starts_with(char::is_uppercase)));
    let others = results
        .iter()
        .filter(|line| !line.starts_with("SUCCESS") && !line.starts_with("Performing"));
    assert!(results.len() > 60 && others.count() == 0, "{report}");
}

#[test]
fn a_provisioner_can_do_nothing_else_and_nobody_else_can_provision() {
    let service = Service::with_prod(json!({}));
    let (scim, ann) = (Scim::of(&service), Member::join(&service, "ann"));
    service.does("role add admin --person ann\nbot create okta\nrole add provisioner --bot okta\ngroup create sre");
    for token in [&service.token, &ann.token()] {
        service.call_as(token, "GET", "/scim/v2/Users", None).refused(403, "provisioner");
    }
    assert_eq!(
        service.call_as("kva_0", "GET", "/scim/v2/Users", None).expect(401)["status"],
        "401"
    );
    Visitor::stranger(&service)
        .post("/console/sign-in", &[("secret", &scim.token)])
        .says(403, &["only /scim/v2"]);
    service.types("role add provisioner --group sre").fails_with("only a bot or a token");
    service.types("token create x --role provisioner --cluster prod").fails_with("no cluster");
    assert!(!service.json("access").to_string().contains("okta"));

    let of = |made: Value| Scim { service: &service, token: text(&made["token"]) };
    of(service.json("token create own --bot okta")).get("Users");
    let anns = of(ann.json("token create anns --role provisioner"));
    anns.get("Users");
    let binding = &service.json("role list")["items"][0]["id"];
    service.does(&format!("role add operator --person ann\nrole remove {}", text(binding)));
    anns.call("GET", "Users", Value::Null).expect(403);
    ann.types("token create x --role provisioner").fails_with("role admin");
}
