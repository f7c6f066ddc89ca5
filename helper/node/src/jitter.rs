//! Spreads out the times at which nodes act.

use std::time::Duration;

use keyvouch_lookup::random::random;

/// Scales `time` by a random factor between `least` and 1, so that nodes do not all act at once.
pub fn jitter(time: Duration, least: f64) -> Duration {
    let [a, b, c, d, ..] = random().map_or([u8::MAX; 32], |bytes| bytes.0);
    let random = f64::from(u32::from_le_bytes([a, b, c, d])) / f64::from(u32::MAX);
    time.mul_f64(least + (1.0 - least) * random)
}
