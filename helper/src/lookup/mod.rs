//! A lookup: answer from the cache, refreshing it first when that is due, within one deadline.
//!
//! The call of [`for_lookup::refresh`] is the only way from a lookup to the network.

pub mod question;

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::anyhow;

use self::question::{Answer, CachedAnswer, Question};
use crate::bootstrap;
use crate::clock::ClockReading;
use crate::node::Node;
use crate::refresh::for_lookup::{self, Progress};
use crate::state::throttle::RefreshFailure;

/// The part of the timeout that is reserved for answering from the cache.
const MARGIN: Duration = Duration::from_millis(40);

/// Answers a lookup from the node's list, or from its bootstrap list if it has never had a list.
pub fn answer(config: &Path, question: &Question) -> Answer {
    let answer = match Node::open(config) {
        Ok(node) => look_up(&node, question),
        Err(error) => Answer { decisions: Err(error), refresh_error: None },
    };
    answer
        .decisions
        .is_err()
        .then(|| bootstrap::answer(config, question))
        .flatten()
        .unwrap_or(answer)
}

/// Answers within the timeout, refreshing the cache first if needed. The process must exit soon
/// afterwards, since the refresh may still be running.
fn look_up(node: &Node, question: &Question) -> Answer {
    let started = ClockReading::now();
    let deadline = Instant::now() + node.config.timeout() - MARGIN;
    let cached = CachedAnswer::consult(node, question);
    if cached.is_fresh_and_admits() || node.config.agent_only == Some(true) {
        return Answer { decisions: cached.decisions, refresh_error: None };
    }
    if let Some(failure) = RefreshFailure::recent(&node.state) {
        return Answer { decisions: cached.decisions, refresh_error: Some(failure.error) };
    }

    // Refresh on another thread, so that the deadline holds even if a lock, DNS or the disk hangs.
    // Abandoning the thread is like a kill -9, which the cache survives.
    let (sender, progress) = mpsc::channel();
    let own_node = node.clone();
    let own_question = question.clone();
    let _ = std::thread::Builder::new().spawn(move || {
        let result = for_lookup::refresh(&own_node, &own_question, &started, &sender);
        let _ = sender.send(Progress::Finished(result));
    });
    let mut asked = None;
    let mut decided = None;
    let result = loop {
        match progress.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(Progress::Asking) => asked = Some(Instant::now()),
            Ok(Progress::Decided(decisions)) => decided = Some(decisions),
            Ok(Progress::Finished(result)) => break result,
            Err(RecvTimeoutError::Disconnected) => {
                break Err(anyhow!("the refresh stopped unexpectedly"));
            }
            Err(RecvTimeoutError::Timeout) => {
                let error = anyhow!("no refresh within {:?}", node.config.timeout());
                // Record an outage only if the service had half the timeout to answer; the time may
                // have gone on waiting for the lock. A false outage would keep the next lookups
                // from learning of a revocation.
                let had_time = asked.is_some_and(|at| at.elapsed() >= node.config.timeout() / 2);
                if had_time && decided.is_none() {
                    RefreshFailure::record(&node.state, &error);
                }
                break Err(error);
            }
        }
    };
    Answer {
        decisions: decided.map_or_else(|| CachedAnswer::consult(node, question).decisions, Ok),
        refresh_error: result.err().map(|error| format!("{error:#}")),
    }
}
