//! The encoding of a page.

use super::{Fault, Pages};
use crate::wire::{Reader, put_string};
use crate::{Digest, Fingerprint};

const LEAF: u8 = 0;
const BRANCH: u8 = 1;

pub(super) enum Page {
    /// Sorted by fingerprint.
    Leaf(Vec<Entry>),
    /// Sorted by slot. Empty slots are omitted.
    Branch(Vec<Child>),
}

pub(super) type Entry = (Fingerprint, Vec<u8>);

/// A reference to a subtree. The totals let an edit decide whether to merge it without reading it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Child {
    pub slot: u8,
    pub entries: u32,
    /// The size of its entries, as leaves encode them.
    pub bytes: u64,
    pub digest: Digest,
}

impl Page {
    pub fn load(pages: &mut dyn Pages, digest: Digest) -> Result<Self, Fault> {
        let bytes = pages.get(&digest).filter(|bytes| Digest::of(bytes) == digest);
        Self::decode(&bytes.ok_or_else(|| Fault::Missing(vec![digest]))?).ok_or(Fault::Malformed)
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut from = Reader(bytes);
        let mut page = match from.array()? {
            [LEAF] => Self::Leaf(Vec::new()),
            [BRANCH] => Self::Branch(Vec::new()),
            _ => return None,
        };
        while !from.is_empty() {
            match &mut page {
                Self::Leaf(entries) => {
                    entries.push((Fingerprint(from.array()?), from.string()?.to_vec()));
                }
                Self::Branch(children) => children.push(Child {
                    slot: u8::from_be_bytes(from.array()?),
                    entries: from.u32()?,
                    bytes: from.u64()?,
                    digest: Digest(from.array()?),
                }),
            }
        }
        page.is_in_order().then_some(page)
    }

    /// Duplicates are rejected too, since a lookup and an edit might each pick a different one.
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

/// The slots and digests of the pages below this one: none for a leaf.
pub fn children(page: &[u8]) -> Vec<(u8, Digest)> {
    match (page.first() == Some(&BRANCH)).then(|| Page::decode(page)).flatten() {
        Some(Page::Branch(all)) => all.iter().map(|child| (child.slot, child.digest)).collect(),
        _ => Vec::new(),
    }
}

pub(super) fn entry_size((fingerprint, record): &Entry) -> u64 {
    (fingerprint.0.len() + 4 + record.len()) as u64
}

/// The slot of a fingerprint in a branch `depth` levels into its section: its next four bits.
pub(super) fn slot(fingerprint: &Fingerprint, depth: usize) -> Option<u8> {
    let byte = fingerprint.0.get(depth / 2)?;
    Some(if depth.is_multiple_of(2) { byte >> 4 } else { byte & 15 })
}
