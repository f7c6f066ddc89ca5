//! The file by which `doctor` and the node's report know of the enforcer. The enforcer holds a lock
//! on it while it runs, and writes in it what keeps it from ending connections.

use std::fs;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::Result;
use keyvouch_lookup::log;
use keyvouch_lookup::state::StateDir;

const FILE: &str = "enforcer";

#[derive(Default)]
pub struct Health {
    file: Option<File>,
    trouble: Option<String>,
}

impl Health {
    pub fn set(&mut self, state_dir: &Path, trouble: Option<String>) {
        let is_news = trouble != self.trouble;
        if is_news {
            trouble.iter().for_each(|trouble| log::warning(trouble));
        }
        // The state directory may be made, or made anew, while the enforcer runs.
        self.file.take_if(|file| !file.metadata().is_ok_and(|file| file.nlink() > 0));
        if self.file.is_none() || is_news {
            self.file = self.file.take().or_else(|| StateDir::as_owner(state_dir, lock).ok());
            let text = trouble.as_deref().unwrap_or_default().as_bytes();
            let write = |file: &File| file.set_len(0).and_then(|()| file.write_all_at(text, 0));
            let _ = self.file.as_ref().map(write);
        }
        self.trouble = trouble;
    }
}

fn lock(state: StateDir) -> Result<File> {
    let mut options = File::options();
    options.write(true).create(true).truncate(false).mode(0o600);
    // The directory's owner must not be able to hang the enforcer with a FIFO.
    options.custom_flags(rustix::fs::OFlags::NONBLOCK.bits().cast_signed());
    let file = options.open(state.path(FILE))?;
    Ok(file.try_lock().map(|()| file)?)
}

/// The enforcer's trouble, which is empty if it has none. `None` if it is not running.
pub fn of_running_enforcer(state: &StateDir) -> Option<String> {
    let path = state.path(FILE);
    File::open(&path).ok()?.try_lock_shared().err()?;
    fs::read_to_string(path).ok()
}
