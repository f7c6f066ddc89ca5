//! A configuration's checks, asked of the model once the steps have been taken.

use std::collections::{BTreeSet, HashMap};

use keylist::{Digest, Offer, PersonName, PublicKey};
use keyvouch_api::access::{Access, Via};
use keyvouch_api::config::Check;

use super::planner::{Planner, remark};
use super::steps::Scope;
use crate::access::effects::LASTING;
use crate::access::model::{self, Filter};
use crate::nodes::census::{Census, Detail};
use crate::people::names::{self, Names};
use crate::prelude::*;
use crate::{access, bots, groups, nodes};

impl Planner<'_> {
    /// This comes last, since it adds keys to the copy.
    pub(super) async fn run_checks(&mut self) -> Result<()> {
        for gets_in in [true, false] {
            for (index, check) in
                self.config.checks.iter().enumerate().filter(|(_, check)| check.gets_in == gets_in)
            {
                let place = format!("checks[{index}]");
                self.check_view(&place, &Scope::Cluster(check.cluster.clone()))?;
                let outcome = why_it_fails(&mut self.write, check, &self.run.made).await;
                if let Some(why) = self.unless_refused(&place, outcome)?.flatten() {
                    self.plan
                        .failed_checks
                        .push(remark(&place, format!("the check fails, since {why}")));
                }
            }
        }
        self.stop_at_errors()
    }
}

/// `made` has the ids that only the copy knows.
async fn why_it_fails(
    write: &mut Write<'_>,
    check: &Check,
    made: &[Name],
) -> Result<Option<String>> {
    let cluster = write.cluster(check.cluster.as_str()).await?;
    let subjects = find_ways(write, &cluster, check).await?;
    let has_nodes =
        Census::take(&mut write.db, &cluster.name, &[], Detail::Labels).await?.count(None) > 0;
    let account =
        check.account.as_ref().map_or("any account".into(), |account| account.to_string());
    let place =
        check.node.as_ref().map_or(format!("in {}", cluster.name), |node| format!("on {node}"));
    if let Some(group) = check.group.as_ref().filter(|_| check.gets_in && subjects.is_empty()) {
        return Ok(write
            .db
            .present_members(group)
            .await?
            .is_empty()
            .then(|| format!("{group} has no members")));
    }
    let is_stored = |id: &&Name| !made.contains(id);
    let id = |way: &Access| {
        way.grant
            .iter()
            .chain(&way.binding)
            .find(is_stored)
            .map(|id| format!(" ({id})"))
            .unwrap_or_default()
    };
    // To get in, a way must work now. To be kept out, not even a dormant one may exist.
    let works = |way: &Access| way.dormant.is_none() && (way.nodes_matched > 0 || !has_nodes);
    Ok(subjects.into_iter().find_map(|(who, ways)| match check.gets_in {
        true => {
            (!ways.iter().any(works)).then(|| format!("{who} cannot get into {account} {place}"))
        }
        false => ways.first().map(|way| {
            format!("{who} can get into {account} {place}, through the {}{}", way.kind(), id(way))
        }),
    }))
}

