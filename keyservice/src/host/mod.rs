//! The commands that run on the service's host. Access to the data directory authorizes them.

mod backup;
mod backup_file;
mod init;
mod restore;
mod rotate;
mod serve;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use keyvouch_api::revocations::Made;
use keyvouch_core::db::{Db, Store};
use keyvouch_core::service::Service;
use keyvouch_core::setup;
use keyvouch_core::signing::keyring::Keyring;
use keyvouch_data_dir::{DataDir, Location};

#[derive(clap::Subcommand)]
pub enum Command {
    Serve(serve::Serve),
    Init(init::Init),
    Backup(backup::Backup),
    Restore(restore::Restore),
    Rotate(rotate::Rotate),
}

impl Command {
    /// Runs the command, and returns the lines to print.
    pub fn run(self, dir: &DataDir) -> Result<Vec<String>> {
        match self {
            Self::Serve(serve) => serve.run(dir).map(|()| Vec::new()),
            Self::Init(init) => init.run(dir),
            Self::Backup(backup) => backup.run(dir),
            Self::Restore(restore) => restore.run(dir),
            Self::Rotate(rotate) => rotate.run(dir),
        }
    }
}

#[derive(clap::Args)]
pub struct Database {
    /// PostgreSQL instead of the embedded SQLite: postgres://USER@HOST/NAME?sslmode=verify-full.
    /// The data directory remembers it
    #[arg(long, env = "KEYVOUCH_DATABASE", hide_env_values = true, value_name = "URL")]
    database: Option<String>,
}

impl Database {
    fn locate(&self, dir: &DataDir) -> Result<Location> {
        let Some(url) = &self.database else { return dir.saved_database() };
        let is_postgres = url.starts_with("postgres://") || url.starts_with("postgresql://");
        ensure!(is_postgres, "--database must begin with postgres://; leave it out for SQLite");
        Ok(Location::Postgres(url.clone()))
    }
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Runtime::new()?.block_on(work)
}

fn existing_keyring(dir: &DataDir) -> Result<Keyring> {
    Keyring::load(dir).context("run this on the service's host, with its --data-dir")
}

/// Opens `keyring`'s database. It neither creates nor migrates it, as the service may be running.
async fn existing_store(location: &Location, keyring: &Keyring) -> Result<Store> {
    let is_missing = matches!(location, Location::Sqlite(file) if !file.exists());
    ensure!(!is_missing, "there is no {location}; give --database");
    let store = Store::connect(location).await?;
    let owner =
        store.read().await?.owner().await.with_context(|| format!("cannot read {location}"))?;
    setup::check_owner(owner.as_deref().unwrap_or_default(), keyring)?;
    Ok(store)
}

async fn ensure_keys_current(db: &mut Db, keyring: &Keyring) -> Result<()> {
    let is_current = db.newest_keys().await?.is_none_or(|newest| newest <= keyring.rank());
    ensure!(is_current, "another replica has newer keys; copy its keys/keyring.json here first");
    Ok(())
}

/// The lowest serial for a new signing key. It is the Unix time, so it exceeds any serial that a
/// rollback has lost. This sleeps until the second is over, so the next call gets a higher one.
fn serial_by_time() -> u64 {
    let ms = keyvouch_core::clock::now().unix_ms().unsigned_abs();
    std::thread::sleep(std::time::Duration::from_millis(1000 - ms % 1000));
    ms / 1000
}

/// Replaces the admin token, whether or not the service is running. Returns the file that holds it,
/// and the credentials that ended with the old one.
pub fn reset_admin_token(dir: &DataDir) -> Result<(PathBuf, Vec<Made>)> {
    let keyring = existing_keyring(dir)?;
    block_on(async {
        let service =
            Service::offline(existing_store(&dir.saved_database()?, &keyring).await?, keyring);
        let ended = setup::reset_admin_token(&service, dir).await?;
        service.close().await;
        dir.chown_to_owner()?;
        Ok((dir.admin_token(), ended))
    })
}
