//! Reads a pack: an append-only file of pages, so that any change costs one flush.
//!
//! A record is the page's length (u32), its number of children (u8), the page, and each child's
//! offset (u64). Children come before their parent. Offsets are not trusted: every page that is
//! read is checked against its digest.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use keylist::list::{Pages, children};
use keylist::{Digest, limits};

use crate::state::StateDir;

pub const PREFIX: &str = "pages-";
const HEADER: usize = 5;

pub struct Pack {
    pub file: File,
    /// The offsets of the pages found so far. Reading a page adds its children's offsets.
    offsets: HashMap<Digest, u64>,
    damaged: bool,
}

pub struct PackRecord {
    pub page: Vec<u8>,
    pub child_offsets: Vec<(Digest, u64)>,
    pub size: u64,
}

impl Pack {
    pub(super) fn open(state: &StateDir, number: u64) -> io::Result<Self> {
        File::open(state.path(&format!("cache/{PREFIX}{number}"))).map(Self::new)
    }

    pub fn new(file: File) -> Self {
        Self { file, offsets: HashMap::new(), damaged: false }
    }

    pub fn locate(&mut self, digest: Digest, offset: u64) {
        self.offsets.insert(digest, offset);
    }

    pub fn offset(&self, digest: &Digest) -> Option<u64> {
        self.offsets.get(digest).copied()
    }

    /// Whether a read has found a page missing or corrupt.
    pub fn is_damaged(&self) -> bool {
        self.damaged
    }

    pub fn record(&self, offset: u64) -> Option<PackRecord> {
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
