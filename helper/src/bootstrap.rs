//! A new node's break-glass keys, which work from first boot until its first real list arrives.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keylist::bootstrap::{Bootstrap, SignedBootstrap};
use keylist::list::Grant;
use keylist::trust::{Statement, Trust};
use keylist::{PublicKey, Time};
use serde::{Deserialize, Serialize};

use crate::clock::{ClockReading, uptime, wall_clock};
use crate::config::Config;
use crate::lookup::question::{Answer, Question};
use crate::state::identity::Identity;
use crate::state::throttle::RefreshFailure;
use crate::state::trust::TrustState;
use crate::state::{Lock, StateDir};

pub const FILE: &str = "bootstrap";
#[derive(Serialize, Deserialize)]
pub struct SavedBootstrap {
    pub signed: SignedBootstrap,
    /// The root statements that came with the service's latest copy of the list. They share its
    /// file, so that both are replaced at once.
    pub chain: Vec<Statement>,
    /// How long the machine had run with this list at the time `counted`. It is measured by uptime,
    /// so that a wrong wall clock cannot keep the list from expiring.
    pub held_for: Duration,
    pub counted: ClockReading,
}

impl SavedBootstrap {
    pub fn held_for(&self) -> Duration {
        let now = ClockReading::now();
        let since = now.since(&self.counted).filter(|_| now.same_boot(&self.counted));
        self.held_for.saturating_add(since.unwrap_or_else(uptime))
    }

    pub fn trust(&self, config: &Config, state: &StateDir) -> Trust {
        let mut trust = TrustState::load(state).trust(config);
        let _ = trust.extend(&self.chain);
        trust
    }

    pub fn save(&self, state: &StateDir, lock: &Lock) -> Result<()> {
        state.write_json(FILE, self, lock)
    }
}

pub struct VerifiedBootstrap {
    pub list: Bootstrap,
    pub saved: SavedBootstrap,
}

impl VerifiedBootstrap {
    /// Returns `None` if the node has no bootstrap list.
    pub fn load(config: &Config, state: &StateDir) -> Option<Result<Self>> {
        let bytes = fs::read(state.path(FILE)).ok()?;
        let verify = || {
            let saved: SavedBootstrap =
                serde_json::from_slice(&bytes).ok().context("it is damaged")?;
            let list = saved.signed.verify(&saved.trust(config, state))?;
            anyhow::Ok(Self { list, saved })
        };
        Some(verify().context("the bootstrap list is not trusted"))
    }

    /// The current time, or an error if the list has expired. The time is at least `issued_at` plus
    /// how long the list has been held, so a slow clock cannot extend the list.
    fn now(&self) -> Result<Time> {
        let Bootstrap { issued_at, expires_at, .. } = self.list;
        let now = wall_clock().max(issued_at + self.saved.held_for());
        ensure!(now < expires_at, "the bootstrap list expired at {expires_at}");
        Ok(now)
    }

    fn grants(&self) -> Result<Vec<(PublicKey, Grant)>> {
        let now = self.now()?;
        Ok(self.list.grants().filter(|(_, g)| g.expires_at.is_none_or(|at| at > now)).collect())
    }
}

/// Runs `work` on the bootstrap list, if the node has one.
fn with_list<T>(
    path: &Path,
    work: impl FnOnce(VerifiedBootstrap, &StateDir) -> Result<T>,
) -> Option<Result<T>> {
    let config = Config::load(path).ok()?;
    let run =
        |state| Ok(VerifiedBootstrap::load(&config, &state).map(|found| work(found?, &state)));
    StateDir::as_owner(config.state_dir(), run).ok()?
}

pub fn answer(config: &Path, question: &Question) -> Option<Answer> {
    let ask = |found: VerifiedBootstrap, _: &StateDir| {
        Ok(found.list.ask(found.now()?, |l, at| question.ask(l, at))?)
    };
    let reason = "this node has had no list yet, and uses its bootstrap list";
    Some(Answer { decisions: with_list(config, ask)?, refresh_error: Some(reason.into()) })
}

pub fn grants(config: &Path) -> Option<Result<Vec<(PublicKey, Grant)>>> {
    with_list(config, |found, _| found.grants())
}

/// A human-readable status of the bootstrap list, if the node has one.
pub fn describe(config: &Path) -> Option<String> {
    let describe = |found: VerifiedBootstrap, state: &StateDir| {
        let last =
            RefreshFailure::last(state).map(|failure| format!("; last error: {}", failure.error));
        let status = found.grants().map(|grants| grants.len()).map_or_else(
            |error| error.to_string(),
            |count| {
                format!("break-glass grants that hold until {}: {count}", found.list.expires_at)
            },
        );
        Ok(status + &last.unwrap_or_default())
    };
    Some(with_list(config, describe)?.unwrap_or_else(|error| format!("{error:#}")))
}

/// Saves the bootstrap list and returns true. Returns false if the node has enrolled, or already
/// has a bootstrap list for the same cluster and labels that is at least as new.
pub fn install(config: &Config, state: &StateDir, signed: &SignedBootstrap) -> Result<bool> {
    let lock = state.lock()?;
    let trust_state = TrustState::load(state);
    if trust_state.last_head.is_some() || Identity::load(state)?.enrolment.is_some() {
        return Ok(false);
    }
    // Keep the saved list, or rerunning a first-boot config would restore grants that the service
    // has since removed from it.
    let new = signed.verify(&trust_state.trust(config))?;
    let is_kept = |VerifiedBootstrap { list, .. }| {
        (list.cluster, list.labels) == (new.cluster, new.labels) && list.issued_at >= new.issued_at
    };
    if VerifiedBootstrap::load(config, state).and_then(Result::ok).is_some_and(is_kept) {
        return Ok(false);
    }
    let counted = ClockReading::now();
    let saved = SavedBootstrap {
        signed: signed.clone(),
        chain: Vec::new(),
        held_for: Duration::ZERO,
        counted,
    };
    saved.save(state, &lock).map(|()| true)
}

/// Deletes the bootstrap list once a real list is installed. This works on a full disk.
pub fn remove(state: &StateDir, _: &Lock) -> Result<()> {
    match fs::remove_file(state.path(FILE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed
            .and_then(|()| fs::File::open(state.path(""))?.sync_all())
            .context("cannot delete the bootstrap list"),
    }
}
