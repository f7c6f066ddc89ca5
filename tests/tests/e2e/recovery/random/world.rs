//! A service in which random callers try random changes. Many are refused, which is fine.

use std::fs;

use keyvouch_tests::{Key, Node, Provider, Reply, Service, user};
use serde_json::{Value, json};

use crate::support::dice::Dice;
use crate::support::member::Member;
use crate::support::operations::always_asking;
use crate::support::team::{Typist, column, text};

/// How many numbered keys the steps use.
const KEYS: usize = 24;

pub struct World {
    pub dice: Dice,
    pub service: Service,
    /// A node of `prod` that no step removes.
    pub node: Node,
    pub provider: Provider,
    pub provider_rounds: usize,
    /// The bearer tokens that have been made, whether or not they still work.
    pub bearers: Vec<String>,
    made: usize,
}

impl World {
    pub fn new(dice: Dice, log: &str, provider: Provider) -> Self {
        let service = Service::start(&["--audit-log", log]).and_prod(always_asking());
        let (node, boss) = (Node::blank(), Member::join(&service, "boss"));
        let (token, host_key) = (service.join_token("prod", json!({})), Key::ed25519());
        node.enroll(&[&service.url, "--host-key", host_key.file()], &token, "witness").ok();
        node.set("timeout", "60s");
        service.does("role add admin --person boss");
        Self {
            dice,
            node,
            provider,
            provider_rounds: 0,
            bearers: vec![boss.token()],
            made: 0,
            service,
        }
    }

    /// A name that nothing has had yet.
    pub fn new_name(&mut self, start: &str) -> String {
        self.made += 1;
        format!("{start}{}", self.made)
    }

    pub fn one_of<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.dice.below(choices.len())].clone()
    }

    /// Returns `value` half of the time, and else null.
    pub fn maybe(&mut self, value: impl Into<Value>) -> Value {
        self.one_of(&[value.into(), Value::Null])
    }

    pub fn key(&mut self) -> String {
        Key::numbered(self.dice.below(KEYS))
    }

    /// A field of a random item of a listing, but never of the objects that the test itself needs.
    pub fn pick(&mut self, path: &str, field: &str) -> String {
        let mut items = self.service.get(&format!("/v1/{path}")).body["items"].take();
        let Some(listed) = items.as_array_mut() else { return "none".into() };
        listed.retain(|item| {
            !["boss", "witness", "admin", "prod"].contains(&&*text(&item["name"]))
                && item["person"] != "boss"
                || path == "tokens" && item["name"] != "admin"
        });
        self.dice.pick(column(&items, field)).unwrap_or("none".into())
    }

    pub fn person(&mut self) -> String {
        self.pick("people", "name")
    }

    pub fn cluster(&mut self) -> String {
        let other = self.pick("clusters", "name");
        if other != "none" && self.dice.below(4) == 0 { other } else { "prod".into() }
    }

    /// Sends a request as a random caller and, if that one may not, as the host's admin.
    pub fn call(&mut self, method: &str, path: &str, mut body: Value) -> Reply {
        body.as_object_mut()
            .iter_mut()
            .for_each(|fields| fields.retain(|_, value| !value.is_null()));
        let (path, body) = (format!("/v1/{path}"), Some(&body).filter(|body| !body.is_null()));
        let bearer = self.one_of(&self.bearers.clone());
        let mut reply = self.service.call_as(&bearer, method, &path, body);
        if matches!(reply.status, 401 | 403 | 429) {
            self.bearers.retain(|other| *other != bearer || reply.status == 403);
            if self.bearers.is_empty() {
                self.bearers.push(self.service.token.clone());
            }
            reply = self.service.call_as(&self.service.token, method, &path, body);
        }
        assert!(reply.status < 500, "{method} {path}: {reply:?}");
        reply
    }

    pub fn post(&mut self, path: &str, body: Value) -> Value {
        self.call("POST", path, body).body
    }

    pub fn patch(&mut self, path: &str, body: Value) {
        self.call("PATCH", path, body);
    }

    /// Deletes a random item of a listing.
    pub fn delete_one(&mut self, path: &str, field: &str, query: &str) {
        let id = self.pick(path, field);
        self.call("DELETE", &format!("{path}/{id}{query}"), Value::Null);
    }

    pub fn reread_admin_token(&mut self) {
        let token = fs::read_to_string(self.service.data_dir().join("admin.token")).unwrap();
        self.service.token = token.trim().into();
    }

    /// Returns the service, its node once that has synced, and every key that may get in there.
    pub fn end_with_a_revocation_and_a_grant(self) -> (Service, Node, Vec<String>) {
        let Self { service, node, .. } = self;
        let grant = |number| json!({ "account": user(), "public_key": Key::numbered(number) });
        service.post("/v1/clusters/prod/keys", grant(KEYS)).expect(201);
        service.revoke(&Key::numbered(KEYS));
        service.post("/v1/clusters/prod/keys", grant(KEYS + 1)).expect(201);
        node.sync();
        (service, node, (0..KEYS + 2).map(Key::numbered).collect())
    }
}
