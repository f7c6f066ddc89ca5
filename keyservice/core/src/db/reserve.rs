//! Room on SQLite's disk that is kept for changes which take access away: a file that shrinks
//! whenever such a change does not fit.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use keyvouch_api::limits::RESERVE;

/// Another program may be filling the disk, and would take whatever is given up and not used.
const STEP: u64 = RESERVE / 16;

pub(super) struct Reserve(PathBuf);

impl Reserve {
    pub fn beside(database: &Path) -> Self {
        Self(database.with_added_extension("reserve"))
    }

    pub fn free_bytes(&self) -> Option<u64> {
        let disk = rustix::fs::statvfs(self.0.parent()?).ok()?;
        Some(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// Root runs commands in the service's directory, so a link there must not be followed.
    fn open(&self) -> std::io::Result<File> {
        let no_follow = rustix::fs::OFlags::NOFOLLOW.bits().cast_signed();
        File::options().append(true).create(true).mode(0o600).custom_flags(no_follow).open(&self.0)
    }

    fn size(&self) -> u64 {
        self.0.metadata().map_or(0, |file| file.len())
    }

    /// Takes back what was given up, if there is room. Returns whether some is left over.
    pub fn refill(&self) -> bool {
        let missing = RESERVE.saturating_sub(self.size());
        let has_room = self.free_bytes().is_none_or(|free| free >= missing + STEP);
        if has_room && missing > 0 {
            let _ = self.open().and_then(|mut file| file.write_all(&vec![0; missing as usize]));
        }
        has_room
    }

    /// Gives up some of the room. Returns false if none is left.
    pub fn give_up_some(&self) -> bool {
        let size = self.size();
        let shrink = |file: File| file.set_len(size.saturating_sub(STEP));
        size > 0 && self.open().and_then(shrink).is_ok()
    }
}
