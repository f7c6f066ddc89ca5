//! An issuer whose key the service is given, and whose tokens a test makes itself.

use std::time::SystemTime;

use base64ct::{Base64UrlUnpadded, Encoding};
use ed25519_dalek::{Signer, SigningKey};
use keyvouch_core::secret;
use keyvouch_tests::{Reply, Service};
use serde_json::{Value, json};

pub const URL: &str = "https://issuer.example.com";

pub struct Issuer(SigningKey);

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    Base64UrlUnpadded::encode_string(bytes.as_ref())
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

pub fn sign_in(service: &Service, jwt: &str) -> Reply {
    service.call_as("", "POST", "/v1/sign-ins", Some(&json!({ "jwt": jwt })))
}

impl Issuer {
    pub fn new() -> Self {
        Self(SigningKey::from_bytes(&secret::random()))
    }

    pub fn added(service: &Service, name: &str) -> Self {
        let issuer = Self::new();
        service
            .post("/v1/issuers", json!({ "name": name, "url": URL, "jwks": issuer.jwks() }))
            .expect(201);
        issuer
    }

    pub fn jwks(&self) -> Value {
        json!({ "keys": [{ "kty": "OKP", "crv": "Ed25519", "x": base64(self.0.verifying_key().as_bytes()) }] })
    }

    /// A token for the service, with these claims besides or in place of the usual ones. Null removes one.
    pub fn token(&self, service: &Service, claims: Value) -> String {
        let mut all = json!({ "iss": URL, "aud": service.url, "iat": now(), "exp": now() + 600, "jti": secret::id("j") });
        let fields = all.as_object_mut().unwrap();
        fields.extend(claims.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());
        let signed = format!("{}.{}", base64(r#"{"alg":"EdDSA"}"#), base64(all.to_string()));
        format!("{signed}.{}", base64(self.0.sign(signed.as_bytes()).to_bytes()))
    }
}
