//! The errors and warnings of an import, printed as `file:line: cause`.

use anyhow::{Result, bail};
use keyvouch_api::limits::IMPORT_ERRORS;
use keyvouch_import::{Level, Remarks, Unreadable};
use serde::Serialize;

use crate::output::{count, note};

/// A file's index, and a line number.
pub type FileLine = (usize, usize);

#[derive(Default)]
pub struct FileRemarks {
    files: Vec<String>,
    listed: Vec<(FileLine, Level, String)>,
    /// By level, with those that are not listed.
    counts: [usize; 4],
    /// Whether there is an error that `--skip-invalid` does not cover.
    has_fatal_error: bool,
    has_unread_key: bool,
}

#[derive(Serialize)]
pub struct RemarkReport<'a> {
    file: &'a str,
    line: Option<usize>,
    level: Level,
    text: &'a str,
}

impl FileRemarks {
    /// Returns the file's index.
    pub fn add_file(&mut self, name: String, remarks: Remarks) -> usize {
        let index = self.files.len();
        self.files.push(name);
        self.has_unread_key |= remarks.has_unread;
        for level in [Level::Error, Level::Skipped, Level::Warning, Level::Note] {
            self.counts[level as usize] += remarks.count(level);
        }
        self.listed.extend(remarks.listed.into_iter().map(|r| ((index, r.line), r.level, r.text)));
        index
    }

    pub fn refuse_file(&mut self, name: String, error: Unreadable, may_be_skipped: bool) {
        let index = self.add_file(name, Remarks::default());
        self.add((index, error.line), Level::Error, error.cause);
        self.has_fatal_error |= !may_be_skipped;
    }

    pub fn add(&mut self, at: FileLine, level: Level, text: String) {
        self.counts[level as usize] += 1;
        self.listed.push((at, level, text));
    }

    pub fn count(&self, level: Level) -> usize {
        self.counts[level as usize]
    }

    pub fn place(&self, (file, line): FileLine) -> String {
        format!("{}:{line}", self.files[file])
    }

    /// Whether the files themselves say why there is nothing to import.
    pub fn explain_nothing(&self) -> bool {
        self.count(Level::Skipped) + self.count(Level::Note) > 0
            && self.count(Level::Error) == 0
            && !self.has_unread_key
    }

    pub fn must_fail(&self, skip_invalid: bool) -> bool {
        self.has_fatal_error || self.count(Level::Error) > 0 && !skip_invalid
    }

    /// Prints them in the order of the files. Errors and warnings past the limit are only counted.
    pub fn print(&mut self) {
        self.listed.sort_by_key(|(at, ..)| *at);
        let mut shown = [0; 4];
        self.listed.retain(|(_, level, _)| {
            let is_shown = *level == Level::Skipped || shown[*level as usize] < IMPORT_ERRORS;
            shown[*level as usize] += usize::from(is_shown);
            is_shown
        });
        for RemarkReport { file, line, level, text } in self.reports() {
            let level = match level {
                Level::Error => "",
                Level::Skipped => "warning: skipped: ",
                Level::Warning => "warning: ",
                Level::Note => "note: ",
            };
            let line = line.map(|line| format!(":{line}")).unwrap_or_default();
            note(format!("{file}{line}: {level}{text}"));
        }
        for (level, noun) in [(Level::Error, "more error"), (Level::Warning, "more warning")] {
            let more = self.count(level) - shown[level as usize];
            if more > 0 {
                note(format!("... and {}.", count(more, noun)));
            }
        }
    }

    pub fn reports(&self) -> Vec<RemarkReport<'_>> {
        let listed = self.listed.iter().map(|&((file, line), level, ref text)| RemarkReport {
            file: &self.files[file],
            line: (line > 0).then_some(line),
            level,
            text,
        });
        listed.collect()
    }

    /// The error with which an import ends that had errors.
    pub fn fail<T>(&self) -> Result<T> {
        let hint = if self.has_fatal_error { "leave that file out" } else { "give --skip-invalid" };
        let errors = count(self.count(Level::Error), "error");
        bail!("{errors}, so nothing was imported; fix what is listed above, or {hint}")
    }
}
