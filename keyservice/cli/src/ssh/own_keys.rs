//! The user's lasting keys, with which ssh can use a standing grant.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use keylist::{Fingerprint, Line, PublicKey};
use keyvouch_api::ssh::OWN_KEYS_PER_ASK;

use super::temp_file::TempFile;
use crate::client::ApiClient;
use crate::key_file;
use crate::signer::{KeySource, UserKey};

pub struct OwnKeys {
    keys: Vec<(Fingerprint, KeySource)>,
    /// Tells ssh which of the agent's keys to use.
    public_key: Option<TempFile>,
}

impl OwnKeys {
    /// The given key, or else the user's usual ones.
    pub fn gather(client: &ApiClient, given: Option<&Path>) -> Result<Self> {
        let keys = match given {
            Some(path) => {
                vec![(read_public_key(path)?.fingerprint(), KeySource::File(path.into()))]
            }
            None => {
                let known = UserKey::known_to(&client.endpoint).into_iter();
                known
                    .filter_map(|key| Some((key.fingerprint?, key.source)))
                    .take(OWN_KEYS_PER_ASK)
                    .collect()
            }
        };
        Ok(Self { keys, public_key: None })
    }

    pub fn fingerprints(&self) -> Vec<Fingerprint> {
        self.keys.iter().map(|(key, _)| *key).collect()
    }

    /// The path for ssh's IdentityFile.
    pub fn identity(&mut self, key: Fingerprint) -> Result<String> {
        let found = self.keys.iter().find(|(own, _)| *own == key);
        match &found.context("the service chose a key that is not here")?.1 {
            KeySource::File(path) => identity_file(path),
            KeySource::Agent(line) => {
                Ok(self.public_key.insert(TempFile::with_text(line)?).path.clone())
            }
        }
    }
}

/// The path for ssh's IdentityFile, given the path of either the private or the public key.
pub fn identity_file(path: &Path) -> Result<String> {
    let is_public = path.extension().is_some_and(|extension| extension == "pub");
    let private = Some(path.with_extension("")).filter(|private| is_public && private.exists());
    let path = std::path::absolute(private.as_deref().unwrap_or(path))?;
    Ok(path.to_str().context("the key's path is not text")?.to_owned())
}

pub fn read_public_key(path: &Path) -> Result<PublicKey> {
    ensure!(path.exists(), "there is no {}; give -i a key file", path.display());
    let public = key_file::public_key_path(path);
    if public.exists() {
        return Ok(Line::parse(&key_file::lines(&public)?[0])?.key()?);
    }
    let mut keygen = Command::new("ssh-keygen");
    let derived = keygen.args(["-y", "-f"]).arg(path).stderr(Stdio::inherit()).output();
    let derived = derived.ok().filter(|output| output.status.success()).with_context(|| {
        format!("{} is not a private key, and there is no {}", path.display(), public.display())
    })?;
    Ok(Line::parse(String::from_utf8(derived.stdout)?.trim())?.key()?)
}
