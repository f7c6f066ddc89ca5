//! What reading a file produces: grants to add, and remarks by line.

use std::collections::HashMap;
use std::rc::Rc;

use keylist::{Digest, Name};
use keyvouch_api::import::PlacedGrant;
use keyvouch_api::keys::AddKey;
use keyvouch_api::limits::IMPORT_ERRORS;

use crate::text::keys_in;

#[derive(Default)]
pub struct Found {
    pub entries: Vec<Entry>,
    pub remarks: Remarks,
    /// Grants to people, groups and bots. Only an export has these.
    pub team_grants: Vec<PlacedGrant>,
    /// Whether the file has a Google project that uses OS Login.
    pub(crate) has_os_login: bool,
    /// The Google instances that take no keys from their project.
    pub(crate) closed_instances: Vec<Name>,
}

pub struct Entry {
    pub line: usize,
    pub key: AddKey,
    pub(crate) origin: Origin,
}

/// Where a key worked, if other files of the same import have a bearing on that.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) enum Origin {
    #[default]
    Other,
    Hosts(Hosts),
    GoogleProject,
    /// On an instance that leaves it to its project whether to use OS Login.
    GoogleInstance,
}

/// A file's remarks. Only the first errors and warnings are kept.
#[derive(Default)]
pub struct Remarks {
    pub listed: Vec<Remark>,
    counts: [usize; 4],
    /// Whether a key was skipped only because it stands where none is read.
    pub has_unread: bool,
    pub removals: Removals,
}

/// What a file says is gone, each with why. The entry that it ends often stays where it was.
#[derive(Default)]
pub struct Removals {
    accounts: HashMap<String, Rc<str>>,
    /// By the key's base64, and the account if it is removed from one only.
    keys: HashMap<(String, Option<String>), Rc<str>>,
}

impl Removals {
    pub(crate) fn add_account(&mut self, account: &str, why: &Rc<str>) {
        self.accounts.entry(account.into()).or_insert(why.clone());
    }

    pub(crate) fn add_keys(&mut self, text: &str, account: Option<&str>, why: &Rc<str>) {
        self.keys
            .extend(keys_in(text).map(|key| ((key.into(), account.map(Into::into)), why.clone())));
    }

    /// Moves another file's removals here.
    pub fn take_from(&mut self, other: &mut Self) {
        self.accounts.extend(other.accounts.drain());
        self.keys.extend(other.keys.drain());
    }

    /// Why the key on this line is gone from the account, if it is.
    pub fn of(&self, account: &str, line: &str) -> Option<String> {
        let of_key = |account| self.keys.get(&(keys_in(line).next()?.into(), account));
        let why = self
            .accounts
            .get(account)
            .or_else(|| of_key(Some(account.into())))
            .or_else(|| of_key(None))?;
        Some(format!("elsewhere, {why} (account {account:.64})"))
    }
}

impl Remarks {
    pub fn add(&mut self, line: usize, level: Level, text: impl ToString) {
        self.counts[level as usize] += 1;
        let most =
            if level == Level::Skipped { keyvouch_api::limits::IMPORT } else { IMPORT_ERRORS };
        if self.count(level) <= most {
            self.listed.push(Remark { line, level, text: text.to_string() });
        }
    }

    /// How many there are, listed or not.
    pub fn count(&self, level: Level) -> usize {
        self.counts[level as usize]
    }
}

pub struct Remark {
    /// The line number, counted from 1. 0 means the whole file.
    pub line: usize,
    pub level: Level,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// The entry should have become a grant, but is invalid.
    Error,
    /// The entry is left out, as an expired key is, or one in a place that is not read.
    Skipped,
    Warning,
    Note,
}

/// Some hosts, for which a file has no selector.
#[derive(Clone, PartialEq, Eq)]
pub struct Hosts {
    /// The innermost field or object that names them. A field's value may be a secret.
    pub label: Rc<str>,
    /// Tells different hosts apart.
    pub identity: Digest,
}
