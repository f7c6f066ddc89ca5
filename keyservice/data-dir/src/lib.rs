//! The service's data directory: its database, keys, TLS authority and admin token.

use std::fs;
use std::fs::{DirBuilder, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use atomic_write_file::unix::OpenOptionsExt as _;

/// The file that holds the database's URL, if the service uses PostgreSQL.
const DATABASE_URL: &str = "database.url";
const SQLITE: &str = "keyvouch.db";
const PACKAGED: &str = "/var/lib/keyvouch-server";

#[derive(Clone, PartialEq, Eq)]
pub enum Location {
    Sqlite(PathBuf),
    /// A connection URL, which may hold a password and so must not be printed.
    Postgres(String),
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Sqlite(file) => file.display().fmt(f),
            Self::Postgres(_) => f.write_str("the PostgreSQL database"),
        }
    }
}

#[derive(Debug, Clone)]
pub struct DataDir(PathBuf);

impl DataDir {
    /// Returns the given directory, or else the user's own. If only the system package's directory
    /// holds a service, returns that instead.
    pub fn locate(given: Option<&Path>) -> Result<Self> {
        if let Some(path) = given {
            return Ok(Self(path.to_owned()));
        }
        let own = user_dirs().get_data_home().map(Self);
        let packaged = Self(PACKAGED.into());
        if packaged.keyring().exists() && !own.as_ref().is_some_and(|own| own.keyring().exists()) {
            return Ok(packaged);
        }
        own.context("there is no home directory; give --data-dir")
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn keyring(&self) -> PathBuf {
        self.0.join("keys/keyring.json")
    }

    /// The root key's file. It may be absent: only rotations and restores need the root key.
    pub fn root_key(&self) -> PathBuf {
        self.0.join("keys/root.key")
    }

    pub fn ca_certificate(&self) -> PathBuf {
        self.0.join("ca.pem")
    }

    pub fn save_ca_certificate(&self, pem: &str) -> Result<()> {
        write_file(&self.ca_certificate(), pem, 0o644)
    }

    pub fn admin_token(&self) -> PathBuf {
        self.0.join("admin.token")
    }

    /// The file that holds the URL at which the service last listened, for the CLI on this host.
    pub fn local_url(&self) -> PathBuf {
        self.0.join("url")
    }

    /// When run as root, gives the files to the directory's owner so that the service can use them.
    /// Switching to that user would not work: systemd puts the directory where only root can reach.
    pub fn chown_to_owner(&self) -> Result<()> {
        let owner = fs::metadata(&self.0)?;
        if !nix::unistd::geteuid().is_root() || owner.uid() == 0 {
            return Ok(());
        }
        let named = ["keys", SQLITE, &format!("{SQLITE}.reserve"), DATABASE_URL]
            .map(|name| self.0.join(name));
        let others = [self.keyring(), self.root_key(), self.ca_certificate(), self.admin_token()];
        for path in named.iter().chain(&others).filter(|path| path.exists()) {
            lchown(path, Some(owner.uid()), Some(owner.gid()))
                .with_context(|| format!("cannot change the owner of {}", path.display()))?;
        }
        Ok(())
    }

    pub fn read_admin_token(&self) -> Option<String> {
        let token = fs::read_to_string(self.admin_token()).ok()?;
        Some(token.trim().to_owned()).filter(|token| !token.is_empty())
    }

    /// The database that the service last used with this directory.
    pub fn saved_database(&self) -> Result<Location> {
        let path = self.0.join(DATABASE_URL);
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Ok(Location::Sqlite(self.0.join(SQLITE)))
            }
            url => Ok(Location::Postgres(
                url.with_context(|| format!("cannot read {}", path.display()))?.trim().to_owned(),
            )),
        }
    }

    /// Saves a PostgreSQL URL, so that a later run without `--database` does not switch to SQLite.
    pub fn save_database(&self, location: &Location) -> Result<()> {
        let Location::Postgres(url) = location else { return Ok(()) };
        write_file(&self.0.join(DATABASE_URL), &format!("{url}\n"), 0o600)
    }

    /// Creates the directory if it is missing. With SQLite, it also locks out other services until
    /// the returned file is dropped.
    pub fn create_and_lock(&self, location: &Location) -> Result<Option<File>> {
        let cannot = || format!("cannot use {}; choose another --data-dir", self.0.display());
        create_private_dir(&self.0.join("keys")).with_context(cannot)?;
        let Location::Sqlite(database) = location else { return Ok(None) };
        let lock = File::open(&self.0).with_context(cannot)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another keyvouch is serving {}; stop it first", self.0.display())
            }
            other => other.with_context(cannot)?,
        }
        // Create the file with mode 0600: SQLite would make it and its journal world-readable.
        let file = File::options().append(true).create(true).mode(0o600).open(database);
        file.with_context(cannot)?;
        Ok(Some(lock))
    }

    /// Blocks other key rotations until the returned file is dropped.
    pub fn lock_keys(&self) -> Result<File> {
        let lock = File::open(self.0.join("keys"))?;
        lock.lock()?;
        Ok(lock)
    }
}

/// keyvouch's folders in the user's XDG base directories.
pub fn user_dirs() -> xdg::BaseDirectories {
    xdg::BaseDirectories::with_prefix("keyvouch")
}

/// Creates a directory and its parents, readable only by their owner, unless they exist.
pub fn create_private_dir(path: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces a file atomically and durably, keeping its owner. Does nothing if the text is the same.
pub fn write_file(path: &Path, text: &str, mode: u32) -> Result<()> {
    if fs::read(path).is_ok_and(|found| found == text.as_bytes()) {
        return Ok(());
    }
    let write = || {
        let mut options = atomic_write_file::OpenOptions::new();
        let mut file = options.preserve_mode(false).mode(mode).open(path)?;
        file.write_all(text.as_bytes())?;
        file.commit()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
