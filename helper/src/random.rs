//! Random numbers from the kernel.

use std::time::Duration;

use anyhow::{Result, ensure};
use keylist::Digest;
use rustix::io::retry_on_intr;
use rustix::rand::{GetRandomFlags, getrandom};

/// Calls getrandom(2) directly. In a static program the getrandom crate waits on /dev/random
/// instead, which before Linux 5.6 can block long after boot.
pub fn random() -> Result<Digest> {
    let mut bytes = [0; 32];
    let filled = retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()));
    ensure!(filled == Ok(bytes.len()), "the kernel gave no random bytes");
    Ok(Digest(bytes))
}

/// Scales `time` by a random factor between `least` and 1, so that nodes do not all act at once.
pub fn jitter(time: Duration, least: f64) -> Duration {
    let [a, b, c, d, ..] = random().map_or([u8::MAX; 32], |bytes| bytes.0);
    let random = f64::from(u32::from_le_bytes([a, b, c, d])) / f64::from(u32::MAX);
    time.mul_f64(least + (1.0 - least) * random)
}
