//! Personal accounts: what a list says of them, and what a node reports of them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::key::Fingerprint;
use crate::limits;
use crate::names::{Account, check_word};
use crate::text::{Invalid, one_line, quoted};

/// Groups whose members can become root on a usual system.
const ROOT_GROUPS: [&str; 11] = [
    "admin",
    "disk",
    "docker",
    "google-sudoers",
    "incus-admin",
    "libvirt",
    "lxd",
    "root",
    "shadow",
    "sudo",
    "wheel",
];

checked_string!(
    /// Stands for one person, whatever they are called. No other person ever has the same.
    PersonId, |text| check_word(text, limits::NAME, "_"), "p_3f2a9c0d51e8b746"
);
checked_string!(
    /// A program's full path, and perhaps its arguments, separated by single spaces.
    SudoCommand, check_command, "/usr/bin/systemctl restart nginx"
);
checked_string!(
    /// The name of a group on a node.
    UnixGroup, check_local_name, "adm"
);
checked_string!(
    /// The full path of a login shell.
    Shell, check_path, "/bin/zsh"
);

impl PersonId {
    /// Its place in the list's section of accounts.
    pub fn place(&self) -> Fingerprint {
        Fingerprint(Digest::of(&self.0).0)
    }
}

pub fn is_root_group(name: &str) -> bool {
    ROOT_GROUPS.contains(&name)
}

/// Checks the name of an account or a group that a node's tools are to be given.
pub fn check_local_name(text: &str) -> Result<(), Invalid> {
    one_line(text, limits::LOCAL_NAME)?;
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-@".contains(c);
    if !text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        || !text.chars().all(is_allowed)
    {
        return Err(invalid!(
            "must begin with a letter or `_`, and hold only letters, digits and `._-@`"
        ));
    }
    Ok(())
}

fn check_path(text: &str) -> Result<(), Invalid> {
    one_line(text, limits::NOTE)?;
    let is_name = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-+@".contains(c))
    };
    match text.strip_prefix('/') {
        Some(parts) if parts.split('/').all(is_name) => Ok(()),
        _ => Err(invalid!(
            "{} is not a program's full path, in letters, digits and `._-+@`",
            quoted(text)
        )),
    }
}

fn check_command(text: &str) -> Result<(), Invalid> {
    one_line(text, limits::NOTE)?;
    let (program, arguments) = text.split_once(' ').unwrap_or((text, ""));
    check_path(program)?;
    if program.ends_with("/sudoedit") {
        return Err(invalid!("sudoedit is no program to sudo; name an editor"));
    }
    if text.split(' ').any(str::is_empty) {
        return Err(invalid!("has a blank too many; put one between each two words"));
    }
    // sudo would take these for patterns, or a user would take them for quoting.
    match arguments.chars().find(|c| "*?[]^\\\"'".contains(*c)) {
        Some(c) => Err(invalid!(
            "holds `{c}`, and arguments are matched exactly as they are; for a pattern, grant a script"
        )),
        None => Ok(()),
    }
}

/// What a grant lets a person do in their own account, beyond logging in.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Privileges {
    /// Any command as any user, with no password.
    pub sudo: bool,
    /// These commands as root, with no password.
    pub sudo_commands: Vec<SudoCommand>,
    pub unix_groups: Vec<UnixGroup>,
}

impl Privileges {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn has_sudo(&self) -> bool {
        self.sudo || !self.sudo_commands.is_empty()
    }

    pub fn lead_to_root(&self) -> bool {
        self.has_sudo() || self.unix_groups.iter().any(|group| is_root_group(group.as_str()))
    }

    pub fn include(&self, other: &Self) -> bool {
        let has_command = |command| self.sudo_commands.contains(command);
        (self.sudo || !other.sudo && other.sudo_commands.iter().all(has_command))
            && other.unix_groups.iter().all(|group| self.unix_groups.contains(group))
    }

    /// An upper bound on its size in a list.
    pub fn size(&self) -> usize {
        let commands = self.sudo_commands.iter().map(SudoCommand::as_str);
        let texts = commands.chain(self.unix_groups.iter().map(UnixGroup::as_str));
        if self.is_empty() { 0 } else { texts.map(|text| text.len() + 3).sum::<usize>() + 70 }
    }
}

impl fmt::Display for Privileges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let commands = self.sudo_commands.iter().map(|command| format!("sudo {command}"));
        let groups = self.unix_groups.iter().map(|group| format!("unix group {group}"));
        let all = self.sudo.then(|| "sudo".to_owned()).into_iter().chain(commands).chain(groups);
        f.pad(&Vec::from_iter(all).join(", "))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AccountProblem {
    pub kind: AccountProblemKind,
    /// Null if it is about no one account.
    pub account: Option<Account>,
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum AccountProblemKind {
    /// The name, an id or the home is taken, so the person's own-account grants do not work.
    Clash,
    /// The account could not be made or opened.
    Missing,
    /// Something else is not as the list says, such as a group or a sudo rule.
    #[serde(other)]
    Other,
}

impl AccountProblem {
    /// A problem that is about no one account.
    pub fn general(detail: impl Into<String>) -> Self {
        Self { kind: AccountProblemKind::Other, account: None, detail: detail.into() }
    }
}

impl fmt::Display for AccountProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, account, detail } = self;
        match (account, kind) {
            (None, _) => f.write_str(detail),
            (Some(account), AccountProblemKind::Clash) => {
                write!(f, "the account {account} clashes: {detail}")
            }
            (Some(account), AccountProblemKind::Missing) => {
                write!(f, "the account {account} is missing or closed: {detail}")
            }
            (Some(account), AccountProblemKind::Other) => {
                write!(f, "the account {account}: {detail}")
            }
        }
    }
}
