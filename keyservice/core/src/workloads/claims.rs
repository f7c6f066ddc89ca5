//! The claims that a trust or a join rule asks for, and whether a token has them.

use keyvouch_api::workloads::{Claims, Issuer};
use serde_json::Value;

use crate::prelude::*;

/// These say nothing about who holds a token.
const OF_EVERY_TOKEN: [&str; 6] = ["aud", "exp", "iat", "iss", "jti", "nbf"];

/// Issuers that give a token to anyone, with the claims that name an owner for good. A repository's
/// name will not do, since somebody else can take it once it is free.
const PUBLIC_ISSUERS: [(&str, &[&str]); 3] = [
    ("https://token.actions.githubusercontent.com", &["repository_id", "repository_owner_id"]),
    ("https://gitlab.com", &["project_id", "namespace_id"]),
    ("https://accounts.google.com", &["sub", "/google/compute_engine/project_number"]),
];

/// Refuses claims that would let in more than their maker can mean.
pub fn check(claims: &Claims, issuer: &Issuer, force: Option<bool>) -> Result<()> {
    let names = || claims.keys().map(|name| name.as_str());
    let invalid = |cause: &str| Error::invalid("claims", cause);
    if names().all(|name| OF_EVERY_TOKEN.contains(&name.trim_start_matches('/'))) {
        return Err(invalid("this would admit every token of the issuer")
            .hint("name a claim, such as `repository_id` or `sub`"));
    }
    if claims.len() > limits::CLAIMS {
        return Err(invalid(&format!("give {} at most", limits::CLAIMS)));
    }
    if let Some((name, _)) =
        claims.iter().find(|(name, value)| name.as_str().is_empty() || value.as_str().is_empty())
    {
        return Err(invalid(&format!("`{name}=` lacks a name or a value"))
            .hint("check that any variable in the command is set"));
    }
    match PUBLIC_ISSUERS.iter().find(|(url, _)| *url == issuer.url) {
        Some((url, ids)) if force != Some(true) && !names().any(|name| ids.contains(&name)) => {
            let harm = format!(
                "anyone can get a token from {url}, and these claims name no owner by an id"
            );
            Err(Error::needs_force(harm)
                .hint(format!("add the claim `{}`, or else --force", ids.join("` or `"))))
        }
        _ => Ok(()),
    }
}

/// A claim's value as a rule writes it. A list or an object has none, and so matches nothing.
pub fn text(token: &Value, name: &str) -> Option<String> {
    match if name.starts_with('/') { token.pointer(name) } else { token.get(name) }? {
        Value::String(text) => Some(text.clone()),
        scalar @ (Value::Number(_) | Value::Bool(_)) => Some(scalar.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

pub fn are_in(claims: &Claims, token: &Value) -> bool {
    claims.iter().all(|(name, value)| text(token, name.as_str()).as_deref() == Some(value.as_str()))
}
