//! The file by which the agent, `status` and `doctor` learn how far the accounts follow the list.

use std::time::{Duration, Instant};

use anyhow::Result;
use keylist::accounts::AccountProblem;
use keylist::head::Position;
use keylist::protocol::AccountsReport;
use keyvouch_lookup::node::Node;
use keyvouch_lookup::state::StateDir;

use crate::local_node::LocalNode;
use crate::state::replace;

const FILE: &str = "accounts";
pub const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// `None` unless the node manages accounts, or has rules left from when it did.
pub fn read(node: &Node) -> Option<AccountsReport> {
    node.state
        .read_json(FILE)
        .or_else(|| node.config.manages_accounts().then(AccountsReport::default))
}

fn lags(node: &Node, installed: Position) -> bool {
    read(node).is_some_and(|report| report.applied != Some(installed))
}

/// Gives the accounts a moment to follow a new list, so that one report can confirm both.
pub async fn await_applied(node: &Node, installed: Position, timeout: Duration) {
    let start = Instant::now();
    while lags(node, installed) && start.elapsed() < timeout {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// What is wrong with the accounts. They get a moment to follow a list that has just arrived.
pub fn troubles(node: &Node, installed: Option<Position>) -> Vec<AccountProblem> {
    let start = Instant::now();
    let lags = || installed.is_some_and(|installed| lags(node, installed));
    while lags() && start.elapsed() < Duration::from_secs(1) {
        std::thread::sleep(POLL_INTERVAL);
    }
    let lag = "accounts and sudo rules follow an older list; run `keyvouch-helper accounts`, and see that keyvouch-accounts.service runs";
    let lag = lags().then(|| AccountProblem::general(lag));
    lag.into_iter().chain(read(node).unwrap_or_default().problems).collect()
}

pub(super) fn change(local: &LocalNode, change: impl FnOnce(&mut AccountsReport)) -> Result<()> {
    StateDir::as_owner(local.state_dir(), |state| {
        let old = state.read_json::<AccountsReport>(FILE);
        let mut new = old.clone().unwrap_or_default();
        change(&mut new);
        if old.as_ref() == Some(&new) {
            Ok(())
        } else {
            replace(&state.path(FILE), &serde_json::to_vec(&new)?, 0o600)
        }
    })
}

pub(super) fn remove(local: &LocalNode) {
    let _ =
        StateDir::as_owner(local.state_dir(), |state| Ok(std::fs::remove_file(state.path(FILE))?));
}
