//! `keyvouch rotate`. It changes the files in the data directory, and the service reloads them.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use keyvouch_cli::output::say;
use keyvouch_core::signing::keyring::{RootChange, RootKey};
use keyvouch_core::signing::tls::Authority;
use keyvouch_data_dir::{DataDir, Location};
use url::Url;

use super::backup;
use super::database::{block_on, existing_keyring, existing_store, serial_by_time};
use super::serve::{https_url, without_slash};

/// Replace one of the service's keys, or change its URLs. Nodes follow at their next sync
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch rotate signing-key
  keyvouch rotate root --backup keyvouch.backup --root-key /media/safe/root.key
  keyvouch rotate urls https://keys.example.org:7422 --backup keyvouch.backup")]
pub struct RotateCommand {
    #[command(subcommand)]
    target: RotationTarget,
    /// The root key's file, if it is kept offline. `rotate root` writes the new key to this file
    #[arg(long, global = true, value_name = "FILE")]
    root_key: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum RotationTarget {
    /// Replace the key that signs lists. A node that has seen the new key refuses the old one
    SigningKey,
    /// Replace the root key and the signing key
    Root(BackupArgs),
    /// Replace the service's own TLS authority and the signing key
    Tls(BackupArgs),
    /// Replace the service URLs that nodes try in addition to those in their config
    Urls {
        #[arg(value_name = "URL", value_parser = https_url)]
        urls: Vec<Url>,
        #[command(flatten)]
        backup_args: BackupArgs,
    },
}

#[derive(clap::Args)]
struct BackupArgs {
    /// Write a backup here first. After this change, nodes reject a service restored from an
    /// earlier backup
    #[arg(long, value_name = "FILE")]
    backup: PathBuf,
}

impl RotateCommand {
    pub fn run(self, dir: &DataDir) -> Result<()> {
        existing_keyring(dir)?;
        let _lock = dir.lock_keys()?;
        let keyring = existing_keyring(dir)?;
        let location = dir.saved_database()?;
        let newest = block_on(async {
            existing_store(&location, &keyring).await?.read().await?.newest_keys().await
        })?;
        let (newest_version, newest_serial) = newest.unwrap_or_default();
        ensure!(
            newest_version <= keyring.rank().0,
            "another replica has newer keys; copy its keys/ here first"
        );
        let serial = serial_by_time().max(newest_serial + 1);
        let root_path = self.root_key.clone().unwrap_or_else(|| dir.root_key());
        let root = RootKey::load(&keyring, &root_path)?;
        let new_root = matches!(self.target, RotationTarget::Root(_)).then(RootKey::generate);
        let mut next = RootChange { root: new_root.as_ref(), ..RootChange::default() };
        let backup = match &self.target {
            RotationTarget::SigningKey => None,
            RotationTarget::Root(backup_args) => Some(backup_args),
            RotationTarget::Tls(backup_args) => {
                next.tls_authority = Some(Authority::create()?);
                Some(backup_args)
            }
            RotationTarget::Urls { urls, backup_args } => {
                next.urls = Some(urls.iter().map(without_slash).collect());
                Some(backup_args)
            }
        };

        let rotated = match backup {
            None => keyring.with_new_signer(&root, serial)?,
            Some(BackupArgs { backup: file }) => {
                let rotated = keyring.with_statement(&root, next, serial)?;
                let root_to_keep = new_root.as_ref().or(self.root_key.is_none().then_some(&root));
                backup::write(file, dir, &location, &rotated, root_to_keep)
                    .context("nothing was rotated")?;
                // Claim the new root version in the database. If two replicas each signed that
                // version, nodes would be split between them for good.
                block_on(async {
                    let mut db = existing_store(&location, &keyring).await?.write().await?;
                    ensure!(
                        db.claim_root_version(rotated.rank().0).await?,
                        "another replica has rotated from these keys, so nothing was rotated; delete {}, and copy its keys/ here",
                        file.display()
                    );
                    db.commit().await
                })?;
                backup::announce(file, root_to_keep.is_some());
                rotated
            }
        };
        // Order the writes so that after a crash, `root_path` or `next_path` matches the keyring.
        let next_path = root_path.with_added_extension("next");
        if let Some(new_root) = &new_root {
            root.save(&root_path)?;
            new_root.save(&next_path)?;
        }
        rotated.save(dir)?;
        if new_root.is_some() {
            std::fs::rename(&next_path, &root_path)?;
            say(format!("The new root key is in {}.", root_path.display()));
        }

        dir.chown_to_owner()?;

        let (version, serial) = rotated.rank();
        say(format!(
            "The keys are now at root version {version}, serial {serial}. A running service loads them within a second."
        ));
        if matches!(self.target, RotationTarget::Tls(_)) {
            let pin = rotated.tls_authority.pin()?;
            say(format!(
                "API clients need the new ca.pem, and people `keyvouch login --pin {pin}`."
            ));
        }
        if matches!(location, Location::Postgres(_)) {
            say(
                "Copy keys/keyring.json to every other replica, and a new root.key to those that hold one: until then, they sign nothing.",
            );
        }
        Ok(())
    }
}
