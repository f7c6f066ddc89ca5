//! The cached list: `cache/head` names one complete list in a pack of pages. Replacing that one
//! file moves from one list to the next. Everything is verified again on every read.

mod install;
mod pack;
mod transfer;

use std::fs;
use std::io::ErrorKind;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use keylist::Digest;
use keylist::decision::Situation;
use keylist::head::{SignedHead, VerifiedHead};
use keylist::list::{Fault, List};
use keylist::trust::Trust;
use serde::{Deserialize, Serialize};

pub use install::install;
pub use pack::Pack;
pub use transfer::{Shelf, Transfer, Wanted};

use crate::clock::Stamp;
use crate::node::Node;
use crate::state::State;
use crate::state::memory::Memory;

const HEAD: &str = "cache/head";
const CANNOT_WRITE: &str = "cannot write the cache";

pub struct Cache {
    pub head: VerifiedHead,
    /// When the node asked for the head.
    pub asked: Stamp,
    pub pack: Pack,
    place: Place,
}

/// Where a list's pages are.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Place {
    pack: u64,
    /// The offset of the top page.
    top: u64,
    /// The pack is durable up to here.
    end: u64,
}

/// The content of `cache/head`, after a line with its digest. No signature covers `asked`, so
/// without the digest a flipped bit could make an expired list young.
#[derive(Serialize, Deserialize)]
struct Saved {
    head: SignedHead,
    asked: Stamp,
    place: Place,
}

impl Saved {
    fn load(node: &Node) -> Result<Self> {
        let bytes = match fs::read(node.state.path(HEAD)) {
            Err(error) if error.kind() == ErrorKind::NotFound => bail!("there is no cached list"),
            other => other.context("cannot read the cache")?,
        };
        let whole = |(sum, json): &(&[u8], &[u8])| *sum == checksum(json).as_bytes();
        let json = bytes.split_at_checked(checksum(&[]).len()).filter(whole);
        json.and_then(|(_, json)| serde_json::from_slice(json).ok()).context("the cache is damaged")
    }

    fn encode(&self) -> Result<Vec<u8>> {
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
            let saved = Saved::load(node)?;
            Ok::<_, anyhow::Error>((Pack::open(&node.state, saved.place.pack), saved))
        };
        // A sync may replace the pack between the two reads.
        let (pack, Saved { head, asked, place }) = match open()? {
            (Err(_), _) => open()?,
            opened => opened,
        };
        let mut pack = pack.context("cannot read the cache's pages")?;
        let trust = if head.signer.root_version == node.config.root_version {
            Trust::new(node.config.pin())
        } else {
            Memory::load(&node.state).trust(&node.config)
        };
        let head = head.verify(&trust, &node.enrolment.id).context("the cache is not trusted")?;
        pack.locate(head.root, place.top);
        Ok(Self { head, asked, pack, place })
    }

    /// Changes whenever a head is installed.
    pub fn modified(state: &State) -> Option<SystemTime> {
        fs::metadata(state.path(HEAD)).ok()?.modified().ok()
    }

    pub fn age(&self) -> Option<Duration> {
        self.asked.age()
    }

    /// Whether a lookup may use it without asking the service.
    pub fn is_young(&self) -> bool {
        let settings = self.head.settings;
        self.asked.is_within(settings.refresh_after.min(settings.max_offline))
    }

    pub fn list(&mut self) -> Result<List<'_>, Fault> {
        self.head_and_list().map(|(_, list)| list)
    }

    /// Puts a question to the list, here and now.
    pub fn ask<T>(
        &mut self,
        question: impl FnOnce(&mut List<'_>, &Situation<'_>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let (age, (head, mut list)) = (self.age(), self.head_and_list()?);
        question(&mut list, &head.situation(age))
    }

    fn head_and_list(&mut self) -> Result<(&VerifiedHead, List<'_>), Fault> {
        Ok((&self.head, List::open(self.head.root, &mut self.pack)?))
    }

    /// Reads every page, to find damage before an outage does.
    pub fn is_whole(&mut self) -> bool {
        let mut unread = vec![self.head.root];
        while let Some(digest) = unread.pop() {
            let Some(page) = self.pack.read(&digest) else { return false };
            unread.extend(keylist::list::children(&page).into_iter().map(|(_, child)| child));
        }
        true
    }
}
