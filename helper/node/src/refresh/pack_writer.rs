//! Appends pages to a pack. [`keyvouch_lookup::cache::pack`] describes the format.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use keylist::Digest;
use keylist::list::{Pages, children};
use keyvouch_lookup::cache::pack::{PREFIX, Pack};
use keyvouch_lookup::state::StateDir;

use super::transfer::PageStore;

pub struct PackWriter {
    pub pack: Pack,
    end: u64,
}

impl PackWriter {
    /// Opens a pack for appending. Complete subtrees that an interrupted sync wrote after the
    /// offset `durable` are reused, unless the file is larger than `limit`.
    pub fn resume(state: &StateDir, number: u64, durable: u64, limit: u64) -> io::Result<Self> {
        let path = state.folder("cache")?.join(format!("{PREFIX}{number}"));
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false).mode(0o600);
        let mut pack = Pack::new(options.open(path)?);
        let worth_keeping = pack.file.metadata()?.len() <= limit;
        let mut end = durable;
        let mut found = HashMap::new();
        while worth_keeping && let Some(record) = pack.record(end) {
            let stored =
                |(child, at): &(Digest, u64)| *at < durable || found.get(at) == Some(child);
            if record.child_offsets.iter().all(stored) {
                let digest = Digest::of(&record.page);
                found.insert(end, digest);
                pack.locate(digest, end);
            }
            end += record.size;
        }
        pack.file.set_len(end)?;
        Ok(Self { pack, end })
    }

    /// Makes the pack durable, and returns its length.
    pub fn flush(&self) -> io::Result<u64> {
        self.pack.file.sync_data().map(|()| self.end)
    }
}

impl Pages for PackWriter {
    fn get(&mut self, digest: &Digest) -> Option<Vec<u8>> {
        self.pack.get(digest)
    }
}

impl PageStore for PackWriter {
    fn holds(&self, digest: &Digest) -> bool {
        self.pack.offset(digest).is_some()
    }

    fn add(&mut self, digest: Digest, page: &[u8]) -> io::Result<()> {
        let children = children(page);
        let count = u8::try_from(children.len()).map_err(io::Error::other)?;
        let length = u32::try_from(page.len()).map_err(io::Error::other)?;
        let mut record = [&length.to_be_bytes()[..], &[count], page].concat();
        for (_, child) in children {
            record.extend(self.pack.offset(&child).ok_or(io::ErrorKind::NotFound)?.to_be_bytes());
        }
        self.pack.file.write_all_at(&record, self.end)?;
        self.pack.locate(digest, self.end);
        self.end += record.len() as u64;
        Ok(())
    }
}
