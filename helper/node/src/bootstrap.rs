//! Saves, describes and deletes a new node's bootstrap list.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use keylist::PublicKey;
use keylist::bootstrap::SignedBootstrap;
use keylist::list::Grant;
use keyvouch_lookup::bootstrap::{FILE, SavedBootstrap, VerifiedBootstrap, with_list};
use keyvouch_lookup::clock::ClockReading;
use keyvouch_lookup::config::Config;
use keyvouch_lookup::state::identity::Identity;
use keyvouch_lookup::state::throttle::RefreshFailure;
use keyvouch_lookup::state::trust::TrustState;
use keyvouch_lookup::state::{Lock, StateDir};

use crate::state::Saved;

fn unexpired_grants(found: &VerifiedBootstrap) -> Result<Vec<(PublicKey, Grant)>> {
    let now = found.now()?;
    Ok(found.list.grants().filter(|(_, g)| g.expires_at.is_none_or(|at| at > now)).collect())
}

pub fn grants(config: &Path) -> Option<Result<Vec<(PublicKey, Grant)>>> {
    with_list(config, |found, _| unexpired_grants(&found))
}

/// A human-readable status of the bootstrap list, if the node has one.
pub fn describe(config: &Path) -> Option<String> {
    let describe = |found: VerifiedBootstrap, state: &StateDir| {
        let last =
            RefreshFailure::last(state).map(|failure| format!("; last error: {}", failure.error));
        let status = unexpired_grants(&found).map(|grants| grants.len()).map_or_else(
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
