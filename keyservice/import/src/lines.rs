//! Reads authorized_keys and `.pub` files, including any RFC 4716 or PEM blocks in them.

use std::borrow::Cow;

use keylist::Line;

use crate::collector::{Collector, KeyMetadata};
use crate::found::Unreadable;
use crate::text::{has_content, is_known_host, normalize_spaces};
use crate::{armour, detect, google};

/// The line number where a key begins, and the key as an unvalidated authorized_keys line.
pub type NumberedLine<'a> = (usize, Result<Cow<'a, str>, String>);

pub fn split(text: &str) -> Result<Vec<NumberedLine<'_>>, Unreadable> {
    detect::refuse_other_formats(text)?;
    let mut lines = (1..).zip(text.lines()).peekable();
    let mut keys = Vec::new();
    while let Some((number, line)) = lines.next() {
        if let Some(label) = armour::marker(line, "BEGIN ") {
            keys.push((number, armour::read(&label, &mut lines).map(Cow::Owned)));
        } else if is_known_host(line) {
            keys.push((number, Err("this is a host's key from known_hosts; remove it".into())));
        } else if google::split(line).is_some() {
            let cause =
                "a line of this file cannot name an account; remove the text before the key";
            keys.push((number, Err(cause.into())));
        } else if has_content(line) {
            keys.push((number, Ok(normalize_spaces(line))));
        }
    }
    Ok(keys)
}

pub(super) fn read(out: &mut Collector<'_>, text: &str) -> Result<(), Unreadable> {
    for (number, line) in split(text)? {
        match line {
            Ok(line) => out.key(number, &line, &KeyMetadata::default()),
            Err(cause) => out.error(number, cause),
        }
    }
    Ok(())
}

/// Drops a key's comment if the comment stops the line from parsing. sshd accepts any bytes in a
/// comment, so such a key works on the node and must still be imported.
pub fn without_bad_comment(line: &str) -> &str {
    let ends = line.match_indices("AAAA").filter(|(at, _)| line[..*at].ends_with([' ', '\t']));
    let cuts = ends.filter_map(|(at, _)| Some(&line[..at + line[at..].find([' ', '\t'])?]));
    [line].into_iter().chain(cuts.take(16)).find(|cut| Line::parse(cut).is_ok()).unwrap_or(line)
}
