//! A refresh: gets a verified head from the service, then writes its list and KRL to disk.

pub mod recheck;
pub mod transfer;

mod fetched;
mod pack_writer;
mod report;
mod write_cache;

use anyhow::{Result, anyhow};
use keyvouch_lookup::cache::Cache;
use keyvouch_lookup::node::Node;
use keyvouch_lookup::random::random;
use keyvouch_lookup::state::throttle::{Cause, RefreshFailure};
use keyvouch_lookup::state::trust::TrustState;

use crate::service::ServiceClient;
use crate::state::{krl, notice};

pub use fetched::{FetchedList, NoRoom};
pub use report::{report, send_report};

pub const NO_ROOM_FIX: &str =
    "free some space in the state directory, and run `keyvouch-helper sync`";

pub fn connect(node: &Node) -> Result<ServiceClient> {
    let trust = TrustState::load(&node.state).trust(&node.config);
    ServiceClient::new(&node.config, trust, &node.enrolment.credential)
}

/// The node's name in its latest head. An operator may have renamed it since it enrolled.
pub fn own_name(node: &Node) -> keylist::Name {
    Cache::open(node).map_or(node.enrolment.name.clone(), |cache| cache.head.node.name.clone())
}

/// A complete refresh, for `sync` and the agent. It repairs the KRL even if the service is down.
pub async fn sync(node: &Node, service: &ServiceClient, check_pages: bool) -> Result<Cache> {
    let lock = node.state.lock()?;
    let mut old = Cache::open(node).ok();
    if check_pages && let Some(old) = &mut old {
        // The result is not needed: a damaged pack marks itself, and the refresh then replaces it.
        old.is_intact();
    }
    old.iter_mut().for_each(|old| notice::repair(node, &lock, old));
    let _ = krl::repair(&node.state, &lock, old.as_mut());
    let _ = old.as_ref().map(|_| crate::bootstrap::remove(&node.state, &lock));
    let record = |error: &_| RefreshFailure::record(&node.state, Cause::Outage, error);
    let mut fetch = std::pin::pin!(FetchedList::fetch(node, service, &lock, old, random()?));
    let fetched = loop {
        match tokio::time::timeout(node.config.timeout() * 9 / 10, &mut fetch).await {
            Ok(fetched) => break fetched,
            // Record a failure, so that lookups use the cache instead of waiting for this lock.
            Err(_) => record(&anyhow!("the service is slow to answer")),
        }
    };
    fetched.inspect_err(record)?.install().await
}
