//! Finding the nodes that a change concerns, by comparing the list's old records with the new ones.
//! Only those nodes are woken. In doubt, a change concerns all.

use std::collections::{BTreeSet, HashMap, HashSet};

use keylist::head::Generation;
use keylist::list::{AccountRecord, Grant, KeyRecord, PersonalAccount, StoredGrant};
use keylist::{Labels, Selector};

use super::due::Due;
use crate::clusters::sql::ClusterRow;
use crate::db::prelude::*;

/// If it would take more tests of a selector than this to find the nodes, all are woken.
const MOST_TESTS: usize = 100_000;

#[derive(Default)]
pub(crate) struct Audience {
    pub everyone: bool,
    /// Whether a receipt waits for every node to confirm the change.
    pub has_receipt: bool,
    /// The ids of nodes.
    pub nodes: BTreeSet<Name>,
    /// Nodes that make personal accounts.
    accounts: bool,
    has_new_bans: bool,
    selectors: HashSet<Selector>,
}

/// One key's entries in a list.
pub(super) struct Entries<R> {
    pub record: Option<R>,
    pub is_banned: bool,
}

impl Audience {
    pub(super) fn add_key(&mut self, old: Entries<&[u8]>, new: Entries<&[Grant]>) {
        self.has_new_bans |= new.is_banned && !old.is_banned;
        self.everyone |= old.is_banned && !new.is_banned;
        if self.everyone {
            return;
        }
        let old_grants = match old.record.map(serde_json::from_slice::<KeyRecord>) {
            None => Some(Vec::new()),
            Some(record) => record.ok().and_then(|record| parsed(&record.grants)),
        };
        let Some(old_grants) = old_grants else { return self.everyone = true };
        // A ban overrides the key's grants. But a short one may say that its connections must end,
        // where a ban alone ends none.
        let matters = |grant: &Grant| !new.is_banned || grant.is_marked("short");
        self.add_difference(&old_grants, new.record.unwrap_or_default(), matters);
    }

    pub(super) fn add_account(&mut self, old: Option<&[u8]>, new: Option<&AccountRecord>) {
        let Ok(old) = old.map(serde_json::from_slice::<AccountRecord>).transpose() else {
            return self.accounts = true;
        };
        let is_stopped = old.iter().chain(new).any(|record| record.account.is_none());
        let [old, new] = [old.as_ref(), new].map(|record| record?.account.as_ref());
        let identity = |of: &PersonalAccount| (of.login.clone(), of.uid, of.gid, of.shell.clone());
        let is_same = old.zip(new).is_none_or(|(old, new)| identity(old) == identity(new));
        match [old, new].map(|account| parsed(account.map_or(&[], |account| &account.grants))) {
            [Some(old), Some(new)] if is_same && !is_stopped => {
                self.add_difference(&old, &new, |_| true)
            }
            _ => self.accounts = true,
        }
    }

    /// Adds the nodes of each grant that is on one side only.
    fn add_difference(&mut self, old: &[Grant], new: &[Grant], matters: impl Fn(&Grant) -> bool) {
        for (these, others) in [(old, new), (new, old)] {
            let others = HashMap::<_, _>::from_iter(others.iter().map(|grant| (&grant.id, grant)));
            for grant in these.iter().filter(|g| others.get(&g.id) != Some(g) && matters(g)) {
                match &grant.nodes {
                    Some(selector) => _ = self.selectors.insert(selector.clone()),
                    None => self.everyone = true,
                }
            }
        }
    }
}

fn parsed(grants: &[StoredGrant]) -> Option<Vec<Grant>> {
    grants.iter().map(StoredGrant::parse).collect()
}

impl Db {
    /// Makes the cluster's present generation due for the audience. The caller saves the cluster.
    pub(crate) async fn make_due(
        &mut self,
        cluster: &mut ClusterRow,
        audience: Audience,
    ) -> Result<()> {
        let generation = cluster.generation();
        let before = Generation { counter: generation.counter - 1, ..generation };
        let mut due = Due { as_of: generation, ..cluster.stored_due.at(before) };
        if audience.has_receipt {
            due.bans = generation;
        }
        if audience.accounts {
            due.accounts = generation;
        }
        // Notices hold the bans of receipts. Any other ban needs a new list.
        let is_for_all = audience.everyone || audience.has_new_bans && !audience.has_receipt;
        if is_for_all || !self.make_due_on_nodes(&cluster.name, generation, audience).await? {
            due.everyone = generation;
        }
        cluster.stored_due = due;
        Ok(())
    }

    /// Returns false instead, if the audience is or may as well be all nodes.
    async fn make_due_on_nodes(
        &mut self,
        cluster: &Name,
        due: Generation,
        Audience { nodes, selectors, .. }: Audience,
    ) -> Result<bool> {
        let mut names = Vec::new();
        let mut by_labels = Vec::new();
        for selector in &selectors {
            match selector.names().find(|(_, is_only)| *is_only) {
                Some((name, _)) => names.push(name),
                None => by_labels.push(selector),
            }
        }
        let mut label_sets = Vec::<String>::new();
        if !by_labels.is_empty() {
            let all = sql!(
                "SELECT DISTINCT labels FROM nodes WHERE cluster = $cluster AND status = 'active'"
            );
            let all: Vec<String> = self.all(all).await?;
            if all.len() * by_labels.len() > MOST_TESTS {
                return Ok(false);
            }
            for text in &all {
                let labels: Labels = serde_json::from_str(text)?;
                if by_labels.iter().any(|nodes| nodes.matches_unnamed(&labels) != Some(false)) {
                    label_sets.push(text.clone());
                }
            }
            if label_sets.len() == all.len() {
                return Ok(false);
            }
        }
        let update = sql!("UPDATE nodes SET due_epoch = $due.epoch, due_counter = $due.counter");
        let active = update.clone().then(sql!("WHERE cluster = $cluster AND status = 'active'"));
        self.run_in(update.then(sql!("WHERE 1 = 1")), "id", &Vec::from_iter(nodes)).await?;
        self.run_in(active.clone(), "name", &names).await?;
        self.run_in(active, "labels", &label_sets).await.map(|()| true)
    }
}
