//! `revoked.krl`, which sshd reads at every key check. Missing or damaged, it locks everybody out.

use anyhow::Result;
use keylist::krl;

use super::{Lock, State, replace};
use crate::cache::Cache;

pub const FILE: &str = "revoked.krl";

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// It is the cached list's.
    Current,
    /// sshd can read it, but it is not known to be the cached list's.
    Behind,
    Broken,
}

/// The file's condition, and the bytes that it should hold if the cache can tell.
fn examine(state: &State, cache: Option<&mut Cache>) -> (Condition, Option<Vec<u8>>) {
    let revocations = cache.and_then(|cache| cache.list().ok()?.revocations().ok());
    let wanted = revocations.map(|revocations| krl::encode(&revocations));
    let condition = match std::fs::read(state.path(FILE)) {
        Ok(found) if Some(&found) == wanted.as_ref() => Condition::Current,
        Ok(found) if krl::is_whole(&found) => Condition::Behind,
        _ => Condition::Broken,
    };
    (condition, wanted)
}

pub fn condition(state: &State, cache: Option<&mut Cache>) -> Condition {
    examine(state, cache).0
}

/// Makes the file the cached list's. Without a readable cache, a whole file stays as it is and a
/// broken one becomes an empty KRL.
pub fn repair(state: &State, _: &Lock, cache: Option<&mut Cache>) -> Result<Condition> {
    let (found, wanted) = examine(state, cache);
    let (bytes, condition) = match (found, wanted) {
        (Condition::Current, _) | (Condition::Behind, None) => return Ok(found),
        (_, Some(wanted)) => (wanted, Condition::Current),
        (Condition::Broken, None) => (krl::encode(&[]), Condition::Behind),
    };
    let path = state.path(FILE);
    replace(&path, &bytes, 0o644).or_else(|error| {
        if found != Condition::Broken {
            return Err(error);
        }
        // A full disk still has room for an empty file, with which sshd asks the helper again.
        // The blocks that this frees may be enough for the real one.
        replace(&path, &[], 0o644).and_then(|()| replace(&path, &bytes, 0o644))
    })?;
    Ok(condition)
}
