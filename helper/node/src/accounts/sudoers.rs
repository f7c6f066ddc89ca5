//! The one sudoers file. A rule names a UID, so no name in it can mean anything else.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use keylist::Time;
use keylist::accounts::{Privileges, SudoCommand};
use keylist::list::Grant;

use crate::program::tool;
use crate::state::replace_checked;

pub const FILE: &str = "/etc/sudoers.d/keyvouch";
const HEADER: &str = "# Written by `keyvouch-helper accounts`, which undoes any change to it.\n";

pub struct Rule {
    line: String,
    expires: bool,
}

impl Rule {
    /// `None` if the grant gives no sudo. `until` is by this machine's clock.
    pub fn new(
        uid: u32,
        grant: &Grant,
        privileges: &Privileges,
        until: Option<Time>,
    ) -> Option<Self> {
        let (users, commands) = match privileges {
            Privileges { sudo: true, .. } => ("ALL:ALL", "ALL".into()),
            Privileges { sudo_commands, .. } if sudo_commands.is_empty() => return None,
            Privileges { sudo_commands, .. } => {
                ("root", Vec::from_iter(sudo_commands.iter().map(escaped)).join(", "))
            }
        };
        let end = until
            .map(|at| format!("NOTAFTER={:.14}Z ", at.to_string().replace(['-', 'T', ':'], "")));
        let end = end.unwrap_or_default();
        let line = format!(
            "#{uid} ALL = ({users}) {end}NOPASSWD: {commands} # {}, by grant {}\n",
            grant.account, grant.id
        );
        Some(Self { line, expires: until.is_some() })
    }
}

/// A command has no quote, backslash or wildcard, so these are all that sudo reads otherwise.
fn escaped(command: &SudoCommand) -> String {
    let escape = |c: char| ",:=#".contains(c).then_some('\\').into_iter().chain([c]);
    command.as_str().chars().flat_map(escape).collect()
}

fn text<'a>(rules: impl Iterator<Item = &'a Rule>) -> String {
    let mut lines = rules.map(|rule| rule.line.as_str()).peekable();
    String::from_iter(lines.peek().map(|_| HEADER).into_iter().chain(lines))
}

fn present() -> Result<Vec<u8>> {
    match fs::read(FILE) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        read => read.with_context(|| format!("cannot read {FILE}")),
    }
}

pub fn is_current(rules: &[Rule]) -> Result<bool> {
    Ok(present()? == text(rules.iter()).as_bytes())
}

/// Makes these the only rules. It fails only if some other rule may remain, and otherwise returns
/// why some of these are not in force.
pub fn install(rules: &[Rule]) -> Result<Option<String>> {
    let Err(error) = write(&text(rules.iter())) else {
        return Ok(check_included()
            .err()
            .filter(|_| !rules.is_empty())
            .map(|error| error.to_string()));
    };
    // Not every sudo knows NOTAFTER, and one such rule must not keep out the others.
    let lasting = text(rules.iter().filter(|rule| !rule.expires));
    if !rules.iter().any(|rule| rule.expires) || !is_refusal(&error) || write(&lasting).is_err() {
        strike_out_all_but(rules).with_context(|| format!("{error:#}"))?;
        return Ok(Some(format!("new sudo rules are not in force: {error:#}")));
    }
    Ok(Some(format!("sudo rules that expire are not in force: {error:#}")))
}

/// `visudo` does not take the new file.
#[derive(Debug, thiserror::Error)]
#[error("cannot check the rules")]
struct Refused;

fn is_refusal(error: &anyhow::Error) -> bool {
    error.is::<Refused>()
}

fn write(text: &str) -> Result<()> {
    if present()? == text.as_bytes() {
        return Ok(());
    }
    if text.is_empty() {
        fs::remove_file(FILE).with_context(|| format!("cannot remove {FILE}"))?;
        return Ok(File::open("/etc/sudoers.d")?.sync_all()?);
    }
    ensure!(Path::new("/etc/sudoers.d").is_dir(), "there is no /etc/sudoers.d; install sudo");
    // The temporary file has a dot in its name, so sudo ignores it.
    replace_checked(FILE.as_ref(), text.as_bytes(), 0o440, |new| {
        tool("visudo", &["-c", "-f", &new.to_string_lossy()]).context(Refused)
    })
}

/// Turns every other rule into a comment. That overwrites one byte of each, so it needs no room on
/// the disk and no `visudo`.
fn strike_out_all_but(rules: &[Rule]) -> Result<()> {
    let kept = HashSet::<_>::from_iter(rules.iter().map(|rule| rule.line.as_bytes()));
    let mut offset = 0;
    let mut struck = None;
    for line in present()?.split_inclusive(|byte| *byte == b'\n') {
        if matches!(line, [b'#', b'0'..=b'9', ..]) && !kept.contains(line) {
            let file = struck.insert(File::options().write(true).open(FILE)?);
            file.write_all_at(b" ", offset + 1)?;
        }
        offset += line.len() as u64;
    }
    Ok(struck.map_or(Ok(()), |file| file.sync_all())?)
}

fn check_included() -> Result<()> {
    let main =
        fs::read("/etc/sudoers").or_else(|_| fs::read("/usr/etc/sudoers")).unwrap_or_default();
    let includes = |line: &str| {
        let words = Vec::from_iter(line.split_whitespace());
        matches!(
            words[..],
            ["@includedir" | "#includedir", "/etc/sudoers.d" | "/etc/sudoers.d/" | "sudoers.d"]
        )
    };
    ensure!(
        String::from_utf8_lossy(&main).lines().any(includes),
        "no sudo rule is in force, since /etc/sudoers lacks the line `@includedir /etc/sudoers.d`"
    );
    Ok(())
}
