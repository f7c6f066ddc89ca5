//! Reading the files that keys come in. The format is told from the content. Nothing here does
//! I/O or reads a clock.

pub mod export;
pub mod lines;
pub mod text;

mod armour;
mod detect;
mod document;
mod forges;
mod found;
mod google;
mod kubernetes;
mod ldif;
mod provisioning;
mod scan;
mod tree;

use keylist::{Account, Name, Note, PersonName, Selector, Time};

use crate::detect::Format;
use crate::found::Reader;

pub use found::{Entry, Found, Level, Remark};

/// What the operator says beside the files.
pub struct Settings {
    /// The cluster as Kubermatic's UserSSHKeys name it.
    pub cluster: Name,
    /// For keys whose file names none, as are `person` and `reason`.
    pub account: Option<Account>,
    pub person: Option<PersonName>,
    pub reason: Option<Note>,
    /// Narrows every grant.
    pub nodes: Option<Selector>,
    /// Do not keep the keys that were found on one node to that node.
    pub all_nodes: bool,
    pub now: Time,
}

/// Why a file, or a block in it, cannot be read at all.
#[derive(Debug)]
pub struct Unreadable {
    /// Counted from 1; 0 stands for the whole file.
    pub line: usize,
    pub cause: String,
}

impl Unreadable {
    fn at(line: usize, cause: impl ToString) -> Self {
        Self { line, cause: cause.to_string() }
    }
}

/// Reads a file of any format.
pub fn read(bytes: &[u8], settings: &Settings) -> Result<Found, Unreadable> {
    read_as(bytes, settings, detect::format)
}

/// Reads a file that an account's owner may have written, and that so has no say in which account
/// its keys get into, whatever it looks like.
pub fn read_plain(bytes: &[u8], settings: &Settings) -> Result<Found, Unreadable> {
    read_as(bytes, settings, |_| Format::Lines)
}

/// Reads one line that was found on a node.
pub fn read_stray(node: &Name, account: &str, line: &str, settings: &Settings) -> Found {
    let mut reader = Reader::new(settings, Default::default());
    scan::grant(&mut reader, 0, node, account, line);
    reader.finish()
}

fn read_as(
    bytes: &[u8],
    settings: &Settings,
    format: fn(&str) -> Format,
) -> Result<Found, Unreadable> {
    let text::Decoded { text, guessed } = text::decode(bytes)?;
    let mut reader = Reader::new(settings, guessed);
    match format(&text) {
        Format::Lines => lines::read(&mut reader, &text)?,
        Format::Google => google::read_lines(&mut reader, (1..).zip(text.lines()), None),
        Format::Ldif => ldif::read(&mut reader, &text)?,
        Format::Json => document::read_all(&mut reader, &tree::json(&text)?, &text)?,
        Format::Yaml => document::read_all(&mut reader, &tree::yaml(&text)?, &text)?,
    }
    Ok(reader.finish())
}
