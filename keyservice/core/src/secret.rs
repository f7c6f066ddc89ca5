//! Random ids and secrets. A secret is stored and looked up only by its digest, so the timing of a
//! comparison reveals nothing about the secret.

use keylist::{Digest, Name};

pub fn random() -> [u8; 32] {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the kernel gives random bytes");
    bytes
}

/// Returns a random id. Unlike a counter, it is not reused after a restore.
pub fn id(prefix: &str) -> Name {
    let id = format!("{prefix}_{}", hex::encode(&random()[..8]));
    id.parse().expect("a prefix and hexadecimal digits are a name")
}

pub fn token(prefix: &str) -> String {
    format!("{prefix}_{}", Digest(random()))
}
