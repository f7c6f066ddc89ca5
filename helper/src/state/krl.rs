//! `revoked.krl`, which sshd reads at every key check. If it is missing or damaged, no key works.

use anyhow::Result;
use keylist::krl;

use super::{Lock, StateDir, replace};
use crate::cache::Cache;

pub const FILE: &str = "revoked.krl";

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// The file matches the cached list.
    Current,
    /// The file is valid, but is not known to match the cached list.
    #[serde(rename = "behind")]
    Outdated,
    Broken,
}

/// The file's condition, and the bytes that it should hold if the cache can tell.
fn examine(state: &StateDir, cache: Option<&mut Cache>) -> (Condition, Option<Vec<u8>>) {
    let revocations = cache.and_then(|cache| cache.list().ok()?.revocations().ok());
    let wanted = revocations.map(|revocations| krl::encode(&revocations));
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
        (Condition::Broken, None) => krl::encode(&[]),
    };
    let path = state.path(FILE);
    replace(&path, &bytes, 0o644).or_else(|error| {
        if found != Condition::Broken {
            return Err(error);
        }
        // Even a full disk has room for an empty file, which lets sshd accept keys again. The
        // blocks that this frees may be enough for the real KRL.
        replace(&path, &[], 0o644).and_then(|()| replace(&path, &bytes, 0o644))
    })
}
