//! Requests that other people must approve.

mod deciding;
mod logins;
mod operators;

use keyvouch_tests::{Key, Reply, Service, user};
use serde_json::{Value, json};

use crate::support::credentials::fresh;
use crate::support::member::Member;
use crate::support::team::text;

/// Somebody's bearer token, for requests to the API.
struct Bearer<'a>(&'a Service, String);

impl<'a> Bearer<'a> {
    fn join(service: &'a Service, name: &str) -> Self {
        Self(service, Member::join(service, name).token())
    }

    fn post(&self, path: &str, body: Value) -> Reply {
        self.0.call_as(&self.1, "POST", &format!("/v1/{path}"), Some(&body))
    }

    /// Asks for the tests' account on these further terms, and returns the request's id.
    #[track_caller]
    fn asks(&self, mut terms: Value) -> String {
        let fields = terms.as_object_mut().unwrap();
        for (name, value) in [("cluster", "prod"), ("account", &user()), ("reason", "an incident")]
        {
            fields.entry(name).or_insert(value.into());
        }
        text(&self.post("requests", terms).expect(201)["id"])
    }

    fn decides(&self, id: &str, step: &str) -> Reply {
        self.post(&format!("requests/{id}/{step}"), json!({}))
    }

    fn short_grant(&self, node: &str) -> Reply {
        self.post(
            "short-grants",
            json!({ "nodes": [node], "account": user(), "fresh_key": fresh(&Key::ed25519()) }),
        )
    }
}

fn state(service: &Service, id: &str) -> String {
    text(&service.get(&format!("/v1/requests/{id}")).expect(200)["state"])
}
