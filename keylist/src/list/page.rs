//! The encoding of a page, and where pages are loaded from.

use std::collections::HashMap;

use ssh_encoding::{Decode, Decoder};

use crate::digest::Digest;
use crate::key::Fingerprint;
use crate::limits;
use crate::wire::put_string;

const LEAF: u8 = 0;
const BRANCH: u8 = 1;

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
pub(super) enum Section {
    Grants = 0,
    Revocations = 1,
    Accounts = 2,
}

pub fn empty_page() -> Vec<u8> {
    Page::Branch(Vec::new()).encode()
}

pub(super) enum Page {
    /// Sorted by fingerprint.
    Leaf(Vec<Entry>),
    /// Sorted by slot. Empty slots are omitted.
    Branch(Vec<Child>),
}

pub(super) type Entry = (Fingerprint, Vec<u8>);

/// A branch's reference to a subtree. `entries` and `bytes` are the subtree's totals, so that an
/// edit can tell whether a branch fits in one leaf without reading its children.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Child {
    pub slot: u8,
    pub entries: u32,
    /// The total size of the subtree's entries, as leaves encode them.
    pub bytes: u64,
    pub digest: Digest,
}

impl Page {
    pub fn load(pages: &mut dyn Pages, digest: Digest) -> Result<Self, Fault> {
        let bytes = pages.get(&digest).filter(|bytes| Digest::of(bytes) == digest);
        Self::decode(&bytes.ok_or_else(|| Fault::Missing(vec![digest]))?).ok_or(Fault::Malformed)
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let from = &mut Decoder::from_bytes(bytes).ok()?;
        let mut page = match u8::decode(from).ok()? {
            LEAF => Self::Leaf(Vec::new()),
            BRANCH => Self::Branch(Vec::new()),
            _ => return None,
        };
        while !from.is_finished() {
            match &mut page {
                Self::Leaf(entries) => {
                    let fingerprint = Fingerprint(Decode::decode(from).ok()?);
                    entries.push((fingerprint, Vec::decode(from).ok()?));
                }
                Self::Branch(children) => children.push(Child {
                    slot: u8::decode(from).ok()?,
                    entries: u32::decode(from).ok()?,
                    bytes: u64::decode(from).ok()?,
                    digest: Digest(Decode::decode(from).ok()?),
                }),
            }
        }
        page.is_in_order().then_some(page)
    }

    /// Whether the keys or slots are strictly ascending. Duplicates are rejected, since a lookup
    /// and an edit might each pick a different copy.
    fn is_in_order(&self) -> bool {
        match self {
            Self::Leaf(entries) => entries.is_sorted_by(|a, b| a.0 < b.0),
            Self::Branch(children) => children.is_sorted_by(|a, b| a.slot < b.slot),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut to = Vec::new();
        match self {
            Self::Leaf(entries) => {
                to.push(LEAF);
                for (fingerprint, record) in entries {
                    to.extend(fingerprint.0);
                    put_string(&mut to, record);
                }
            }
            Self::Branch(children) => {
                to.push(BRANCH);
                for child in children {
                    to.push(child.slot);
                    to.extend(child.entries.to_be_bytes());
                    to.extend(child.bytes.to_be_bytes());
                    to.extend(child.digest.0);
                }
            }
        }
        to
    }
}

/// The slots and digests of the pages directly below `page`. Empty for a leaf.
pub fn children(page: &[u8]) -> Vec<(u8, Digest)> {
    match (page.first() == Some(&BRANCH)).then(|| Page::decode(page)).flatten() {
        Some(Page::Branch(all)) => all.iter().map(|child| (child.slot, child.digest)).collect(),
        _ => Vec::new(),
    }
}

pub(super) fn entry_size((fingerprint, record): &Entry) -> u64 {
    (fingerprint.0.len() + 4 + record.len()) as u64
}

/// The child slot (0 to 15) of a fingerprint in a branch `depth` levels into its section. Each
/// level uses the next four bits of the fingerprint.
pub(super) fn slot(fingerprint: &Fingerprint, depth: usize) -> Option<u8> {
    let byte = fingerprint.0.get(depth / 2)?;
    Some(if depth.is_multiple_of(2) { byte >> 4 } else { byte & 15 })
}
