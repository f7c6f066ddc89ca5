//! Requests short grants for fresh keys, which are generated for one command and then discarded.

use std::time::Duration;

use anyhow::Result;
use getrandom::rand_core::UnwrapErr;
use keylist::{Account, Note, Span};
use keyvouch_api::ssh::{Ask, FRESH_KEY, FreshKey, Granted, Purpose, Release};
use keyvouch_api::{Code, Problem};
use ssh_key::{Algorithm, EcdsaCurve, HashAlg, LineEnding, PrivateKey};

use super::temp_file::TempFile;
use crate::client::{ApiClient, ServiceError};
use crate::requests::wait_for_approval;

/// How long the service gets to answer a request for short grants.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout for ending short grants early. It can be brief, because they soon expire anyway.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// The one type that sshd accepts by default and under a FIPS policy alike.
const P256: Algorithm = Algorithm::Ecdsa { curve: EcdsaCurve::NistP256 };

#[derive(clap::Args)]
pub struct ShortGrantArgs {
    /// How long the short grant admits new logins [default: 5m]. With approval, how long the connection may last [default: 1h]
    #[arg(long, value_name = "DURATION")]
    pub ttl: Option<Span>,
    /// The reason, for the audit trail. Where approval is needed, giving one files a request and waits
    #[arg(long, env = "KEYVOUCH_REASON")]
    pub reason: Option<Note>,
}

impl ShortGrantArgs {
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

pub struct KeyPair {
    pub file: TempFile,
    pub proof: FreshKey,
}

impl KeyPair {
    fn new(algorithm: Algorithm) -> Result<Self> {
        let private = PrivateKey::random(&mut UnwrapErr(getrandom::SysRng), algorithm)?;
        let line = private.public_key().to_openssh()?;
        let signature = private.sign(FRESH_KEY, HashAlg::Sha512, line.as_bytes())?;
        let signature = signature.to_pem(LineEnding::LF)?;
        Ok(Self {
            file: TempFile::with_text(&private.to_openssh(LineEnding::LF)?)?,
            proof: FreshKey { public_key: line.parse()?, signature },
        })
    }
}

/// Single-use keys for the target nodes and for jump hosts. Dropping this ends their short grants.
pub struct FreshKeys<'a> {
    client: &'a ApiClient,
    pub target: KeyPair,
    pub jump: KeyPair,
    are_granted: bool,
    has_waited: bool,
}

impl<'a> FreshKeys<'a> {
    pub fn new(client: &'a ApiClient) -> Result<Self> {
        Ok(Self {
            client,
            target: KeyPair::new(P256)?,
            jump: KeyPair::new(P256)?,
            are_granted: false,
            has_waited: false,
        })
    }

    /// Requests short grants for the fresh target key.
    pub fn request_for_target(&mut self, ask: Ask, timeout: Duration) -> Result<Granted> {
        self.request_grants(Ask { fresh_key: Some(self.target.proof.clone()), ..ask }, timeout)
    }

    /// Requests short grants for the key that `ask` names. Jump hosts still use a fresh key.
    pub fn request_grants(&mut self, ask: Ask, timeout: Duration) -> Result<Granted> {
        // Nobody is there to wait for a probe's approval, or for that of a tunnel which reconnects.
        let may_wait = ask.reason.is_some()
            && ask.purpose != Purpose::Probe
            && !self.are_granted
            && !self.has_waited;
        let ask = Ask {
            jump_key: Some(self.jump.proof.clone()),
            request_approval: may_wait.then_some(true),
            ..ask
        };
        let granted: Granted = match self.client.within(timeout).post(&["short-grants"], &ask) {
            Err(error) if self.replace_refused_key(&error)? => {
                let fresh_key = ask.fresh_key.as_ref().map(|_| self.target.proof.clone());
                return self.request_grants(Ask { fresh_key, ..ask }, timeout);
            }
            Err(error) => {
                let Some(ServiceError(Problem { request: Some(id), .. })) = error.downcast_ref()
                else {
                    return Err(error);
                };
                wait_for_approval(self.client, id)?;
                self.has_waited = true;
                return self.request_grants(ask, timeout);
            }
            Ok(granted) => granted,
        };
        granted.warnings.iter().for_each(crate::output::warn);
        self.are_granted |= granted.standing_key.is_none()
            && (ask.fresh_key.is_some()
                || granted.routes.iter().any(|route| !route.jumps.is_empty()));
        Ok(granted)
    }

    /// Makes an Ed25519 key in place of one that the service says a node would refuse, as hardened
    /// ones do with P-256. Returns whether it did.
    fn replace_refused_key(&mut self, error: &anyhow::Error) -> Result<bool> {
        let problem = error.downcast_ref().map(|ServiceError(problem)| problem);
        let field = problem.filter(|problem| problem.code == Code::Conflict);
        let pair = match field.and_then(|problem| problem.field.as_deref()) {
            Some("fresh_key") => &mut self.target,
            Some("jump_key") => &mut self.jump,
            _ => return Ok(false),
        };
        let is_first_try = pair.proof.public_key.algorithm() == P256.as_str();
        if is_first_try {
            *pair = KeyPair::new(Algorithm::Ed25519)?;
        }
        Ok(is_first_try)
    }
}

impl Drop for FreshKeys<'_> {
    fn drop(&mut self) {
        if self.are_granted {
            let keys = [&self.target, &self.jump].map(|key| key.proof.public_key.fingerprint());
            let release = Release { fingerprints: keys.into() };
            let client = self.client.within(RELEASE_TIMEOUT);
            let _ = client.post::<()>(&["short-grants", "release"], &release);
        }
    }
}
