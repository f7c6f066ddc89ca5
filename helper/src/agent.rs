//! The agent: one long poll to the service, and a refresh whenever it ends.

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use keylist::head::Settings;
use keylist::protocol::{WaitReply, WaitRequest};
use tokio::time::{Instant, sleep, sleep_until};

use crate::cache::Cache;
use crate::logins::spool;
use crate::node::Node;
use crate::service::{Service, block_on};
use crate::state::krl;
use crate::{drift, log, refresh};

/// Short enough for any NAT or proxy to keep the connection.
const LONGEST_WAIT: Duration = Duration::from_secs(25);
/// A wait that is not answered this long after its end is on a dead connection.
const WAIT_GRACE: Duration = Duration::from_secs(3);
/// The least time from one refresh to the next, so that a burst of changes costs few.
const COALESCE: Duration = Duration::from_millis(100);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
const CHECK_PAGES: Duration = Duration::from_secs(3600);
/// How often it looks at the spool and the KRL.
const GLANCE: Duration = Duration::from_millis(500);

pub fn run(config: &Path) -> Result<Infallible> {
    let mut node = Node::open(config)?;
    log::info(&format!(
        "agent of node {} in cluster {}",
        node.enrolment.name, node.enrolment.cluster
    ));
    block_on(async {
        loop {
            // The poll has a connection of its own: when that dies silently, so have any idle ones
            // beside it, and the next refresh must not be sent down one of them.
            let service = refresh::connect(&node)?;
            node = tokio::select! {
                changed = follow(config, &node, &service) => changed,
                never = send_logins(&node) => match never {},
                never = send_scans(&node) => match never {},
            };
        }
    })
}

/// Follows the list until the node's config or enrolment changes, and returns the new node.
async fn follow(config: &Path, node: &Node, service: &Service) -> Node {
    let (mut backoff, mut next_check, mut last_news) =
        (FIRST_BACKOFF, Instant::now(), String::new());
    loop {
        let started = Instant::now();
        let check_pages = started >= next_check;
        if check_pages {
            next_check = started + CHECK_PAGES;
        }
        let synced = refresh::sync(node, service, check_pages).await;
        let news = match &synced {
            Ok(cache) => format!("installed generation {}", cache.head.generation),
            Err(error) => format!("could not refresh: {error:#}"),
        };
        if news != last_news {
            if synced.is_ok() {
                log::info(&news)
            } else {
                log::warning(&news)
            }
            last_news = news;
        }

        let pause = async {
            if let Ok(cache) = synced {
                match wait(node, service, cache).await {
                    Ok(_) => {
                        backoff = FIRST_BACKOFF;
                        return;
                    }
                    Err(error) => log::warning(&format!("lost the connection: {error:#}")),
                }
            }
            let time = jitter(backoff, 0.1);
            backoff = LONGEST_BACKOFF.min(backoff * 2);
            sleep(time).await;
        };
        tokio::select! { () = pause => {}, never = guard_krl(node) => match never {} }
        sleep_until(started + COALESCE).await;
        if let Some(changed) = Node::open(config).ok().filter(|now| now != node) {
            return changed;
        }
    }
}

/// Confirms `cache`, then waits for a change, or until the cache is due for renewal.
async fn wait(node: &Node, service: &Service, mut cache: Cache) -> Result<WaitReply> {
    let Settings { refresh_after, max_offline, .. } = cache.head.settings;
    // With `refresh_after` at 0, lookups ask whatever the cache's age.
    let young_for =
        if refresh_after.secs() == 0 { max_offline } else { refresh_after.min(max_offline) };
    let time = jitter(LONGEST_WAIT.min(Duration::from(young_for) * 2 / 3), 0.75);
    let request = WaitRequest {
        report: refresh::report(node, Some(&mut cache)),
        timeout_ms: time.as_millis() as u64,
    };
    drop(cache);
    service.post(service.url(), "wait", &request, time + WAIT_GRACE).await
}

/// Repairs the KRL whenever something else changes or removes it, which may be locking everybody
/// out. It takes the lock, so it must not run beside a refresh.
async fn guard_krl(node: &Node) -> Infallible {
    let repair = || {
        let lock = node.state.lock()?;
        krl::repair(&node.state, &lock, Cache::open(node).ok().as_mut())
    };
    let mut checked = None;
    loop {
        sleep(GLANCE).await;
        let file = std::fs::metadata(node.state.path(krl::FILE)).ok();
        let found = file.map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
        if (found.is_none() || found != checked) && repair().is_ok() {
            checked = found;
        }
    }
}

async fn send_logins(node: &Node) -> Infallible {
    // None at first, so that it sends even with nothing to say, which tells of a reboot.
    let mut drops_sent = None;
    let upload = async || spool::upload(&node.state, &refresh::connect(node)?).await;
    loop {
        let drops = Some(spool::dropped(&node.state));
        if drops != drops_sent || !spool::is_empty(&node.state) {
            drops_sent = upload().await.ok().and(drops);
        }
        sleep(if drops_sent.is_some() { GLANCE } else { jitter(LONGEST_BACKOFF, 0.1) }).await;
    }
}

async fn send_scans(node: &Node) -> Infallible {
    loop {
        if let Ok(service) = refresh::connect(node) {
            while drift::upload(&node.state, &service).await.is_ok() {
                sleep(GLANCE * 4).await;
            }
        }
        sleep(jitter(LONGEST_BACKOFF * 3, 0.1)).await;
    }
}

/// A random part of `time`, from `least` to all of it, so that a fleet does not move in step.
fn jitter(time: Duration, least: f64) -> Duration {
    let random = f64::from(getrandom::u32().unwrap_or(u32::MAX)) / f64::from(u32::MAX);
    time.mul_f64(least + (1.0 - least) * random)
}
