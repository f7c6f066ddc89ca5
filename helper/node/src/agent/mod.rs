//! The agent: it long-polls the service, takes its notices, and keeps the cache fresh.

mod schedule;

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use keylist::head::Position;
use keylist::notice::SignedNotice;
use keylist::protocol::{AccountsReport, Report};
use keyvouch_lookup::cache::Cache;
use keyvouch_lookup::log;
use keyvouch_lookup::node::Node;
use tokio::time::{Instant, sleep};

use self::schedule::MAX_BACKOFF;
use crate::accounts::status;
use crate::jitter::jitter;
use crate::logins::ability::is_enforcing;
use crate::logins::spool;
use crate::refresh::NoRoom;
use crate::refresh::recheck::try_recheck;
use crate::service::{ErrorResponse, ServiceClient, block_on};
use crate::state::{krl, last_good, notice};
use crate::{drift, refresh};

pub use schedule::{RefreshSchedule, Refreshed};

const PAGE_CHECK_INTERVAL: Duration = Duration::from_secs(3600);
/// How long a report waits for the accounts to follow a new list. No new list is heard of meanwhile.
const ACCOUNTS_TIMEOUT: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub fn run(config: &Path) -> Result<Infallible> {
    let mut node = loop {
        match Node::open(config) {
            Err(_) if try_recheck(config).is_some() => {
                std::thread::sleep(jitter(MAX_BACKOFF, 0.5));
            }
            opened => break opened?,
        }
    };
    log::info(&format!(
        "agent of node {} in cluster {}",
        refresh::own_name(&node),
        node.enrolment.cluster
    ));
    block_on(async {
        loop {
            node.config.fault.iter().for_each(|fault| log::warning(fault));
            let _ = node.state.lock().map(|lock| last_good::keep(&node.config, &node.state, &lock));
            // The long poll gets its own client. If its connection dies silently, idle connections
            // in the same pool are dead too, and the next refresh must not reuse one.
            let service = refresh::connect(&node)?;
            node = tokio::select! {
                changed = follow(config, &node, &service) => changed,
                never = send_logins(&node) => match never {},
                never = send_scans(&node) => match never {},
            };
        }
    })
}

/// Keeps the cache current. Returns the reloaded node once its config or enrolment has changed.
async fn follow(config: &Path, node: &Node, service: &ServiceClient) -> Node {
    let mut schedule = RefreshSchedule::default();
    let mut next_check = Instant::now();
    let mut last_message = String::new();
    loop {
        let started = Instant::now();
        let check_pages = started >= next_check;
        if check_pages {
            next_check = started + PAGE_CHECK_INTERVAL;
        }
        let synced = refresh::sync(node, service, check_pages).await;
        let message = match &synced {
            Ok(cache) => format!("installed generation {}", cache.head.generation),
            Err(error) => format!("could not refresh: {error:#}"),
        };
        if message != last_message {
            if synced.is_ok() {
                log::info(&message)
            } else {
                log::warning(&message)
            }
            last_message = message;
        }

        if let Ok(cache) = &synced {
            status::await_applied(node, Position::from(&*cache.head), ACCOUNTS_TIMEOUT).await;
        }
        let accounts = status::read(node);
        let was_enforcing = is_enforcing(&node.state);
        let warn = |error| log::warning(&format!("lost the connection: {error:#}"));
        let pause = schedule.pause(service, outcome(node, synced), |new| take(node, new), warn);
        tokio::select! {
            () = pause => {}
            () = enforcer_changes(node, was_enforcing) => {}
            () = accounts_change(node, accounts) => {}
            never = watch_krl(node) => match never {},
        }
        if let Some(changed) = Node::open(config).ok().filter(|now| now != node) {
            return changed;
        }
    }
}

fn outcome(node: &Node, synced: Result<Cache>) -> Refreshed {
    let report = |mut cache| refresh::report(node, Some(&mut cache));
    let error = match synced {
        Ok(cache) => return Refreshed::Installed(cache.head.settings, report(cache)),
        Err(error) => error,
    };
    match (Cache::open(node), error.downcast_ref()) {
        (Ok(cache), Some(NoRoom(seen))) => {
            Refreshed::Unsaved(cache.head.settings, report(cache), *seen)
        }
        (Ok(cache), None) => {
            Refreshed::Stale { report: report(cache), is_halted: ErrorResponse::is_halt(&error) }
        }
        _ => Refreshed::Failed,
    }
}

/// Enforces the notice, and returns the report that confirms it.
fn take(node: &Node, signed: &SignedNotice) -> Option<Report> {
    let warn = |error| log::warning(&format!("could not take a notice: {error:#}"));
    let mut cache = notice::take(node, signed).map_err(warn).ok()?;
    let report = refresh::report(node, Some(&mut cache));
    log::info(&format!("took the bans of generation {}", report.noticed?.list.generation));
    Some(report)
}

/// Repairs the KRL whenever something else changes or removes it, since a broken KRL locks
/// everybody out. This takes the state lock, so it must not run concurrently with a refresh.
async fn watch_krl(node: &Node) -> Infallible {
    let repair = || {
        let lock = node.state.lock()?;
        let mut cache = Cache::open(node).ok();
        cache.iter_mut().for_each(|cache| notice::repair(node, &lock, cache));
        krl::repair(&node.state, &lock, cache.as_mut())
    };
    let mut checked = None;
    loop {
        sleep(POLL_INTERVAL).await;
        let file = std::fs::metadata(node.state.path(krl::FILE)).ok();
        let found = file.map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
        if (found.is_none() || found != checked) && repair().is_ok() {
            checked = found;
        }
    }
}

/// Returns once the enforcer has started or stopped working, so that the service soon hears of it.
async fn enforcer_changes(node: &Node, was_enforcing: bool) {
    loop {
        sleep(POLL_INTERVAL * 2).await;
        if is_enforcing(&node.state) != was_enforcing {
            return;
        }
    }
}

/// Returns once there is news of the accounts, which is likeliest just after a new list.
async fn accounts_change(node: &Node, reported: Option<AccountsReport>) {
    let start = Instant::now();
    loop {
        sleep((start.elapsed() / 4).clamp(status::POLL_INTERVAL, POLL_INTERVAL * 2)).await;
        if status::read(node) != reported {
            return;
        }
    }
}

async fn send_logins(node: &Node) -> Infallible {
    // `None` forces a first upload even with no events, which tells the service about a reboot.
    let mut drops_sent = None;
    let upload = async || spool::upload(&node.state, &refresh::connect(node)?).await;
    loop {
        let drops = Some(spool::dropped(&node.state));
        if drops != drops_sent || !spool::is_empty(&node.state) {
            drops_sent = upload().await.ok().and(drops);
        }
        sleep(if drops_sent.is_some() { POLL_INTERVAL } else { jitter(MAX_BACKOFF, 0.1) }).await;
    }
}

async fn send_scans(node: &Node) -> Infallible {
    loop {
        if let Ok(service) = refresh::connect(node) {
            while drift::upload(&node.state, &service).await.is_ok() {
                sleep(POLL_INTERVAL * 4).await;
            }
        }
        sleep(jitter(MAX_BACKOFF * 3, 0.1)).await;
    }
}
