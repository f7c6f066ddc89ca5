//! What a lookup asks, and the cache's answer to it.

use anyhow::Result;
use keylist::Account;
use keylist::decision::{Decision, Situation, Subject, decide, decide_all};
use keylist::list::{Fault, List};

use crate::cache::Cache;
use crate::clock::ClockReading;
use crate::node::Node;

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
    pub fn ask(&self, list: &mut List<'_>, at: &Situation<'_>) -> Result<Vec<Decision>, Fault> {
        match &self.subject {
            Some(subject) => Ok(vec![decide(list, at, &self.account, subject)?]),
            None => decide_all(list, at, &self.account),
        }
    }
}

/// The cache, if it could be opened, and the decisions made from it.
pub struct CachedAnswer {
    pub cache: Option<Cache>,
    pub decisions: Result<Vec<Decision>>,
}

impl CachedAnswer {
    pub fn consult(node: &Node, question: &Question) -> Self {
        match Cache::open(node) {
            Ok(mut cache) => {
                let decisions = cache.ask(|list, at| question.ask(list, at));
                Self { cache: Some(cache), decisions: decisions.map_err(Into::into) }
            }
            Err(error) => Self { cache: None, decisions: Err(error) },
        }
    }

    pub fn is_fresh(&self) -> bool {
        self.decisions.is_ok() && self.cache.as_ref().is_some_and(Cache::is_fresh)
    }

    pub fn is_fresh_and_admits(&self) -> bool {
        let admits = |decision| matches!(decision, &Decision::Admit { .. });
        self.is_fresh() && self.decisions.iter().flatten().any(admits)
    }

    pub fn was_fetched_after(&self, started: &ClockReading) -> bool {
        let after = |cache: &Cache| {
            cache.requested_at.same_boot(started) && cache.requested_at.since(started).is_some()
        };
        self.decisions.is_ok() && self.cache.as_ref().is_some_and(after)
    }
}
