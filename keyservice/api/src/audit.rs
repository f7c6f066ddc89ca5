//! The audit trail.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};

use keylist::{Name, Note, Time};
use serde_json::value::RawValue;

use crate::Cursor;

queries! {
    pub struct AuditFilter {
        pub cluster: Option<Name>,
        /// Only records whose actor starts with this text, such as `token:`, or is this person.
        pub actor: Option<Note>,
        /// Only records whose action starts with this text, such as `key.add` or `revocation`.
        pub action: Option<Note>,
        /// Only records whose detail contains this text, such as a fingerprint or an id.
        pub about: Option<Note>,
        /// Only what this person did, and the records that name them.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub person: Option<keylist::PersonName>,
        pub since: Option<Time>,
        pub until: Option<Time>,
        pub limit: Option<u32>,
        /// The `next` of the previous page, or the `seq` of the record to start after.
        pub after: Option<Cursor>,
    }

    pub struct Verify {
        /// The `checkpoint` of an earlier verification. The trail must still hold its record.
        pub checkpoint: Option<String>,
    }
}

requests! {
    /// The newest audit record to delete. Export it and all earlier records first.
    pub struct Archive {
        pub seq: i64,
        pub hash: keylist::Digest,
    }
}

replies! {
    pub struct AuditRecord {
        pub seq: i64,
        pub at: Time,
        pub actor: String,
        pub address: Option<String>,
        pub action: String,
        pub cluster: Option<String>,
        /// What changed. The fields depend on `action`.
        #[schema(value_type = serde_json::Value)]
        pub detail: Box<RawValue>,
        pub hash: String,
        /// The service's word that it wrote this record and those before it. A replay refuses
        /// records that no seal covers.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub seal: Option<keylist::Digest>,
    }

    pub struct Verification {
        /// How many records precede the first damaged or missing one, including archived ones.
        pub records: i64,
        /// Save this and pass it to a later verification to detect a rewritten or truncated trail.
        /// Null if the trail is broken.
        pub checkpoint: Option<String>,
        pub broken: Option<Break>,
    }

    pub struct Break {
        pub seq: i64,
        pub cause: String,
    }
}

/// Reads an audit export, as written by `keyvouch audit list -o jsonl`.
pub fn read_export(path: &std::path::Path) -> anyhow::Result<Vec<AuditRecord>> {
    use anyhow::Context;
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    let read = |(number, line)| {
        let hint = || {
            format!(
                "{}:{number} is not a whole audit record; export with `keyvouch audit list -o jsonl`, or if a crash cut the last line, delete it",
                path.display()
            )
        };
        serde_json::from_str(line).ok().with_context(hint)
    };
    lines.map(read).collect()
}

/// Makes an export ready to be appended to, and returns its last record. A crash may have cut the
/// last line, which is then deleted. `text` is the content of `file`.
pub fn resume_export(text: impl Read, mut file: &File) -> std::io::Result<Option<AuditRecord>> {
    let (mut text, mut length) = (BufReader::new(text), 0);
    let (mut line, mut last) = (Vec::new(), Vec::new());
    while text.read_until(b'\n', &mut line)? > 0 {
        let is_record = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).starts_with(b"{");
        if !line.ends_with(b"\n") && is_record {
            if parse_line(&line).is_some() {
                file.write_all(b"\n")?;
            } else if b"{\"seq\":".iter().zip(&line).all(|(a, b)| a == b) {
                file.set_len(length)?;
                break;
            }
        }
        length += line.len() as u64;
        if is_record {
            std::mem::swap(&mut line, &mut last);
        }
        line.clear();
    }
    Ok(parse_line(&last))
}

fn parse_line(line: &[u8]) -> Option<AuditRecord> {
    serde_json::from_str(str::from_utf8(line).ok()?.trim_start_matches('\u{feff}')).ok()
}
