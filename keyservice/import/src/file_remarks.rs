//! The errors and warnings of an import, told as `file:line: cause`.

use keyvouch_api::limits::IMPORT_ERRORS;
use serde::Serialize;

use crate::found::{Level, Remarks};
use crate::unreadable::Unreadable;

/// A file's index, and a line number.
pub type FileLine = (usize, usize);

#[derive(Default)]
pub struct FileRemarks {
    files: Vec<String>,
    listed: Vec<(FileLine, Level, String)>,
    /// By level, with those that are not listed.
    counts: [usize; 4],
    /// Whether there is an error that `--skip-invalid` does not cover.
    pub has_fatal_error: bool,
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

    /// One line for each, in the order of the files. Errors and warnings past the limit are only counted.
    pub fn lines(&mut self) -> Vec<String> {
        self.listed.sort_by_key(|(at, ..)| *at);
        let mut shown = [0; 4];
        self.listed.retain(|(_, level, _)| {
            let is_shown = *level == Level::Skipped || shown[*level as usize] < IMPORT_ERRORS;
            shown[*level as usize] += usize::from(is_shown);
            is_shown
        });
        let mut lines = Vec::new();
        for RemarkReport { file, line, level, text } in self.reports() {
            let level = match level {
                Level::Error => "",
                Level::Skipped => "warning: skipped: ",
                Level::Warning => "warning: ",
                Level::Note => "note: ",
            };
            let line = line.map(|line| format!(":{line}")).unwrap_or_default();
            lines.push(format!("{file}{line}: {level}{text}"));
        }
        for (level, noun) in [(Level::Error, "more error"), (Level::Warning, "more warning")] {
            let more = self.count(level) - shown[level as usize];
            if more > 0 {
                lines.push(format!("... and {more} {noun}{}.", if more == 1 { "" } else { "s" }));
            }
        }
        lines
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
}
