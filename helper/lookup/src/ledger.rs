//! Whose each personal account is. Only root writes these records, one file for each account.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use keylist::Account;
use keylist::accounts::{PersonId, UnixGroup};
use keylist::decision::{Holder, Situation};
use serde::{Deserialize, Serialize};

use crate::config::Config;

/// In /etc, so that an image or a backup of /etc/passwd has them too, and SELinux lets sshd read them.
pub const FOLDER: &str = "/etc/keyvouch/accounts";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LedgerEntry {
    pub person: PersonId,
    pub origin: AccountOrigin,
    pub uid: u32,
    /// The UID that it is being given.
    pub next_uid: Option<u32>,
    /// The expiry day that an admin had set when keyvouch closed it, to put back when it reopens.
    pub expires_on: Option<i64>,
    /// The groups that keyvouch has put it in, and so may take it out of.
    pub groups: BTreeSet<UnixGroup>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AccountOrigin {
    /// `useradd` may not have finished, so nobody gets in yet.
    Making,
    Made,
    Adopted,
    /// Adopted from a directory service, whose accounts the node cannot change.
    Directory,
}

pub fn path(account: &Account) -> PathBuf {
    Path::new(FOLDER).join(format!("{account}.json"))
}

/// Runs `decide` in a situation that says whose `account` is, if this node manages accounts.
pub fn with_holder<T>(
    config: &Config,
    account: &Account,
    at: &Situation<'_>,
    decide: impl FnOnce(&Situation<'_>) -> T,
) -> T {
    if !config.manages_accounts() {
        return decide(at);
    }
    let entry = std::fs::read(path(account))
        .ok()
        .and_then(|json| serde_json::from_slice::<LedgerEntry>(&json).ok());
    let entry = entry.filter(|entry| entry.origin != AccountOrigin::Making);
    decide(&Situation {
        holder: entry.as_ref().map_or(Holder::Nobody, |entry| Holder::Person(&entry.person)),
        ..*at
    })
}
