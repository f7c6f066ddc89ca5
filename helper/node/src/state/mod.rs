//! Writes the state directory, and holds the parts of it that lookups do not read.

pub mod krl;
pub mod last_good;
pub mod machine;
pub mod notice;
pub mod reserve;

use std::fs;
use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use keyvouch_lookup::bootstrap;
use keyvouch_lookup::bootstrap::SavedBootstrap;
use keyvouch_lookup::random::random;
use keyvouch_lookup::state::identity::Identity;
use keyvouch_lookup::state::trust::TrustState;
use keyvouch_lookup::state::{Lock, StateDir, identity, trust};
use serde::Serialize;

/// A value that has a JSON file in the state directory.
pub trait Saved: Serialize {
    const FILE: &str;

    /// Replaces the file atomically and durably. Only its owner can read it.
    fn save(&self, state: &StateDir, _: &Lock) -> Result<()> {
        replace(&state.path(Self::FILE), &serde_json::to_vec(self)?, 0o600)
    }
}

impl Saved for Identity {
    const FILE: &str = identity::FILE;
}

impl Saved for TrustState {
    const FILE: &str = trust::FILE;
}

impl Saved for SavedBootstrap {
    const FILE: &str = bootstrap::FILE;
}

pub fn new_credential() -> Result<String> {
    Ok(format!("kvn_{}", random()?))
}

/// Replaces a file atomically and durably. The caller must be its only writer, because the
/// temporary name is fixed so that crashes do not accumulate temporary files.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    replace_checked(path, bytes, mode, |_| Ok(()))
}

/// Like [`replace`], but the new file takes the old one's place only if it passes `check`.
pub fn replace_checked(
    path: &Path,
    bytes: &[u8],
    mode: u32,
    check: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let temporary = path.with_added_extension("new");
    let write = || {
        let _ = fs::remove_file(&temporary);
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&temporary)?;
        file.write_all(bytes)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()?;
        check(&temporary)?;
        fs::rename(&temporary, path)?;
        anyhow::Ok(File::open(path.parent().context("it has no folder")?)?.sync_all()?)
    };
    write().with_context(|| {
        let _ = fs::remove_file(&temporary);
        format!("cannot write {}", path.display())
    })
}
