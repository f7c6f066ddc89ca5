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
    Ids::random().get(prefix, 0)
}

/// A run of ids from a random start. Many are cheaper to index than random ones would be.
#[derive(Clone, Copy)]
pub struct Ids(u64);

impl Ids {
    pub fn random() -> Self {
        Self(getrandom::u64().expect("the kernel gives random bytes"))
    }

    pub fn get(self, prefix: &str, index: usize) -> Name {
        let id = format!("{prefix}_{:016x}", self.0.wrapping_add(index as u64));
        id.parse().expect("a prefix and hexadecimal digits are a name")
    }
}

pub fn token(prefix: &str) -> String {
    format!("{prefix}_{}", Digest(random()))
}
