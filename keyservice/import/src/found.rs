//! What reading a file produces: grants to add, and remarks by line.

use keylist::Name;
use keyvouch_api::import::PlacedGrant;
use keyvouch_api::keys::AddKey;
use keyvouch_api::limits::IMPORT_ERRORS;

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
    /// On some hosts, for which the file has no selector. This describes them.
    Hosts(String),
    GoogleProject,
    /// On an instance that leaves it to its project whether to use OS Login.
    GoogleInstance,
}

/// A file's remarks. Only the first errors and warnings are kept.
#[derive(Default)]
pub struct Remarks {
    pub listed: Vec<Remark>,
    counts: [usize; 4],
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

/// Why a file, or a block in it, cannot be read at all.
#[derive(Debug)]
pub struct Unreadable {
    /// The line number, counted from 1. 0 means the whole file.
    pub line: usize,
    pub cause: String,
}

impl Unreadable {
    pub fn at(line: usize, cause: impl ToString) -> Self {
        Self { line, cause: cause.to_string() }
    }
}
