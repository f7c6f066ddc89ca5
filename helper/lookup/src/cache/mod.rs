//! The cached list. `cache/head` points to one complete list in a pack (a file of pages), so
//! replacing that one file switches lists. Everything is verified again on every read.

pub mod pack;
pub mod unsaved;

use std::fs;
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use keylist::decision::Situation;
use keylist::head::{SignedHead, VerifiedHead};
use keylist::list::{Fault, List, Pages};
use keylist::trust::Trust;
use keylist::{Digest, Fingerprint};
use serde::{Deserialize, Serialize};

use self::pack::Pack;
use crate::clock::ClockReading;
use crate::node::Node;
use crate::state::trust::TrustState;

pub const HEAD: &str = "cache/head";

pub struct Cache {
    pub head: VerifiedHead,
    /// When the node asked for the head.
    pub requested_at: ClockReading,
    pub pack: Pack,
    pub location: PackLocation,
    /// Keys that are revoked in a newer list, which the node has not saved.
    pub unsaved: Vec<Fingerprint>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PackLocation {
    pub pack: u64,
    /// The offset of the top page in the pack.
    pub top: u64,
    /// The pack has been flushed to disk up to this offset.
    pub end: u64,
}

/// The content of `cache/head`, after its checksum line. No signature covers `requested_at`, so
/// without the checksum a flipped bit could make an expired list look fresh.
#[derive(Serialize, Deserialize)]
pub struct SavedHead {
    pub head: SignedHead,
    #[serde(rename = "asked")]
    pub requested_at: ClockReading,
    #[serde(rename = "place")]
    pub location: PackLocation,
}

impl SavedHead {
    fn load(node: &Node) -> Result<Self> {
        let bytes = match fs::read(node.state.path(HEAD)) {
            Err(error) if error.kind() == ErrorKind::NotFound => bail!("there is no cached list"),
            other => other.context("cannot read the cache")?,
        };
        let intact = |(sum, json): &(&[u8], &[u8])| *sum == checksum(json).as_bytes();
        let json = bytes.split_at_checked(checksum(&[]).len()).filter(intact);
        json.and_then(|(_, json)| serde_json::from_slice(json).ok()).context("the cache is damaged")
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        let json = serde_json::to_vec(self)?;
        Ok([checksum(&json).as_bytes(), &json].concat())
    }
}

fn checksum(json: &[u8]) -> String {
    format!("{}\n", Digest::of(json))
}

impl Cache {
    pub fn open(node: &Node) -> Result<Self> {
        let open = || {
            let saved = SavedHead::load(node)?;
            Ok::<_, anyhow::Error>((Pack::open(&node.state, saved.location.pack), saved))
        };
        // Retry once, since a sync may delete the pack after the head that names it has been read.
        let (pack, SavedHead { head, requested_at, location }) = match open()? {
            (Err(_), _) => open()?,
            opened => opened,
        };
        let mut pack = pack.context("cannot read the cache's pages")?;
        let trust = if head.signer.root_version == node.config.root_version {
            Trust::new(node.config.pin())
        } else {
            TrustState::load(&node.state).trust(&node.config)
        };
        let head = head.verify(&trust, &node.enrolment.id).context("the cache is not trusted")?;
        pack.locate(head.root, location.top);
        let unsaved = unsaved::read(&node.state, &head);
        Ok(Self { head, requested_at, pack, location, unsaved })
    }

    /// The cache that has just been written.
    pub fn new(head: VerifiedHead, saved: SavedHead, pack: Pack) -> Self {
        let SavedHead { requested_at, location, .. } = saved;
        Self { head, requested_at, pack, location, unsaved: Vec::new() }
    }

    pub fn age(&self) -> Option<Duration> {
        self.requested_at.age()
    }

    /// Whether the cache is young enough for a lookup to use without refreshing it.
    pub fn is_young(&self) -> bool {
        let settings = self.head.settings;
        self.requested_at.is_within(settings.refresh_after.min(settings.max_offline))
    }

    pub fn list(&mut self) -> Result<List<'_>, Fault> {
        Ok(List::open(self.head.root, &mut self.pack)?.also_revoking(&self.unsaved))
    }

    /// Runs `question` on the list, for this node and the current time.
    pub fn ask<T>(
        &mut self,
        question: impl FnOnce(&mut List<'_>, &Situation<'_>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let situation = self.head.situation(self.age());
        question(
            &mut List::open(self.head.root, &mut self.pack)?.also_revoking(&self.unsaved),
            &situation,
        )
    }

    /// Whether every page can be read. This finds damage before the cache is needed in an outage.
    pub fn is_intact(&mut self) -> bool {
        let mut unread = vec![self.head.root];
        while let Some(digest) = unread.pop() {
            let Some(page) = self.pack.get(&digest) else { return false };
            unread.extend(keylist::list::children(&page).into_iter().map(|(_, child)| child));
        }
        true
    }
}
