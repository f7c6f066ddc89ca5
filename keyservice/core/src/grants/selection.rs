//! Checking a new grant's selector against the cluster's nodes.

use std::collections::HashMap;

use keylist::Selector;

use crate::nodes::census::{Census, Detail};
use crate::prelude::*;

pub(crate) struct Selection {
    census: Census,
    counts: HashMap<Option<String>, u64>,
}

impl Selection {
    pub async fn load(db: &mut Db, cluster: &Name, selectors: &[&Selector]) -> Result<Self> {
        Ok(Self {
            census: Census::take(db, cluster, selectors, Detail::Labels).await?,
            counts: HashMap::new(),
        })
    }

    pub fn count(&mut self, nodes: Option<&Selector>) -> u64 {
        *self
            .counts
            .entry(nodes.map(Selector::to_string))
            .or_insert_with(|| self.census.count(nodes))
    }

    /// Refuses a selector that no node can match, and one that looks as if a misspelling made it wider.
    pub fn check(&mut self, nodes: Option<&Selector>, force: bool) -> Result<()> {
        let Some(nodes) = nodes else { return Ok(()) };
        if let Some(label) = nodes.contradiction() {
            let cause = format!(
                "no node can match, since every term must hold and a node has one `{label}`"
            );
            return Err(Error::invalid("nodes", cause).hint("make a grant for each value"));
        }
        let all = self.count(None);
        match nodes.exclusions().find(|term| !force && all > 0 && self.count(Some(term)) == all) {
            Some(term) => Err(Error::needs_force(format!(
                "`{term}` keeps no node out, so it may be misspelt or out of date"
            ))),
            None => Ok(()),
        }
    }

    pub fn warning(&mut self, nodes: Option<&Selector>) -> Option<String> {
        let is_void = self.count(nodes) == 0 && self.count(None) > 0;
        nodes.filter(|_| is_void).map(|nodes| format!("no node matches `{nodes}` now"))
    }
}
