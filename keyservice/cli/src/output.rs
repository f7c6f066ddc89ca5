//! Terminal output, with control characters escaped. A write error does not interrupt a command. It
//! fails the command at the end, unless the error is a broken pipe.

use std::fmt::Display;
use std::io;
use std::io::Write;
use std::sync::OnceLock;

use anyhow::{Result, bail};
use comfy_table::{Table, presets};
use keylist::{Labels, printable};
use keyvouch_api::PartialListing;
use keyvouch_api::csv::one_line;
use serde_json::{Value, json};

/// Builds a table row from values that implement `Display`.
macro_rules! cells {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum OutputFormat {
    Table,
    Json,
    Jsonl,
    Csv,
    Markdown,
}

pub trait Tabular {
    const HEADER: &[&str];
    fn row(&self) -> Vec<String>;
}

/// The first error in writing to stdout. Nothing is written after it, so the output has no gaps.
static FAILURE: OnceLock<io::Error> = OnceLock::new();

pub fn write(bytes: &[u8]) {
    let mut stdout = io::stdout();
    if !has_failed()
        && let Err(error) = stdout.write_all(bytes).and_then(|()| stdout.flush())
    {
        let _ = FAILURE.set(error);
    }
}

/// If stdout is a file that is still empty, as after `> FILE`, makes it private to its owner.
pub fn keep_private() {
    use rustix::fs::{FileType, Mode, fchmod, fstat};
    let is_new = |stat: rustix::fs::Stat| {
        FileType::from_raw_mode(stat.st_mode).is_file() && stat.st_size == 0
    };
    if fstat(io::stdout()).is_ok_and(is_new)
        && let Err(error) = fchmod(io::stdout(), Mode::RUSR | Mode::WUSR)
    {
        warn(format!("the output holds a secret, and its file cannot be made private: {error}"));
    }
}

fn write_line(line: impl Display) {
    write(format!("{line}\n").as_bytes());
}

/// Whether a write to stdout has failed, so that a long-running command can stop early.
pub fn has_failed() -> bool {
    FAILURE.get().is_some()
}

/// Fails if the output was truncated, so that a partial export is not mistaken for a complete one.
pub fn finish() -> Result<()> {
    match FAILURE.get().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        Some(error) => bail!("cannot write the output, so it is incomplete: {error}"),
        None => Ok(()),
    }
}

/// Prints one line of a command's result on stdout.
pub fn say(line: impl AsRef<str>) {
    write_line(printable(line.as_ref()));
}

/// Prints a hint, warning or error on stderr.
pub fn note(line: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", printable(line.as_ref()));
}

/// Prints a warning on stderr. If `warning` is an error, its chain of causes is printed too.
pub fn warn(warning: impl Display) {
    note(format!("warning: {warning:#}"));
}

pub fn json(value: &impl serde::Serialize) -> Result<()> {
    write_line(serde_json::to_string_pretty(value)?);
    Ok(())
}

pub fn json_line(value: &impl serde::Serialize) -> Result<()> {
    write_line(serde_json::to_string(value)?);
    Ok(())
}

pub fn csv(objects: &[impl serde::Serialize]) -> Result<()> {
    write(&keyvouch_api::csv::write(objects)?);
    Ok(())
}

pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    write_line(format_table(header, rows));
}

pub fn format_table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if !header.is_empty() {
        table.set_header(header);
    }
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell)));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Prints a heading and a table, or nothing if there are no rows.
pub fn titled_table(
    title: &str,
    header: &[&str],
    rows: impl ExactSizeIterator<Item = Vec<String>>,
) {
    if rows.len() > 0 {
        say(title);
        table(header, rows);
    }
}

/// Prints an object as a table of field names and values.
pub fn fields(object: &Value) {
    let fields = object.as_object().into_iter().flatten();
    table(&[], fields.map(|(name, value)| vec![name.clone(), or_dash(&one_line(value))]));
}

pub fn or_dash(value: &Option<impl Display>) -> String {
    joined(value)
}

pub fn joined(values: impl IntoIterator<Item = impl Display>) -> String {
    let values: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
    if values.is_empty() { "-".into() } else { values.join(", ") }
}

pub fn labels(labels: &Labels) -> String {
    joined(labels.iter().map(|(key, value)| format!("{key}={value}"))).replace(", ", ",")
}

/// The string that an enum value serializes to in JSON.
pub fn enum_name(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or("-").to_owned()
}

pub fn ellipsized(text: &str, max_chars: usize) -> String {
    if text.chars().count() > max_chars {
        format!("{text:.*}...", max_chars - 3)
    } else {
        text.into()
    }
}

/// Formats a number with its noun: `1 node`, `2 nodes`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number if noun == "person" => format!("{number} people"),
        number => format!("{number} {noun}s"),
    }
}

/// Says what an answer leaves out, if anything.
pub fn note_left_out(left_out: Option<&String>) {
    left_out.iter().for_each(|what| note(format!("That leaves out {what}.")));
}

/// Prints a listing as JSON, JSON Lines or CSV. A table is left for the caller to print.
pub fn listing<T: serde::Serialize>(
    format: OutputFormat,
    listing: &PartialListing<T>,
) -> Result<()> {
    match format {
        OutputFormat::Table | OutputFormat::Markdown => {}
        OutputFormat::Json => json(listing)?,
        OutputFormat::Jsonl => listing.items.iter().try_for_each(json_line)?,
        OutputFormat::Csv => csv(&Vec::from_iter(listing.items.iter().map(|item| json!(item))))?,
    }
    Ok(())
}
