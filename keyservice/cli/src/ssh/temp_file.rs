//! Private temporary files for ssh to read and write. They disappear when this process exits.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempPath};

pub struct TempFile {
    pub path: String,
    file: File,
    _name: Option<TempPath>,
}

impl TempFile {
    /// Creates the file. With /proc, it is unlinked and opened by fd, so `kill -9` leaves nothing.
    pub fn with_text(text: &str) -> Result<Self> {
        let made = NamedTempFile::new().context("cannot make a temporary file; set TMPDIR")?;
        let (mut file, name) = made.into_parts();
        let process = std::fs::read_link("/proc/self").ok();
        let open = process.map(|id| format!("/proc/{}/fd/{}", id.display(), file.as_raw_fd()));
        let (path, name) = match open.filter(|path| File::open(path).is_ok()) {
            Some(path) => name.close().map(|()| (path, None))?,
            None => (name.to_str().context("TMPDIR is not text")?.to_owned(), Some(name)),
        };
        file.write_all(text.as_bytes())?;
        Ok(Self { path, file, _name: name })
    }

    pub fn bytes_from(&self, start: u64) -> Vec<u8> {
        let mut file = &self.file;
        let mut bytes = Vec::new();
        let _ = file.seek(SeekFrom::Start(start)).and_then(|_| file.read_to_end(&mut bytes));
        bytes
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes_from(0)).into_owned()
    }
}
