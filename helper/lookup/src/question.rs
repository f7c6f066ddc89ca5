//! What a lookup asks, and the cache's answer to it.

use anyhow::Result;
use keylist::decision::{Decision, Form, Situation, Subject, decide, decide_all};
use keylist::list::{Fault, List};
use keylist::{Account, Fingerprint};

use crate::cache::Cache;
use crate::clock::ClockReading;
use crate::config::Config;
use crate::ledger;
use crate::node::Node;
use crate::state::throttle::RefreshFailure;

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
    /// What is wrong with the config file, if the last good settings were used instead.
    pub config_fault: Option<String>,
}

impl Question {
    /// The keys whose entries in the list decide the answer. Empty if any entry may.
    pub fn fingerprints(&self) -> Vec<Fingerprint> {
        match self.subject {
            Some(Subject { key, form: Form::Certificate { authority, .. } }) => {
                vec![key, authority]
            }
            Some(Subject { key, .. }) => vec![key],
            None => Vec::new(),
        }
    }

    pub fn ask(
        &self,
        config: &Config,
        list: &mut List<'_>,
        at: &Situation<'_>,
    ) -> Result<Vec<Decision>, Fault> {
        ledger::with_holder(config, &self.account, at, |at| match &self.subject {
            Some(subject) => Ok(vec![decide(list, at, &self.account, subject)?]),
            None => decide_all(list, at, &self.account),
        })
    }
}

/// The cache, if it could be opened, and the decisions made from it.
pub(crate) struct CachedAnswer {
    pub cache: Option<Cache>,
    pub decisions: Result<Vec<Decision>>,
    /// Whether the node may have seen a newer list than the cached one, and failed to save it.
    may_be_behind: bool,
}

impl CachedAnswer {
    pub fn consult(node: &Node, question: &Question) -> Self {
        // A read-only disk cannot even record such a failure.
        let may_be_behind = node.state.is_read_only()
            || RefreshFailure::last(&node.state).is_some_and(|failure| failure.is_behind);
        match Cache::open(node) {
            Ok(mut cache) => {
                let decisions = cache.ask(|list, at| question.ask(&node.config, list, at));
                Self { cache: Some(cache), decisions: decisions.map_err(Into::into), may_be_behind }
            }
            Err(error) => Self { cache: None, decisions: Err(error), may_be_behind },
        }
    }

    pub fn is_young(&self) -> bool {
        self.decisions.is_ok() && self.cache.as_ref().is_some_and(Cache::is_young)
    }

    pub fn admits(&self) -> bool {
        self.decisions.iter().flatten().any(|decision| matches!(decision, Decision::Admit { .. }))
    }

    pub fn is_fresh_and_admits(&self) -> bool {
        self.is_young() && !self.may_be_behind && self.admits()
    }

    pub fn was_fetched_after(&self, started: &ClockReading) -> bool {
        let after = |cache: &Cache| {
            cache.requested_at.same_boot(started) && cache.requested_at.since(started).is_some()
        };
        self.decisions.is_ok() && self.cache.as_ref().is_some_and(after)
    }
}
