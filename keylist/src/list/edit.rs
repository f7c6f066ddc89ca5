//! Changing a list, rebuilding only the pages that a change touches.
//!
//! A set of entries is one leaf if it is a single entry or fits in [`limits::LEAF`], and otherwise
//! a branch. So the tree depends on its content alone, not on the edits that led to it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::page::{Child, Entry, Fault, Page, Pages, Section, entry_size, slot};
use super::read::List;
use super::record::{AccountRecord, KeyRecord, Revocation};
use crate::accounts::PersonId;
use crate::digest::Digest;
use crate::key::Fingerprint;
use crate::limits;
use crate::signed::to_json;

/// A set of changes: for each key, its new record, or `None` to delete it.
#[derive(Debug, Default)]
pub struct Edit(BTreeMap<Section, BTreeMap<Fingerprint, Option<Vec<u8>>>>);

type Change<'a> = (&'a Fingerprint, &'a Option<Vec<u8>>);

#[derive(Debug, Default)]
pub struct Edited {
    pub root: Digest,
    /// Pages of the new list that the old one lacks.
    pub added: HashMap<Digest, Vec<u8>>,
    /// Pages of the old list that the new one lacks.
    pub dropped: HashSet<Digest>,
    /// The [`KeyRecord`] that each edited key had, as JSON.
    pub old_records: HashMap<Fingerprint, Vec<u8>>,
    /// The edited keys that were revoked.
    pub old_revocations: HashSet<Fingerprint>,
    /// The [`AccountRecord`] that each edited place had, as JSON.
    pub old_accounts: HashMap<Fingerprint, Vec<u8>>,
}

impl Edit {
    pub fn set_grants(&mut self, key: Fingerprint, record: Option<&KeyRecord>) {
        self.0.entry(Section::Grants).or_default().insert(key, record.map(to_json));
    }

    pub fn set_revocation(&mut self, key: Fingerprint, record: Option<Revocation>) {
        self.0.entry(Section::Revocations).or_default().insert(key, record.as_ref().map(to_json));
    }

    pub fn set_account(&mut self, person: &PersonId, record: Option<&AccountRecord>) {
        self.0.entry(Section::Accounts).or_default().insert(person.place(), record.map(to_json));
    }

    /// Applies the changes to the list whose top page is `root`. If pages are missing, the error
    /// names as many of them as it can, so that the caller needs few retries.
    pub fn apply(&self, root: Digest, pages: &mut dyn Pages) -> Result<Edited, Fault> {
        let too_large = |record: &Option<Vec<u8>>| record.iter().any(|r| r.len() > limits::RECORD);
        if let Some((key, _)) = self.0.values().flatten().find(|(_, record)| too_large(record)) {
            return Err(Fault::TooLarge(*key));
        }
        let List { pages, mut sections, .. } = List::open(root, pages)?;
        let edited = Edited { root, dropped: HashSet::from([root]), ..Edited::default() };
        let mut editor = Editor { pages, edited, missing: BTreeSet::new(), replaced: Vec::new() };
        for (&section, changes) in &self.0 {
            editor.change_slot(&mut sections, section as u8, 0, &Vec::from_iter(changes))?;
            let old = editor.replaced.drain(..);
            match section {
                Section::Grants => editor.edited.old_records.extend(old),
                Section::Revocations => editor.edited.old_revocations.extend(old.map(|old| old.0)),
                Section::Accounts => editor.edited.old_accounts.extend(old),
            }
        }
        if !editor.missing.is_empty() {
            return Err(Fault::Missing(Vec::from_iter(editor.missing)));
        }
        editor.edited.root = editor.write(&Page::Branch(sections));
        Ok(editor.edited)
    }
}

struct Editor<'a> {
    pages: &'a mut dyn Pages,
    edited: Edited,
    /// Pages that could not be loaded. After the first, the edit goes on only to find the others.
    missing: BTreeSet<Digest>,
    /// The old entries of the changed keys in the present section.
    replaced: Vec<Entry>,
}

