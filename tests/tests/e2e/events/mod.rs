//! The stream of events, and webhooks.

mod stream;
mod webhooks;

use keyvouch_tests::Service;
use serde_json::Value;

use crate::support::team::Typist;

/// What `keyvouch events` prints with these flags.
fn events(service: &Service, flags: &str) -> Vec<Value> {
    lines(&service.types(&format!("events {flags}")).ok())
}

/// The whole lines of some JSON Lines, without any of other text.
fn lines(text: &str) -> Vec<Value> {
    text.split_inclusive('\n')
        .filter(|line| line.ends_with("}\n"))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}
