//! OpenSSH's key revocation list, for sshd's `RevokedKeys`.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::key::Fingerprint;
use crate::limits;
use crate::list::Revocation;
use crate::wire::put_string;

const SHA256_SECTION: u8 = 5;

/// The keys for a node's KRL: the newest [`limits::KRL`] revocations, and every older one whose key
/// the node has `seen` in a key file.
pub fn choose(
    revocations: &[(Fingerprint, Revocation)],
    seen: &BTreeSet<Fingerprint>,
) -> BTreeSet<Fingerprint> {
    let mut newest = Vec::from_iter(revocations);
    newest.sort_by_key(|(key, revocation)| (Reverse(revocation.order), *key));
    let keys = newest.into_iter().map(|(key, _)| *key).enumerate();
    keys.filter(|(rank, key)| *rank < limits::KRL || seen.contains(key))
        .map(|(_, key)| key)
        .collect()
}

/// Encodes a KRL, deterministically so that files can be compared.
pub fn encode(keys: &BTreeSet<Fingerprint>) -> Vec<u8> {
    let mut krl = b"SSHKRL\n\0".to_vec();
    krl.extend(1_u32.to_be_bytes());
    // The rest of the header is zeros: the KRL's version, time and flags (8 bytes each), and the
    // lengths of the reserved string and the comment (4 bytes each).
    krl.extend([0; 3 * 8 + 2 * 4]);
    if !keys.is_empty() {
        let mut section = Vec::new();
        keys.iter().for_each(|key| put_string(&mut section, &key.0));
        krl.push(SHA256_SECTION);
        put_string(&mut krl, &section);
    }
    krl
}

/// The keys in a KRL that [`encode`] wrote.
pub fn keys(krl: &[u8]) -> BTreeSet<Fingerprint> {
    let hashes = krl.get(encode(&BTreeSet::new()).len() + 5..).unwrap_or_default();
    let hashes = hashes.as_chunks::<36>().0.iter().filter_map(|string| string.last_chunk());
    hashes.copied().map(Fingerprint).collect()
}

/// Whether these bytes are a complete KRL in the layout that [`encode`] writes.
pub fn is_complete(krl: &[u8]) -> bool {
    encode(&keys(krl)) == krl
}
