//! Downloads a new list's pages. Some arrive with its head, and the rest are fetched on demand.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keylist::list::{Fault, Pages};
use keylist::protocol::{PageBytes, PagesReply, PagesRequest};
use keylist::{Digest, limits};
use keyvouch_lookup::cache::pack::Pack;

use super::client::ServiceClient;

/// Long enough to receive the largest reply over a slow link.
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Download<'a> {
    service: &'a ServiceClient,
    /// The downloaded pages, by digests computed here, so that a tampered page counts as missing.
    pages: HashMap<Digest, Vec<u8>>,
}

struct DownloadedOrCached<'a> {
    downloaded: &'a HashMap<Digest, Vec<u8>>,
    cached: Option<&'a mut Pack>,
}

impl Pages for DownloadedOrCached<'_> {
    fn get(&mut self, digest: &Digest) -> Option<Vec<u8>> {
        self.downloaded.get(digest).cloned().or_else(|| self.cached.as_mut()?.get(digest))
    }
}

impl<'a> Download<'a> {
    pub fn new(service: &'a ServiceClient, pages: Vec<PageBytes>) -> Self {
        Self { service, pages: by_digest(pages) }
    }

    /// Runs `reader` over the new list, fetching only the pages that it needs.
    pub async fn read<T>(
        &mut self,
        mut cached: Option<&mut Pack>,
        reader: impl Fn(&mut dyn Pages) -> Result<T, Fault>,
    ) -> Result<T> {
        loop {
            match reader(&mut DownloadedOrCached {
                downloaded: &self.pages,
                cached: cached.as_deref_mut(),
            }) {
                Err(Fault::Missing(digests)) => self.fetch(&digests).await?,
                other => return Ok(other?),
            }
        }
    }

    /// Removes and returns these pages, reading them from `cached` or else from the service.
    pub async fn take(
        &mut self,
        digests: &[Digest],
        cached: Option<&mut Pack>,
    ) -> Result<Vec<Vec<u8>>> {
        if let Some(pack) = cached {
            self.pages.extend(digests.iter().filter_map(|d| Some((*d, pack.get(d)?))));
        }
        self.fetch(digests).await?;
        digests.iter().map(|d| self.pages.remove(d).context("the list repeats a page")).collect()
    }

    async fn fetch(&mut self, digests: &[Digest]) -> Result<()> {
        loop {
            let lacking = digests.iter().filter(|digest| !self.pages.contains_key(digest));
            let digests: Vec<_> = lacking.take(limits::PAGES_PER_REQUEST).copied().collect();
            if digests.is_empty() {
                return Ok(());
            }
            let service = self.service;
            let request = &PagesRequest { digests };
            let attempt = |url| async move {
                let reply: PagesReply = service.post(url, "pages", request, TIMEOUT).await?;
                let mut pages = by_digest(reply.pages);
                pages.retain(|digest, _| request.digests.contains(digest));
                ensure!(!pages.is_empty(), "a page of its list is missing or wrong");
                Ok(pages)
            };
            self.pages.extend(service.any(attempt).await?);
        }
    }
}

fn by_digest(pages: Vec<PageBytes>) -> HashMap<Digest, Vec<u8>> {
    pages.into_iter().map(|PageBytes(page)| (Digest::of(&page), page)).collect()
}
