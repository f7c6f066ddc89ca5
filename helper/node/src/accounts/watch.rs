//! `accounts --watch`: brings the accounts in line at each new list, and when something expires.

use std::convert::Infallible;
use std::mem::MaybeUninit;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use keyvouch_lookup::log;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify;

use super::manager::{Manager, release};
use crate::local_node::LocalNode;

/// How often to look even so, since people change accounts by hand and start processes.
const REVIEW_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub fn run(config: &Path) -> Result<Infallible> {
    let events = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)?;
    let mut manager = Manager::default();
    let mut is_released = false;
    let mut last_troubles = Vec::new();
    loop {
        let mut pause = REVIEW_INTERVAL;
        let troubles = LocalNode::load(config).and_then(|local| {
            // The cache's folder may be made, or made anew, while this runs.
            if inotify::add_watch(
                &events,
                local.state_dir().join("cache"),
                inotify::WatchFlags::MOVED_TO,
            )
            .is_err()
            {
                pause = RETRY_INTERVAL;
            }
            if !local.manages_accounts() {
                is_released = is_released || release(&local).map(|()| true)?;
                return Ok(Vec::new());
            }
            is_released = false;
            let outcome =
                manager.settle(&local, &|change| log::info(&format!("accounts: {change}")))?;
            pause = outcome
                .lasts
                .into_iter()
                .chain(outcome.is_behind.then_some(RETRY_INTERVAL))
                .fold(pause, Duration::min);
            Ok(outcome.problems.iter().map(ToString::to_string).collect())
        });
        let troubles = troubles.unwrap_or_else(|error| vec![format!("{error:#}")]);
        for trouble in troubles.iter().filter(|trouble| !last_troubles.contains(*trouble)) {
            log::warning(&format!("accounts: {trouble}"));
        }
        last_troubles = troubles;

        let _ = poll(&mut [PollFd::new(&events, PollFlags::IN)], pause.try_into().ok().as_ref());
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&events, &mut buffer);
        while reader.next().is_ok() {}
    }
}
