//! What reading a file produces: grants to add, and remarks (errors, warnings and notes) by line.

use keyvouch_api::import::PlacedGrant;
use keyvouch_api::keys::AddKey;

#[derive(Default)]
pub struct Found {
    pub entries: Vec<Entry>,
    pub remarks: Vec<Remark>,
    /// Grants to people, groups and bots. Only an export has these.
    pub team_grants: Vec<PlacedGrant>,
}

pub struct Entry {
    pub line: usize,
    pub key: AddKey,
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
    /// The entry gave no access where it came from, like an expired key, so it is left out.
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
    pub(super) fn at(line: usize, cause: impl ToString) -> Self {
        Self { line, cause: cause.to_string() }
    }
}
