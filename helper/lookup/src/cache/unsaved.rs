//! Revocations from a newer list than the cached one: they came in a notice, or their list did not
//! fit on the disk. They only ever refuse a key, so a lookup needs no signature for them.
//!
//! The file is made in advance and overwritten in place. It holds the nonce of the cached head that
//! it adds to, a count (u16), and that many fingerprints. So the next installed head outdates it.

use std::fs::File;
use std::io::Read;

use keylist::Fingerprint;
use keylist::head::Head;

use crate::state::StateDir;

pub const FILE: &str = "cache/unsaved";

/// The header, and the keys that follow it.
pub fn encode(cached: &Head, keys: &[Fingerprint]) -> [Vec<u8>; 2] {
    let count = u16::try_from(keys.len()).unwrap_or(u16::MAX);
    let header = [&cached.nonce.0[..], &count.to_be_bytes()].concat();
    [header, keys.iter().flat_map(|key| key.0).collect()]
}

pub(super) fn read(state: &StateDir, cached: &Head) -> Vec<Fingerprint> {
    let read = || {
        let mut file = File::open(state.path(FILE)).ok()?;
        let mut header = [0; 34];
        file.read_exact(&mut header).ok()?;
        let [nonce @ .., high, low] = header;
        let count = (nonce == cached.nonce.0).then_some(u16::from_be_bytes([high, low]))?;
        let mut keys = vec![[0; 32]; count.into()];
        file.read_exact(keys.as_flattened_mut()).ok()?;
        Some(keys.into_iter().map(Fingerprint).collect())
    };
    read().unwrap_or_default()
}
