//! Turns a file into text with `\n` line endings, and recognises keys in text.

use std::borrow::Cow;

use base64ct::{Base64, Encoding};
use keylist::Invalid;
use keyvouch_api::limits::IMPORT_LINES;

use crate::unreadable::Unreadable;

/// The file is UTF-8, unless a byte-order mark says that it is UTF-16. Other bytes become U+FFFD.
pub fn decode(bytes: &[u8]) -> Result<String, Unreadable> {
    let refuse = |cause: &str| Err(Unreadable::at(0, cause));
    if [&b"\x1f\x8b"[..], b"PK\x03\x04", b"\xfd7zXZ"].iter().any(|magic| bytes.starts_with(magic)) {
        return refuse("this is a compressed file or a workbook; unpack it, or save it as CSV");
    }
    if bytes.starts_with(b"$ANSIBLE_VAULT") {
        return refuse("this is encrypted; pipe it in from `ansible-vault view`");
    }
    let (decoded, ..) = encoding_rs::UTF_8.decode(bytes);
    // NUL padding and the DOS end-of-file mark.
    let decoded = decoded.trim_end_matches(['\0', '\x1a']);
    if decoded.contains('\0') {
        return refuse("this is binary, or UTF-16 with no byte-order mark; save it as UTF-8 text");
    }
    let mut text = String::with_capacity(decoded.len() + 1);
    // Repeated conversions leave several CRs before an LF.
    let lines = decoded.split('\n').flat_map(|line| line.trim_end_matches('\r').split('\r'));
    for (index, line) in lines.enumerate() {
        if index > IMPORT_LINES {
            return refuse(&format!("the file has over {IMPORT_LINES} lines; split it"));
        }
        // Drop the fence of a code block that was copied from Markdown.
        if !line.starts_with("```") || line.trim_end().contains(' ') {
            // Concatenated files have byte-order marks in the middle.
            text.push_str(line.trim_start_matches('\u{feff}'));
        }
        text.push('\n');
    }
    Ok(text)
}

/// What stands in for a Jinja expression, which YAML would take for a map.
pub(crate) const TEMPLATE: &str = "(a template)";

pub(crate) fn is_template(text: &str) -> bool {
    ["{{", "{%", "%{", "${", TEMPLATE].iter().any(|mark| text.contains(mark))
}

/// Fails if some of `text` did not decode. `what` names it, as in "the account".
pub fn ensure_decoded(what: &str, text: &str) -> Result<(), Invalid> {
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err(Invalid(format!("{what} is not UTF-8; save the file as UTF-8")));
    }
    Ok(())
}

/// The base64 of whatever starts like a public key, wherever it stands in `text`.
pub(crate) fn keys_in(text: &str) -> impl Iterator<Item = &str> {
    let is_key = |base64: &&str| {
        let mut start = [0; 9];
        base64.get(..12).is_some_and(|text| Base64::decode(text, &mut start).is_ok())
            && ["ssh-", "ecdsa", "sk-"].iter().any(|kind| start[4..].starts_with(kind.as_bytes()))
    };
    let words = text.contains("AAAA").then(|| text.split(|c| !is_base64(c))).into_iter().flatten();
    words.filter_map(|word| word.get(word.find("AAAA")?..)).filter(is_key)
}

pub(crate) fn has_key(text: &str) -> bool {
    keys_in(text).next().is_some()
}

pub(crate) fn is_base64(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '+' | '/' | '=')
}

/// The spaces that mail and web pages put in.
pub(crate) const NO_BREAK_SPACES: [char; 3] = ['\u{a0}', '\u{202f}', '\u{3000}'];

/// Replaces no-break spaces, except inside quoted options.
pub(super) fn normalize_spaces(line: &str) -> Cow<'_, str> {
    let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{200b}');
    let (quoted, rest) = line.split_at(line.rfind('"').unwrap_or(0));
    if rest.contains(NO_BREAK_SPACES) {
        format!("{quoted}{}", rest.replace(NO_BREAK_SPACES, " ")).into()
    } else {
        line.into()
    }
}

pub(super) fn has_content(line: &str) -> bool {
    !line.trim_start().is_empty() && !line.trim_start().starts_with('#')
}

pub(super) fn begins_with_a_key(line: &str) -> bool {
    let mut words = line.split(char::is_whitespace);
    let is_type = |word: &str| {
        ["ssh-", "ecdsa-", "sk-", "rsa-"].iter().any(|start| word.starts_with(start))
            && !word.contains(':')
    };
    words.next().is_some_and(is_type)
        && words.find(|word| !word.is_empty()).is_some_and(|word| word.starts_with("AAAA"))
}

/// Whether this is a known_hosts line, which has host names or a marker in place of options.
pub(super) fn is_known_host(line: &str) -> bool {
    let Some((first, rest)) = line.trim().split_once([' ', '\t']) else { return false };
    let names_hosts = first.contains(['.', ':', '|', '*']) && !first.contains('"');
    matches!(first, "@cert-authority" | "@revoked")
        || (names_hosts && !first.ends_with(':') && begins_with_a_key(rest.trim_start()))
}
