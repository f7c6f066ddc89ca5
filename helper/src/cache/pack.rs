//! A pack: an append-only file of pages, so that any change costs one flush.
//!
//! A record is the page's length (u32), its number of children (u8), the page, and each child's
//! offset (u64). Children come before their parent. Offsets are not trusted: every page that is
//! read is checked against its digest.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use keylist::list::{Pages, children};
use keylist::{Digest, limits};

use crate::state::StateDir;

pub(crate) const PREFIX: &str = "pages-";
const HEADER: usize = 5;

pub struct Pack {
    file: File,
    /// The offsets of the pages found so far. Reading a page adds its children's offsets.
    offsets: HashMap<Digest, u64>,
    end: u64,
    damaged: bool,
}

struct PackRecord {
    page: Vec<u8>,
    child_offsets: Vec<(Digest, u64)>,
    size: u64,
}

impl Pack {
    pub(crate) fn open(state: &StateDir, number: u64) -> io::Result<Self> {
        File::open(state.path(&format!("cache/{PREFIX}{number}"))).map(Self::new)
    }

    /// Opens a pack for appending. Complete subtrees that an interrupted sync wrote after the
    /// offset `durable` are reused, unless the file is larger than `limit`.
    pub(crate) fn resume(
        state: &StateDir,
        number: u64,
        durable: u64,
        limit: u64,
    ) -> io::Result<Self> {
        let path = state.folder("cache")?.join(format!("{PREFIX}{number}"));
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false).mode(0o600);
        let mut pack = Self { end: durable, ..Self::new(options.open(path)?) };
        let worth_keeping = pack.size()? <= limit;
        let mut found = HashMap::new();
        while worth_keeping && let Some(record) = pack.record(pack.end) {
            let stored =
                |(child, at): &(Digest, u64)| *at < durable || found.get(at) == Some(child);
            if record.child_offsets.iter().all(stored) {
                let digest = Digest::of(&record.page);
                found.insert(pack.end, digest);
                pack.locate(digest, pack.end);
            }
            pack.end += record.size;
        }
        pack.file.set_len(pack.end)?;
        Ok(pack)
    }

    fn new(file: File) -> Self {
        Self { file, offsets: HashMap::new(), end: 0, damaged: false }
    }

    pub(crate) fn locate(&mut self, digest: Digest, offset: u64) {
        self.offsets.insert(digest, offset);
    }

    pub(crate) fn offset(&self, digest: &Digest) -> Option<u64> {
        self.offsets.get(digest).copied()
    }

    pub(crate) fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    /// Whether a read has found a page missing or corrupt.
    pub fn is_damaged(&self) -> bool {
        self.damaged
    }

    fn record(&self, offset: u64) -> Option<PackRecord> {
        let mut header = [0; HEADER];
        self.file.read_exact_at(&mut header, offset).ok()?;
        let [length @ .., count] = header;
        let length = usize::try_from(u32::from_be_bytes(length)).ok();
        let length = length.filter(|length| (1..=limits::PAGE).contains(length))?;
        let mut page = vec![0; length + 8 * usize::from(count)];
        self.file.read_exact_at(&mut page, offset + HEADER as u64).ok()?;
        let size = (HEADER + page.len()) as u64;
        let offsets = page.split_off(length);
        let offsets = offsets.as_chunks().0.iter().map(|offset| u64::from_be_bytes(*offset));
        let digests = children(&page).into_iter().map(|(_, digest)| digest);
        let child_offsets =
            (digests.len() == offsets.len()).then(|| digests.zip(offsets).collect())?;
        Some(PackRecord { page, child_offsets, size })
    }

    /// Appends a page whose children are all in the pack.
    pub(crate) fn append(&mut self, digest: Digest, page: &[u8]) -> io::Result<()> {
        let child_offsets = children(page);
        let count = u8::try_from(child_offsets.len()).map_err(io::Error::other)?;
        let length = u32::try_from(page.len()).map_err(io::Error::other)?;
        let mut record = [&length.to_be_bytes()[..], &[count], page].concat();
        for (_, child) in child_offsets {
            record.extend(self.offset(&child).ok_or(io::ErrorKind::NotFound)?.to_be_bytes());
        }
        self.file.write_all_at(&record, self.end)?;
        self.locate(digest, self.end);
        self.end += record.len() as u64;
        Ok(())
    }

    pub(crate) fn flush(&self) -> io::Result<u64> {
        self.file.sync_data().map(|()| self.end)
    }
}

impl Pages for Pack {
    fn get(&mut self, digest: &Digest) -> Option<Vec<u8>> {
        let record = self.record(self.offset(digest)?).filter(|r| Digest::of(&r.page) == *digest);
        self.damaged |= record.is_none();
        let PackRecord { page, child_offsets, .. } = record?;
        self.offsets.extend(child_offsets);
        Some(page)
    }
}
