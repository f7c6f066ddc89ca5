//! Reads authorized_keys and `.pub` files, including any RFC 4716 or PEM blocks in them.

use std::borrow::Cow;

use keylist::Line;

use crate::collector::{Collector, Source};
use crate::text::{has_content, has_key, is_base64, is_known_host, normalize_spaces};
use crate::unreadable::Unreadable;
use crate::user::Key;
use crate::{armour, detect, google};

/// The line number where a key begins, and the key as an unvalidated authorized_keys line.
pub type NumberedLine<'a> = (usize, Result<Cow<'a, str>, Cow<'static, str>>);

pub fn split(text: &str) -> Result<impl Iterator<Item = NumberedLine<'_>>, Unreadable> {
    detect::refuse_other_formats(text)?;
    let mut lines = (1..).zip(text.lines()).peekable();
    Ok(std::iter::from_fn(move || {
        let (number, line) = lines.find(|(_, line)| has_content(line))?;
        let key = if let Some(label) = armour::marker(line, "BEGIN ") {
            armour::read(&label, &mut lines).map(Cow::Owned).map_err(Cow::Owned)
        } else if is_known_host(line) {
            Err("this is a host's key from known_hosts; remove it".into())
        } else if let Some((name, _)) = google::split(line) {
            Err(format!("a line of this file cannot name an account; remove `{name:.64}:`").into())
        } else if lines.peek().is_some_and(|(_, next)| is_wrapped(line, next)) {
            while lines.next_if(|(_, next)| may_continue_key(next)).is_some() {}
            Err("the key is wrapped over several lines, as mail does; join them into one".into())
        } else {
            Ok(normalize_spaces(line))
        };
        Some((number, key))
    }))
}

fn may_continue_key(line: &str) -> bool {
    let mut words = line.split_whitespace();
    words.next().is_some_and(|word| word.chars().all(is_base64)) && !words.any(has_key)
}

/// Whether the line ends at a key's type or inside the key, and the next goes on with it.
fn is_wrapped(line: &str, next: &str) -> bool {
    let last = line.split_whitespace().next_back().unwrap_or_default();
    may_continue_key(next)
        && (has_key(last) || next.split_whitespace().next().is_some_and(has_key))
        && Line::parse(&normalize_spaces(line)).and_then(|line| line.key()).is_err()
}

pub(super) fn read(out: &mut Collector<'_>, text: &str) -> Result<(), Unreadable> {
    for (line, key) in split(text)? {
        match key {
            Ok(text) => {
                out.key(Key { line, text: text.into(), ..Key::default() }, &Source::default())
            }
            Err(cause) => out.report.error(line, cause),
        }
        out.report.check_size()?;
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
