//! The model of the service: what it should hold, before and after a restore.

use std::collections::BTreeSet;

/// A grant or a revocation, of a numbered key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub key: usize,
    pub id: String,
}

#[derive(Clone, Default)]
pub struct Records {
    pub grants: Vec<Entry>,
    pub revocations: Vec<Entry>,
    pub nodes: BTreeSet<usize>,
}

#[derive(Debug, Clone)]
pub enum Change {
    Grant(Entry),
    Remove(Entry),
    Revoke(Entry),
    Lift(Entry),
    Enrol(usize),
}

impl Records {
    pub fn granted(&self) -> BTreeSet<usize> {
        self.grants.iter().map(|grant| grant.key).collect()
    }

    pub fn is_revoked(&self, key: usize) -> bool {
        self.revocations.iter().any(|revocation| revocation.key == key)
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Grant(grant) => self.grants.push(grant),
            Change::Remove(grant) => self.grants.retain(|other| *other != grant),
            Change::Revoke(revocation) => {
                self.grants.retain(|grant| grant.key != revocation.key);
                self.revocations.push(revocation);
            }
            Change::Lift(revocation) => self.revocations.retain(|other| *other != revocation),
            Change::Enrol(node) => _ = self.nodes.insert(node),
        }
    }
}
