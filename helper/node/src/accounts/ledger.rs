//! Writes the records of which accounts are keyvouch's. A change is recorded before it is made.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::time::SystemTime;

use anyhow::{Context, Result};
use keylist::Account;
use keyvouch_lookup::ledger::{FOLDER, LedgerEntry, path};

use crate::state::replace;

/// Not the ledger's folder, which any user could open and lock.
const LOCK: &str = "/run/keyvouch-accounts.lock";

#[derive(Default)]
pub struct Ledger {
    pub entries: BTreeMap<Account, LedgerEntry>,
    /// The folder's time of change when `entries` last matched it.
    read_at: Option<SystemTime>,
}

fn modified() -> Option<SystemTime> {
    fs::metadata(FOLDER).ok()?.modified().ok()
}

impl Ledger {
    /// Waits until nothing else changes accounts, and catches up with what did. Keep the file open
    /// for as long as the lock is needed.
    pub fn lock(&mut self) -> Result<File> {
        let lock = File::options().append(true).create(true).mode(0o600).open(LOCK);
        let lock = lock.and_then(|file| file.lock().map(|()| file));
        let lock = lock.context("cannot take the lock on accounts; run as root")?;
        if self.read_at != modified() {
            self.entries = read().with_context(|| format!("cannot read {FOLDER}"))?;
            self.read_at = modified();
        }
        Ok(lock)
    }

    pub fn put(&mut self, login: &Account, entry: LedgerEntry) -> Result<()> {
        if modified().is_none() {
            fs::create_dir_all(FOLDER).with_context(|| format!("cannot make {FOLDER}"))?;
            fs::set_permissions(FOLDER, fs::Permissions::from_mode(0o755))?;
        }
        replace(&path(login), &serde_json::to_vec(&entry)?, 0o644)?;
        self.entries.insert(login.clone(), entry);
        self.read_at = modified();
        Ok(())
    }

    pub fn change(&mut self, login: &Account, change: impl FnOnce(&mut LedgerEntry)) -> Result<()> {
        let mut entry = self.entries.get(login).context("the account is not keyvouch's")?.clone();
        change(&mut entry);
        self.put(login, entry)
    }

    pub fn forget(&mut self, login: &Account) -> Result<()> {
        fs::remove_file(path(login))
            .with_context(|| format!("cannot remove {}", path(login).display()))?;
        File::open(FOLDER)?.sync_all()?;
        self.entries.remove(login);
        self.read_at = modified();
        Ok(())
    }
}

/// A damaged record counts as none, as it does for a lookup, so its account shows as a clash.
fn read() -> Result<BTreeMap<Account, LedgerEntry>> {
    let mut entries = BTreeMap::new();
    let files = match fs::read_dir(FOLDER) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(entries),
        files => files?,
    };
    for file in files {
        let name = file?.file_name();
        if let Some(login) = name.to_str().and_then(|name| name.strip_suffix(".json")?.parse().ok())
        {
            let entry = serde_json::from_slice(&fs::read(path(&login))?).ok();
            entries.extend(entry.map(|entry| (login, entry)));
        }
    }
    Ok(entries)
}
