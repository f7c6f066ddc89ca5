//! Serving list pages. When all nodes wake for a change, its pages are read and serialized once.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use keylist::limits::PAGES_PER_REQUEST;
use keylist::list::children;
use keylist::protocol::{PageBytes, PagesReply, PagesRequest};
use keylist::{Digest, Name};
use keyvouch_api::limits;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use super::queue::{Answers, Queue};
use crate::clusters::sql::ClusterRow;
use crate::db::Store;
use crate::error::Result;

/// A cluster's `seq`, the root digest of its latest list, and the root digest of a node's list.
type Difference = (i64, Digest, Option<Digest>);

type Found = HashMap<Digest, Arc<[u8]>>;

/// Base64 needs no escaping, and looking for that would take as long as all the rest.
pub(super) fn as_json(pages: &[PageBytes]) -> Arc<str> {
    let quoted = Vec::from_iter(pages.iter().map(|page| format!("\"{page}\"")));
    format!("[{}]", quoted.join(",")).into()
}

pub struct PageCache {
    store: Arc<Store>,
    /// The cache key includes the cluster's `seq`, so a node cannot read another cluster's page.
    pages: Cache<(i64, Digest), Arc<[u8]>>,
    /// Pages that are not cached. A list may change faster than they could be read one by one.
    loads: Queue<((i64, Name), Vec<Digest>), Found>,
    changes: Cache<Difference, Arc<str>>,
    /// Locks that let one request find the changed pages while other requests wait for its result.
    comparing: Cache<Difference, Arc<tokio::sync::Mutex<()>>>,
    no_change: Arc<str>,
}

impl PageCache {
    pub(super) fn new(store: Arc<Store>) -> Self {
        let weight = |bytes: usize| u32::try_from(bytes + 128).unwrap_or(u32::MAX);
        let pages = Cache::builder().weigher(move |_, page: &Arc<[u8]>| weight(page.len()));
        let changes = Cache::builder().weigher(move |_, json: &Arc<str>| weight(json.len()));
        Self {
            store,
            pages: pages.max_capacity(64 << 20).build(),
            loads: Queue::default(),
            // Use LRU: the newest change matters most, however popular older ones were.
            changes: changes.max_capacity(16 << 20).eviction_policy(EvictionPolicy::lru()).build(),
            comparing: Cache::builder()
                .max_capacity(1000)
                .eviction_policy(EvictionPolicy::lru())
                .build(),
            no_change: as_json(&[]),
        }
    }

    pub(super) async fn get(
        &self,
        cluster: &ClusterRow,
        request: PagesRequest,
    ) -> Result<PagesReply> {
        let mut found = self.load_pages(cluster, &request.digests).await?;
        let pages = request.digests.iter().filter_map(|digest| found.remove(digest));
        Ok(PagesReply::fitting(pages.map(|page| page.to_vec())))
    }

    /// Returns, as cached JSON, the pages to send to a node whose list has the root `have`.
    pub(crate) async fn changed(
        &self,
        cluster: &ClusterRow,
        have: Option<Digest>,
    ) -> Result<Arc<str>> {
        let Self { changes, comparing, no_change, .. } = self;
        if have == Some(cluster.root) {
            return Ok(no_change.clone());
        }
        let key = (cluster.seq, cluster.root, have);
        if let Some(json) = changes.get(&key) {
            return Ok(json);
        }
        let _guard = comparing.get_with(key, Arc::default).lock_owned().await;
        if let Some(json) = changes.get(&key) {
            return Ok(json);
        }
        let pages = Box::pin(self.compare(cluster, have)).await?;
        let json = as_json(&pages);
        changes.insert(key, json.clone());
        Ok(json)
    }

    /// Returns the pages that the list with root `have` lacks, top first, up to a reply's limit.
    async fn compare(&self, cluster: &ClusterRow, have: Option<Digest>) -> Result<Vec<PageBytes>> {
        let mut changed = Vec::new();
        let mut size = 0;
        let mut level = vec![(cluster.root, have)];
        loop {
            level.retain(|(new, old)| Some(*new) != *old);
            level.truncate(PAGES_PER_REQUEST);
            if level.is_empty() {
                return Ok(changed);
            }
            let digests: Vec<_> =
                level.iter().flat_map(|(new, old)| old.iter().chain([new])).copied().collect();
            let pages = self.load_pages(cluster, &digests).await?;
            for (new, old) in std::mem::take(&mut level) {
                let Some(page) = pages.get(&new) else { continue };
                size += page.len();
                if size > limits::PAGES_WITH_HEAD {
                    return Ok(changed);
                }
                let before = old.and_then(|old| pages.get(&old)).map(|page| children(page));
                let before: HashMap<_, _> = before.into_iter().flatten().collect();
                level.extend(
                    children(page).into_iter().map(|(slot, new)| (new, before.get(&slot).copied())),
                );
                changed.push(PageBytes(page.to_vec()));
            }
        }
    }

    pub(super) async fn load_pages(
        &self,
        cluster: &ClusterRow,
        digests: &[Digest],
    ) -> Result<Found> {
        let (mut found, missing) = self.cached(cluster.seq, digests.iter().copied());
        if !missing.is_empty() {
            found.extend(self.loads.ask(((cluster.seq, cluster.name.clone()), missing)).await?);
        }
        Ok(found)
    }

    /// Also returns the digests that are not cached.
    fn cached(&self, cluster: i64, digests: impl Iterator<Item = Digest>) -> (Found, Vec<Digest>) {
        let (mut found, mut missing) = (Found::new(), Vec::new());
        for digest in digests {
            match self.pages.get(&(cluster, digest)) {
                Some(page) => _ = found.insert(digest, page),
                None => missing.push(digest),
            }
        }
        (found, missing)
    }

    pub async fn serve(&self) {
        self.loads.serve(|(_, digests)| digests.len(), |asked| self.load(asked)).await
    }

    async fn load(&self, asked: Vec<((i64, Name), Vec<Digest>)>) -> Answers<Found> {
        if asked.is_empty() {
            // The queue is asking whether the database is at fault.
            self.store.read_for_nodes().await?;
        }
        let mut wanted = HashMap::<_, BTreeSet<Digest>>::new();
        for (cluster, digests) in &asked {
            wanted.entry(cluster).or_default().extend(digests);
        }
        let mut all = HashMap::new();
        for ((seq, name), digests) in wanted {
            let (mut found, missing) = self.cached(*seq, digests.into_iter());
            if !missing.is_empty() {
                for (digest, page) in
                    self.store.read_for_nodes().await?.pages(name, &missing).await?
                {
                    let page = Arc::<[u8]>::from(page);
                    self.pages.insert((*seq, digest), page.clone());
                    found.insert(digest, page);
                }
            }
            all.insert(seq, found);
        }
        let answer = |((seq, _), digests): &(_, Vec<Digest>)| {
            Ok(digests
                .iter()
                .filter_map(|digest| Some((*digest, all[seq].get(digest)?.clone())))
                .collect())
        };
        Ok(asked.iter().map(answer).collect())
    }
}
