//! Checking an ID token, by section 3.1.3.7 of OpenID Connect Core.

use jsonwebtoken::jwk::Jwk;
use keylist::Time;
use keyvouch_api::limits::SIGN_ON_TIME;
use serde_json::{Map, Value, json};

use crate::oidc::jwt::{LEEWAY, signed_claims};

pub struct Expected<'a> {
    pub keys: &'a [Jwk],
    /// The algorithms that the provider says it signs with.
    pub algorithms: &'a [String],
    pub issuer: &'a str,
    pub client_id: &'a str,
    /// `None` for a renewal.
    pub nonce: Option<&'a str>,
    pub now: Time,
}

/// Returns the token's claims, or what is wrong with it.
pub fn verify(token: &str, expected: &Expected) -> Result<Map<String, Value>, &'static str> {
    let claims = signed_claims(token, expected.keys, Some(expected.algorithms))?;
    let text = |name| claims.get(name).and_then(Value::as_str);
    let time = |name| claims.get(name).and_then(Value::as_f64);
    let now = expected.now.unix_ms() as f64 / 1000.0;
    let client = json!(expected.client_id);
    let is_for_us = match claims.get("aud") {
        Some(Value::Array(all)) => {
            all.contains(&client) && (all.len() == 1 || text("azp").is_some())
        }
        audience => audience == Some(&client),
    };
    let is_recent = |at| now - SIGN_ON_TIME.as_secs_f64() - LEEWAY < at && at < now + LEEWAY;
    let checks = [
        (text("iss") == Some(expected.issuer), "it is from another issuer"),
        (
            is_for_us && claims.get("azp").is_none_or(|azp| *azp == client),
            "it is for another audience",
        ),
        (expected.nonce.is_none() || text("nonce") == expected.nonce, "it has another nonce"),
        (time("exp").is_some_and(|at| now < at + LEEWAY), "it has expired; check both clocks"),
        (
            time("iat").is_some_and(is_recent)
                && claims
                    .get("nbf")
                    .is_none_or(|at| at.as_f64().is_some_and(|at| at < now + LEEWAY)),
            "it was issued for another time; check both clocks",
        ),
    ];
    let fault = checks.into_iter().find(|(holds, _)| !holds);
    fault.map_or(Ok(claims), |(_, fault)| Err(fault))
}
