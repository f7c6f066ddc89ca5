//! Downloads a list by walking it from the top page and fetching only the new pages.

use std::io;

use anyhow::{Context, Result};
use keylist::list::{Pages, children};
use keylist::{Digest, limits};
use keyvouch_lookup::cache::pack::Pack;

use crate::service::Download;

pub(super) const CANNOT_WRITE: &str = "cannot write the cache";

/// A node's storage for pages. If it holds a page, it also holds all of that page's descendants.
pub trait PageStore: Pages {
    fn holds(&self, digest: &Digest) -> bool;

    fn add(&mut self, digest: Digest, page: &[u8]) -> io::Result<()>;
}

/// A page of the new list, and the page at the same position in the old list.
pub struct PageToFetch {
    pub digest: Digest,
    pub before: Option<Digest>,
}

/// Copies the pages of a new list that `target` lacks.
pub struct Transfer<'a, 'b, S> {
    pub target: &'a mut S,
    /// The old pack, if a new pack is replacing it.
    pub source: Option<Pack>,
    pub download: &'a mut Download<'b>,
}

impl<S: PageStore> Transfer<'_, '_, S> {
    /// Copies subtrees into the target, children first, so that an interruption loses little work.
    pub async fn subtrees(&mut self, wanted: &[PageToFetch]) -> Result<()> {
        let lacking = wanted.iter().filter(|page| !self.target.holds(&page.digest));
        for batch in lacking.collect::<Vec<_>>().chunks(limits::PAGES_PER_REQUEST) {
            let digests: Vec<_> = batch.iter().map(|page| page.digest).collect();
            let pages = self.download.take(&digests, self.source.as_mut()).await?;
            let mut below = Vec::new();
            for (wanted, page) in batch.iter().zip(&pages) {
                // Reading the old page records its children's offsets in the pack, so that
                // unchanged children are found there and not downloaded.
                let old_page = wanted.before.and_then(|before| match &mut self.source {
                    Some(source) => source.get(&before),
                    None => self.target.get(&before),
                });
                let old_children = children(&old_page.unwrap_or_default());
                below.extend(children(page).into_iter().map(|(slot, digest)| {
                    let before = old_children.iter().find(|old| old.0 == slot).map(|old| old.1);
                    PageToFetch { digest, before }
                }));
            }
            Box::pin(self.subtrees(&below)).await?;
            for (digest, page) in digests.into_iter().zip(&pages) {
                self.target.add(digest, page).context(CANNOT_WRITE)?;
            }
        }
        Ok(())
    }
}
