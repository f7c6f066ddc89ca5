//! The user's lasting keys, with which ssh can use a standing grant.

use std::path::Path;

use anyhow::{Context, Result};
use keylist::Fingerprint;
use keyvouch_api::ssh::OWN_KEYS_PER_ASK;

use super::login::{identity_file, read_public_key};
use super::temp_file::TempFile;
use crate::client::ApiClient;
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
