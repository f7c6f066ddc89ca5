//! Reads a list's section of accounts. No login runs this code.

use std::collections::HashMap;

use super::page::{Fault, Page, Section};
use super::read::List;
use super::record::AccountRecord;
use crate::accounts::PersonId;
use crate::digest::Digest;

impl List<'_> {
    pub fn account(&mut self, person: &PersonId) -> Result<Option<AccountRecord>, Fault> {
        let record = self.find(Section::Accounts, &person.place())?;
        Ok(record.and_then(|record| serde_json::from_slice(&record).ok()))
    }
}

/// What a reader has made of each record of the section. It keeps that by page, so that the next
/// list costs only the pages that differ.
pub struct AccountPages<T>(HashMap<Digest, Vec<T>>);

impl<T> Default for AccountPages<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> AccountPages<T> {
    /// Moves on to `list`. A record that this version cannot read is left out.
    pub fn follow(
        &mut self,
        list: &mut List<'_>,
        convert: impl Fn(AccountRecord) -> T,
    ) -> Result<(), Fault> {
        let mut known = std::mem::take(&mut self.0);
        let mut unread = Vec::from_iter(list.section(Section::Accounts));
        while let Some(child) = unread.pop() {
            if let Some(items) = known.remove(&child.digest) {
                self.0.insert(child.digest, items);
                continue;
            }
            match Page::load(list.pages, child.digest)? {
                Page::Branch(children) => unread.extend(children),
                Page::Leaf(entries) => {
                    let records =
                        entries.iter().filter_map(|(_, json)| serde_json::from_slice(json).ok());
                    self.0.insert(child.digest, records.map(&convert).collect());
                }
            }
        }
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.values().flatten()
    }
}
