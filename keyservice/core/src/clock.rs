//! The service's time of day. Every rule that depends on the time reads it here.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime};

use keylist::Time;

/// The system's clock, which a test can move forward. Advancing it also advances its clones.
#[derive(Clone, Default)]
pub struct Clock {
    ahead_ms: Arc<AtomicI64>,
}

impl Clock {
    pub fn now(&self) -> Time {
        let system = Time::from(SystemTime::now());
        Time::from_unix_ms(system.unix_ms() + self.ahead_ms.load(Ordering::Relaxed))
    }

    pub fn advance(&self, by: Duration) {
        self.ahead_ms.fetch_add(by.as_millis() as i64, Ordering::Relaxed);
    }
}
