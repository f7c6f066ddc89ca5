//! The grants of all files of an import, as one request. Each key keeps its file and line, so that
//! the service's errors can point there.

use keyvouch_api::ItemProblem;
use keyvouch_api::import::{Import, Imported, PlacedGrant};
use keyvouch_api::keys::AddKey;

use crate::file_remarks::{FileLine, FileRemarks};
use crate::found::{Found, Level};

#[derive(Default)]
pub struct KeyBatch {
    keys: Vec<AddKey>,
    team_grants: Vec<PlacedGrant>,
    key_lines: Vec<FileLine>,
    pub remarks: FileRemarks,
}

impl KeyBatch {
    pub fn add(&mut self, source: String, Found { entries, remarks, team_grants, .. }: Found) {
        let after = |placed: PlacedGrant| PlacedGrant {
            after_keys: self.keys.len() + placed.after_keys,
            ..placed
        };
        self.team_grants.extend(team_grants.into_iter().map(after));
        let index = self.remarks.add_file(source, remarks);
        self.key_lines.extend(entries.iter().map(|entry| (index, entry.line)));
        self.keys.extend(entries.into_iter().map(|entry| entry.key));
    }

    /// Accepts every grant whose selector has a `!=` term that keeps no node out.
    pub fn force(&mut self) {
        self.keys.iter_mut().for_each(|key| key.force = Some(true));
        self.team_grants.iter_mut().for_each(|placed| placed.grant.force = Some(true));
    }

    /// An import that must fail is a dry run, which gets the service's errors too.
    pub fn take_request(&mut self, dry_run: bool, skip_invalid: bool) -> Import {
        Import {
            keys: std::mem::take(&mut self.keys),
            grants: std::mem::take(&mut self.team_grants),
            dry_run: dry_run || self.remarks.must_fail(skip_invalid),
            skip_invalid,
        }
    }

    pub fn add_reply(&mut self, reply: &Imported) {
        self.add_problems(Level::Error, &reply.refused);
        self.add_problems(Level::Warning, &reply.warnings);
    }

    pub fn add_problems(&mut self, level: Level, items: &[ItemProblem]) {
        for ItemProblem { index, field, explanation, detail, .. } in items {
            // `file:line` already points at the key, so omit the field name `public_key`.
            let is_of_key = field.as_deref() == Some("public_key");
            let text = explanation.as_ref().filter(|_| is_of_key).unwrap_or(detail).clone();
            if let Some(&at) = self.key_lines.get(*index) {
                self.remarks.add(at, level, text);
            }
        }
    }
}
