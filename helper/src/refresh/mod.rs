//! A refresh: gets a verified head from the service, then writes its list and KRL to disk.

pub mod for_lookup;
pub mod recheck;
pub mod transfer;

mod write_cache;

use std::path::Path;

use anyhow::Result;
use keylist::decision::Situation;
use keylist::head::VerifiedHead;
use keylist::list::{Fault, List};
use keylist::protocol::{Position, Report};

use crate::cache::Cache;
use crate::clock::ClockReading;
use crate::drift;
use crate::node::Node;
use crate::service::{Download, HeadRequest, ServiceClient};
use crate::sshd::config;
use crate::sshd::settings::REVOKED;
use crate::state::Lock;
use crate::state::krl::{self, Condition};
use crate::state::machine::{self, MachineIds, MachineRecord};
use crate::state::throttle::RefreshFailure;
use crate::state::trust::TrustState;

pub fn connect(node: &Node) -> Result<ServiceClient> {
    let trust = TrustState::load(&node.state).trust(&node.config);
    ServiceClient::new(&node.config, trust, &node.enrolment.credential)
}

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
    ) -> Result<Self> {
        let id = &node.enrolment.id;
        let trust_state = TrustState::load(&node.state);
        let mut trust = service.trust().clone();
        let _ = trust.extend(&trust_state.chain);
        let saved_head = trust_state.last_head.and_then(|head| head.verify(&trust, id).ok());
        let seen = saved_head.iter().chain(old.as_ref().map(|old| &old.head));
        let request = HeadRequest {
            newest: seen.max_by_key(|head| head.rank()).cloned(),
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

    /// Runs `question` on the new list, fetching only the pages that it needs.
    pub async fn ask<T>(
        &mut self,
        question: impl Fn(&mut List<'_>, &Situation<'_>) -> Result<T, Fault>,
    ) -> Result<T> {
        let root = self.head.root;
        let situation = self.head.situation(self.requested_at.age());
        let cached = self.old.as_mut().map(|old| &mut old.pack);
        self.download
            .read(cached, |pages| question(&mut List::open(root, pages)?, &situation))
            .await
    }

    pub async fn install(mut self) -> Result<Cache> {
        let state = &self.node.state;
        // Save the root statements first: a head under a new root cannot be verified without them.
        self.update.map(|update| update.save(state, self.lock)).transpose()?;
        let head = &self.head;
        let requested_at = &self.requested_at;
        let mut cache = write_cache::install(
            state,
            self.lock,
            self.old,
            head,
            requested_at,
            &mut self.download,
        )
        .await?;
        let removed = crate::bootstrap::remove(state, self.lock);
        if !cache.list().is_ok_and(|mut list| list.revocations().is_ok()) {
            // A page reused from the old pack is damaged, so install again into a new pack.
            let mut download = Download::new(self.service, Vec::new());
            cache = write_cache::install(
                state,
                self.lock,
                Some(cache),
                head,
                requested_at,
                &mut download,
            )
            .await?;
        }
        krl::repair(state, self.lock, Some(&mut cache))?;
        RefreshFailure::clear(state);
        removed.map(|()| cache)
    }
}

/// A complete refresh, for `sync` and the agent. It repairs the KRL even if the service is down.
pub async fn sync(node: &Node, service: &ServiceClient, check_pages: bool) -> Result<Cache> {
    let lock = node.state.lock()?;
    let mut old = Cache::open(node).ok();
    if check_pages && let Some(old) = &mut old {
        // The result is not needed: a damaged pack marks itself, and the refresh then replaces it.
        old.is_intact();
    }
    let _ = krl::repair(&node.state, &lock, old.as_mut());
    let _ = old.as_ref().map(|_| crate::bootstrap::remove(&node.state, &lock));
    let mut fetch = std::pin::pin!(FetchedList::fetch(node, service, &lock, old));
    let fetched = loop {
        match tokio::time::timeout(node.config.timeout() * 9 / 10, &mut fetch).await {
            Ok(fetched) => break fetched,
            // Record a failure, so that lookups use the cache instead of waiting for this lock.
            Err(_) => RefreshFailure::record(
                &node.state,
                &anyhow::anyhow!("the service is slow to answer"),
            ),
        }
    };
    let fetched = fetched.inspect_err(|error| RefreshFailure::record(&node.state, error))?;
    fetched
        .install()
        .await
        .inspect_err(|error| RefreshFailure::record_install_error(&node.state, error))
}

pub fn report(node: &Node, cache: Option<&mut Cache>) -> Report {
    // A clone shares the credential, so it must not confirm revocations.
    let is_clone = MachineRecord::load(&node.state).is_clone(&MachineIds::this());
    let failure = || RefreshFailure::last(&node.state).map(|failure| failure.error);
    Report {
        helper_version: Some(crate::VERSION.into()),
        installed: cache.as_ref().map(|cache| Position::from(&*cache.head)),
        krl_current: !is_clone && krl::condition(&node.state, cache) == Condition::Current,
        krl_read_by_sshd: reads_krl(node),
        error: is_clone.then(|| machine::CLONE.into()).or_else(failure),
    }
}

/// Tells the service which list is on disk. Errors are ignored, since the next sync reports again.
pub async fn send_report(node: &Node, service: &ServiceClient) {
    let report = report(node, Cache::open(node).ok().as_mut());
    let _ = service.post::<()>(service.url(), "report", &report, node.config.timeout()).await;
}

/// Whether sshd's config names the node's KRL. If this user cannot read that config, the answer
/// comes from the last scan, which ran as root.
pub fn reads_krl(node: &Node) -> Option<bool> {
    let Ok(directives) = config::read(node.config.sshd_config()) else {
        return drift::saved(&node.state).map(|scan| scan.reads_krl);
    };
    let krl = node.state.path(krl::FILE);
    let names_ours = |d: &config::Directive| d.arguments.iter().any(|a| Path::new(a) == krl);
    let all = || directives.iter().filter(|directive| directive.keyword == REVOKED);
    let global = all().find(|directive| directive.condition.is_none());
    // A `Match` block that names another file overrides our KRL for the connections it matches.
    let mut conditional = all().filter(|directive| directive.condition.is_some());
    Some(global.is_some_and(names_ours) && conditional.all(names_ours))
}
