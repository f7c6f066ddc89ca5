//! A file's remarks, and the account of which public keys they and its grants cover.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::hash::BuildHasher;

use base64ct::{Base64, Encoding};
use keylist::Time;
use keyvouch_api::limits::IMPORT;

use crate::fields::says_gone;
use crate::found::{Level, Remarks, Removals};
use crate::text::keys_in;
use crate::tree::{Element, Value};
use crate::unreadable::Unreadable;

pub struct Report<'a> {
    pub now: Time,
    /// The fields that the user has called harmless.
    ignored: &'a [String],
    remarks: Remarks,
    /// The line and the hash of each key that has a grant or a remark.
    covered: HashSet<(usize, u64)>,
    /// The fields of unknown meaning beside imported keys, each with its first line.
    unknown: BTreeMap<String, usize>,
}

impl<'a> Report<'a> {
    pub fn new(now: Time, ignored: &'a [String]) -> Self {
        Self {
            now,
            ignored,
            remarks: Remarks::default(),
            covered: HashSet::new(),
            unknown: BTreeMap::new(),
        }
    }

    pub fn ignores(&self, field: &str) -> bool {
        self.ignored.iter().any(|ignored| ignored.eq_ignore_ascii_case(field))
    }

    pub fn error(&mut self, line: usize, cause: impl ToString) {
        self.remarks.add(line, Level::Error, cause);
    }

    pub fn skip(&mut self, line: usize, cause: impl ToString) {
        self.remarks.add(line, Level::Skipped, cause);
    }

    pub fn warn(&mut self, line: usize, text: impl ToString) {
        self.remarks.add(line, Level::Warning, text);
    }

    pub fn note(&mut self, line: usize, text: impl ToString) {
        self.remarks.add(line, Level::Note, text);
    }

    pub fn removals(&mut self) -> &mut Removals {
        &mut self.remarks.removals
    }

    pub fn is_empty(&self) -> bool {
        self.remarks.listed.is_empty()
    }

    pub fn note_unknown(&mut self, fields: &[(String, usize)]) {
        for (name, line) in fields {
            if !self.unknown.contains_key(name) {
                self.unknown.insert(name.clone(), *line);
            }
        }
    }

    /// Takes the keys in `text` as dealt with. Returns how many of them were not before.
    pub fn cover(&mut self, line: usize, text: &str) -> usize {
        let hasher = self.covered.hasher().clone();
        let keys = keys_in(text).take((IMPORT + 1).saturating_sub(self.covered.len()));
        keys.filter(|key| self.covered.insert((line, hasher.hash_one(key)))).count()
    }

    /// Skips each key in `text` that has no grant or remark yet.
    pub fn skip_keys(&mut self, line: usize, text: &str, cause: impl Display) {
        (0..self.cover(line, text)).for_each(|_| self.skip(line, &cause));
    }

    /// Skips each key below `element` that has no grant or remark yet.
    pub fn skip_all(&mut self, element: &Element, cause: impl Display) {
        self.sweep(element, &mut Vec::new(), &|_| cause.to_string());
    }

    /// Skips each key below `element` that no reader has looked at.
    pub fn skip_unread(&mut self, element: &Element) {
        let before = self.remarks.count(Level::Skipped);
        self.sweep(element, &mut Vec::new(), &|path| match path {
            [] => "the key stands where none is read; if it should work, import it by itself".into(),
            path if path.iter().any(|name| says_gone(name)) => format!("`{:.100}` lists the key", path.join(".")),
            path => format!("the key is in `{:.100}`, which is not read; if it should work, import it by itself", path.join(".")),
        });
        self.remarks.has_unread |= self.remarks.count(Level::Skipped) > before;
    }

    fn sweep<'e>(
        &mut self,
        element: &'e Element,
        path: &mut Vec<&'e str>,
        cause: &dyn Fn(&[&str]) -> String,
    ) {
        let mut skip = |line, text: &str| {
            let count = self.cover(line, text);
            (0..count).for_each(|_| self.skip(line, cause(path)));
            if count > 0 && path.iter().any(|name| says_gone(name)) {
                self.removals().add_keys(text, None, &cause(path).into());
            }
        };
        match &element.value {
            Value::Text(text) => {
                element.lines().into_iter().flatten().for_each(|(line, text)| skip(line, text));
                // Configs embed whole files in base64.
                let encoded = text.rsplit_once("base64,").map_or(&**text, |(_, data)| data);
                if let Ok(file) = Base64::decode_vec(&encoded.replace('\n', "")) {
                    skip(element.line, &String::from_utf8_lossy(&file));
                }
            }
            Value::List(items) => items.iter().for_each(|item| self.sweep(item, path, cause)),
            Value::Map(fields) => {
                fields.iter().for_each(|field| skip(field.element.line, &field.name));
                for field in fields {
                    if field.is_replaced {
                        self.skip_all(
                            &field.element,
                            format!("a later `{:.64}` replaces this one", field.name),
                        );
                    } else {
                        path.push(&field.name);
                        self.sweep(&field.element, path, cause);
                        path.pop();
                    }
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    /// Skips the keys in comments. Call it last.
    pub fn skip_commented(&mut self, text: &str) {
        for (number, line) in (1..).zip(text.lines()) {
            let comment =
                line.trim_start().strip_prefix('#').or_else(|| Some(line.split_once(" #")?.1));
            self.skip_keys(number, comment.unwrap_or_default(), "the key is commented out");
        }
    }

    pub fn is_full(&self) -> bool {
        self.covered.len() > IMPORT
    }

    pub fn check_size(&self) -> Result<(), Unreadable> {
        let cause = format!("the file holds over {IMPORT} keys; split it");
        if self.is_full() { Err(Unreadable::at(0, cause)) } else { Ok(()) }
    }

    pub fn finish(mut self) -> Remarks {
        const NAMED: usize = 40;
        if let Some(&line) = self.unknown.values().min() {
            let names = self.unknown.keys().take(NAMED).map(|name| format!("`{name:.64}`"));
            let more = (self.unknown.len() > NAMED).then(|| "and more".into());
            let names = Vec::from_iter(names.chain(more)).join(", ");
            self.warn(line, format!("these fields are unknown, and not carried over: {names}; check that none limits access"));
        }
        self.remarks
    }
}
