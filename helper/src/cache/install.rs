//! Moving the cache to a new list: fetch the pages that changed, flush them, then switch the head.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result};
use keylist::head::VerifiedHead;
use keylist::list::{List, children};
use keylist::{Digest, limits};

use super::pack::{PREFIX, Pack};
use super::{Cache, HEAD, Place, Saved};
use crate::clock::Stamp;
use crate::service::Download;
use crate::state::{Lock, State, replace};

/// A pack is rewritten once it is this much larger than twice its list.
const SLACK: u64 = 256 * 1024;
const CANNOT_WRITE: &str = "cannot write the cache";

/// Installs the list of `head`. On any failure the old cache stays whole.
pub async fn install(
    state: &State,
    _: &Lock,
    mut old: Option<Cache>,
    (head, asked): (&VerifiedHead, &Stamp),
    download: &mut Download<'_>,
) -> Result<Cache> {
    let kept = old.as_mut().map(|old| &mut old.pack);
    let counts = download.read(kept, |pages| Ok(List::open(head.root, pages)?.counts())).await?;
    let limit = counts.bytes.saturating_mul(2).saturating_add(SLACK);
    let fits =
        |old: &Cache| old.pack.size().is_ok_and(|size| (old.place.end..=limit).contains(&size));
    let sound = old.as_ref().is_some_and(|old| !old.pack.is_damaged() && fits(old));

    let (pack, place) = match old {
        Some(old) if sound && old.head.root == head.root => (old.pack, old.place),
        old => {
            let (number, durable) = match &old {
                Some(old) if sound => (old.place.pack, old.place.end),
                Some(old) => (old.place.pack + 1, 0),
                None => (packs(state).map(|(number, _)| number).max().unwrap_or(1), 0),
            };
            let mut target = Pack::resume(state, number, durable, limit).context(CANNOT_WRITE)?;
            let before = old.as_ref().map(|old| old.head.root);
            if let Some(old) = old.as_ref().filter(|_| sound) {
                target.locate(old.head.root, old.place.top);
            }
            let source = old.filter(|_| !sound).map(|old| old.pack);
            let mut copy = Copy { target, source, download };
            copy.subtrees(&[Wanted { digest: head.root, before }]).await?;

            let top = copy.target.offset(&head.root).context(CANNOT_WRITE)?;
            let end = copy.target.flush().context(CANNOT_WRITE)?;
            if durable == 0 {
                // The new pack's name must be on disk before a head names it.
                File::open(state.path("cache")).and_then(|d| d.sync_all()).context(CANNOT_WRITE)?;
            }
            (copy.target, Place { pack: number, top, end })
        }
    };

    let saved = Saved { head: head.signed().clone(), asked: asked.clone(), place };
    replace(&state.path(HEAD), &saved.encode()?, 0o600)?;
    for (_, path) in packs(state).filter(|(number, _)| *number != place.pack) {
        let _ = fs::remove_file(path);
    }
    Ok(Cache { head: head.clone(), asked: saved.asked, pack, place })
}

fn packs(state: &State) -> impl Iterator<Item = (u64, PathBuf)> {
    fs::read_dir(state.path("cache")).into_iter().flatten().flatten().filter_map(|entry| {
        let number = entry.file_name().to_str()?.strip_prefix(PREFIX)?.parse().ok()?;
        Some((number, entry.path()))
    })
}

/// A page of the new list, and the page that stood in its place in the old one.
struct Wanted {
    digest: Digest,
    before: Option<Digest>,
}

struct Copy<'a, 'b> {
    target: Pack,
    /// The old pack, when it is being left behind.
    source: Option<Pack>,
    download: &'a mut Download<'b>,
}

impl Copy<'_, '_> {
    /// Brings whole subtrees into the target, children first, so that an interruption loses little.
    async fn subtrees(&mut self, wanted: &[Wanted]) -> Result<()> {
        let lacking = wanted.iter().filter(|page| self.target.offset(&page.digest).is_none());
        for batch in lacking.collect::<Vec<_>>().chunks(limits::PAGES_PER_REQUEST) {
            let digests: Vec<_> = batch.iter().map(|page| page.digest).collect();
            let pages = self.download.take(&digests, self.source.as_mut()).await?;
            let mut below = Vec::new();
            for (wanted, page) in batch.iter().zip(&pages) {
                // Reading the old page tells its pack where the children that did not change are.
                let old_pack = self.source.as_mut().unwrap_or(&mut self.target);
                let old_page = wanted.before.and_then(|before| old_pack.read(&before));
                let old_children = children(&old_page.unwrap_or_default());
                below.extend(children(page).into_iter().map(|(slot, digest)| {
                    let before = old_children.iter().find(|old| old.0 == slot).map(|old| old.1);
                    Wanted { digest, before }
                }));
            }
            Box::pin(self.subtrees(&below)).await?;
            for (digest, page) in digests.into_iter().zip(&pages) {
                self.target.append(digest, page).context(CANNOT_WRITE)?;
            }
        }
        Ok(())
    }
}
