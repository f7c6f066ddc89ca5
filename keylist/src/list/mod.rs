//! The list: a hash tree of content-addressed pages, in which grants and revocations are found by
//! fingerprint. A lookup reads one path, so its cost hardly grows with the list.
//!
//! Pages come from the caller through [`Pages`]. Whatever needs pages that are not at hand fails
//! with [`Fault::Missing`]; the caller may load them and try again.

mod edit;
mod page;
mod read;
mod record;

use std::collections::HashMap;

pub use edit::{Edit, Edited};
pub use page::children;
pub use read::{Counts, List};
pub use record::{Grant, KeyRecord, Revocation, StoredGrant};

use crate::{Digest, Fingerprint, limits};

/// An untrusted source of pages. The reader checks each page against its digest.
pub trait Pages {
    fn get(&mut self, digest: &Digest) -> Option<Vec<u8>>;
}

impl Pages for HashMap<Digest, Vec<u8>> {
    fn get(&mut self, digest: &Digest) -> Option<Vec<u8>> {
        Self::get(self, digest).cloned()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// These pages are absent or do not match their digests.
    #[error("a page of the list is missing or damaged")]
    Missing(Vec<Digest>),
    #[error("a page of the list cannot be read; upgrade keyvouch-helper")]
    Malformed,
    #[error("the grants of {0} would pass {max} bytes; remove some first", max = limits::RECORD)]
    TooLarge(Fingerprint),
}

/// The subtrees under the top page. A reader ignores slots that it does not know.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Section {
    Grants = 0,
    Revocations = 1,
}

pub fn empty_page() -> Vec<u8> {
    page::Page::Branch(Vec::new()).encode()
}
