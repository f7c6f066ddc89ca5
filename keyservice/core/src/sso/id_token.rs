//! Checking an ID token, by section 3.1.3.7 of OpenID Connect Core.

use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use keylist::Time;
use keyvouch_api::limits::SIGN_ON_TIME;
use serde_json::{Map, Value, json};

/// How far the provider's clock may be from ours, in seconds.
const LEEWAY: f64 = 60.0;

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
    let claims = signed_claims(token, expected)?;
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

fn signed_claims(token: &str, expected: &Expected) -> Result<Map<String, Value>, &'static str> {
    let wrong_algorithm = "its algorithm is not one of the provider's public-key algorithms";
    let header = jsonwebtoken::decode_header(token).map_err(|_| wrong_algorithm)?;
    let algorithm = json!(header.alg);
    if header.alg.family() == AlgorithmFamily::Hmac
        || !expected.algorithms.iter().any(|offered| algorithm == **offered)
    {
        return Err(wrong_algorithm);
    }
    // The library checks only the signature, since it would go by the system's clock.
    let mut signature_only = Validation::new(header.alg);
    signature_only.required_spec_claims.clear();
    (signature_only.validate_exp, signature_only.validate_aud) = (false, false);
    let fits = |key: &&Jwk| {
        (header.kid.is_none() || key.common.key_id == header.kid)
            && key.common.public_key_use.as_ref().is_none_or(|it| *it == PublicKeyUse::Signature)
            && key.common.key_algorithm.is_none_or(|own| json!(own) == algorithm)
    };
    let open =
        |key| jsonwebtoken::decode(token, &DecodingKey::from_jwk(key).ok()?, &signature_only).ok();
    let opened = expected.keys.iter().filter(fits).find_map(open);
    opened.map(|token| token.claims).ok_or("its signature is by none of the provider's keys")
}
