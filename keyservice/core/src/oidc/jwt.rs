//! Checking a JWT's signature.

use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// How far an issuer's clock may be from ours, in seconds.
pub const LEEWAY: f64 = 60.0;

/// The keys of a JWK set, without those of a kind that this release does not know.
pub fn keys_in(set: &Map<String, Value>) -> Vec<Jwk> {
    let keys = set.get("keys").and_then(Value::as_array).into_iter().flatten();
    keys.filter_map(|key| Jwk::deserialize(key).ok()).collect()
}

/// Returns the claims of a token that one of `keys` has signed. With no `algorithms`, any that uses
/// a public key will do, unless the key names its own.
pub fn signed_claims(
    token: &str,
    keys: &[Jwk],
    algorithms: Option<&[String]>,
) -> Result<Map<String, Value>, &'static str> {
    let wrong_algorithm = "its algorithm is not one of the issuer's public-key algorithms";
    let header = jsonwebtoken::decode_header(token).map_err(|_| wrong_algorithm)?;
    let algorithm = json!(header.alg);
    if header.alg.family() == AlgorithmFamily::Hmac
        || algorithms.is_some_and(|all| !all.iter().any(|offered| algorithm == **offered))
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
    let opened = keys.iter().filter(fits).find_map(open);
    opened.map(|token| token.claims).ok_or("its signature is by none of the issuer's keys")
}
