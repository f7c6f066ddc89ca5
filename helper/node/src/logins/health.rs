//! The file by which `doctor` knows of the enforcer. The enforcer holds a lock on it while it runs,
//! and writes in it what keeps it from ending connections.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::{fs, io};

use keyvouch_lookup::log;

const FILE: &str = "enforcer";

pub struct Health {
    file: File,
    trouble: Option<String>,
}

impl Health {
    pub fn open(run_dir: &Path) -> io::Result<Self> {
        let mut options = File::options();
        let file =
            options.write(true).create(true).truncate(true).mode(0o600).open(run_dir.join(FILE))?;
        file.lock_shared().map(|()| Self { file, trouble: None })
    }

    pub fn set(&mut self, trouble: Option<String>) {
        if trouble != self.trouble {
            trouble.iter().for_each(|trouble| log::warning(trouble));
            let text = trouble.as_deref().unwrap_or_default();
            let _ = self.file.set_len(0).and_then(|()| self.file.write_all_at(text.as_bytes(), 0));
            self.trouble = trouble;
        }
    }
}

/// The enforcer's trouble, which is empty if it has none. `None` if it is not running.
pub fn of_running_enforcer(run_dir: &Path) -> Option<String> {
    let path = run_dir.join(FILE);
    File::open(&path).ok()?.try_lock().err()?;
    fs::read_to_string(path).ok()
}
