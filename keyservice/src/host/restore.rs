//! `keyvouch restore`: rebuilds a service from a backup file.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use keyvouch_api::audit::read_export;
use keyvouch_cli::output::say;
use keyvouch_core::recovery::Backup;
use keyvouch_core::service::Service;
use keyvouch_core::signing::keyring::RootKey;
use keyvouch_data_dir::{DataDir, Location, write_file};

use super::backup_file::BackupReader;
use super::database::{DatabaseArgs, block_on, connect_to_primary, explained, serial_by_time};

/// Restore a backup into a new data directory, on SQLite or PostgreSQL
#[derive(clap::Args)]
#[command(after_help = "\
A backup forgets later revocations, so it needs --replay or --accept-loss.

Examples:
  keyvouch restore --data-dir /var/lib/keyvouch-server keyvouch.backup --replay audit.jsonl
  keyvouch restore --data-dir new keyvouch.backup --accept-loss --database postgres://db/keyvouch")]
pub struct RestoreCommand {
    file: PathBuf,
    /// An audit export, from `serve --audit-log` or `audit list -o jsonl`.
    /// Its changes since the backup are made again
    #[arg(long, value_name = "AUDIT", conflicts_with = "accept_loss")]
    replay: Option<PathBuf>,
    /// Believe records that have no valid seal, as in an older keyvouch's export
    #[arg(long, requires = "replay")]
    trust_unsealed: bool,
    /// Accept that all changes since the backup are gone, including revocations
    #[arg(long)]
    accept_loss: bool,
    /// The root key, if it was offline when the backup was made
    #[arg(long, value_name = "FILE")]
    root_key: Option<PathBuf>,
    #[command(flatten)]
    database: DatabaseArgs,
}

impl RestoreCommand {
    pub fn run(self, dir: &DataDir) -> Result<()> {
        ensure!(
            self.replay.is_some() || self.accept_loss,
            "a backup forgets later revocations; add --replay with an audit export, or --accept-loss"
        );
        let export = self.replay.as_deref().map(read_export).transpose()?;
        let unusable = || format!("cannot restore {}", self.file.display());
        let (header, mut reader) = BackupReader::open(&self.file).with_context(unusable)?;
        let root_in_backup =
            header.root_key.as_ref().and_then(|pem| RootKey::of(&header.keyring, pem));
        let given_root =
            self.root_key.as_ref().map(|path| RootKey::load(&header.keyring, path)).transpose()?;
        let root = root_in_backup
            .as_ref()
            .or(given_root.as_ref())
            .context("the backup lacks the root key; give --root-key FILE")?;
        let keyring = header.keyring.with_new_signer(root, serial_by_time())?;

        let location = self.database.locate(dir)?;
        let _lock = dir.create_and_lock(&location)?;
        ensure!(
            !dir.keyring().exists(),
            "{} holds a service, which a restore never overwrites; move it away, or give another --data-dir",
            dir.path().display()
        );
        let recovered = block_on(async {
            let store = connect_to_primary(&location).await?;
            // Use one transaction, so that no replica serves the backup before the audit replay.
            let mut db = store.write().await?;
            ensure!(
                db.version().await? == 0,
                "{location} is not empty, and a restore never overwrites; use an empty one"
            );
            db.migrate(Some(header.database_version))
                .await
                .map_err(explained)
                .with_context(unusable)?;
            while let Some(chunk) = reader.next().with_context(unusable)? {
                db.load(header.database_version, chunk).await.with_context(unusable)?;
            }
            db.migrate(None).await?;
            let service = Service::offline(store, keyring.clone());
            let backup = Backup {
                database_version: header.database_version,
                admin_token: header.admin_token,
            };
            let recovered = service.restore(db, backup, export, self.trust_unsealed).await?;
            service.close().await;
            Ok(recovered)
        })?;

        root_in_backup.map(|root| root.save(&dir.root_key())).transpose()?;
        write_file(&dir.admin_token(), &format!("{}\n", recovered.admin_token), 0o600)?;
        dir.save_ca_certificate(&keyring.tls_authority.certificate)?;
        dir.save_database(&location)?;
        keyring.save(dir)?;
        dir.chown_to_owner()?;

        say(format!("Restored the backup of {} to {}.", header.made_at, dir.path().display()));
        recovered.notes.iter().for_each(say);
        if matches!(location, Location::Postgres(_)) {
            say("Copy keys/keyring.json to every other replica.");
        }
        Ok(())
    }
}
