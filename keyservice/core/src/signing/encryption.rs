//! Encrypting secrets that the service must read back, so that the database alone reveals none.

use anyhow::Result;
use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64ct::{Base64UrlUnpadded, Encoding};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::keyring::Keyring;

impl Keyring {
    /// The result decrypts only with the same `purpose`.
    pub(crate) fn encrypt(&self, purpose: &str, value: &impl Serialize) -> Result<String> {
        let mut bytes = serde_json::to_vec(value)?;
        let nonce = self.cipher()?.seal_in_place_append_tag(Aad::from(purpose), &mut bytes)?;
        Ok(Base64UrlUnpadded::encode_string(&[nonce.as_ref(), &bytes[..]].concat()))
    }

    pub(crate) fn decrypt<T: DeserializeOwned>(&self, purpose: &str, text: &str) -> Option<T> {
        let mut bytes = Base64UrlUnpadded::decode_vec(text).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let cipher = self.cipher().ok()?;
        let plain = cipher.open_in_place(Nonce::from(&*nonce), Aad::from(purpose), sealed).ok()?;
        serde_json::from_slice(plain).ok()
    }

    fn cipher(&self) -> Result<RandomizedNonceKey> {
        Ok(RandomizedNonceKey::new(&AES_256_GCM_SIV, &self.secrets_key().0)?)
    }
}
