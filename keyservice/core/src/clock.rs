//! The service's time of day. Every rule that depends on the time reads it here.
//!
//! It is the system's clock, but it never goes back, since that would revive what has expired. If
//! the system's clock falls behind, the service counts on from the latest time that it believed.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use keylist::Time;

use crate::lock::lock;

/// A leap forward of more than this may be a fault, so it is believed only after [`DOUBT`].
const BELIEVED_LEAP: Duration = Duration::from_secs(30 * 86_400);
const DOUBT: Duration = Duration::from_secs(86_400);

/// A test can move the clock forward. Its clones move with it.
#[derive(Clone, Default)]
pub struct Clock(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    advanced: Duration,
    /// The latest time that was believed, and when.
    latest: Option<(Time, Instant)>,
    /// Since when the system's clock has been further ahead than is believed.
    doubted_since: Option<Instant>,
    resets: i64,
}

/// The latest time that any replica has believed, and how often an operator has set that back.
#[derive(Clone, Copy)]
pub(crate) struct Believed {
    pub time: Time,
    pub resets: i64,
}

impl State {
    fn system(&self) -> Time {
        Time::from(SystemTime::now()) + self.advanced
    }

    /// This runs 1% slow, so that the system's clock catches up after a small step back.
    fn believed(&self) -> Option<Time> {
        self.latest.map(|(time, at)| time + at.elapsed() * 99 / 100)
    }
}

impl Clock {
    pub fn now(&self) -> Time {
        let state = lock(&self.0);
        state.believed().into_iter().fold(state.system(), Time::max)
    }

    pub(crate) fn system(&self) -> Time {
        lock(&self.0).system()
    }

    pub fn advance(&self, by: Duration) {
        lock(&self.0).advanced += by;
    }

    /// Takes in what the database holds, and believes the system's clock if that is plausible.
    pub(crate) fn follow(&self, stored: Believed) {
        let mut state = lock(&self.0);
        let own = state.believed().filter(|_| stored.resets <= state.resets);
        let (known, system) = (own.map_or(stored.time, |own| own.max(stored.time)), state.system());
        let has_leapt = known.unix_ms() > 0 && system > known + BELIEVED_LEAP;
        state.doubted_since = has_leapt.then(|| state.doubted_since.unwrap_or_else(Instant::now));
        let is_doubted = state.doubted_since.is_some_and(|since| since.elapsed() < DOUBT);
        let latest = if is_doubted { known } else { known.max(system) };
        // Counting on from the same instant keeps rounding from slowing the clock.
        if Some(latest) != own {
            state.latest = Some((latest, Instant::now()));
        }
        state.resets = stored.resets;
    }

    /// Believes a time at which the service is known to have run, unless that takes a large leap.
    pub(crate) fn catch_up(&self, to: Time) {
        let now = self.now();
        if to > now && to <= now + BELIEVED_LEAP {
            lock(&self.0).latest = Some((to, Instant::now()));
        }
    }

    /// What to store, unless the database has not been read yet.
    pub(crate) fn believed(&self) -> Option<Believed> {
        let state = lock(&self.0);
        state.believed().map(|time| Believed { time, resets: state.resets })
    }
}
