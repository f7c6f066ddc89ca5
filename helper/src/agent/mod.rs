//! The agent: one long poll to the service, and a refresh whenever it ends.

mod pace;

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

pub use pace::Pace;
pub(crate) use pace::jitter;

use self::pace::LONGEST_BACKOFF;
use crate::cache::Cache;
use crate::logins::spool;
use crate::node::Node;
use crate::service::{Service, block_on};
use crate::state::krl;
use crate::{bootstrap, drift, log, refresh};

const CHECK_PAGES: Duration = Duration::from_secs(3600);
/// How often it looks at the spool and the KRL.
const GLANCE: Duration = Duration::from_millis(500);

pub fn run(config: &Path) -> Result<Infallible> {
    let mut node = loop {
        match Node::open(config) {
            Err(_) if bootstrap::tend(config).is_some() => {
                std::thread::sleep(jitter(LONGEST_BACKOFF, 0.5));
            }
            opened => break opened?,
        }
    };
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
    let (mut pace, mut next_check, mut last_news) =
        (Pace::default(), Instant::now(), String::new());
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

        let installed = synced
            .ok()
            .map(|mut cache| (cache.head.settings, refresh::report(node, Some(&mut cache))));
        let warn = |error| log::warning(&format!("lost the connection: {error:#}"));
        let pause = pace.pause(service, installed, warn);
        tokio::select! { () = pause => {}, never = guard_krl(node) => match never {} }
        if let Some(changed) = Node::open(config).ok().filter(|now| now != node) {
            return changed;
        }
    }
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
