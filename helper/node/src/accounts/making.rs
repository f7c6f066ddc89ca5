//! Making and numbering an account with the node's own tools, unless anything that it needs is taken.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use keylist::Account;
use keylist::accounts::{PersonId, Shell, UnixGroup, check_local_name, is_root_group};
use keyvouch_lookup::ledger::{AccountOrigin, LedgerEntry};

use super::crontab;
use super::ledger::Ledger;
use super::system::home;
use crate::program::tool;
use crate::{nss, users};

/// Something that the account needs belongs to someone else.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Clash(pub String);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ids {
    pub uid: u32,
    pub gid: u32,
}

pub struct NewAccount {
    pub person: PersonId,
    pub ids: Ids,
    pub shell: Option<Shell>,
    pub groups: BTreeSet<UnixGroup>,
}

fn name_of(database: &str, id: u32) -> Result<Option<String>> {
    Ok(nss::by_id(database, &[id])?
        .first()
        .and_then(|line| Some(line.split_once(':')?.0.to_owned())))
}

pub fn check_name(login: &Account) -> Result<()> {
    if !nss::accounts(&[login.as_str()])?.is_empty() {
        bail!(Clash(format!(
            "it was not made for this person; if it is theirs, run `keyvouch-helper accounts adopt {login}`, and if not, give them another login name"
        )));
    }
    check_local_name(login.as_str()).map_err(|why| {
        anyhow!("its name {why}; give the person another with `keyvouch person set --login`")
    })
}

impl Ids {
    pub fn check(self, login: &Account) -> Result<()> {
        let Self { uid, gid } = self;
        let is_other = |name: &String| name != login.as_str();
        if let Some(other) = name_of("passwd", uid)?.filter(is_other) {
            bail!(Clash(format!(
                "its UID {uid} is that of {other}; if that is their account, rename it to {login}, and if not, use `keyvouch person set --uid`"
            )));
        }
        // A GID that differs from the UID was chosen by an admin, and may be meant to be shared.
        let is_closed = |name: &String| {
            is_root_group(name) || (gid == uid && is_other(name) && *name != spare_name(gid))
        };
        if let Some(other) = name_of("group", gid)?.filter(is_closed) {
            bail!(Clash(format!(
                "its GID {gid} is that of {other}; give the person another with `keyvouch person set --gid`"
            )));
        }
        Ok(())
    }

    /// Makes the primary group if there is none with its GID.
    fn add_group(self, login: &Account) -> Result<()> {
        if name_of("group", self.gid)?.is_none() {
            let name =
                if is_free_for_group(login)? { login.to_string() } else { spare_name(self.gid) };
            tool("groupadd", &["-g", &self.gid.to_string(), &name])?;
        }
        Ok(())
    }

    /// Gives an account these ids in place of `old`. `usermod` changes the owner of its home.
    pub fn replace(self, old: Self, login: &Account, ledger: &mut Ledger) -> Result<()> {
        self.add_group(login)?;
        ledger.change(login, |entry| entry.next_uid = Some(self.uid))?;
        tool(
            "usermod",
            &["-u", &self.uid.to_string(), "-g", &self.gid.to_string(), login.as_str()],
        )?;
        finish_renumbering(login, old.uid, self.uid, ledger)?;
        // Only the groups' names are left to tidy, which may fail if others use the old group.
        if old.gid != self.gid && name_of("group", old.gid)?.as_deref() == Some(login.as_str()) {
            let _ = tool("groupdel", &[login.as_str()]);
            let _ = tool("groupmod", &["-n", login.as_str(), &spare_name(self.gid)]);
        }
        Ok(())
    }
}

fn spare_name(gid: u32) -> String {
    format!("keyvouch-{gid}")
}

/// A group called `wheel` or `docker` would have root's rights as soon as anything named it.
fn is_free_for_group(name: &Account) -> Result<bool> {
    Ok(!is_root_group(name.as_str()) && nss::groups(&[name.as_str()])?.is_empty())
}

impl NewAccount {
    pub fn check(&self, login: &Account) -> Result<()> {
        check_name(login)?;
        self.ids.check(login)?;
        let home = home(login.as_str());
        if fs::symlink_metadata(&home).is_ok_and(|found| found.uid() != self.ids.uid) {
            bail!(Clash(format!("{} belongs to someone else; move it away", home.display())));
        }
        Ok(())
    }

