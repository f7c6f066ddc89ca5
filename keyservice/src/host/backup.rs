//! `keyvouch backup`: writes the database and the service's keys to one file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use keylist::head::Record;
use keyvouch_cli::output::say;
use keyvouch_core::recovery::SEALING_VERSION;
use keyvouch_core::signing::keyring::{Keyring, RootKey};
use keyvouch_data_dir::{DataDir, Location};

use super::backup_file::{self, BackupHeader, FORMAT};
use super::database::{DatabaseArgs, block_on, existing_keyring, existing_store};

/// Write the database and the keys to one file. The service may be running
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch backup --data-dir /var/lib/keyvouch-server keyvouch.backup")]
pub struct BackupCommand {
    /// A new file, or an earlier backup to replace
    file: PathBuf,
    #[command(flatten)]
    database: DatabaseArgs,
}

impl BackupCommand {
    pub fn run(self, dir: &DataDir) -> Result<()> {
        let keyring = existing_keyring(dir)?;
        let root = RootKey::load(&keyring, &dir.root_key()).ok();
        ensure!(
            root.is_some() || !dir.root_key().exists(),
            "{} is not the current root key; copy that here, or delete it if the root is kept elsewhere",
            dir.root_key().display()
        );
        write(&self.file, dir, &self.database.locate(dir)?, &keyring, root.as_ref())?;
        announce(&self.file, root.is_some());
        Ok(())
    }
}

/// Writes a backup of the database, `keyring` and `root`. Overwrites only this service's backups.
pub fn write(
    file: &Path,
    dir: &DataDir,
    location: &Location,
    keyring: &Keyring,
    root: Option<&RootKey>,
) -> Result<()> {
    let name = file.display();
    let earlier = file.is_file().then(|| backup_file::BackupReader::open(file).ok()).flatten();
    let earlier = earlier.map(|(header, _)| header);
    let earlier = earlier.filter(|header| header.keyring.first_root == keyring.first_root);
    let is_other_file =
        file.metadata().is_ok_and(|found| found.len() > 0 || !found.is_file()) && earlier.is_none();
    ensure!(
        !is_other_file,
        "{name} exists, and is not a backup of this service; name another file"
    );
    block_on(async {
        let store = existing_store(location, keyring).await?;
        let mut snapshot = store.snapshot().await?;
        let is_current =
            snapshot.newest_keys().await?.is_none_or(|newest| newest <= keyring.rank());
        ensure!(
            is_current,
            "another replica has newer keys; copy its keys/keyring.json here first"
        );
        let records = snapshot.last_audit_seq().await?;
        let header = BackupHeader {
            keyvouch_backup: FORMAT,
            made_at: std::time::SystemTime::now().into(),
            database_version: snapshot.version().await?,
            records,
            last_hash: snapshot.audit_hash(records).await?.and_then(|hash| hash.parse().ok()),
            keyring: keyring.clone(),
            root_key: root.map(RootKey::pem).transpose()?,
            admin_token: dir.read_admin_token(),
        };
        if let Some(earlier) = &earlier {
            let is_past =
                match earlier.last_hash.filter(|_| header.database_version >= SEALING_VERSION) {
                    Some(hash) => {
                        snapshot
                            .has_got_past(Record { seq: earlier.records, hash }, earlier.made_at)
                            .await?
                    }
                    None => earlier.records <= header.records,
                };
            ensure!(is_past, "{name} holds more history than the database does; name another file");
            ensure!(
                earlier.root_key.is_none() || root.is_some(),
                "{name} holds a root key, which this backup would lack; name another file"
            );
        }
        backup_file::write(file, &header, &mut snapshot)
            .await
            .with_context(|| format!("cannot write {name}"))?;
        drop(snapshot);
        store.close().await;
        Ok(())
    })
}

pub fn announce(file: &Path, has_root_key: bool) {
    let name = file.display();
    say(format!(
        "Wrote {name} (mode 0600). It holds the service's private keys and admin token: whoever reads it can log in to every node."
    ));
    if !has_root_key {
        say("It lacks the root key, which is offline. A restore needs that too.");
    }
}