/// Everybody whom the check is about, with their ways in. A name that nobody has is an error, or a
/// misspelt one would pass every `gets_in: false`.
async fn find_ways(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    check: &Check,
) -> Result<Vec<(String, Vec<Access>)>> {
    let db = &mut write.db;
    let mut filter = Filter {
        account: check.account.clone(),
        with_sudo: true,
        vias: Some(LASTING.into()),
        is_settled: true,
        ..Filter::default()
    };
    if let Some(node) = &check.node {
        filter.node = Some(nodes::find(db, cluster, node.as_str()).await?.id);
    }
    let mut people = match (&check.person, &check.group, &check.bot, check.fingerprint) {
        (Some(name), None, None, None) => {
            vec![
                names::stored(db, name)
                    .await?
                    .ok_or_else(|| Error::not_found("person", name.as_str(), "person list"))?,
            ]
        }
        (None, Some(group), None, None) => {
            groups::find(db, group.as_str()).await?;
            db.present_members(group).await?
        }
        (None, None, Some(bot), None) => {
            bots::find(db, bot.as_str()).await?;
            let mut ways = search(
                db,
                cluster,
                Filter { vias: Some(vec![Via::OnRequest, Via::Role]), ..filter },
            )
            .await?;
            ways.retain(|way| way.bot == check.bot);
            return Ok(vec![(format!("bot {bot}"), ways)]);
        }
        (None, None, None, Some(key)) => {
            return Ok(vec![(
                key.to_string(),
                search(db, cluster, Filter { keys: Some(vec![key]), ..filter }).await?,
            )]);
        }
        _ => return Err(Error::exactly_one(&["person", "group", "bot", "fingerprint"])),
    };
    if check.gets_in {
        people = without_the_stopped(&mut write.db, &cluster.name, people).await?;
    } else {
        give_stand_in_keys(write, &people).await?;
    }

    let db = &mut write.db;
    let mut found = HashMap::<_, Vec<_>>::new();
    // Only a search for one person follows their certificates.
    if people.len() == 1 || db.has_certified_keys(&cluster.name).await? {
        for name in &people {
            found.insert(
                Some(name.clone()),
                search(db, cluster, Filter { person: Some(name.clone()), ..filter.clone() })
                    .await?,
            );
        }
    } else {
        search(db, cluster, filter)
            .await?
            .into_iter()
            .for_each(|way| found.entry(way.person.clone()).or_default().push(way));
    }
    Ok(people
        .into_iter()
        .map(|name| (name.to_string(), found.remove(&Some(name)).unwrap_or_default()))
        .collect())
}

/// Files cannot let these people in, and a check on them must not block the rest.
async fn without_the_stopped(
    db: &mut Db,
    cluster: &Name,
    people: Vec<PersonName>,
) -> Result<Vec<PersonName>> {
    let names = Names::load(db, &people).await?;
    let expiries = db.expiries(&people).await?;
    let held_back = db.held_back_among(&people).await?;
    let keyless = BTreeSet::from_iter(db.left_keyless_by_bans(cluster, &people).await?);
    let mut active = Vec::new();
    for name in people {
        let is_stopped = names.revocations(&name).any(|ban| ban.holds_in(cluster))
            || expiries.get(&name).is_some_and(|at| *at <= db.now)
            || held_back.contains_key(&name)
            || keyless.contains(&name)
            || names.person(&name)?.is_none() && db.removed_person(name.as_str()).await?.is_some();
        active.extend((!is_stopped).then_some(name));
    }
    Ok(active)
}

async fn search(db: &mut Db, cluster: &ClusterRow, filter: Filter) -> Result<Vec<Access>> {
    let mut ways = model::first(db, cluster, &filter, usize::MAX).await?;
    access::describe(db, &mut ways).await?;
    Ok(ways)
}

/// Registers a made-up key on each person who has none, so that their grants show as ways in.
async fn give_stand_in_keys(write: &mut Write<'_>, people: &[PersonName]) -> Result<()> {
    let with_keys =
        BTreeSet::from_iter(write.db.keys_of(people).await?.into_iter().map(|key| key.person));
    let origin = write.origin.clone();
    for name in people.iter().filter(|name| !with_keys.contains(name)) {
        if write.db.bare_person(name).await?.is_some() {
            let key = stand_in_key().map_err(anyhow::Error::from)?;
            write.store_person_key(name, key, None, &origin).await?;
        }
    }
    Ok(())
}

fn stand_in_key() -> Result<PublicKey, keylist::Invalid> {
    let point = Digest::of(crate::secret::id("k").as_str()).0;
    Offer::from_blob(&[b"\0\0\0\x0bssh-ed25519\0\0\0\x20", &point[..]].concat())?.try_into()
}