    pub fn make(&self, login: &Account, ledger: &mut Ledger) -> Result<()> {
        let Self { person, ids: Ids { uid, gid }, shell, groups } = self;
        let (person, groups) = (person.clone(), groups.clone());
        let joined = Vec::from_iter(groups.iter().map(UnixGroup::as_str)).join(",");
        ledger.put(
            login,
            LedgerEntry {
                person,
                origin: AccountOrigin::Making,
                uid: *uid,
                next_uid: None,
                expires_on: None,
                groups,
            },
        )?;
        self.ids.add_group(login)?;

        let shells = shell.iter().map(Shell::as_str).chain(["/bin/bash"]);
        let shell = shells.into_iter().find(|shell| Path::new(shell).exists()).unwrap_or("/bin/sh");
        let home = home(login.as_str());
        let (uid, gid) = (uid.to_string(), gid.to_string());
        let home = [if home.exists() { "-M" } else { "-m" }, "-d", &home.to_string_lossy()];
        // sshd without PAM takes the default password field for a lock. The password must never grow
        // old either, or PAM would demand a new one. `-l` spares lastlog, which a high UID makes huge.
        let no_password = ["-p", "*", "-e", "", "-f", "-1", "-K", "PASS_MAX_DAYS=-1"];
        let rest = [
            "-u",
            &uid,
            "-g",
            &gid,
            "-G",
            &joined,
            "-s",
            shell,
            "-l",
            "-K",
            "UMASK=077",
            login.as_str(),
        ];
        if let Err(error) = tool("useradd", &[&home[..], &no_password, &rest].concat()) {
            return discard(login, self.ids.uid, ledger).and(Err(error));
        }
        ledger.change(login, |entry| entry.origin = AccountOrigin::Made)
    }
}

/// Removes what a `useradd` that was cut off has left. Nobody has been in that account.
pub fn discard(login: &Account, uid: u32, ledger: &mut Ledger) -> Result<()> {
    if name_of("passwd", uid)?.as_deref() == Some(login.as_str()) {
        tool("userdel", &["-f", login.as_str()])?;
    }
    // It makes the home as root's, and only then hands it over. This fails unless that is empty.
    let home = home(login.as_str());
    if fs::symlink_metadata(&home).is_ok_and(|found| found.uid() == 0) {
        let _ = fs::remove_dir(home);
    }
    // A `groupadd` that was cut off leaves a group that /etc/gshadow lacks. This fails if it is in use.
    if name_of("group", uid)?.as_deref() == Some(login.as_str()) {
        let _ = tool("groupdel", &[login.as_str()]);
    }
    ledger.forget(login)
}

/// What follows once /etc/passwd has the new UID, even if `usermod` was cut off there.
pub fn finish_renumbering(login: &Account, old: u32, new: u32, ledger: &mut Ledger) -> Result<()> {
    let home = users::named(login.as_str()).context("the account is gone")?.dir;
    let moved = crontab::renumber(login, old, new);
    let owned = tool(
        "chown",
        &["-hR", &format!("--from={old}"), &new.to_string(), &home.to_string_lossy()],
    );
    ledger.change(login, |entry| (entry.uid, entry.next_uid) = (new, None)).and(owned).and(moved)
}

/// Gives an account, and the group that is named after it, another name. Its home stays where it is.
pub fn rename(old: &Account, new: &Account, gid: u32, ledger: &mut Ledger) -> Result<()> {
    if let Some(entry) = ledger.entries.get(old).cloned() {
        crontab::rename(old, new, entry.uid)?;
        ledger.put(new, entry)?;
    }
    // With a prefix, `usermod` does not refuse an account that has processes. A new name does them no
    // harm, and their owner could not log in to end them.
    tool("usermod", &["--prefix", "/.", "-l", new.as_str(), old.as_str()])?;
    if name_of("group", gid)?.as_deref() == Some(old.as_str()) && is_free_for_group(new)? {
        tool("groupmod", &["-n", new.as_str(), old.as_str()])?;
    }
    ledger.forget(old)
}
