//! The state directory. Files under `cache/` are safe to delete; the others are not.

pub mod identity;
pub mod throttle;
pub mod trust;

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{self, Gid, Uid};
use serde::de::DeserializeOwned;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StateDir(PathBuf);

/// The exclusive lock for fetching lists and writing state. It is released when dropped.
pub struct Lock(pub(crate) File);

impl Lock {
    /// The lock that a lookup has passed on as standard input. Waits for it if it is not held.
    pub fn from_stdin() -> io::Result<Self> {
        let directory = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        directory.lock().map(|()| Self(directory))
    }
}

impl StateDir {
    /// Opens the state directory. Root permanently switches to the directory's owner, so that it
    /// never follows that user's symlinks or leaves files that the user cannot replace.
    pub fn become_owner(path: &Path) -> Result<Self> {
        if let Some((uid, gid)) = other_owner(path)? {
            unistd::setgroups(&[])
                .and_then(|()| unistd::setgid(gid))
                .and_then(|()| unistd::setuid(uid))
                .with_context(|| format!("cannot become the owner of {}", path.display()))?;
        }
        Ok(Self(path.to_owned()))
    }

    /// Runs `work` as the directory's owner, then switches back to root if this process was root.
    pub fn as_owner<T>(path: &Path, work: impl FnOnce(Self) -> Result<T>) -> Result<T> {
        let Some((uid, gid)) = other_owner(path)? else { return work(Self(path.to_owned())) };
        let groups = unistd::getgroups()?;
        let own_gid = unistd::getegid();
        unistd::setgroups(&[])
            .and_then(|()| unistd::setegid(gid))
            .and_then(|()| unistd::seteuid(uid))
            .with_context(|| format!("cannot become the owner of {}", path.display()))?;
        let result = work(Self(path.to_owned()));
        unistd::seteuid(Uid::from_raw(0))
            .and_then(|()| unistd::setegid(own_gid))
            .and_then(|()| unistd::setgroups(&groups))
            .context("cannot become root again")?;
        result
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Reads a JSON file in the state directory. Returns `None` if the file is missing or damaged.
    pub fn read_json<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.path(name)).ok()?).ok()
    }

    pub fn is_read_only(&self) -> bool {
        rustix::fs::access(&self.0, rustix::fs::Access::WRITE_OK) == Err(rustix::io::Errno::ROFS)
    }

    /// Waits for the lock. It is on the directory itself, so a read-only disk can be locked too.
    pub fn lock(&self) -> Result<Lock> {
        let directory = File::open(&self.0).and_then(|file| file.lock().map(|()| file));
        let directory = directory.with_context(|| format!("cannot lock {}", self.0.display()))?;
        Ok(Lock(directory))
    }

    /// Makes a subdirectory if it is missing.
    pub fn folder(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.path(name);
        match fs::create_dir(&path) {
            Ok(()) => {
                fs::set_permissions(&path, Permissions::from_mode(0o700))?;
                File::open(&self.0)?.sync_all()?;
            }
            Err(error) if !path.is_dir() => return Err(error),
            Err(_) => {}
        }
        Ok(path)
    }
}

/// The directory's owner, if that is someone else and this process is root.
fn other_owner(path: &Path) -> Result<Option<(Uid, Gid)>> {
    let owner = |meta: Metadata| (Uid::from_raw(meta.uid()), Gid::from_raw(meta.gid()));
    let (uid, gid) = fs::metadata(path).map(owner).with_context(|| {
        format!("cannot open {}, which `keyvouch-helper enroll` makes", path.display())
    })?;
    Ok((unistd::geteuid().is_root() && !uid.is_root()).then_some((uid, gid)))
}
