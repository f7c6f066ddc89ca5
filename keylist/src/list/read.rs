//! Reads a list. A missing page is an error, and is never taken to mean that a key is absent.

use super::page::{Child, Entry, Fault, Page, Pages, Section, slot};
use super::record::{KeyRecord, Revocation};
use crate::digest::Digest;
use crate::key::Fingerprint;

pub struct List<'a> {
    pub(super) pages: &'a mut dyn Pages,
    pub(super) sections: Vec<Child>,
    also_revoked: &'a [Fingerprint],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Counts {
    pub keys: u32,
    pub revocations: u32,
    /// The total size of the entries in all leaf pages.
    pub bytes: u64,
}

impl<'a> List<'a> {
    /// Opens the list whose top page has the digest `root`.
    pub fn open(root: Digest, pages: &'a mut dyn Pages) -> Result<Self, Fault> {
        match Page::load(pages, root)? {
            Page::Branch(sections) => Ok(Self { pages, sections, also_revoked: &[] }),
            Page::Leaf(_) => Err(Fault::Malformed),
        }
    }

    /// Treats `keys` as the list's newest revocations.
    pub fn also_revoking(self, keys: &'a [Fingerprint]) -> Self {
        Self { also_revoked: keys, ..self }
    }

    pub fn is_revoked(&mut self, key: &Fingerprint) -> Result<bool, Fault> {
        Ok(self.also_revoked.contains(key) || self.find(Section::Revocations, key)?.is_some())
    }

    pub fn record(&mut self, key: &Fingerprint) -> Result<Option<KeyRecord>, Fault> {
        self.find(Section::Grants, key)?.map(|record| key_record(&record)).transpose()
    }

    /// Every granted key, in order of fingerprint.
    pub fn records(&mut self) -> Result<Vec<(Fingerprint, KeyRecord)>, Fault> {
        let entries = self.entries(self.section(Section::Grants))?;
        entries.into_iter().map(|(key, record)| Ok((key, key_record(&record)?))).collect()
    }

    /// Every revoked key. Those in the list's pages come first, in order of fingerprint.
    pub fn revocations(&mut self) -> Result<Vec<(Fingerprint, Revocation)>, Fault> {
        let entries = self.entries(self.section(Section::Revocations))?;
        let read =
            |(key, record): Entry| (key, serde_json::from_slice(&record).unwrap_or_default());
        let newest = self.also_revoked.iter().map(|key| (*key, Revocation { order: u64::MAX }));
        Ok(entries.into_iter().map(read).chain(newest).collect())
    }

    /// The top page of a list that has this list's revocations, and no grants.
    pub fn top_without_grants(&self) -> Vec<u8> {
        Page::Branch(Vec::from_iter(self.section(Section::Revocations))).encode()
    }

    pub fn counts(&self) -> Counts {
        let entries = |section| self.section(section).map_or(0, |child| child.entries);
        Counts {
            keys: entries(Section::Grants),
            revocations: entries(Section::Revocations),
            bytes: self.sections.iter().map(|child| child.bytes).fold(0, u64::saturating_add),
        }
    }

    pub(super) fn section(&self, section: Section) -> Option<Child> {
        self.sections.iter().find(|child| child.slot == section as u8).copied()
    }

    pub(super) fn find(
        &mut self,
        section: Section,
        key: &Fingerprint,
    ) -> Result<Option<Vec<u8>>, Fault> {
        let mut next = self.section(section);
        let mut depth = 0;
        while let Some(child) = next {
            match Page::load(self.pages, child.digest)? {
                Page::Leaf(entries) => {
                    return Ok(entries.into_iter().find(|entry| entry.0 == *key).map(|e| e.1));
                }
                Page::Branch(children) => {
                    let slot = slot(key, depth).ok_or(Fault::Malformed)?;
                    next = children.into_iter().find(|child| child.slot == slot);
                    depth += 1;
                }
            }
        }
        Ok(None)
    }

    /// All entries of a subtree. If pages are missing, the error names as many of them as it can.
    fn entries(&mut self, subtree: Option<Child>) -> Result<Vec<Entry>, Fault> {
        let mut entries = Vec::new();
        let mut missing = Vec::new();
        let mut stack = Vec::from_iter(subtree);
        while let Some(child) = stack.pop() {
            match Page::load(self.pages, child.digest) {
                Ok(Page::Leaf(more)) => entries.extend(more),
                Ok(Page::Branch(children)) => stack.extend(children.into_iter().rev()),
                Err(Fault::Missing(digests)) => missing.extend(digests),
                Err(other) => return Err(other),
            }
        }
        if missing.is_empty() { Ok(entries) } else { Err(Fault::Missing(missing)) }
    }
}

fn key_record(bytes: &[u8]) -> Result<KeyRecord, Fault> {
    serde_json::from_slice(bytes).map_err(|_| Fault::Malformed)
}
