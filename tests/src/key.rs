//! Throw-away SSH keys.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use keylist::{Digest, Offer, PublicKey};
use tempfile::TempDir;

use crate::{Run, scratch};

/// A key pair that ssh-keygen made.
pub struct Key {
    _directory: TempDir,
    listed: OnceLock<String>,
    pub private: PathBuf,
    pub public: PathBuf,
}

impl Key {
    pub fn ed25519() -> Self {
        Self::generate(&["-t", "ed25519"])
    }

    /// With these arguments to ssh-keygen.
    pub fn generate(arguments: &[&str]) -> Self {
        let directory = scratch();
        let private = directory.path().join("key");
        Command::new("ssh-keygen")
            .args(["-q", "-N", "", "-C", "test", "-f"])
            .arg(&private)
            .args(arguments)
            .run()
            .ok();
        Self {
            public: private.with_extension("pub"),
            private,
            _directory: directory,
            listed: OnceLock::new(),
        }
    }

    /// The public key's file, for a command line.
    pub fn file(&self) -> &str {
        self.public.to_str().unwrap()
    }

    /// `TYPE BASE64`.
    pub fn line(&self) -> String {
        first_two_words(&self.public)
    }

    /// As ssh-keygen prints it.
    pub fn fingerprint(&self) -> String {
        let list = || Command::new("ssh-keygen").args(["-l", "-f", self.file()]).run().ok();
        self.listed.get_or_init(list).split(' ').nth(1).unwrap().to_owned()
    }

    /// Has `ca` certify the key, after which ssh offers the certificate too. Returns its line.
    pub fn certify(&self, ca: &Self, principal: &str) -> String {
        let arguments = ["-q", "-I", "test", "-n", principal, self.file()];
        Command::new("ssh-keygen").arg("-s").arg(&ca.private).args(arguments).run().ok();
        first_two_words(&self.private.with_file_name("key-cert.pub"))
    }

    /// The line of the `number`th of many public keys that have no private half.
    pub fn numbered(number: usize) -> String {
        let blob =
            [b"\0\0\0\x0bssh-ed25519\0\0\0\x20", &Digest::of(number.to_string()).0[..]].concat();
        PublicKey::try_from(Offer::from_blob(&blob).unwrap()).unwrap().to_string()
    }
}

fn first_two_words(path: &std::path::Path) -> String {
    std::fs::read_to_string(path).unwrap().split_whitespace().take(2).collect::<Vec<_>>().join(" ")
}
