//! Random numbers from the kernel.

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
