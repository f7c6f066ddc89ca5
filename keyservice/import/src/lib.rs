//! Parses files of SSH keys, detecting the format from the content. This crate does no I/O and
//! never reads the clock.

pub mod export;
pub mod lines;
pub mod text;

mod armour;
mod collector;
mod detect;
mod document;
mod found;
mod google;
mod kubernetes;
mod ldif;
mod provisioning;
mod scan;
mod tree;

use keylist::Name;

use crate::collector::Collector;
use crate::detect::Format;

pub use collector::Settings;
pub use found::{Entry, Found, Level, Remark, Unreadable};

/// Reads a file of any format.
pub fn read(bytes: &[u8], settings: &Settings) -> Result<Found, Unreadable> {
    read_as(bytes, settings, detect::format)
}

/// Reads a file as plain key lines, whatever it looks like. Use this for files that ordinary users
/// write: in other formats, a user could name any account for their keys.
pub fn read_plain(bytes: &[u8], settings: &Settings) -> Result<Found, Unreadable> {
    read_as(bytes, settings, |_| Format::Lines)
}

/// Turns a stray key's authorized_keys line, found by a scan of `node`, into a grant for `account`.
pub fn read_stray(node: &Name, account: &str, line: &str, settings: &Settings) -> Found {
    let mut out = Collector::new(settings, Default::default());
    scan::grant(&mut out, 0, node, account, line);
    out.finish()
}

fn read_as(
    bytes: &[u8],
    settings: &Settings,
    format: fn(&str) -> Format,
) -> Result<Found, Unreadable> {
    let text::Decoded { text, guessed } = text::decode(bytes)?;
    let mut out = Collector::new(settings, guessed);
    match format(&text) {
        Format::Lines => lines::read(&mut out, &text)?,
        Format::Google => google::read_lines(&mut out, (1..).zip(text.lines()), None),
        Format::Ldif => ldif::read(&mut out, &text)?,
        Format::Json => document::read_all(&mut out, &tree::json(&text)?, &text)?,
        Format::Yaml => document::read_all(&mut out, &tree::yaml(&text)?, &text)?,
    }
    Ok(out.finish())
}
