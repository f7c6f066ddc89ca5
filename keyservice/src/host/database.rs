//! Opens the service's database and keys for the host's commands.

use anyhow::{Context, Result, anyhow, ensure};
use keyvouch_core::db::{DatabaseFault, Store};
use keyvouch_core::setup;
use keyvouch_core::signing::keyring::Keyring;
use keyvouch_data_dir::{DataDir, Location};

#[derive(clap::Args)]
pub struct DatabaseArgs {
    /// Use PostgreSQL instead of the embedded SQLite:
    /// postgres://USER@HOST/NAME. The URL is saved in the data directory
    #[arg(long, env = "KEYVOUCH_DATABASE", hide_env_values = true, value_name = "URL")]
    database: Option<String>,
}

impl DatabaseArgs {
    pub fn locate(&self, dir: &DataDir) -> Result<Location> {
        let Some(url) = &self.database else { return dir.saved_database() };
        let is_postgres = url.starts_with("postgres://") || url.starts_with("postgresql://");
        ensure!(is_postgres, "--database must begin with postgres://; leave it out for SQLite");
        Ok(Location::Postgres(url.clone()))
    }
}

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Runtime::new()?.block_on(work)
}

pub fn existing_keyring(dir: &DataDir) -> Result<Keyring> {
    Keyring::load(dir).context("run this on the service's host, with its --data-dir")
}

/// Adds the fix to an error that is a known fault of the database.
pub fn explained(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<DatabaseFault>() {
        Some(fault) if error.chain().len() == 1 => anyhow!("{fault}; {}", fault.fix()),
        Some(fault) => anyhow!("{fault} ({}); {}", error.root_cause(), fault.fix()),
        None => error,
    }
}

pub async fn connect_to_primary(location: &Location) -> Result<Store> {
    let store = Store::connect(location).await?;
    match store.poll().await?.1 {
        Some(fault @ DatabaseFault::Standby) => {
            Err(explained(fault.into()).context(format!("cannot use {location}")))
        }
        _ => Ok(store),
    }
}

/// Opens the database and checks that it belongs to `keyring`. Never creates or migrates the
/// database, because the service may be running.
pub async fn existing_store(location: &Location, keyring: &Keyring) -> Result<Store> {
    let is_missing = matches!(location, Location::Sqlite(file) if !file.exists());
    ensure!(!is_missing, "there is no {location}; give --database");
    let store = connect_to_primary(location).await?;
    let owner =
        store.read().await?.owner().await.with_context(|| format!("cannot read {location}"))?;
    setup::check_owner(owner.as_deref().unwrap_or_default(), keyring)?;
    Ok(store)
}

/// The lowest serial number for a new signing key: the Unix time, which exceeds any serial that a
/// rollback has lost. Sleeps until the second is over, so that the next call returns more.
pub fn serial_by_time() -> u64 {
    let ms = keylist::Time::from(std::time::SystemTime::now()).unix_ms().unsigned_abs();
    std::thread::sleep(std::time::Duration::from_millis(1000 - ms % 1000));
    ms / 1000
}

/// Opens a database that takes no writes at present, such as a standby, with the keys. Returns
/// `None` if it does take writes.
pub async fn open_unwritable(
    dir: &DataDir,
    location: &Location,
) -> Result<Option<(Store, Keyring)>> {
    let store = Store::connect(location).await?;
    let (mut db, Some(fault)) = store.poll().await? else {
        store.close().await;
        return Ok(None);
    };
    let cannot_open = || explained(fault.into()).context(format!("cannot open {location}"));
    ensure!(db.is_latest_version().await?, cannot_open());
    let keyring = Keyring::load(dir)?;
    setup::check_owner(&db.owner().await?.ok_or_else(cannot_open)?, &keyring)?;
    Ok(Some((store, keyring)))
}

/// Opens the database and the keys. If neither exists and `may_create` is set, it creates both.
pub async fn open(
    dir: &DataDir,
    location: &Location,
    may_create: bool,
) -> Result<(Store, Keyring)> {
    let store = connect_to_primary(location).await?;
    let cannot_open = |error| explained(error).context(format!("cannot open {location}"));
    let mut db = store.write().await.map_err(cannot_open)?;
    db.migrate(None).await.map_err(cannot_open)?;
    let owner = db.owner().await?;
    ensure!(
        owner.is_some() || may_create,
        "{location} is empty; check its URL, put it back with `keyvouch restore`, or make a new service with `keyvouch init`"
    );
    ensure!(
        owner.is_some() || !dir.local_url().exists(),
        "{location} is empty, though this directory has been served before; put the database back, or use \
         `keyvouch restore`. To start an empty service with these keys, delete {}",
        dir.local_url().display()
    );
    if owner.is_none() && !dir.keyring().exists() {
        Keyring::create(dir)?;
    }
    let keyring = Keyring::load(dir)?;
    // Check the owner before committing, so that another service's database is not migrated.
    owner.map(|owner| setup::check_owner(&owner, &keyring)).transpose()?;
    db.commit().await?;
    Ok((store, keyring))
}
