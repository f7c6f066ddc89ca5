//! Room that is set aside so that a revocation still takes effect when the disk is full.
//!
//! The room is in files that are later overwritten in place. Deleting a file to make room would not
//! do: whatever filled the disk would take that room first.

use std::fs::{File, Permissions};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::{fs, io};

use keylist::Fingerprint;
use keylist::head::Head;
use keyvouch_lookup::cache::unsaved;
use keyvouch_lookup::state::{Lock, StateDir};
use rustix::fs::{CWD, FallocateFlags, RenameFlags, fallocate, renameat_with};

/// How many new revocations there is room for.
const KEYS: usize = 1000;
/// A key takes 36 bytes in a KRL, and less in the file of unsaved revocations.
const ROOM: u64 = 36 * KEYS as u64;

/// Makes the files that hold the room, unless they are large enough already.
pub fn set_aside(state: &StateDir, krl: &Path, _: &Lock) -> io::Result<()> {
    grow(&state.path(unsaved::FILE), ROOM)?;
    grow(&krl.with_added_extension("spare"), fs::metadata(krl)?.len() + ROOM)
}

/// Writes real zeros, which unlike preallocated blocks survive a copy of the disk's files.
fn grow(path: &Path, size: u64) -> io::Result<()> {
    let found = fs::metadata(path).map_or(0, |file| file.len());
    if found >= size {
        return Ok(());
    }
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    file.write_all_at(&vec![0; (size - found) as usize], found)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

/// Adds revocations to the cached list whose head is `cached`, and returns whether all of them fit.
/// `keys` has the oldest first, so that those which were saved before stay where they are.
pub fn save_revocations(
    state: &StateDir,
    _: &Lock,
    cached: &Head,
    keys: &[Fingerprint],
) -> io::Result<bool> {
    let file = File::options().write(true).open(state.path(unsaved::FILE))?;
    let [header, fitting] = unsaved::encode(cached, &keys[..keys.len().min(KEYS)]);
    // The header goes last, so that no lookup reads a key before it is written.
    file.write_all_at(&fitting, header.len() as u64)?;
    file.write_all_at(&header, 0)?;
    file.sync_data().map(|()| keys.len() <= KEYS)
}

/// Replaces the KRL atomically through its spare. The old KRL becomes the next spare.
pub fn replace_krl(krl: &Path, bytes: &[u8]) -> io::Result<()> {
    let spare = krl.with_added_extension("spare");
    let file = File::options().write(true).open(&spare)?;
    file.write_all_at(bytes, 0)?;
    file.set_len(bytes.len() as u64)?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    file.sync_all()?;
    if krl.exists() {
        renameat_with(CWD, &spare, CWD, krl, RenameFlags::EXCHANGE)?;
        // Take back the room that was just freed. sshd may still be reading this file, so its
        // content must not change yet.
        let old = File::options().write(true).open(&spare)?;
        let _ = fallocate(&old, FallocateFlags::KEEP_SIZE, old.metadata()?.len(), ROOM);
    } else {
        fs::rename(&spare, krl)?;
    }
    File::open(krl.parent().unwrap_or(krl))?.sync_all()
}
