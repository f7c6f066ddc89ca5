//! The keys that the running service needs, in one file so that they change atomically.

use anyhow::{Context, Result, ensure};
use ed25519_dalek::SigningKey;
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePrivateKey, EncodePrivateKey};
use keylist::VerifyingKey;
use keylist::trust::{Certificate, Root, Signer, Statement, Trust};
use serde::{Deserialize, Serialize};

use super::tls::Authority;
use super::{DataDir, write_file};
use crate::secret;

#[derive(Serialize, Deserialize)]
struct Saved {
    first_root: Root,
    chain: Vec<Statement>,
    signer: Certificate,
    /// PKCS #8, in PEM.
    signing_key: String,
    tls_authority: Authority,
}

pub struct Keyring {
    /// Names this service for good.
    pub first_root: VerifyingKey,
    pub trust: Trust,
    pub certificate: Certificate,
    pub signer: Signer,
    pub signing_key: SigningKey,
    pub tls_authority: Authority,
}

impl Keyring {
    pub fn create(dir: &DataDir) -> Result<()> {
        let [root, signing] = [(); 2].map(|()| SigningKey::from_bytes(&secret::random()));
        let tls_authority = Authority::create()?;
        let tls = vec![tls_authority.pin()?];
        let saved = Saved {
            first_root: Root { version: 1, key: (&root).into(), tls, urls: Vec::new() },
            chain: Vec::new(),
            signer: Signer { root_version: 1, serial: 1, key: (&signing).into() }.sign(&root),
            signing_key: signing.to_pkcs8_pem(LineEnding::LF)?.to_string(),
            tls_authority,
        };
        write_file(&dir.root_key(), &root.to_pkcs8_pem(LineEnding::LF)?, 0o600)?;
        write_file(&dir.keyring(), &serde_json::to_string_pretty(&saved)?, 0o600)
    }

    pub fn load(dir: &DataDir) -> Result<Self> {
        let load = || {
            let saved: Saved = serde_json::from_slice(&std::fs::read(dir.keyring())?)
                .ok()
                .context("it is damaged")?;
            let first_root = saved.first_root.key;
            let mut trust = Trust::new(saved.first_root);
            trust.extend(&saved.chain)?;
            let signer = trust.signer(&saved.signer)?;
            let signing_key = SigningKey::from_pkcs8_pem(&saved.signing_key)?;
            ensure!(
                signer.key == (&signing_key).into(),
                "the signing key is not the certified one"
            );
            let (certificate, tls_authority) = (saved.signer, saved.tls_authority);
            Ok(Self { first_root, trust, certificate, signer, signing_key, tls_authority })
        };
        load().with_context(|| {
            format!("cannot load {}; put it back from a copy", dir.keyring().display())
        })
    }
}
