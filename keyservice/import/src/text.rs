//! Decodes a file to text with `\n` line endings, whatever its encoding and line endings were.

use std::borrow::Cow;
use std::collections::BTreeSet;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use keylist::Invalid;

use crate::found::Unreadable;

pub struct Decoded {
    pub text: String,
    pub guessed: GuessedLines,
}

/// The numbers of the lines that were not UTF-8, and were decoded as Windows-1252.
#[derive(Default)]
pub struct GuessedLines(BTreeSet<usize>);

impl GuessedLines {
    /// Fails if `part` is not ASCII and its line's encoding was guessed. Call this for accounts and
    /// options, where a wrong guess would change the grant.
    pub fn ensure_reliable(&self, line: usize, part: &str) -> Result<(), Invalid> {
        if part.is_ascii() || !self.0.contains(&line) {
            return Ok(());
        }
        Err(Invalid("the options or the account are not UTF-8; save the file as UTF-8".into()))
    }
}

pub fn decode(bytes: &[u8]) -> Result<Decoded, Unreadable> {
    if [&b"\x1f\x8b"[..], b"PK\x03\x04", b"\xfd7zXZ"].iter().any(|magic| bytes.starts_with(magic)) {
        return Err(Unreadable::at(0, "this is a compressed file; unpack it first"));
    }
    let wide;
    let mut bytes = match encoding(bytes) {
        (encoding, bom_len) if encoding == UTF_8 => &bytes[bom_len..],
        (encoding, bom_len) => {
            wide = encoding.decode_without_bom_handling_and_without_replacement(&bytes[bom_len..]);
            let cause = "this is binary, or damaged UTF-16; save it as UTF-8 text";
            wide.as_deref().ok_or_else(|| Unreadable::at(0, cause))?.as_bytes()
        }
    };
    // Strip NUL padding and the DOS end-of-file mark.
    while let [before @ .., 0 | 0x1a] = bytes {
        bytes = before;
    }
    if bytes.contains(&0) {
        let cause = "this is binary, or text in more than one encoding; save it as UTF-8 text";
        return Err(Unreadable::at(0, cause));
    }

    let mut text = String::with_capacity(bytes.len() + 1);
    let mut guessed = BTreeSet::new();
    for (number, line) in (1..).zip(lines(bytes)) {
        match str::from_utf8(line) {
            // Drop the fence of a code block that was copied from Markdown.
            Ok(line) if line.starts_with("```") && !line.trim_end().contains(' ') => {}
            // Concatenated files have byte-order marks in the middle.
            Ok(line) => text.push_str(line.trim_start_matches('\u{feff}')),
            Err(_) => {
                guessed.insert(number);
                text.push_str(&WINDOWS_1252.decode_without_bom_handling(line).0);
            }
        }
        text.push('\n');
    }
    Ok(Decoded { text, guessed: GuessedLines(guessed) })
}

/// Returns the encoding and the byte-order mark's length. With no mark, NULs reveal UTF-16.
fn encoding(bytes: &[u8]) -> (&'static Encoding, usize) {
    Encoding::for_bom(bytes).unwrap_or(match bytes {
        [1..=127, 0, 1..=127, 0, ..] => (UTF_16LE, 0),
        [0, 1..=127, 0, 1..=127, ..] => (UTF_16BE, 0),
        _ => (UTF_8, 0),
    })
}

/// Splits at LF, CR or CRLF. Extra CRs before an LF, from repeated conversions, are ignored.
fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|&byte| byte == b'\n').flat_map(|mut line| {
        while let [before @ .., b'\r'] = line {
            line = before;
        }
        line.split(|&byte| byte == b'\r')
    })
}

/// Replaces the no-break spaces that mail and web pages introduce, except inside quoted options.
pub(super) fn normalize_spaces(line: &str) -> Cow<'_, str> {
    let is_special_space = |c: char| matches!(c, '\u{a0}' | '\u{202f}' | '\u{3000}');
    let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{200b}');
    let (quoted, rest) = line.split_at(line.rfind('"').unwrap_or(0));
    if rest.contains(is_special_space) {
        format!("{quoted}{}", rest.replace(is_special_space, " ")).into()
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
