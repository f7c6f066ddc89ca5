//! Parses files of SSH keys, detecting the format from the content. This crate does no I/O and never
//! reads the clock.

pub mod export;
pub mod lines;
pub mod text;

mod armour;
mod detect;
mod document;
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

/// The command-line options that apply to every imported file.
pub struct Settings {
    /// The cluster as Kubermatic's UserSSHKeys name it.
    pub cluster: Name,
    /// The default for keys whose file names no account. `person` and `reason` are defaults too.
    pub account: Option<Account>,
    pub person: Option<PersonName>,
    pub reason: Option<Note>,
    /// Limits every grant to these nodes, in addition to any selector in the file.
    pub nodes: Option<Selector>,
    /// Do not limit a key to the node on which it was found.
    pub all_nodes: bool,
    pub now: Time,
}

/// Why a file, or a block in it, cannot be read at all.
#[derive(Debug)]
pub struct Unreadable {
    /// The line number, counted from 1. 0 means the whole file.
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

/// Reads a file as plain key lines, whatever it looks like. An account's owner may have written it,
/// so it must not be able to choose the account that its keys are granted.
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
