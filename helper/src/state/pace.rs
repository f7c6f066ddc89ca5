//! Keeps lookups from overloading the service, by recording the last failure and rate-limiting
//! refreshes for refused keys. These files are only hints, and losing them only costs time.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Lock, State};
use crate::clock::Stamp;

const FAILURE: &str = "cache/failure";
const MISSES: &str = "cache/misses";
const FILE_SIZE: usize = 4096;
const RETRY_AFTER: Duration = Duration::from_secs(8);
/// Refused keys get two refreshes per window, so "refused, add the key, try again" works at once.
const MISS_WINDOW: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub at: Stamp,
    pub error: String,
    /// The service gave a head, and only installing it failed.
    #[serde(default)]
    answered: bool,
}

impl Failure {
    pub fn last(state: &State) -> Option<Self> {
        state.read_json(FAILURE)
    }

    /// The last failure, if it was an outage so recent that a lookup should not try again.
    pub fn recent(state: &State) -> Option<Self> {
        Self::last(state).filter(|failure| !failure.answered && failure.at.is_within(RETRY_AFTER))
    }

    pub fn record(state: &State, error: &anyhow::Error) {
        Self::save(state, error, false);
    }

    /// Records a failure to install, for `status` and the service only. Lookups keep asking the
    /// service, since on a full disk that is their only way to learn of a revocation.
    pub fn record_install_error(state: &State, error: &anyhow::Error) {
        Self::save(state, error, true);
    }

    fn save(state: &State, error: &anyhow::Error, answered: bool) {
        let mut error = keylist::printable(&format!("{error:#}")).into_owned();
        error.truncate(error.floor_char_boundary(keylist::limits::NOTE));
        write(state, FAILURE, &Some(Self { at: Stamp::now(), error, answered }));
    }

    pub fn clear(state: &State) {
        if Self::last(state).is_some() || !state.path(FAILURE).exists() {
            write(state, FAILURE, &None::<Self>);
        }
        if !state.path(MISSES).exists() {
            write(state, MISSES, &[None::<Stamp>, None]);
        }
    }
}

/// Whether a refused key may trigger a refresh now. If so, this counts it against the limit.
pub fn allow_miss(state: &State, _: &Lock) -> bool {
    let [older, newer]: [Option<Stamp>; 2] = state.read_json(MISSES).unwrap_or_default();
    let allowed = !older.is_some_and(|older| older.is_within(MISS_WINDOW));
    if allowed {
        write(state, MISSES, &[newer, Some(Stamp::now())]);
    }
    allowed
}

/// Overwrites in place at a fixed size, which still works when the disk is full.
fn write(state: &State, name: &str, value: &impl Serialize) {
    let mut bytes = serde_json::to_vec(value).unwrap_or_default();
    bytes.resize(FILE_SIZE, b' ');
    let mut options = File::options();
    options.write(true).create(true).truncate(false).mode(0o600);
    let file = state.folder("cache").and_then(|_| options.open(state.path(name)));
    let _ = file.and_then(|file| file.write_all_at(&bytes, 0));
}
