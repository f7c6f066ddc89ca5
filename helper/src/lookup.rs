//! A lookup: answer from the cache, refreshing it first when that is due, within one deadline.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use keylist::Account;
use keylist::decision::{Decision, Situation, Subject, decide, decide_all};
use keylist::list::{Fault, List};

use crate::bootstrap;
use crate::cache::Cache;
use crate::clock::Stamp;
use crate::node::Node;
use crate::refresh::{self, FetchedList};
use crate::service::block_on;
use crate::state::pace::{self, Failure};

/// The part of the timeout that is reserved for answering from the cache.
const MARGIN: Duration = Duration::from_millis(40);

#[derive(Clone)]
pub struct Question {
    pub account: Account,
    /// With `None`, the lookup covers all of the account's keys.
    pub subject: Option<Subject>,
}

pub struct Answer {
    /// An error means that there is no usable list, so nobody is admitted.
    pub decisions: Result<Vec<Decision>>,
    /// Why a refresh that was due did not happen, or was not saved.
    pub refresh_error: Option<String>,
}

impl Question {
    pub(crate) fn ask(
        &self,
        list: &mut List<'_>,
        at: &Situation<'_>,
    ) -> Result<Vec<Decision>, Fault> {
        match &self.subject {
            Some(subject) => Ok(vec![decide(list, at, &self.account, subject)?]),
            None => decide_all(list, at, &self.account),
        }
    }
}

/// The cache, if it could be opened, and the decisions made from it.
struct Cached {
    cache: Option<Cache>,
    decisions: Result<Vec<Decision>>,
}

impl Cached {
    fn consult(node: &Node, question: &Question) -> Self {
        match Cache::open(node) {
            Ok(mut cache) => {
                let decisions = cache.ask(|list, at| question.ask(list, at));
                Self { cache: Some(cache), decisions: decisions.map_err(Into::into) }
            }
            Err(error) => Self { cache: None, decisions: Err(error) },
        }
    }

    fn is_fresh(&self) -> bool {
        self.decisions.is_ok() && self.cache.as_ref().is_some_and(Cache::is_fresh)
    }

    fn is_fresh_and_admits(&self) -> bool {
        let admits = |decision| matches!(decision, &Decision::Admit { .. });
        self.is_fresh() && self.decisions.iter().flatten().any(admits)
    }

    fn was_fetched_after(&self, started: &Stamp) -> bool {
        let after =
            |cache: &Cache| cache.asked.same_boot(started) && cache.asked.since(started).is_some();
        self.decisions.is_ok() && self.cache.as_ref().is_some_and(after)
    }
}

enum Progress {
    Asking,
    Decided(Vec<Decision>),
    Finished(Result<()>),
}

/// Like `look_up`, but a node that has never had a list uses its bootstrap list.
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

/// The process must exit soon after this returns: a refresh may be left running.
fn look_up(node: &Node, question: &Question) -> Answer {
    let started = Stamp::now();
    let deadline = Instant::now() + node.config.timeout() - MARGIN;
    let cached = Cached::consult(node, question);
    if cached.is_fresh_and_admits() || node.config.agent_only == Some(true) {
        return Answer { decisions: cached.decisions, refresh_error: None };
    }
    if let Some(failure) = Failure::recent(&node.state) {
        return Answer { decisions: cached.decisions, refresh_error: Some(failure.error) };
    }

    // Refresh on another thread, so that the deadline holds even if a lock, DNS or the disk hangs.
    // Abandoning the thread is like a kill -9, which the cache survives.
    let (sender, progress) = mpsc::channel();
    let own_node = node.clone();
    let own_question = question.clone();
    let _ = std::thread::Builder::new().spawn(move || {
        let result = refresh(&own_node, &own_question, &started, &sender);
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
                // Waiting for the lock does not mean that the service is down. Recording a false
                // outage would keep the next lookups from learning of a revocation.
                let had_time = asked.is_some_and(|at| at.elapsed() >= node.config.timeout() / 2);
                if had_time && decided.is_none() {
                    Failure::record(&node.state, &error);
                }
                break Err(error);
            }
        }
    };
    Answer {
        decisions: decided.map_or_else(|| Cached::consult(node, question).decisions, Ok),
        refresh_error: result.err().map(|error| format!("{error:#}")),
    }
}

fn refresh(node: &Node, question: &Question, started: &Stamp, to: &Sender<Progress>) -> Result<()> {
    let lock = node.state.lock()?;
    // The previous lock holder may have just refreshed the cache, or failed to.
    let cached = Cached::consult(node, question);
    if cached.is_fresh_and_admits() || cached.was_fetched_after(started) {
        return Ok(());
    }
    if let Some(failure) = Failure::recent(&node.state) {
        return Err(anyhow!(failure.error));
    }
    if cached.is_fresh() && !pace::allow_miss(&node.state, &lock) {
        return Ok(());
    }

    let before = cached.cache.as_ref().map(|cache| cache.head.generation);
    let _ = to.send(Progress::Asking);
    block_on(async {
        let service = refresh::connect(node)?;
        let decide = async {
            let mut fetched = FetchedList::fetch(node, &service, &lock, cached.cache).await?;
            let decisions = fetched.ask(|list, at| question.ask(list, at)).await?;
            let _ = to.send(Progress::Decided(decisions));
            Ok(fetched)
        };
        let fetched = decide.await.inspect_err(|error| Failure::record(&node.state, error))?;
        // Do not record a failure to save: on a full disk, each lookup must ask the service again.
        let cache = fetched.install().await?;
        if before != Some(cache.head.generation) {
            refresh::send_report(node, &service).await;
        }
        Ok(())
    })
}
