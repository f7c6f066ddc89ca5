//! The single changes to an account.

use std::fmt;

use anyhow::{Error, Result};
use keylist::Account;
use keylist::accounts::{AccountProblem, AccountProblemKind, Shell, UnixGroup};

use super::ledger::Ledger;
use super::making::{self, Clash, Ids, NewAccount};
use super::system::OUR_EXPIRY;
use crate::program::tool;

pub struct Step {
    pub login: Account,
    pub action: Action,
    /// Whether a receipt or a `keyvouch ssh` waits for it.
    pub is_urgent: bool,
}

pub enum Action {
    Make(NewAccount),
    /// Clears away a half-made account with this UID.
    Discard(u32),
    /// Drops the record of an account that someone has replaced with another of its name.
    Forget,
    /// Takes over the person's account of another name, whose GID is given.
    RenameFrom(Account, u32),
    Renumber {
        old: Ids,
        new: Ids,
    },
    /// Finishes a renumbering that was cut off.
    FinishRenumbering {
        old: u32,
        new: u32,
    },
    /// Adds the line in /etc/shadow that a tool which was cut off has left out.
    RestoreShadow,
    /// With the expiry day that it has now.
    Expire(Option<i64>),
    /// With the expiry day to put back.
    Reopen(Option<i64>),
    SetShell(Shell),
    Join(UnixGroup),
    Leave {
        group: UnixGroup,
        is_member: bool,
    },
}

impl Step {
    /// Fails if the step would take what is someone else's. It changes nothing.
    pub fn check(&self) -> Result<()> {
        match &self.action {
            Action::Make(new) => new.check(&self.login),
            Action::RenameFrom(..) => making::check_name(&self.login),
            Action::Renumber { new, .. } => new.check(&self.login),
            _ => Ok(()),
        }
    }

    pub fn run(&self, ledger: &mut Ledger) -> Result<()> {
        self.check()?;
        let login = &self.login;
        let usermod = |flag, value: &str| tool("usermod", &[flag, value, login.as_str()]);
        match &self.action {
            Action::Make(new) => new.make(login, ledger),
            Action::Discard(uid) => making::discard(login, *uid, ledger),
            Action::Forget => ledger.forget(login),
            Action::RenameFrom(old, gid) => making::rename(old, login, *gid, ledger),
            Action::Renumber { old, new } => new.replace(*old, login, ledger),
            Action::FinishRenumbering { old, new } => {
                making::finish_renumbering(login, *old, *new, ledger)
            }
            Action::RestoreShadow => {
                tool("usermod", &["-p", "*", "-e", &OUR_EXPIRY.to_string(), login.as_str()])
            }
            Action::Expire(day) => {
                // A full disk must not keep the account open.
                if ledger.entries.get(login).is_some_and(|entry| entry.expires_on != *day) {
                    let _ = ledger.change(login, |entry| entry.expires_on = *day);
                }
                usermod("-e", &OUR_EXPIRY.to_string())
            }
            Action::Reopen(day) => {
                usermod("-e", &day.map(|day| day.to_string()).unwrap_or_default())
            }
            Action::SetShell(shell) => usermod("-s", shell.as_str()),
            Action::Join(group) => {
                ledger.change(login, |entry| _ = entry.groups.insert(group.clone()))?;
                tool("gpasswd", &["-a", login.as_str(), group.as_str()])
            }
            Action::Leave { group, is_member } => {
                if *is_member {
                    tool("gpasswd", &["-d", login.as_str(), group.as_str()])?;
                }
                ledger.change(login, |entry| _ = entry.groups.remove(group))
            }
        }
    }

    /// What it means for the account that the step has failed.
    pub fn problem(&self, error: &Error) -> AccountProblem {
        let opens_it = matches!(
            self.action,
            Action::Make(_) | Action::Discard(_) | Action::RenameFrom(..) | Action::Reopen(_)
        );
        let (kind, detail) = match (opens_it, error.is::<Clash>()) {
            (true, true) => (AccountProblemKind::Clash, error.to_string()),
            (true, false) => (AccountProblemKind::Missing, format!("{error:#}")),
            (false, _) => (AccountProblemKind::Other, format!("cannot {self}: {error:#}")),
        };
        AccountProblem { kind, account: Some(self.login.clone()), detail }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let login = &self.login;
        match &self.action {
            Action::Make(new) => write!(f, "make {login} with the UID {}", new.ids.uid),
            Action::Discard(_) => write!(f, "clear away the half-made {login}"),
            Action::Forget => write!(f, "let go of {login}, which someone has replaced"),
            Action::RenameFrom(old, _) => write!(f, "rename {old} to {login}"),
            Action::Renumber { new, .. } => {
                write!(f, "give {login} the UID {} and the GID {}", new.uid, new.gid)
            }
            Action::FinishRenumbering { new, .. } => {
                write!(f, "finish giving {login} the UID {new}")
            }
            Action::RestoreShadow => write!(f, "put {login} back in /etc/shadow"),
            Action::Expire(_) => write!(f, "expire {login}"),
            Action::Reopen(_) => write!(f, "reopen {login}"),
            Action::SetShell(shell) => write!(f, "give {login} the shell {shell}"),
            Action::Join(group) => write!(f, "add {login} to {group}"),
            Action::Leave { group, .. } => write!(f, "take {login} out of {group}"),
        }
    }
}
