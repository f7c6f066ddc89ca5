//! Asking for short grants, with keys that are made for one command.

use std::time::Duration;

use anyhow::Result;
use keylist::{Account, Note, Span};
use keyvouch_api::ssh::{Ask, FRESH_KEY, FreshKey, Granted, Release};
use reqwest::Method;
use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use super::scratch::Scratch;
use crate::client::Client;

/// For the service to answer a request for short grants.
pub const ASKING_TIME: Duration = Duration::from_secs(30);
/// A release is only tidiness: the key is gone, and its grant soon expires.
const RELEASE_TIME: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Terms {
    /// How long the grant admits new logins [default: 5m]
    #[arg(long, value_name = "DURATION")]
    pub ttl: Option<Span>,
    /// Why, for the audit trail
    #[arg(long, env = "KEYVOUCH_REASON")]
    pub reason: Option<Note>,
}

impl Terms {
    pub fn ask(&self, account: Option<&Account>) -> Ask {
        let user = nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten();
        Ask {
            account: account.cloned(),
            default_account: user.and_then(|user| user.name.parse().ok()),
            ttl: self.ttl,
            reason: self.reason.clone(),
            ..Ask::default()
        }
    }
}

pub struct Key {
    pub file: Scratch,
    pub proof: FreshKey,
}

impl Key {
    fn new() -> Result<Self> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed)?;
        let private = PrivateKey::from(Ed25519Keypair::from_seed(&seed));
        let line = private.public_key().to_openssh()?;
        let signature = private.sign(FRESH_KEY, HashAlg::Sha512, line.as_bytes())?;
        let signature = signature.to_pem(LineEnding::LF)?;
        Ok(Self {
            file: Scratch::holding(&private.to_openssh(LineEnding::LF)?)?,
            proof: FreshKey { public_key: line.parse()?, signature },
        })
    }
}

/// A fresh key for nodes and one for jumps. Their grants are released when this is dropped.
pub struct Keys<'a> {
    client: &'a Client,
    pub target: Key,
    pub jump: Key,
    are_granted: bool,
}

impl<'a> Keys<'a> {
    pub fn new(client: &'a Client) -> Result<Self> {
        Ok(Self { client, target: Key::new()?, jump: Key::new()?, are_granted: false })
    }

    /// Asks for the fresh key to be let in.
    pub fn ask(&mut self, ask: Ask, within: Duration) -> Result<Granted> {
        self.ask_for_own(Ask { fresh_key: Some(self.target.proof.clone()), ..ask }, within)
    }

    /// Asks for a key that the user keeps. Jumps get a fresh one all the same.
    pub fn ask_for_own(&mut self, ask: Ask, within: Duration) -> Result<Granted> {
        let ask = Ask { jump_key: Some(self.jump.proof.clone()), ..ask };
        let request = self.client.request(Method::POST, &["short-grants"]);
        let granted: Granted = self.client.send(request.json(&ask).timeout(within))?;
        self.are_granted |=
            ask.fresh_key.is_some() || granted.routes.iter().any(|route| !route.jumps.is_empty());
        Ok(granted)
    }
}

impl Drop for Keys<'_> {
    fn drop(&mut self) {
        if self.are_granted {
            let keys = [&self.target, &self.jump].map(|key| key.proof.public_key.fingerprint());
            let request = self.client.request(Method::POST, &["short-grants", "release"]);
            let request = request.json(&Release { fingerprints: keys.into() });
            let _ = self.client.send::<()>(request.timeout(RELEASE_TIME));
        }
    }
}
