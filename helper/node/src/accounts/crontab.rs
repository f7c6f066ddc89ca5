//! An account's crontab, which shadow's tools leave behind when they rename, renumber or delete it.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use keylist::Account;

/// Debian's, SUSE's and Red Hat's.
const FOLDERS: [&str; 3] = ["/var/spool/cron/crontabs", "/var/spool/cron/tabs", "/var/spool/cron"];

fn find(login: &Account, uid: u32) -> Option<PathBuf> {
    let is_theirs = |path: &PathBuf| {
        fs::symlink_metadata(path).is_ok_and(|found| found.is_file() && found.uid() == uid)
    };
    FOLDERS.iter().map(|folder| Path::new(folder).join(login.as_str())).find(is_theirs)
}

pub fn rename(old: &Account, new: &Account, uid: u32) -> Result<()> {
    let Some(path) = find(old, uid) else { return Ok(()) };
    fs::rename(&path, path.with_file_name(new.as_str())).context("cannot rename its crontab")
}

pub fn renumber(login: &Account, old: u32, new: u32) -> Result<()> {
    let Some(path) = find(login, old) else { return Ok(()) };
    lchown(&path, Some(new), None).context("cannot give its crontab the new UID")?;
    // cron reads a crontab again only when the time of the file, and of its folder, has changed.
    path.ancestors()
        .take(2)
        .try_for_each(|path| Ok(File::open(path)?.set_modified(SystemTime::now())?))
}

pub fn remove(login: &Account, uid: u32) -> Result<()> {
    find(login, uid).map_or(Ok(()), fs::remove_file).context("cannot remove its crontab")
}
