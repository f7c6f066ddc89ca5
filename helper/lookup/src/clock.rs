//! Measures how long ago something happened, on a machine whose clock may be wrong.

use std::io::Read;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use keylist::Time;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

static BOOT: LazyLock<Option<String>> = LazyLock::new(|| {
    let mut id = [0; 36];
    std::fs::File::open("/proc/sys/kernel/random/boot_id").ok()?.read_exact(&mut id).ok()?;
    String::from_utf8(id.to_vec()).ok()
});

/// A time on both the wall clock and the boot clock, which cannot be set and runs during suspend.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClockReading {
    boot: Option<String>,
    since_boot: Duration,
    wall: Time,
}

impl ClockReading {
    pub fn now() -> Self {
        Self { boot: BOOT.clone(), since_boot: uptime(), wall: wall_clock() }
    }

    /// The time elapsed since `earlier`, or `None` if `earlier` appears to be later.
    pub fn since(&self, earlier: &Self) -> Option<Duration> {
        if self.same_boot(earlier) {
            self.since_boot.checked_sub(earlier.since_boot)
        } else {
            self.wall.since(earlier.wall)
        }
    }

    pub fn same_boot(&self, other: &Self) -> bool {
        self.boot.is_some() && self.boot == other.boot
    }

    pub fn age(&self) -> Option<Duration> {
        Self::now().since(self)
    }

    pub fn is_within(&self, limit: impl Into<Duration>) -> bool {
        self.age().is_some_and(|age| age < limit.into())
    }
}

pub fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

pub fn wall_clock() -> Time {
    SystemTime::now().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(boot: &str, since_boot: u64, wall: i64) -> ClockReading {
        let (since_boot, wall) = (Duration::from_secs(since_boot), Time::from_unix_ms(wall * 1000));
        ClockReading { boot: Some(boot.into()), since_boot, wall }
    }

    #[test]
    fn within_a_boot_the_wall_clock_does_not_count() {
        let then = reading("a", 100, 50_000_000);
        for wall in [0, 50_000_000, 90_000_000] {
            assert_eq!(reading("a", 160, wall).since(&then), Some(Duration::from_secs(60)));
        }
    }

    #[test]
    fn across_boots_the_wall_clock_counts_and_cannot_run_backwards() {
        let then = reading("a", 100, 5000);
        assert_eq!(reading("b", 3, 5700).since(&then), Some(Duration::from_secs(700)));
        assert_eq!(reading("b", 900, 4999).since(&then), None);
    }
}
