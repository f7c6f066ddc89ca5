//! What the provider says about an account.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Claims {
    /// `None` if a renewal brought no ID token.
    pub id_token: Option<Map<String, Value>>,
    pub userinfo: Map<String, Value>,
}

/// Whether a groups claim has none of its earlier values, as when it is set up wrongly.
pub fn loses_all(before: &[String], now: &[String]) -> bool {
    !before.is_empty() && !before.iter().any(|group| now.contains(group))
}

/// Finds a claim by its name, or by a path with dots such as `realm_access.roles`.
fn find<'a>(claims: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    let nested = || {
        let (first, rest) = name.split_once('.')?;
        find(claims.get(first)?.as_object()?, rest)
    };
    claims.get(name).or_else(nested).filter(|value| !value.is_null())
}

fn words(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(words).collect(),
        Value::String(text) => vec![text.clone()],
        Value::Bool(_) | Value::Number(_) => vec![value.to_string()],
        Value::Null | Value::Object(_) => Vec::new(),
    }
}

impl Claims {
    fn get(&self, name: &str) -> Option<&Value> {
        self.id_token.iter().chain([&self.userinfo]).find_map(|claims| find(claims, name))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    /// Like [`Self::text`], but not an address that its holder may merely have typed in.
    pub fn trusted(&self, name: &str) -> Option<&str> {
        self.text(name).filter(|_| name != "email" || self.is_email_verified())
    }

    fn is_email_verified(&self) -> bool {
        let source = self.id_token.iter().chain([&self.userinfo]);
        let mut same = source.filter(|claims| claims.get("email") == self.get("email"));
        same.any(|claims| claims.get("email_verified").is_some_and(|is| words(is) == ["true"]))
    }

    /// Whether each claim of the rule has one of its values. An empty rule matches nobody.
    pub fn match_all(&self, rule: &BTreeMap<String, Vec<String>>) -> bool {
        let matches = |(name, allowed): (&String, &Vec<String>)| {
            let values = self.get(name).filter(|_| name != "email" || self.is_email_verified());
            values.into_iter().flat_map(words).any(|value| allowed.contains(&value))
        };
        !rule.is_empty() && rule.iter().all(matches)
    }

    /// A claim of the ID token itself.
    pub fn signed(&self, name: &str) -> Option<keylist::Note> {
        self.id_token.as_ref()?.get(name)?.as_str()?.parse().ok()
    }

    /// `None` if the groups are unknown.
    pub fn groups(&self, claim: &str) -> Option<Vec<String>> {
        // A renewed ID token may repeat the claims of the first, so userinfo goes first.
        match find(&self.userinfo, claim).or(self.get(claim)) {
            Some(Value::Object(_)) => None,
            Some(value) => Some(words(value)),
            // Entra sends one of these in place of a long list.
            None if self.get(&format!("_claim_names.{claim}")).is_some()
                || self.get("hasgroups").is_some()
                || self.id_token.is_none() =>
            {
                None
            }
            // Some providers leave an empty claim out.
            None => Some(Vec::new()),
        }
    }
}
