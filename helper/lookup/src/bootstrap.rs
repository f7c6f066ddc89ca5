//! A new node's break-glass keys, which work from first boot until its first real list arrives.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keylist::Time;
use keylist::bootstrap::{Bootstrap, SignedBootstrap};
use keylist::trust::{Statement, Trust};
use serde::{Deserialize, Serialize};

use crate::clock::{ClockReading, uptime, wall_clock};
use crate::config::Config;
use crate::question::{Answer, Question};
use crate::state::StateDir;
use crate::state::trust::TrustState;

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
    pub fn now(&self) -> Result<Time> {
        let Bootstrap { issued_at, expires_at, .. } = self.list;
        let now = wall_clock().max(issued_at + self.saved.held_for());
        ensure!(now < expires_at, "the bootstrap list expired at {expires_at}");
        Ok(now)
    }
}

/// Runs `work` on the bootstrap list, if the node has one.
pub fn with_list<T>(
    path: &Path,
    work: impl FnOnce(VerifiedBootstrap, &StateDir) -> Result<T>,
) -> Option<Result<T>> {
    let config = Config::load(path).ok()?;
    let run =
        |state| Ok(VerifiedBootstrap::load(&config, &state).map(|found| work(found?, &state)));
    StateDir::as_owner(config.state_dir(), run).ok()?
}

pub fn answer(config: &Path, question: &Question) -> Option<Answer> {
    let settings = Config::load(config).ok()?;
    let ask = |found: VerifiedBootstrap, _: &StateDir| {
        Ok(found.list.ask(found.now()?, |l, at| question.ask(&settings, l, at))?)
    };
    let reason = "this node has had no list yet, and uses its bootstrap list";
    let decisions = with_list(config, ask)?;
    Some(Answer { decisions, refresh_error: Some(reason.into()), config_fault: None })
}
