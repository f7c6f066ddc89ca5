//! A person with a key and a home directory of their own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use keyvouch_tests::{Key, Ran, Service, bare_command, scratch};
use tempfile::TempDir;

use super::team::Typist;

pub struct Member {
    pub key: Key,
    pub home: TempDir,
}

impl Member {
    /// A person whom no service knows.
    pub fn stranger() -> Self {
        Self { key: Key::ed25519(), home: scratch() }
    }

    /// A person who has been invited and has signed in.
    pub fn join(service: &Service, name: &str) -> Self {
        let member = Self::stranger();
        member.accept(&service.url, &service.types(&format!("person invite {name}")).ok()).ok();
        member
    }

    pub fn accept(&self, url: &str, invitation: &str) -> Ran {
        self.sign_in(&format!("{url} --invitation {invitation}"))
    }

    pub fn sign_in(&self, arguments: &str) -> Ran {
        self.types(&format!("login {arguments} -i {}", self.key.private.display()))
    }

    /// Registers a new key to this person.
    pub fn add_key(&self) -> Key {
        let key = Key::ed25519();
        self.does(&format!("person key add {}", key.private.display()));
        key
    }

    pub fn contexts(&self) -> PathBuf {
        self.home.path().join(".config/keyvouch/contexts.toml")
    }

    /// The token of the current context.
    pub fn token(&self) -> String {
        let saved: toml::Table = fs::read_to_string(self.contexts()).unwrap().parse().unwrap();
        saved["contexts"][saved["current"].as_str().unwrap()]["token"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn is_signed_in(&self) -> bool {
        let ran = self.types("whoami");
        ran.succeeded() || {
            ran.fails_with("run `keyvouch login`");
            false
        }
    }
}

impl Typist for Member {
    fn keyvouch(&self) -> Command {
        bare_command(&self.home)
    }
}
