//! Reads authorized_keys and `.pub` files, including any RFC 4716 or PEM blocks in them.

use std::borrow::Cow;

use keylist::Line;

use crate::found::{KeyMetadata, Reader};
use crate::{Unreadable, armour, detect, google};

/// The line number where a key begins, and the key as an unvalidated authorized_keys line.
pub type NumberedLine<'a> = (usize, Result<Cow<'a, str>, String>);

pub fn split(text: &str) -> Result<Vec<NumberedLine<'_>>, Unreadable> {
    detect::refuse_other_formats(text)?;
    let mut lines = (1..).zip(text.lines()).peekable();
    let mut keys = Vec::new();
    while let Some((number, line)) = lines.next() {
        if let Some(label) = armour::begin_label(line) {
            keys.push((number, armour::read(&label, &mut lines).map(Cow::Owned)));
        } else if detect::is_known_host(line) {
            keys.push((number, Err("this is a host's key from known_hosts; remove it".into())));
        } else if google::split(line).is_some() {
            let cause = "a line of this file cannot name an account; remove what leads the key";
            keys.push((number, Err(cause.into())));
        } else if has_content(line) {
            keys.push((number, Ok(normalize_spaces(line))));
        }
    }
    Ok(keys)
}

pub(super) fn read(reader: &mut Reader<'_>, text: &str) -> Result<(), Unreadable> {
    for (number, line) in split(text)? {
        match line {
            Ok(line) => reader.key(number, &line, &KeyMetadata::default()),
            Err(cause) => reader.error(number, cause),
        }
    }
    Ok(())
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

/// Drops the comment from a scanned line if the comment stops it from parsing. sshd accepts any bytes
/// in a comment, so a bad comment must not hide a key.
pub fn without_bad_comment(line: &str) -> &str {
    let ends = line.match_indices("AAAA").filter(|(at, _)| line[..*at].ends_with([' ', '\t']));
    let cuts = ends.filter_map(|(at, _)| Some(&line[..at + line[at..].find([' ', '\t'])?]));
    [line].into_iter().chain(cuts.take(16)).find(|cut| Line::parse(cut).is_ok()).unwrap_or(line)
}
