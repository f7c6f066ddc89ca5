//! Reads files of SSH keys and of people, detecting the format from the content. This crate does no
//! I/O and never reads the clock.
//!
//! No grant may allow more than its source did, and every public key in a file must end as a grant
//! or in a remark. [`report`] sees to the second, and [`terms`] to most of the first.

pub mod config;
pub mod export;
pub mod lines;
pub mod named_key;
pub mod people;
pub mod text;

mod armour;
mod cloud_init;
mod collector;
mod dates;
mod detect;
mod document;
mod fields;
mod file_remarks;
mod found;
mod google;
mod ignition;
mod key_batch;
mod kubernetes;
mod ldif;
mod mime;
mod people_batch;
mod report;
mod scan;
mod table;
mod terms;
mod together;
mod tree;
mod unreadable;
mod user;
mod user_lists;

use keylist::Name;

use crate::collector::Collector;
use crate::detect::Format;

pub use collector::Settings;
pub use file_remarks::{FileRemarks, RemarkReport};
pub use found::{Entry, Found, Level, Remark, Remarks, Removals};
pub use key_batch::KeyBatch;
pub use people_batch::PeopleBatch;
pub use together::reconcile;
pub use unreadable::Unreadable;

/// Reads a file of any format. Pass all that an import has read to [`reconcile`].
pub fn read(bytes: &[u8], settings: &Settings) -> Result<Found, Unreadable> {
    read_as(bytes, settings, detect::format)
}

/// Reads a file as plain key lines, whatever it looks like. Use this for files that ordinary users
/// write: in other formats, a user could name any account for their keys.
pub fn read_plain(bytes: &[u8], settings: &Settings) -> Result<Found, Unreadable> {
    read_as(bytes, settings, |_| Format::Lines)
}

/// Turns a line that a scan of `node`, with these `gaps`, has found into a grant for `account`.
pub fn read_stray(
    node: &Name,
    gaps: &[String],
    account: &str,
    line: &str,
    settings: &Settings,
) -> Found {
    let mut out = Collector::new(settings);
    scan::grant(&mut out, (node, gaps), account, (0, line));
    out.finish()
}

fn read_as(
    bytes: &[u8],
    settings: &Settings,
    format: fn(&str) -> Format,
) -> Result<Found, Unreadable> {
    let text = text::decode(bytes)?;
    let mut out = Collector::new(settings);
    match format(&text) {
        Format::Lines => lines::read(&mut out, &text)?,
        Format::Google => google::read_plain(&mut out, &text),
        Format::Ldif => ldif::entries(&text, |entry| document::directory_entry(&mut out, &entry))?,
        Format::Json => document::read_all(&mut out, &tree::json(&text)?, &text)?,
        Format::Yaml => document::read_all(&mut out, &tree::yaml(&text)?, &text)?,
        Format::Mime => cloud_init::read_parts(&mut out, mime::parts(&text)?)?,
        Format::Table => {
            let cause = "this is a table of people; read it with `keyvouch person import`";
            return Err(Unreadable::at(0, cause));
        }
    }
    out.report.skip_commented(&text);
    out.report.check_size()?;
    Ok(out.finish())
}
