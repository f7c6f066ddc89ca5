//! Reads a table of people, as spreadsheets save it.

use csv::{ReaderBuilder, StringRecord};

use crate::fields::{Meaning, fold, meaning, says_gone};
use crate::report::Report;
use crate::text::{has_key, keys_in};
use crate::tree::{Element, Value};
use crate::unreadable::Unreadable;
use crate::user::User;

/// How far down the header may be, in rows, and in bytes.
const TITLE_ROWS: usize = 50;
const TITLE_BYTES: usize = 64 * 1024;

pub struct Header {
    delimiter: u8,
    /// Where it starts in the file.
    start: usize,
    columns: Vec<String>,
    /// How many of the columns have a known meaning.
    pub known: usize,
}

fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .trim(csv::Trim::All)
        .from_reader(text.as_bytes());
    reader.into_records().flatten().map(|row| {
        let start = row.position().map_or(0, |position| position.byte() as usize);
        // The position is before any empty lines.
        (text.len() - text[start..].trim_start_matches('\n').len(), row)
    })
}

/// Finds the row and the delimiter that give the most known columns, one of which names a person.
pub fn header(text: &str) -> Option<Header> {
    let top = &text[..text.floor_char_boundary(TITLE_BYTES)];
    let candidate = |delimiter, (start, row): (usize, StringRecord)| {
        // In a table, `uid` is a login name. In a config it is a number.
        let column = |name: &str| {
            if ["uid", "userid"].contains(&&*fold(name)) {
                format!("login ({name})")
            } else {
                name.into()
            }
        };
        let columns = Vec::from_iter(row.iter().map(column));
        let meanings = || columns.iter().map(|name| meaning(name));
        let names_people = meanings().any(|it| {
            matches!(it, Meaning::Name | Meaning::Email | Meaning::Login | Meaning::FullName)
        });
        let is_prose = row.iter().any(|cell| {
            has_key(cell)
                || cell.starts_with(['{', '[', '-'])
                || cell.contains([':', '@']) && meaning(cell) != Meaning::Unknown
        });
        let known = meanings()
            .filter(|it| !matches!(it, Meaning::Unknown | Meaning::Limit | Meaning::Hosts))
            .count();
        (names_people && !is_prose).then_some(Header { delimiter, start, columns, known })
    };
    let candidates = [b',', b';', b'\t', b'|'].into_iter().flat_map(|delimiter| {
        rows(top, delimiter).take(TITLE_ROWS).filter_map(move |row| candidate(delimiter, row))
    });
    candidates.min_by_key(|header| (std::cmp::Reverse(header.known), header.start))
}

/// Calls `each` with every row below the header.
pub fn read(
    report: &mut Report<'_>,
    text: &str,
    mut header: Header,
    mut each: impl FnMut(&mut Report<'_>, User),
) -> Result<(), Unreadable> {
    let (title, body) = text.split_at(header.start);
    (1..)
        .zip(title.lines())
        .for_each(|(line, text)| report.skip_keys(line, text, "the key is above the header"));
    let (mut line, mut counted) = (title.lines().count() + 1, 0);
    // A column with the very name goes before one that only may mean it.
    let is_login = |name: &String| meaning(name) == Meaning::Login;
    if header.columns.iter().filter(|name| is_login(name)).count() > 1 {
        header
            .columns
            .iter_mut()
            .filter(|name| name.starts_with("login ("))
            .for_each(|name| *name = "uid".into());
    }
    let mut rows = rows(body, header.delimiter);
    let names = rows.next().map(|(_, row)| row).unwrap_or_default();
    for (start, row) in rows {
        line += body[counted..start].matches('\n').count();
        counted = start;
        if row.iter().all(str::is_empty)
            || row == names
            || row.get(0).is_some_and(|cell| cell.starts_with('#'))
        {
            row.iter().for_each(|cell| report.skip_keys(line, cell, "the key is commented out"));
            continue;
        }
        let mut filled = row.iter().filter(|cell| !cell.is_empty());
        if let (Some(heading), None) = (filled.next(), filled.next())
            && says_gone(heading)
            && !has_key(heading)
            && !heading.contains('@')
        {
            return Err(Unreadable::at(
                line,
                format!(
                    "`{heading:.64}` looks like a heading, with leavers below it; remove it, and mark them in a column `status`"
                ),
            ));
        }
        if row.iter().any(|cell| {
            cell.lines().skip(1).any(|inner| {
                inner.matches(header.delimiter as char).count() + 1 >= names.len().max(2)
            })
        }) {
            return Err(Unreadable::at(
                line,
                "a quote is not closed, so a cell has swallowed the next rows; close it",
            ));
        }
        let cell = |text: &str| Element { line, is_block: true, value: Value::Text(text.into()) };
        let mut cells = Vec::new();
        let mut stray = None;
        for (index, text) in row.iter().enumerate().filter(|(_, text)| !text.is_empty()) {
            match header.columns.get(index).filter(|name| !name.is_empty()) {
                Some(name) => cells.push((name.as_str(), cell(text))),
                None => stray = Some(index + 1),
            }
        }
        let mut user = User::read(report, line, cells.iter().map(|(name, cell)| (*name, cell)));
        let is_unticked = |(index, name): &(usize, &String)| {
            meaning(name) == Meaning::EndsIf(false)
                && row.get(*index).is_none_or(str::is_empty)
                && !report.ignores(name)
        };
        if let Some((_, name)) = header.columns.iter().enumerate().find(is_unticked) {
            user.terms.refuse(format!(
                "`{name:.64}` is empty, which may mean no; write `yes` or `no` there"
            ));
        }
        if let Some(index) = stray {
            user.terms.refuse(format!("cell {index} has no heading; give its column one, or put quotes round a value that has `{}` in it", header.delimiter as char));
        }
        if user.keys.iter().any(|key| keys_in(&key.text).count() > 1) {
            user.terms.refuse(
                "a line of a cell has several keys; give each key a row or a line of its own",
            );
        }
        for cell in std::mem::take(&mut user.groups) {
            let groups = Vec::from_iter(cell.split([',', ';', '|', '\n']).map(String::from));
            if groups.len() == 1 && cell.contains(' ') {
                user.terms.refuse(format!("`{cell:.64}` may be one group or several; put commas between groups, and `-` between the words of one"));
            }
            user.groups.extend(groups);
        }
        each(report, user);
        let fields = cells.into_iter().map(|(name, cell)| (name.to_owned(), cell));
        fields.for_each(|field| {
            report.skip_unread(&Element { line, is_block: false, value: Value::map(vec![field]) })
        });
    }
    Ok(())
}
