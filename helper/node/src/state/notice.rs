//! Taking a notice: its keys join the cached list's revocations and the KRL, until the next list.

use anyhow::{Result, ensure};
use keylist::Untrusted;
use keylist::notice::{SignedNotice, VerifiedNotice};
use keyvouch_lookup::cache::Cache;
use keyvouch_lookup::node::Node;
use keyvouch_lookup::state::trust::TrustState;
use keyvouch_lookup::state::{Lock, StateDir};

use super::{Saved, krl, reserve};

impl Saved for SignedNotice {
    const FILE: &str = "notice";
}

/// Returns the cache with the notice's keys, once they are durable.
pub fn take(node: &Node, signed: &SignedNotice) -> Result<Cache> {
    let Node { state, .. } = node;
    // A refresh holds the lock from its request on, so no head from before the notice can follow it.
    let lock = state.lock()?;
    let mut cache = Cache::open(node)?;
    let notice = verify(node, &cache, signed)?;
    let is_newest = in_force(node, &cache).is_none_or(|last| notice.is_newer_than(&last));
    ensure!(is_newest, Untrusted::OldNotice);

    enforce(state, &lock, &mut cache, &notice)?;
    signed.save(state, &lock)?;
    Ok(cache)
}

/// Adds the last notice's keys again if the cache has lost them. The KRL keeps them by itself.
pub fn repair(node: &Node, lock: &Lock, cache: &mut Cache) {
    if let Some(notice) = verified_last(node, cache).filter(|notice| !refuses(cache, notice)) {
        let _ = enforce(&node.state, lock, cache, &notice);
    }
}

fn enforce(
    state: &StateDir,
    lock: &Lock,
    cache: &mut Cache,
    notice: &VerifiedNotice,
) -> Result<()> {
    let added = Vec::from_iter(notice.keys.iter().filter(|key| !cache.unsaved.contains(key)));
    cache.unsaved.extend(added);
    let _ = reserve::set_aside(state, &state.path(krl::FILE), lock);
    let fits = reserve::save_revocations(state, lock, &cache.head, &cache.unsaved)?;
    krl::repair(state, lock, Some(cache))?;
    ensure!(fits, "there are too many revocations for the room");
    Ok(())
}

/// The last notice that was taken. Like a head, it proves a rollback if the service has lost it.
pub fn last(state: &StateDir) -> Option<SignedNotice> {
    state.read_json(SignedNotice::FILE)
}

/// The last notice, if the cache refuses its keys.
pub fn in_force(node: &Node, cache: &Cache) -> Option<VerifiedNotice> {
    verified_last(node, cache).filter(|notice| refuses(cache, notice))
}

fn verified_last(node: &Node, cache: &Cache) -> Option<VerifiedNotice> {
    verify(node, cache, &last(&node.state)?).ok()
}

fn refuses(cache: &Cache, notice: &VerifiedNotice) -> bool {
    notice.keys.iter().all(|key| cache.unsaved.contains(key))
}

/// Call this once a list is installed, whose request has shown the notice to the service.
pub fn forget(state: &StateDir, _: &Lock) {
    let _ = std::fs::remove_file(state.path(SignedNotice::FILE));
}

fn verify(node: &Node, cache: &Cache, signed: &SignedNotice) -> Result<VerifiedNotice, Untrusted> {
    signed.verify(&TrustState::load(&node.state).trust(&node.config), &cache.head)
}
