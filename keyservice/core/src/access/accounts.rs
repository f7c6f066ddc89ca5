//! What personal accounts add to the ways in. Privileges belong to an account, so every way into it
//! has them, and a search for root finds those ways too.

use std::collections::{BTreeSet, HashMap};

use keylist::decision::holds;
use keylist::{Account, Selector};
use keyvouch_api::access::{Access, HeldPrivileges, Via};

use super::model::{ROOT, Search, Way};
use crate::accounts::{self, AccountGrant, OwnAccount};
use crate::nodes::sql::{NodeRow, and_listed};
use crate::prelude::*;

/// How many nodes' problems a search reads, and how many nodes a way names for each problem.
const NODES_READ: usize = 1000;
const NODES_NAMED: usize = 3;

impl Search<'_> {
    /// Adds each way's privileges and its account's problems. Drops what a search for root has read in vain.
    pub(super) async fn add_accounts(&mut self, ways: &mut Vec<Way>) -> Result<()> {
        if !self.has_own_accounts || ways.is_empty() {
            return Ok(());
        }
        let logins = ways.iter().filter_map(|way| way.access.account.as_ref()?.parse().ok());
        let holders = self
            .db
            .holders_by_login(&Vec::from_iter(BTreeSet::<Account>::from_iter(logins)))
            .await?;
        let found = accounts::load(self.db, &self.cluster.name, holders).await?;
        let by_login =
            found.iter().filter_map(|own| Some((own.holder.login.as_ref()?.as_str(), own)));
        let by_login = HashMap::<_, _>::from_iter(by_login);

        let mut ids =
            BTreeSet::from_iter(ways.iter().filter_map(|way| way.access.node_id.as_ref()));
        ids.extend(&self.filter.node);
        let nodes: Vec<NodeRow> = self
            .db
            .all_in(sql!("SELECT * FROM nodes WHERE 1 = 1"), "id", &Vec::from_iter(ids))
            .await?;
        let nodes = HashMap::<_, _>::from_iter(nodes.iter().map(|node| (&node.id, node)));
        let troubled = sql!(
            "SELECT * FROM nodes WHERE cluster = $self.cluster.name AND manages_accounts = 1 AND account_problems IS NOT NULL"
        );
        let troubled = troubled.and("id = ?", &self.filter.node).then(and_listed(self.db.now));
        let troubled: Vec<NodeRow> =
            self.db.all(troubled.then(sql!("ORDER BY seq LIMIT {NODES_READ}"))).await?;
        let mut problems = HashMap::<_, Vec<_>>::new();
        for node in &troubled {
            for problem in &node.account_problems {
                problems.entry(problem.account.as_ref()).or_default().push((node, problem));
            }
        }

        let is_managed = self.db.has_nodes_with_accounts(&self.cluster.name).await?;
        for Way { access: way, is_unfetched, .. } in ways.iter_mut() {
            let node = way
                .node_id
                .as_ref()
                .or(self.filter.node.as_ref())
                .and_then(|id| nodes.get(id).copied());
            let refusal = node
                .zip(way.account.as_ref())
                .and_then(|(node, login)| node.account_refusal(login));
            if let Some(own) = way.account.as_ref().and_then(|login| by_login.get(login.as_str())) {
                let held = own.grants.iter().filter_map(|grant| self.held(own, grant, way, node));
                let held = Vec::from_iter(held);
                way.privileges.extend(held);
                if way.person.as_ref() == Some(&own.holder.name) && is_through(own, way) {
                    let of_account = problems.get(&own.holder.login.as_ref()).into_iter().flatten();
                    let general = problems.get(&None).into_iter().flatten();
                    let here = of_account.chain(general).filter(|(other, _)| {
                        Selector::includes(&way.selector(), &other.name, &other.labels)
                    });
                    way.account_problems =
                        in_words(here.map(|(node, problem)| (&node.name, problem.to_string())));
                    if let Some(refusal) = refusal.filter(|_| way.via != Via::Connection) {
                        way.dormant = Some(refusal.to_string());
                        *is_unfetched = false;
                    }
                }
            }
            if refusal.is_some() || node.is_some_and(|node| !node.manages_accounts) {
                way.privileges.clear();
            }
            if !is_managed && !way.privileges.is_empty() {
                way.account_problems
                    .push("no node manages accounts, so none gives these rights yet".into());
            }
            way.to_root = way.privileges.iter().any(|held| held.privileges.lead_to_root());
        }
        if self.is_for_root() {
            ways.retain(|Way { access, .. }| {
                access.to_root || access.account.as_deref() == Some(ROOT)
            });
        }
        Ok(())
    }

    /// The grant's privileges, if it has any where the way leads.
    fn held(
        &self,
        own: &OwnAccount,
        grant: &AccountGrant,
        way: &Access,
        node: Option<&NodeRow>,
    ) -> Option<HeldPrivileges> {
        let is_known = way.privileges.iter().any(|held| held.grant == grant.id);
        let is_asked_for = way.via == Via::OnRequest && way.grant.as_ref() == Some(&grant.id);
        if grant.privileges.is_empty() || is_known || (grant.is_on_request && !is_asked_for) {
            return None;
        }
        let listed = grant.listed(&own.holder.person_id, own.holder.login.as_ref()?);
        holds(&listed, &self.cluster.situation(node.map(NodeRow::described).as_ref(), self.db.now))
            .ok()?;
        let are_apart =
            way.nodes.as_ref().zip(grant.nodes.as_ref()).is_some_and(|(a, b)| !a.may_overlap(b));
        (!are_apart).then(|| HeldPrivileges {
            grant: grant.id.clone(),
            privileges: grant.privileges.clone(),
            on_request: grant.is_on_request,
            nodes: grant.nodes.clone(),
            expires_at: grant.expires_at,
        })
    }
}

/// Whether the way is one of the account's own grants, or a short grant under one.
fn is_through(own: &OwnAccount, way: &Access) -> bool {
    own.grants.iter().any(|grant| {
        way.grant.as_ref() == Some(&grant.id) || (way.via == Via::Short && grant.is_on_request)
    })
}

/// One sentence for each problem, which names the first of its nodes.
fn in_words<'a>(problems: impl Iterator<Item = (&'a Name, String)>) -> Vec<String> {
    let mut nodes = std::collections::BTreeMap::<_, Vec<_>>::new();
    problems.for_each(|(node, problem)| nodes.entry(problem).or_default().push(node.as_str()));
    let sentence = |(problem, nodes): (String, Vec<&str>)| {
        let others = if nodes.len() > NODES_NAMED { " and others" } else { "" };
        format!("on {}{others}, {problem}", nodes[..nodes.len().min(NODES_NAMED)].join(", "))
    };
    nodes.into_iter().map(sentence).take(NODES_NAMED).collect()
}
