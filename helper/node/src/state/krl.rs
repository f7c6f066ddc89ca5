//! `revoked.krl`, which sshd reads at every key check. If it is missing or damaged, no key works.

use std::collections::BTreeSet;

use anyhow::Result;
use keylist::notice::SignedNotice;
use keylist::{Fingerprint, krl, limits};
use keyvouch_lookup::cache::Cache;
use keyvouch_lookup::state::{Lock, StateDir};
use serde::{Deserialize, Serialize};

use super::{Saved, replace, reserve};

pub const FILE: &str = "revoked.krl";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// The file matches the cached list.
    Current,
    /// The file is valid, but is not known to match the cached list.
    #[serde(rename = "behind")]
    Outdated,
    Broken,
}

/// The keys that scans have found outside keyvouch. Only the KRL can stop them, so it holds those
/// that are revoked however many newer revocations there are.
#[derive(Default, Serialize, Deserialize)]
pub struct SeenKeys(pub BTreeSet<Fingerprint>);

impl Saved for SeenKeys {
    const FILE: &str = "seen-keys";
}

impl SeenKeys {
    pub fn load(state: &StateDir) -> Self {
        state.read_json(Self::FILE).unwrap_or_default()
    }
}

/// The revoked keys that the KRL should hold, if the cache can tell.
pub fn wanted(state: &StateDir, cache: Option<&mut Cache>) -> Option<BTreeSet<Fingerprint>> {
    let cache = cache?;
    let revocations = cache.list().ok()?.revocations().ok()?;
    let is_full = revocations.len() > limits::KRL;
    let seen = if is_full { SeenKeys::load(state) } else { SeenKeys::default() };
    let mut keys = krl::choose(&revocations, &seen.0);
    // The cache has the last notice's keys too, unless a file of it is lost.
    let notice = state.read_json(SignedNotice::FILE).as_ref().and_then(SignedNotice::claims);
    let notice = notice.filter(|notice| notice.adds_to(cache.head.generation));
    keys.extend(notice.into_iter().flat_map(|notice| notice.keys));
    Some(keys)
}

/// The file's condition, and the bytes that it should hold if the cache can tell.
fn examine(state: &StateDir, cache: Option<&mut Cache>) -> (Condition, Option<Vec<u8>>) {
    let wanted = wanted(state, cache).map(|keys| krl::encode(&keys));
    let condition = match std::fs::read(state.path(FILE)) {
        Ok(found) if Some(&found) == wanted.as_ref() => Condition::Current,
        Ok(found) if krl::is_complete(&found) => Condition::Outdated,
        _ => Condition::Broken,
    };
    (condition, wanted)
}

pub fn condition(state: &StateDir, cache: Option<&mut Cache>) -> Condition {
    examine(state, cache).0
}

/// Rewrites the file to match the cached list. Without a readable cache, a valid file is left alone
/// and a broken one becomes an empty KRL.
pub fn repair(state: &StateDir, _: &Lock, cache: Option<&mut Cache>) -> Result<()> {
    let (found, wanted) = examine(state, cache);
    let bytes = match (found, wanted) {
        (Condition::Current, _) | (Condition::Outdated, None) => return Ok(()),
        (_, Some(wanted)) => wanted,
        (Condition::Broken, None) => krl::encode(&BTreeSet::new()),
    };
    let path = state.path(FILE);
    let Err(error) = replace(&path, &bytes, 0o644) else { return Ok(()) };
    if reserve::replace_krl(&path, &bytes).is_ok() {
        return Ok(());
    }
    if found != Condition::Broken {
        return Err(error);
    }
    // Even a full disk has room for an empty file, which lets sshd accept keys again. The blocks
    // that this frees may be enough for the real KRL.
    replace(&path, &[], 0o644).and_then(|()| replace(&path, &bytes, 0o644))
}
