//! `sync` and `repair`, which timers and boot scripts run.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use keylist::head::Position;
use keyvouch_lookup::cache::Cache;
use keyvouch_lookup::config::{Config, DEFAULT_STATE_DIR};
use keyvouch_lookup::node::Node;
use keyvouch_lookup::state::StateDir;

use crate::accounts::status::await_applied;
use crate::logins::spool;
use crate::output::say;
use crate::refresh::recheck::try_recheck;
use crate::service::block_on;
use crate::state::krl;
use crate::{bootstrap, refresh};

/// How long the report waits for the accounts to follow the list.
const ACCOUNTS_TIMEOUT: Duration = Duration::from_secs(1);

pub fn sync(config: &Path) -> Result<ExitCode> {
    let synced =
        Node::open(config).and_then(|node| sync_and_report(&node).context("could not refresh"));
    // The sync may have failed before it repaired the KRL, so repair it here.
    let mut cache = synced.inspect_err(|_| drop((repair(config), try_recheck(config))))?;
    let counts = cache.list()?.counts();
    say(format!(
        "cluster {} at generation {}: {} keys, {} revoked",
        cache.head.cluster, cache.head.generation, counts.keys, counts.revocations
    ));
    Ok(ExitCode::SUCCESS)
}

pub(super) fn sync_and_report(node: &Node) -> Result<Cache> {
    block_on(async {
        let service = refresh::connect(node)?;
        let cache = refresh::sync(node, &service, true).await;
        if let Ok(cache) = &cache {
            await_applied(node, Position::from(&*cache.head), ACCOUNTS_TIMEOUT).await;
        }
        refresh::send_report(node, &service).await;
        if cache.is_ok() {
            let _ = spool::upload(&node.state, &service).await;
            let _ = crate::drift::upload(&node.state, &service).await;
        }
        cache
    })
}

/// Repairs the KRL, even without an enrolment or a valid config at the default path, since a
/// missing KRL locks everybody out.
pub fn repair(path: &Path) -> Result<ExitCode> {
    let config = match Config::load(path) {
        Err(_) if path == Path::new(keyvouch_lookup::config::DEFAULT_PATH) => None,
        other => Some(other?),
    };
    let state = StateDir::become_owner(
        config.as_ref().map_or(DEFAULT_STATE_DIR.as_ref(), Config::state_dir),
    )?;
    let node = config.and_then(|config| Node::from_state(config, state.clone()).ok());
    let lock = state.lock()?;
    let mut cache = node.and_then(|node| Cache::open(&node).ok());
    krl::repair(&state, &lock, cache.as_mut())?;
    // The first refresh may have been interrupted just before it deleted the bootstrap list.
    cache.map(|_| bootstrap::remove(&state, &lock)).transpose()?;
    Ok(ExitCode::SUCCESS)
}
