//! Proves possession of a key with `ssh-keygen -Y sign`, which handles ssh-agent, hardware keys and
//! passphrases. keyvouch never reads a private key.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use keylist::{Fingerprint, Line, Note};
use keyvouch_api::sign_ins::{Challenge, Proof, message};
use tempfile::NamedTempFile;

use crate::client::{ApiClient, Endpoint};
use crate::key_file::public_key_path;

/// Those of ssh's usual key files that exist.
pub fn default_key_files() -> impl Iterator<Item = PathBuf> {
    let folder = std::env::home_dir().unwrap_or_default().join(".ssh");
    let names = ["id_ed25519", "id_ed25519_sk", "id_ecdsa", "id_ecdsa_sk", "id_rsa"];
    names.map(|name| folder.join(name)).into_iter().filter(|path| path.exists())
}

pub struct UserKey {
    pub source: KeySource,
    /// `None` for a private key with no `.pub` file beside it.
    pub fingerprint: Option<Fingerprint>,
    pub comment: Option<Note>,
}

pub enum KeySource {
    /// A private key file, or a public key file whose private key is beside it or in ssh-agent.
    File(PathBuf),
    /// A key in ssh-agent, as its public key line.
    Agent(String),
}

impl UserKey {
    /// Returns the given key, or else ssh-agent's keys followed by those in `~/.ssh`.
    pub fn candidates(given: Option<&Path>) -> Result<Vec<Self>> {
        if let Some(path) = given {
            ensure!(path.exists(), "there is no {}; give -i a key file", path.display());
            return Ok(vec![Self::file(path)]);
        }
        let agent = Command::new("ssh-add").arg("-L").stdin(Stdio::null()).output();
        let stdout = agent.map(|output| output.stdout).unwrap_or_default();
        let listed = String::from_utf8_lossy(&stdout);
        let mut found: Vec<_> =
            listed.lines().map(|line| Self::new(KeySource::Agent(line.into()), line)).collect();
        found.retain(|signer| signer.fingerprint.is_some());
        for path in default_key_files() {
            let signer = Self::file(&path);
            let is_listed = found.iter().any(|known| known.fingerprint == signer.fingerprint);
            if signer.fingerprint.is_none() || !is_listed {
                found.push(signer);
            }
        }
        ensure!(
            !found.is_empty(),
            "there is no key in ssh-agent or ~/.ssh; give -i KEY, or make one with `ssh-keygen -t ed25519`"
        );
        Ok(found)
    }

    /// The user's usual keys and the one that they last signed in with, which comes first.
    pub fn known_to(endpoint: &Endpoint) -> Vec<Self> {
        let mut keys = Self::candidates(None).unwrap_or_default();
        if keys.iter().all(|key| key.fingerprint != endpoint.key) {
            keys.extend(
                endpoint.key_file.iter().filter(|path| path.exists()).map(|path| Self::file(path)),
            );
        }
        keys.sort_by_key(|key| key.fingerprint != endpoint.key);
        keys
    }

    fn file(path: &Path) -> Self {
        let public = std::fs::read_to_string(public_key_path(path)).unwrap_or_default();
        Self::new(KeySource::File(path.to_owned()), &public)
    }

    fn new(source: KeySource, public: &str) -> Self {
        let line = Line::parse(public).ok().filter(|line| line.key().is_ok());
        let comment = line.as_ref().map(|line| line.comment).filter(|text| !text.is_empty());
        let comment = comment.and_then(|text| text.parse().ok());
        Self { source, fingerprint: line.map(|line| line.offer.fingerprint()), comment }
    }

    /// Fetches a new challenge from the service and signs it.
    pub fn prove(&self, client: &ApiClient, namespace: &str) -> Result<Proof> {
        let Challenge { challenge, .. } = client.post(&["challenges"], &serde_json::json!({}))?;
        let audience = client.audience();
        let mut public = NamedTempFile::new()?;
        let path = match &self.source {
            KeySource::File(path) => path.as_path(),
            KeySource::Agent(line) => writeln!(public, "{line}").map(|()| public.path())?,
        };
        // Sign a file, because ssh-keygen asks for a passphrase only if stdin is the terminal.
        let folder = tempfile::tempdir()?;
        let signed = folder.path().join("challenge");
        std::fs::write(&signed, message(&audience, &challenge))?;
        let status = Command::new("ssh-keygen")
            .args(["-q", "-Y", "sign", "-n", namespace, "-f"])
            .args([path, &signed])
            .stdout(Stdio::null())
            .status();
        let status =
            status.context("cannot run ssh-keygen; install OpenSSH's client, 8.2 or later")?;
        ensure!(
            status.success(),
            "ssh-keygen could not sign with {self}; is it in ssh-agent, or a private key?"
        );
        let signature = std::fs::read_to_string(signed.with_extension("sig"))?;
        Ok(Proof { challenge, audience, signature })
    }
}

impl std::fmt::Display for UserKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.source, self.fingerprint) {
            (KeySource::File(path), _) => write!(f, "{}", path.display()),
            (KeySource::Agent(_), key) => write!(f, "the agent's {}", crate::output::or_dash(&key)),
        }
    }
}
