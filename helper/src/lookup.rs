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
use crate::refresh::{self, Fresh};
use crate::service::block_on;
use crate::state::pace::{self, Failure};

/// Kept back from the deadline, for answering from the cache.
const MARGIN: Duration = Duration::from_millis(40);

#[derive(Clone)]
pub struct Question {
    pub account: Account,
    /// Without one, the question is about all of the account's keys.
    pub subject: Option<Subject>,
}

pub struct Answer {
    /// An error means that there is no list to decide by, so nobody gets in.
    pub decisions: Result<Vec<Decision>>,
    /// Why a refresh that was due did not happen, or was not saved.
    pub trouble: Option<String>,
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

/// What the cache says, and how far that can be relied on.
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

    fn is_young(&self) -> bool {
        self.decisions.is_ok() && self.cache.as_ref().is_some_and(Cache::is_young)
    }

    fn is_enough(&self) -> bool {
        let admits = |decision| matches!(decision, &Decision::Admit { .. });
        self.is_young() && self.decisions.iter().flatten().any(admits)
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

/// As [`look_up`], but a node that has never had a list goes by its bootstrap list.
pub fn answer(config: &Path, question: &Question) -> Answer {
    let answer = match Node::open(config) {
        Ok(node) => look_up(&node, question),
        Err(error) => Answer { decisions: Err(error), trouble: None },
    };
    answer
        .decisions
        .is_err()
        .then(|| bootstrap::answer(config, question))
        .flatten()
        .unwrap_or(answer)
}

/// The process must exit soon after this returns: a refresh may be left running.
pub fn look_up(node: &Node, question: &Question) -> Answer {
    let (started, deadline) = (Stamp::now(), Instant::now() + node.config.timeout() - MARGIN);
    let cached = Cached::consult(node, question);
    if cached.is_enough() || node.config.agent_only == Some(true) {
        return Answer { decisions: cached.decisions, trouble: None };
    }
    if let Some(failure) = Failure::recent(&node.state) {
        return Answer { decisions: cached.decisions, trouble: Some(failure.error) };
    }

    // On a thread of its own, so that the deadline holds whatever hangs: a lock, DNS, the disk.
    // Abandoning it is like a kill -9, which the cache survives.
    let (sender, progress) = mpsc::channel();
    let (own_node, own_question) = (node.clone(), question.clone());
    let _ = std::thread::Builder::new().spawn(move || {
        let result = refresh(&own_node, &own_question, &started, &sender);
        let _ = sender.send(Progress::Finished(result));
    });
    let (mut asked, mut decided) = (None, None);
    let result = loop {
        match progress.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(Progress::Asking) => asked = Some(Instant::now()),
            Ok(Progress::Decided(decisions)) => decided = Some(decisions),
            Ok(Progress::Finished(result)) => break result,
            Err(RecvTimeoutError::Disconnected) => break Err(anyhow!("the refresh broke off")),
            Err(RecvTimeoutError::Timeout) => {
                let error = anyhow!("no refresh within {:?}", node.config.timeout());
                // Time spent on the lock says nothing of the service, and a remembered outage
                // would keep the next lookups from learning of a revocation.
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
        trouble: result.err().map(|error| format!("{error:#}")),
    }
}

fn refresh(node: &Node, question: &Question, started: &Stamp, to: &Sender<Progress>) -> Result<()> {
    let lock = node.state.lock()?;
    // Whoever held the lock may have done the work, or failed at it.
    let cached = Cached::consult(node, question);
    if cached.is_enough() || cached.was_fetched_after(started) {
        return Ok(());
    }
    if let Some(failure) = Failure::recent(&node.state) {
        return Err(anyhow!(failure.error));
    }
    if cached.is_young() && !pace::allow_miss(&node.state, &lock) {
        return Ok(());
    }

    let before = cached.cache.as_ref().map(|cache| cache.head.generation);
    let _ = to.send(Progress::Asking);
    block_on(async {
        let service = refresh::connect(node)?;
        let decide = async {
            let mut fresh = Fresh::fetch(node, &service, &lock, cached.cache).await?;
            let decisions = fresh.ask(|list, at| question.ask(list, at)).await?;
            let _ = to.send(Progress::Decided(decisions));
            Ok(fresh)
        };
        let fresh = decide.await.inspect_err(|error| Failure::record(&node.state, error))?;
        // A failure to save is not remembered: on a full disk, each lookup must ask again.
        let cache = fresh.install().await?;
        if before != Some(cache.head.generation) {
            refresh::send_report(node, &service).await;
        }
        Ok(())
    })
}
