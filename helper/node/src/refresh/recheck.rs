//! Keeps a bootstrap list current while the node has no real list.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use keylist::bootstrap::Rechecked;
use keyvouch_lookup::bootstrap::{FILE, SavedBootstrap, VerifiedBootstrap};
use keyvouch_lookup::clock::ClockReading;
use keyvouch_lookup::config::Config;
use keyvouch_lookup::state::StateDir;

use crate::service::{ServiceClient, block_on};
use crate::state::Saved;

/// How often the bootstrap list's age is saved. A reboot forgets the time since the last save.
const SAVE_AGE_EVERY: Duration = Duration::from_secs(60);

/// Asks the service to drop the grants that were revoked or removed since the list was made. This
/// needs no token, so it works on a machine that the service refuses to enrol.
pub fn recheck(config: &Config, state: &StateDir) -> Result<()> {
    let lock = state.lock()?;
    let Some(VerifiedBootstrap { list, mut saved }) =
        VerifiedBootstrap::load(config, state).transpose()?
    else {
        return Ok(());
    };
    let held_for = saved.held_for();
    if held_for >= saved.held_for.saturating_add(SAVE_AGE_EVERY) {
        saved.held_for = held_for;
        saved.counted = ClockReading::now();
        let _ = saved.save(state, &lock);
    }
    let service = ServiceClient::new(config, saved.trust(config, state), "none")?;
    let reply: Rechecked = block_on(service.call("bootstrap", &saved.signed))?;
    let mut trust = service.trust();
    trust.extend(&reply.chain)?;
    let rechecked = reply.list.verify(&trust)?;

    // Accept only a subset of the current grants, so that replaying an older reply gains nothing.
    let before = Vec::from_iter(list.grants());
    let is_same = (rechecked.issued_at, rechecked.expires_at) == (list.issued_at, list.expires_at);
    let is_within = rechecked.grants().all(|grant| before.contains(&grant));
    ensure!(is_same && is_within, "the service answered with another bootstrap list");
    if reply.list.list != saved.signed.list {
        SavedBootstrap { signed: reply.list, chain: trust.chain(), ..saved }.save(state, &lock)?;
    }
    Ok(())
}

/// Runs [`recheck`] if the node still has a bootstrap list, and otherwise returns `None`.
pub fn try_recheck(path: &Path) -> Option<Result<()>> {
    let config = Config::load(path).ok()?;
    let run = |state: StateDir| Ok(state.path(FILE).exists().then(|| recheck(&config, &state)));
    StateDir::as_owner(config.state_dir(), run).ok()?
}
