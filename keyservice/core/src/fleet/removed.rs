//! The list for a node that was removed or replaced. Its disk may be in anyone's hands by now, so it
//! learns only of revocations, and of what ends the grants that it kept.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use keylist::accounts::PersonId;
use keylist::list::{Edit, Fault, KeyRecord, List, Pages, StoredGrant, children};
use keylist::protocol::{PageBytes, PagesReply, PagesRequest};
use keylist::{Digest, Name};
use moka::sync::Cache;

use super::pages::PageCache;
use crate::clusters::sql::ClusterRow;
use crate::db::Store;
use crate::error::Result;
use crate::lists;
use crate::nodes::sql::{KeptGrant, NodeRow};

pub(crate) struct RemovedLists {
    store: Arc<Store>,
    /// By the node's id, and the digest of its cluster's latest change.
    lists: Cache<(Name, Digest), Arc<RemovedList>>,
    /// Held while a list is built, so that removed nodes take one database connection at most.
    building: tokio::sync::Mutex<()>,
}

pub(crate) struct RemovedList {
    pub root: Digest,
    /// The top page, and the pages of grants.
    own: HashMap<Digest, Vec<u8>>,
    /// The top of the revocations, whose pages are those of the cluster's list.
    revocations: Option<Digest>,
}

impl RemovedLists {
    pub(super) fn new(store: Arc<Store>) -> Self {
        let weight = |_: &_, list: &Arc<RemovedList>| {
            u32::try_from(list.own.values().map(Vec::len).sum::<usize>() + 512).unwrap_or(u32::MAX)
        };
        let lists = Cache::builder().weigher(weight).max_capacity(8 << 20).build();
        Self { store, lists, building: tokio::sync::Mutex::default() }
    }

    pub async fn list(&self, cluster: &ClusterRow, node: &NodeRow) -> Result<Arc<RemovedList>> {
        let key = (node.id.clone(), cluster.change);
        if let Some(list) = self.lists.get(&key) {
            return Ok(list);
        }
        let _guard = self.building.lock().await;
        let mut db = self.store.read_for_nodes().await?;
        let kept = db.kept_grants(&node.id).await?;
        let build = |pages: &mut dyn Pages| cut_down(cluster.root, pages, node, &kept);
        let list = Arc::new(lists::read(&mut db, &cluster.name, build).await?);
        self.lists.insert(key, list.clone());
        Ok(list)
    }

    /// Serves the requested pages that belong to the node's own list.
    pub async fn get(
        &self,
        pages: &PageCache,
        cluster: &ClusterRow,
        node: &NodeRow,
        mut request: PagesRequest,
    ) -> Result<PagesReply> {
        let list = self.list(cluster, node).await?;
        let own = request.digests.iter().filter_map(|digest| list.own.get(digest).cloned());
        let own = PagesReply::fitting(own);
        if !own.pages.is_empty() {
            return Ok(own);
        }
        let mut shared = HashSet::new();
        let mut level = Vec::from_iter(list.revocations);
        while !level.is_empty() {
            let loaded = pages.load_pages(cluster, &level).await?;
            shared.extend(level.drain(..));
            level.extend(loaded.values().flat_map(|page| children(page)).map(|(_, child)| child));
        }
        request.digests.retain(|digest| shared.contains(digest));
        pages.get(cluster, request).await
    }
}

impl RemovedList {
    /// The pages to send with the head to a node whose list has the root `have`.
    pub fn changed(&self, have: Option<Digest>) -> Vec<PageBytes> {
        let top = self.own.get(&self.root).filter(|_| have != Some(self.root));
        top.cloned().map(PageBytes).into_iter().collect()
    }
}

/// Takes the revocations of the cluster's list, and the kept grants that it still has, with the
/// personal accounts that those open.
fn cut_down(
    root: Digest,
    pages: &mut dyn Pages,
    node: &NodeRow,
    kept: &[KeptGrant],
) -> Result<RemovedList, Fault> {
    let mut list = List::open(root, pages)?;
    let mut edit = Edit::default();
    let mut personal = HashMap::<PersonId, BTreeMap<_, _>>::new();
    for kept in kept.chunk_by(|a, b| a.fingerprint == b.fingerprint) {
        let Some(record) = list.record(&kept[0].fingerprint)? else { continue };
        let as_kept = |grant| KeptGrant::narrow(kept, node, kept[0].fingerprint, grant);
        let grants = Vec::from_iter(record.grants.iter().filter_map(|g| as_kept(g.parse()?)));
        if let (Ok(key), false) = (record.key.parse(), grants.is_empty()) {
            edit.set_grants(kept[0].fingerprint, Some(&KeyRecord::new(&key, &grants)));
        }
        for grant in grants {
            if let Some(Ok(person)) = grant.person().map(str::parse) {
                personal.entry(person).or_default().insert(grant.id.clone(), grant);
            }
        }
    }
    for (person, kept) in personal {
        let Some(mut record) = list.account(&person)? else { continue };
        if let Some(account) = &mut record.account {
            account.grants = kept.values().map(StoredGrant::new).collect();
        }
        edit.set_account(&person, Some(&record));
    }
    let top = list.top_without_grants();
    let revocations = children(&top).first().map(|(_, digest)| *digest);
    let root = Digest::of(&top);
    let mut own = HashMap::from([(root, top)]);
    let edited = edit.apply(root, &mut own)?;
    own.retain(|digest, _| !edited.dropped.contains(digest));
    own.extend(edited.added);
    Ok(RemovedList { root: edited.root, own, revocations })
}
