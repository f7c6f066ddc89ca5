//! A list whose head has been fetched and verified: reading it for a lookup, and installing it.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::io;
use std::io::ErrorKind;

use anyhow::{Result, ensure};
use keylist::head::{Position, VerifiedHead};
use keylist::list::{List, Pages};
use keylist::protocol::PageBytes;
use keylist::{Digest, Fingerprint};
use keyvouch_lookup::cache::Cache;
use keyvouch_lookup::clock::ClockReading;
use keyvouch_lookup::fetch::Message;
use keyvouch_lookup::node::Node;
use keyvouch_lookup::state::Lock;
use keyvouch_lookup::state::throttle::{Cause, RefreshFailure};
use keyvouch_lookup::state::trust::TrustState;

use super::report::report;
use super::write_cache;
use crate::service::{Download, HeadRequest, ServiceClient};
use crate::state::{Saved, krl, last_good, notice, reserve};

/// A newly verified head, whose list can be read before it is installed.
pub struct FetchedList<'a> {
    node: &'a Node,
    service: &'a ServiceClient,
    lock: &'a Lock,
    old: Option<Cache>,
    head: VerifiedHead,
    requested_at: ClockReading,
    download: Download<'a>,
    /// The head and root statements to save, if this head is newer than the saved head.
    update: Option<TrustState>,
}

impl<'a> FetchedList<'a> {
    pub async fn fetch(
        node: &'a Node,
        service: &'a ServiceClient,
        lock: &'a Lock,
        mut old: Option<Cache>,
        nonce: Digest,
    ) -> Result<Self> {
        let id = &node.enrolment.id;
        let trust_state = TrustState::load(&node.state);
        let mut trust = service.trust().clone();
        let _ = trust.extend(&trust_state.chain);
        let saved_head = trust_state.verified_head(&trust, id);
        let seen = saved_head.iter().chain(old.as_ref().map(|old| &old.head));
        let request = HeadRequest {
            nonce,
            newest: seen.max_by_key(|head| head.rank()).cloned(),
            notice: notice::last(&node.state),
            list: old.as_ref().filter(|old| !old.pack.is_damaged()).map(|old| old.head.root),
            report: report(node, old.as_mut()),
        };
        *service.trust() = trust;
        let (head, requested_at, download) = service.head(id, request).await?;

        let is_newer = saved_head.is_none_or(|saved| saved.rank() < head.rank());
        let chain = service.trust().chain();
        let update = is_newer.then(|| TrustState { chain, last_head: Some(head.signed().clone()) });
        Ok(Self { node, service, lock, old, head, requested_at, download, update })
    }

    /// What a lookup needs to verify the head and decide about `keys`, or with none about any key.
    pub async fn for_lookup(&mut self, keys: &[Fingerprint]) -> Result<Message> {
        let read = |root, pages: &mut dyn Pages| {
            let mut list = List::open(root, pages)?;
            if keys.is_empty() {
                return list.revocations().and(list.records()).map(drop);
            }
            keys.iter().try_for_each(|key| list.is_revoked(key).and(list.record(key)).map(drop))
        };
        // Read the old list first, since a pack finds a page only through its parent.
        let mut cached = self.old.as_mut().map(|old| (old.head.root, &mut old.pack));
        let _ = cached.as_mut().map(|(root, pack)| read(*root, *pack));
        let used = RefCell::default();
        let root = self.head.root;
        let read_new = |pages: &mut dyn Pages| read(root, &mut Recording { pages, used: &used });
        self.download.read(cached.map(|(_, pack)| pack), read_new).await?;
        Ok(Message::List {
            head: self.head.signed().clone().into(),
            chain: self.service.trust().chain(),
            pages: used.into_inner().into_values().map(PageBytes).collect(),
        })
    }

    /// Makes the list and its KRL durable. If that fails, the cache is marked as stale, and the
    /// list's new revocations are kept in the room that was set aside for them.
    pub async fn install(mut self) -> Result<Cache> {
        let Self { node, lock, .. } = self;
        let error = match self.write().await {
            Ok(cache) => {
                RefreshFailure::clear(&node.state);
                notice::forget(&node.state, lock);
                let _ = last_good::keep(&node.config, &node.state, lock);
                let _ = reserve::set_aside(&node.state, &node.state.path(krl::FILE), lock);
                return Ok(cache);
            }
            Err(error) => error,
        };
        RefreshFailure::record(&node.state, Cause::Install, &error);
        let kind = error.downcast_ref().map(io::Error::kind);
        let is_full = matches!(kind, Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded));
        match self.keep_revocations().await {
            Ok(()) if is_full => Err(error.context(NoRoom(Position::from(&*self.head)))),
            _ => Err(error),
        }
    }

    async fn write(&mut self) -> Result<Cache> {
        let Self { node: Node { state, .. }, lock, .. } = *self;
        let Self { head, requested_at, download, .. } = self;
        // Save the root statements first: a head under a new root cannot be verified without them.
        self.update.as_ref().map(|update| update.save(state, lock)).transpose()?;
        let old = self.old.take();
        let mut cache =
            write_cache::install(state, lock, old, head, requested_at, download).await?;
        let removed = crate::bootstrap::remove(state, lock);
        if !cache.list().is_ok_and(|mut list| list.revocations().is_ok()) {
            // A page reused from the old pack is damaged, so install again into a new pack.
            let download = &mut Download::new(self.service, Vec::new());
            let old = Some(cache);
            cache = write_cache::install(state, lock, old, head, requested_at, download).await?;
        }
        krl::repair(state, lock, Some(&mut cache))?;
        removed.map(|()| cache)
    }

    /// Adds the revocations that the cached list lacks to it and to the KRL.
    async fn keep_revocations(&mut self) -> Result<()> {
        let Self { node, lock, .. } = *self;
        let mut cache = Cache::open(node)?;
        let saved = List::open(cache.head.root, &mut cache.pack)?.revocations()?;
        let saved = HashSet::<_>::from_iter(saved.into_iter().map(|(key, _)| key));
        let root = self.head.root;
        let read = |pages: &mut dyn Pages| List::open(root, pages)?.revocations();
        let mut unsaved = self.download.read(Some(&mut cache.pack), read).await?;
        unsaved.retain(|(key, _)| !saved.contains(key));
        unsaved.sort_by_key(|(_, revocation)| revocation.order);
        let keys = Vec::from_iter(unsaved.into_iter().map(|(key, _)| key));
        let are_saved = keys == cache.unsaved
            || reserve::save_revocations(&node.state, lock, &cache.head, &keys)?;
        krl::repair(&node.state, lock, Some(&mut Cache::open(node)?))?;
        ensure!(are_saved, "there are too many revocations for the room");
        Ok(())
    }
}

/// The disk was too full for the list at this position, but its revocations are in force.
#[derive(Debug, thiserror::Error)]
#[error("the disk is full, so only the revocations of generation {} were saved", .0.generation)]
pub struct NoRoom(pub Position);

/// Passes pages through, and keeps a copy of each.
struct Recording<'a> {
    pages: &'a mut dyn Pages,
    used: &'a RefCell<HashMap<Digest, Vec<u8>>>,
}

impl Pages for Recording<'_> {
    fn get(&mut self, digest: &Digest) -> Option<Vec<u8>> {
        let page = self.pages.get(digest)?;
        self.used.borrow_mut().insert(*digest, page.clone());
        Some(page)
    }
}
