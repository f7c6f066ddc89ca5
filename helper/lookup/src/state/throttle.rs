//! Keeps lookups from overloading the service, by recording the last failure and rate-limiting
//! refreshes for refused keys. Losing either record only moves the next refresh.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Lock, StateDir};
use crate::clock::ClockReading;

const FAILURE: &str = "cache/failure";
const MISSES: &str = "cache/misses";
const FILE_SIZE: usize = 4096;
const RETRY_AFTER: Duration = Duration::from_secs(8);
/// Refused keys may trigger two refreshes in this period, so that a user who is refused and then
/// gets a grant can log in at once.
const MISS_WINDOW: Duration = Duration::from_secs(2);

#[derive(Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The service sent no valid head in time.
    #[default]
    Outage,
    /// It did, but its list could not be installed. Lookups go on asking the service then, since on
    /// a full disk that is how they learn of changes.
    Install,
    /// `keyvouch-node` crashed, hung or sent nonsense.
    Program,
}

#[derive(Serialize, Deserialize)]
pub struct RefreshFailure {
    pub at: ClockReading,
    pub error: String,
    #[serde(default)]
    pub cause: Cause,
    /// Whether an install has failed since the last one that succeeded. The cache is then stale,
    /// however young it is.
    #[serde(default)]
    pub is_behind: bool,
}

impl RefreshFailure {
    pub fn last(state: &StateDir) -> Option<Self> {
        state.read_json(FAILURE)
    }

    /// The last failure, if it was so recent that a lookup should not try again.
    pub fn recent(state: &StateDir) -> Option<Self> {
        let holds_back =
            |last: &Self| last.cause != Cause::Install && last.at.is_within(RETRY_AFTER);
        Self::last(state).filter(holds_back)
    }

    pub fn record(state: &StateDir, cause: Cause, error: &anyhow::Error) {
        let mut error = keylist::printable(&format!("{error:#}")).into_owned();
        error.truncate(error.floor_char_boundary(keylist::limits::NOTE));
        let was_behind = Self::last(state).is_some_and(|last| last.is_behind);
        let is_behind = was_behind || cause == Cause::Install;
        write(state, FAILURE, &Some(Self { at: ClockReading::now(), error, cause, is_behind }));
    }

    pub fn clear(state: &StateDir) {
        if Self::last(state).is_some() || !state.path(FAILURE).exists() {
            write(state, FAILURE, &None::<Self>);
        }
        if !state.path(MISSES).exists() {
            write(state, MISSES, &[None::<ClockReading>, None]);
        }
    }
}

/// Whether a refused key may trigger a refresh now. If so, this counts it against the limit.
pub fn allow_miss(state: &StateDir, _: &Lock) -> bool {
    let [older, newer]: [Option<ClockReading>; 2] = state.read_json(MISSES).unwrap_or_default();
    let allowed = !older.is_some_and(|older| older.is_within(MISS_WINDOW));
    if allowed {
        write(state, MISSES, &[newer, Some(ClockReading::now())]);
    }
    allowed
}

/// Overwrites the file in place at a fixed size, which still works when the disk is full.
fn write(state: &StateDir, name: &str, value: &impl Serialize) {
    let mut bytes = serde_json::to_vec(value).unwrap_or_default();
    bytes.resize(FILE_SIZE, b' ');
    let mut options = File::options();
    options.write(true).create(true).truncate(false).mode(0o600);
    let file = state.folder("cache").and_then(|_| options.open(state.path(name)));
    let _ = file.and_then(|file| file.write_all_at(&bytes, 0));
}
