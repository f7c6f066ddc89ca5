//! OpenSSH's key revocation list, for sshd's `RevokedKeys`.

use std::cmp::Reverse;

use crate::key::Fingerprint;
use crate::limits;
use crate::list::Revocation;
use crate::wire::put_string;

const SHA256_SECTION: u8 = 5;

/// Encodes the newest [`limits::KRL`] revocations, deterministically so that files can be compared.
pub fn encode(revocations: &[(Fingerprint, Revocation)]) -> Vec<u8> {
    let mut newest: Vec<_> = revocations.iter().collect();
    newest.sort_by_key(|(fingerprint, revocation)| (Reverse(revocation.order), *fingerprint));
    newest.truncate(limits::KRL);
    newest.sort_by_key(|(fingerprint, _)| *fingerprint);

    let mut krl = b"SSHKRL\n\0".to_vec();
    krl.extend(1_u32.to_be_bytes());
    // The rest of the header is zeros: the KRL's version, time and flags (8 bytes each), and the
    // lengths of the reserved string and the comment (4 bytes each).
    krl.extend([0; 3 * 8 + 2 * 4]);
    if !newest.is_empty() {
        let mut section = Vec::new();
        newest.iter().for_each(|(fingerprint, _)| put_string(&mut section, &fingerprint.0));
        krl.push(SHA256_SECTION);
        put_string(&mut krl, &section);
    }
    krl
}

/// Whether these bytes are a complete KRL in the layout that [`encode`] writes.
pub fn is_complete(krl: &[u8]) -> bool {
    let hashes = krl.get(encode(&[]).len() + 5..).unwrap_or_default().as_chunks::<36>().0;
    let hashes = hashes.iter().filter_map(|string| string.last_chunk().copied());
    let listed: Vec<_> = hashes.map(|hash| (Fingerprint(hash), Revocation { order: 0 })).collect();
    encode(&listed) == krl
}
