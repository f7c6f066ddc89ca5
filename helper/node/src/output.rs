//! What the commands print for people and for programs.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;
use keylist::printable;

const MAX_LISTED: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Output {
    Text,
    Json,
}

pub fn fail(error: &anyhow::Error) -> ExitCode {
    let _ = writeln!(std::io::stderr(), "error: {}", printable(&format!("{error:#}")));
    ExitCode::FAILURE
}

/// Prints one line of text with control characters escaped. Write errors are ignored.
pub fn say(line: impl AsRef<str>) {
    let _ = writeln!(std::io::stdout(), "{}", printable(line.as_ref()));
}

/// Prints JSON. Any write error but a closed pipe is returned, so that truncated output is noticed.
pub fn say_json(value: &impl serde::Serialize) -> Result<()> {
    match writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(value)?) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            anyhow::bail!("cannot write the output, so it is incomplete: {error}")
        }
        _ => Ok(()),
    }
}

pub fn exit_code(success: bool) -> ExitCode {
    if success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Prints the items under a heading, or nothing if there are none.
pub fn say_list(heading: &str, items: &[String]) {
    if !items.is_empty() {
        say(heading);
    }
    items.iter().take(MAX_LISTED).for_each(|item| say(format!("  {item}")));
    if items.len() > MAX_LISTED {
        say(format!("  and {} more", items.len() - MAX_LISTED));
    }
}
