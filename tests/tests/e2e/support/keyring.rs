//! A service's real keys, read from its data directory, so that tests can forge replies.

use std::fs;

use base64ct::{Base64UrlUnpadded, Encoding};
use ed25519_dalek::pkcs8::DecodePrivateKey;
use ed25519_dalek::{Signer as _, SigningKey};
use keylist::head::SignedHead;
use keylist::trust::Certificate;
use keyvouch_tests::Service;
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Keyring {
    /// The content of `keyring.json`.
    pub saved: Value,
    pub root: SigningKey,
    pub signing: SigningKey,
    pub certificate: Certificate,
}

impl Keyring {
    pub fn of(service: &Service) -> Self {
        let read = |name| fs::read_to_string(service.data_dir().join("keys").join(name)).unwrap();
        let saved: Value = serde_json::from_str(&read("keyring.json")).unwrap();
        Self {
            root: SigningKey::from_pkcs8_pem(&read("root.key")).unwrap(),
            signing: SigningKey::from_pkcs8_pem(saved["signing_key"].as_str().unwrap()).unwrap(),
            certificate: serde_json::from_value(saved["signer"].clone()).unwrap(),
            saved,
        }
    }

    /// Edits the head in a reply to `sync`, and signs it as docs/reference/protocol.md says.
    pub fn sign_again(&self, reply: &mut Value, edit: impl FnOnce(&mut Value)) {
        let signed: SignedHead = serde_json::from_value(reply.clone()).unwrap();
        let mut head = json!(signed.claims().unwrap());
        edit(&mut head);
        let signature = self.signing.sign(format!("keyvouch head\0{head}").as_bytes());
        let parts = [head.to_string().into_bytes(), signature.to_vec()];
        reply["head"] = parts.map(|part| Base64UrlUnpadded::encode_string(&part)).join(".").into();
        reply["signer"] = json!(self.certificate);
    }
}
