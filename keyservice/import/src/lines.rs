//! authorized_keys and `.pub` files, and the armoured keys that may stand among their lines.

use std::borrow::Cow;

use keylist::Line;

use crate::found::{Reader, Terms};
use crate::{Unreadable, armour, detect, google};

/// A key as an authorized_keys line, not yet checked, and the number of the line where it begins.
pub type Numbered<'a> = (usize, Result<Cow<'a, str>, String>);

pub fn split(text: &str) -> Result<Vec<Numbered<'_>>, Unreadable> {
    detect::refuse_strangers(text)?;
    let (mut lines, mut keys) = ((1..).zip(text.lines()).peekable(), Vec::new());
    while let Some((number, line)) = lines.next() {
        if let Some(label) = armour::begins(line) {
            keys.push((number, armour::read(&label, &mut lines).map(Cow::Owned)));
        } else if detect::is_known_host(line) {
            keys.push((number, Err("this is a host's key from known_hosts; remove it".into())));
        } else if google::split(line).is_some() {
            let cause = "a line of this file cannot name an account; remove what leads the key";
            keys.push((number, Err(cause.into())));
        } else if is_significant(line) {
            keys.push((number, Ok(with_plain_blanks(line))));
        }
    }
    Ok(keys)
}

pub(super) fn read(reader: &mut Reader<'_>, text: &str) -> Result<(), Unreadable> {
    for (number, line) in split(text)? {
        match line {
            Ok(line) => reader.key(number, &line, &Terms::default()),
            Err(cause) => reader.error(number, cause),
        }
    }
    Ok(())
}

/// Mail and web pages turn blanks into no-break spaces. Between quotes they are left as they are.
pub(super) fn with_plain_blanks(line: &str) -> Cow<'_, str> {
    let is_odd = |c: char| matches!(c, '\u{a0}' | '\u{202f}' | '\u{3000}');
    let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{200b}');
    let (quoted, rest) = line.split_at(line.rfind('"').unwrap_or(0));
    if rest.contains(is_odd) {
        format!("{quoted}{}", rest.replace(is_odd, " ")).into()
    } else {
        line.into()
    }
}

pub(super) fn is_significant(line: &str) -> bool {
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

/// A line from a node, less its comment if that is what keeps it from being read. sshd takes any
/// bytes there, so they must not hide a key.
pub fn without_bad_comment(line: &str) -> &str {
    let ends = line.match_indices("AAAA").filter(|(at, _)| line[..*at].ends_with([' ', '\t']));
    let cuts = ends.filter_map(|(at, _)| Some(&line[..at + line[at..].find([' ', '\t'])?]));
    [line].into_iter().chain(cuts.take(16)).find(|cut| Line::parse(cut).is_ok()).unwrap_or(line)
}
