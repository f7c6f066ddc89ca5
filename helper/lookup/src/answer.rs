//! A lookup: answer from the cache, refreshing it first when that is due, within one deadline.

use std::io;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use keylist::decision::Decision;

use crate::bootstrap;
use crate::clock::ClockReading;
use crate::fetch::{Fetch, Fetcher, Step};
use crate::node::Node;
use crate::question::{Answer, CachedAnswer, Question};
use crate::state::throttle::{self, Cause, RefreshFailure};

/// The part of the timeout that is reserved for answering from the cache.
const MARGIN: Duration = Duration::from_millis(40);

/// Answers a lookup from the node's list, or from its bootstrap list if it has never had a list.
pub fn answer(config: &Path, question: &Question) -> Answer {
    let answer = match Node::open(config) {
        Ok(node) => {
            let (decisions, refresh_error) = look_up(config, &node, question);
            Answer { decisions, refresh_error, config_fault: node.config.fault }
        }
        Err(error) => Answer { decisions: Err(error), refresh_error: None, config_fault: None },
    };
    let from_bootstrap = answer.decisions.is_err().then(|| bootstrap::answer(config, question));
    from_bootstrap.flatten().unwrap_or(answer)
}

/// What the refresh thread tells the lookup, which may have to answer before the refresh ends.
enum Progress {
    Started(Fetcher),
    Made(Step),
    Ended(Result<()>),
}

/// Returns the decisions, and why a refresh that was due failed. The process must exit soon
/// afterwards, since the refresh thread may still be waiting.
fn look_up(
    config: &Path,
    node: &Node,
    question: &Question,
) -> (Result<Vec<Decision>>, Option<String>) {
    let started = ClockReading::now();
    let timeout = node.config.timeout();
    let deadline = Instant::now() + timeout - MARGIN;
    let cached = CachedAnswer::consult(node, question);
    if cached.is_fresh_and_admits() || node.config.agent_only == Some(true) {
        return (cached.decisions, None);
    }
    if let Some(failure) = RefreshFailure::recent(&node.state) {
        return (cached.decisions, Some(failure.error));
    }

    // Refresh on another thread, so that the deadline holds even if the lock or the disk hangs.
    let (sender, progress) = mpsc::channel();
    let job = (config.to_owned(), node.clone(), question.clone());
    let _ = std::thread::Builder::new().spawn(move || {
        let (config, node, question) = &job;
        let result = refresh(config, node, question, &started, &sender);
        let _ = sender.send(Progress::Ended(result));
    });
    let mut fetcher = None;
    let mut cause_if_late = Cause::Program;
    let mut decided = None;
    let result = loop {
        match progress.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(Progress::Started(child)) => fetcher = Some(child),
            Ok(Progress::Made(Step::Asking)) => cause_if_late = Cause::Outage,
            Ok(Progress::Made(Step::Decided(decisions))) => decided = Some(decisions),
            Ok(Progress::Made(Step::Broke(error))) => {
                let error =
                    anyhow!("{error:#}{}", fetcher.as_mut().map_or(String::new(), Fetcher::end));
                RefreshFailure::record(&node.state, Cause::Program, &error);
                break Err(error);
            }
            Ok(Progress::Ended(result)) => break result,
            Err(RecvTimeoutError::Disconnected) => break Err(anyhow!("the refresh stopped")),
            Err(RecvTimeoutError::Timeout) => {
                let is_mute = fetcher.is_some() && cause_if_late == Cause::Program;
                let detail = if is_mute { ": keyvouch-node did not respond" } else { "" };
                let error = anyhow!("no refresh within {timeout:?}{detail}");
                // Record a failure only if the fetch had half the timeout; the time may have gone
                // on waiting for the lock. A false outage would keep the next lookups from learning
                // of a revocation.
                let had_time = fetcher.as_ref().is_some_and(|one| one.age() >= timeout / 2);
                if had_time && decided.is_none() {
                    RefreshFailure::record(&node.state, cause_if_late, &error);
                }
                break Err(error);
            }
        }
    };
    fetcher.as_mut().map(Fetcher::end);
    let decisions = decided.map_or_else(|| CachedAnswer::consult(node, question).decisions, Ok);
    (decisions, result.err().map(|error| format!("{error:#}")))
}

/// Starts `keyvouch-node` if the rate limits allow it, so that a crowd of lookups starts only one.
fn refresh(
    config: &Path,
    node: &Node,
    question: &Question,
    started: &ClockReading,
    to: &Sender<Progress>,
) -> Result<()> {
    let lock = node.state.lock()?;
    // The previous lock holder may have just refreshed the cache, or failed to.
    let cached = CachedAnswer::consult(node, question);
    if cached.is_fresh_and_admits() || cached.was_fetched_after(started) {
        return Ok(());
    }
    if let Some(failure) = RefreshFailure::recent(&node.state) {
        return Err(anyhow!(failure.error));
    }
    if cached.is_young() && !cached.admits() && !throttle::allow_miss(&node.state, &lock) {
        return Ok(());
    }
    let started = Fetch::start(config, node, question, cached.cache.as_ref(), &lock);
    let (fetcher, fetch) = started.inspect_err(|error| {
        // A missing program needs no record: `status` cannot run, and an upgrade soon brings it.
        if error.downcast_ref().map(io::Error::kind) != Some(io::ErrorKind::NotFound) {
            RefreshFailure::record(&node.state, Cause::Program, error);
        }
    })?;
    let _ = to.send(Progress::Started(fetcher));
    fetch.follow(|step| drop(to.send(Progress::Made(step))))
}
