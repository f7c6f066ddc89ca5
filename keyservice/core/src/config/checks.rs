//! A configuration's checks, asked of the model once the steps have been taken.

use keylist::PersonName;
use keyvouch_api::access::{Access, Via};
use keyvouch_api::config::Check;

use super::planner::{Planner, remark};
use super::steps::Scope;
use crate::access::effects::LASTING;
use crate::access::model::{self, Filter};
use crate::nodes::census::{Census, Detail};
use crate::people::names;
use crate::prelude::*;
use crate::{access, bots, groups, nodes};

impl Planner<'_> {
    pub(super) async fn run_checks(&mut self) -> Result<()> {
        for (index, check) in self.config.checks.iter().enumerate() {
            let place = format!("checks[{index}]");
            self.check_view(&place, &Scope::Cluster(check.cluster.clone()))?;
            let outcome = why_it_fails(&mut self.write, check).await;
            if let Some(why) = self.unless_refused(&place, outcome)?.flatten() {
                self.plan
                    .failed_checks
                    .push(remark(&place, format!("the check fails, since {why}")));
            }
        }
        self.stop_at_errors()
    }
}

/// A check that names nobody is an error, or a misspelt name would pass every `gets_in: false`.
async fn why_it_fails(write: &mut Write<'_>, check: &Check) -> Result<Option<String>> {
    let cluster = write.cluster(check.cluster.as_str()).await?;
    let db = &mut write.db;
    let mut filter = Filter {
        account: check.account.clone(),
        with_sudo: true,
        vias: Some(LASTING.into()),
        is_settled: true,
        ..Filter::default()
    };
    if let Some(node) = &check.node {
        filter.node = Some(nodes::find(db, &cluster, node.as_str()).await?.id);
    }
    let of_person =
        |name: PersonName| (name.to_string(), Filter { person: Some(name), ..filter.clone() });
    let subjects = match (&check.person, &check.group, &check.bot, check.fingerprint) {
        (Some(name), None, None, None) => {
            let stored = names::stored(db, name).await?;
            vec![of_person(
                stored.ok_or_else(|| Error::not_found("person", name.as_str(), "person list"))?,
            )]
        }
        (None, Some(group), None, None) => {
            groups::find(db, group.as_str()).await?;
            let members = db.present_members(group).await?;
            if members.is_empty() && check.gets_in {
                return Ok(Some(format!("{group} has no members")));
            }
            members.into_iter().map(of_person).collect()
        }
        (None, None, Some(bot), None) => {
            bots::find(db, bot.as_str()).await?;
            vec![(
                format!("bot {bot}"),
                Filter { vias: Some(vec![Via::OnRequest, Via::Role]), ..filter },
            )]
        }
        (None, None, None, Some(key)) => {
            vec![(key.to_string(), Filter { keys: Some(vec![key]), ..filter })]
        }
        _ => return Err(Error::exactly_one(&["person", "group", "bot", "fingerprint"])),
    };

    let has_nodes = Census::take(db, &cluster.name, &[], Detail::Labels).await?.count(None) > 0;
    let account =
        check.account.as_ref().map_or("any account".into(), |account| account.to_string());
    let place =
        check.node.as_ref().map_or(format!("in {}", cluster.name), |node| format!("on {node}"));
    for (who, filter) in subjects {
        let mut ways = model::first(db, &cluster, &filter, usize::MAX).await?;
        ways.retain(|way| check.bot.is_none() || way.bot == check.bot);
        // To get in, a way must work now. To be kept out, not even a dormant one may exist.
        if let Some(way) = ways.first().filter(|_| !check.gets_in) {
            return Ok(Some(format!(
                "{who} can get into {account} {place}, through the {}",
                way.kind()
            )));
        }
        access::describe(db, &mut ways).await?;
        let works = |way: &Access| way.dormant.is_none() && (way.nodes_matched > 0 || !has_nodes);
        if check.gets_in && !ways.iter().any(works) {
            return Ok(Some(format!("{who} cannot get into {account} {place}")));
        }
    }
    Ok(None)
}
