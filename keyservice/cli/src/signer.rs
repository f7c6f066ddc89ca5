//! Proves possession of a key with `ssh-keygen -Y sign`, which handles ssh-agent, hardware keys and
//! passphrases. keyvouch never reads a private key.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use keylist::{Fingerprint, Line, Note};
use keyvouch_api::sign_ins::{Challenge, Proof, message};
use tempfile::NamedTempFile;

use crate::client::ApiClient;
use crate::key_file::public_key_path;

const DEFAULT_KEY_FILES: [&str; 5] =
    ["id_ed25519", "id_ed25519_sk", "id_ecdsa", "id_ecdsa_sk", "id_rsa"];

pub struct UserKey {
    source: KeySource,
    /// `None` for a private key with no `.pub` file beside it.
    pub fingerprint: Option<Fingerprint>,
    pub comment: Option<Note>,
}

enum KeySource {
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
        let folder = std::env::home_dir().unwrap_or_default().join(".ssh");
        for path in DEFAULT_KEY_FILES.map(|name| folder.join(name)).iter().filter(|p| p.exists()) {
            let signer = Self::file(path);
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