impl Editor<'_> {
    /// Applies `changes` to the subtree in one slot of a branch.
    fn change_slot(
        &mut self,
        children: &mut Vec<Child>,
        at: u8,
        depth: usize,
        changes: &[Change<'_>],
    ) -> Result<(), Fault> {
        let old = children.iter().position(|child| child.slot == at).map(|i| children.remove(i));
        let page = match old {
            Some(old) => self.take(old.digest)?,
            None => Some(Page::Leaf(Vec::new())),
        };
        let new = match page {
            None => old,
            // Rebuild even if pages are missing: the new size shows which pages a merge will need.
            Some(Page::Leaf(entries)) => {
                let mut entries = BTreeMap::from_iter(entries);
                for &(key, record) in changes {
                    let old = match record {
                        Some(record) => entries.insert(*key, record.clone()),
                        None => entries.remove(key),
                    };
                    self.replaced.extend(old.map(|old| (*key, old)));
                }
                self.build(at, depth, &Vec::from_iter(entries))?
            }
            Some(Page::Branch(mut below)) => {
                for group in changes.chunk_by(|a, b| slot(a.0, depth) == slot(b.0, depth)) {
                    let slot = slot(group[0].0, depth).ok_or(Fault::Malformed)?;
                    self.change_slot(&mut below, slot, depth + 1, group)?;
                }
                self.merge(at, depth, below)?
            }
        };
        children.extend(new);
        children.sort_by_key(|child| child.slot);
        Ok(())
    }

    /// Builds the canonical subtree for these sorted entries.
    fn build(&mut self, at: u8, depth: usize, entries: &[Entry]) -> Result<Option<Child>, Fault> {
        let count = entries.len() as u32;
        let bytes = entries.iter().map(entry_size).sum();
        if count == 0 {
            return Ok(None);
        }
        let page = if is_leaf(count, bytes) {
            Page::Leaf(entries.to_vec())
        } else {
            let mut below = Vec::new();
            for group in entries.chunk_by(|a, b| slot(&a.0, depth) == slot(&b.0, depth)) {
                let slot = slot(&group[0].0, depth).ok_or(Fault::Malformed)?;
                below.extend(self.build(slot, depth + 1, group)?);
            }
            Page::Branch(below)
        };
        Ok(Some(Child { slot: at, entries: count, bytes, digest: self.write(&page) }))
    }

    /// Writes a branch for `below`, or merges it into one leaf if it has become small enough.
    fn merge(&mut self, at: u8, depth: usize, below: Vec<Child>) -> Result<Option<Child>, Fault> {
        let entries = below.iter().map(|child| child.entries).fold(0, u32::saturating_add);
        let bytes = below.iter().map(|child| child.bytes).fold(0, u64::saturating_add);
        if !is_leaf(entries, bytes) {
            let digest = self.write(&Page::Branch(below));
            return Ok(Some(Child { slot: at, entries, bytes, digest }));
        }
        let mut merged = Vec::new();
        for child in below {
            match self.take(child.digest)? {
                Some(Page::Leaf(entries)) => merged.extend(entries),
                Some(Page::Branch(_)) => return Err(Fault::Malformed),
                None => {}
            }
        }
        self.build(at, depth, &merged)
    }

    /// Reads a page and removes it from the new list. Returns `None` if the page is missing.
    fn take(&mut self, digest: Digest) -> Result<Option<Page>, Fault> {
        if self.edited.added.contains_key(&digest) {
            let page = Page::load(&mut self.edited.added, digest);
            self.edited.added.remove(&digest);
            return page.map(Some);
        }
        self.edited.dropped.insert(digest);
        match Page::load(self.pages, digest) {
            Err(Fault::Missing(digests)) => {
                self.missing.extend(digests);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn write(&mut self, page: &Page) -> Digest {
        let bytes = page.encode();
        let digest = Digest::of(&bytes);
        if !self.edited.dropped.remove(&digest) {
            self.edited.added.insert(digest, bytes);
        }
        digest
    }
}

fn is_leaf(entries: u32, bytes: u64) -> bool {
    entries <= 1 || bytes <= limits::LEAF
}
