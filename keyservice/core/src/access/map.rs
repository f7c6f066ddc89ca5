//! Who reaches which groups of a cluster's nodes, as which account: the cluster's grants and roles,
//! laid out by the values of one label.

use std::collections::{BTreeMap, BTreeSet};

use keylist::{Account, LabelKey, LabelValue, PersonName, Selector};
use keyvouch_api::grants::TeamGrant;
use keyvouch_api::people::Standing;
use keyvouch_api::roles::{Role, RoleBinding};

use crate::nodes::census::{Census, Detail, NodeClass};
use crate::prelude::*;

/// The most values of a label that get a column of their own.
const COLUMNS: usize = 6;
/// The most grants and roles of each kind that a map shows.
const MOST: usize = 200;

pub struct AccessMap {
    /// The nodes' labels, first those that most grants select by.
    pub labels: Vec<LabelKey>,
    pub label: Option<LabelKey>,
    pub columns: Vec<NodeGroup>,
    /// Each holder, and what they reach in each column.
    pub rows: Vec<(Holder, Vec<Vec<Reach>>)>,
    pub is_partial: bool,
}

pub struct NodeGroup {
    /// `None` for all the nodes that are in no other column.
    pub value: Option<LabelValue>,
    pub nodes: u64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    Group(Name),
    Person(PersonName),
    Bot(Name),
    SingleKeys,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Entered {
    /// A role opens every account.
    Any,
    Named(Account),
    Own,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entrance {
    pub is_on_request: bool,
    pub account: Entered,
    /// Whether sudo or a group leads on from the account to root.
    pub then_root: bool,
}

impl Entrance {
    pub fn leads_to_root(&self) -> bool {
        self.then_root
            || match &self.account {
                Entered::Any => true,
                Entered::Named(account) => account.as_str() == super::model::ROOT,
                Entered::Own => false,
            }
    }
}

pub struct Reach {
    pub entrance: Entrance,
    /// How many of the column's nodes it leads into.
    pub nodes: u64,
}

type Way = (Holder, Entrance, Option<Selector>);

row! {
    struct KeyWay {
        account: Account,
        nodes: Option<Selector>,
    }
}

impl Service {
    pub async fn access_map(
        &self,
        actor: &Actor,
        cluster: &str,
        label: Option<LabelKey>,
    ) -> Result<AccessMap> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        let (ways, is_partial) = db.lasting_ways(&cluster.name).await?;
        let selectors = Vec::from_iter(ways.iter().filter_map(|(.., nodes)| nodes.as_ref()));
        let classes =
            Census::take(&mut db, &cluster.name, &selectors, Detail::Labels).await?.classes;

        let mut labels = Vec::from_iter(BTreeSet::from_iter(
            classes.iter().flat_map(|it| it.labels.keys().cloned()),
        ));
        labels.sort_by_cached_key(|key| {
            std::cmp::Reverse(selectors.iter().filter(|it| it.tests(key)).count())
        });
        let label = label.or(labels.first().cloned());
        let groups = grouped(&classes, label.as_ref());

        let mut held = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for (holder, entrance, nodes) in &ways {
            held.entry(holder).or_default().entry(entrance).or_default().push(nodes.as_ref());
        }
        let rows = held.into_iter().map(|(holder, entrances)| {
            let cell = |(_, classes): &(_, Vec<&NodeClass>)| {
                let reaches = entrances.iter().map(|(entrance, selectors)| {
                    let reached = classes
                        .iter()
                        .filter(|class| selectors.iter().any(|it| class.matches(*it)));
                    Reach {
                        entrance: (*entrance).clone(),
                        nodes: reached.map(|class| class.count).sum(),
                    }
                });
                reaches.filter(|reach| reach.nodes > 0).collect()
            };
            (holder.clone(), groups.iter().map(cell).collect())
        });
        let rows = rows.collect();
        let column =
            |(value, classes): (_, Vec<&NodeClass>)| NodeGroup { value, nodes: size(&classes) };
        Ok(AccessMap {
            labels,
            label,
            columns: groups.into_iter().map(column).collect(),
            rows,
            is_partial,
        })
    }
}

fn size(classes: &[&NodeClass]) -> u64 {
    classes.iter().map(|class| class.count).sum()
}

/// The nodes with each of the label's commonest values, and then the rest.
fn grouped<'a>(
    classes: &'a [NodeClass],
    label: Option<&LabelKey>,
) -> Vec<(Option<LabelValue>, Vec<&'a NodeClass>)> {
    let mut by_value = BTreeMap::<_, Vec<_>>::new();
    for class in classes {
        by_value
            .entry(label.and_then(|key| class.labels.get(key)).cloned())
            .or_default()
            .push(class);
    }
    let mut rest = by_value.remove(&None).unwrap_or_default();
    let mut groups = Vec::from_iter(by_value);
    groups.sort_by_cached_key(|(_, classes)| std::cmp::Reverse(size(classes)));
    rest.extend(groups.drain(groups.len().min(COLUMNS)..).flat_map(|(_, classes)| classes));
    groups.sort_by(|a, b| a.0.cmp(&b.0));
    groups.extend((!rest.is_empty()).then_some((None, rest)));
    groups
}

fn holder(person: Option<PersonName>, group: Option<Name>, bot: Option<Name>) -> Option<Holder> {
    person.map(Holder::Person).or(group.map(Holder::Group)).or(bot.map(Holder::Bot))
}

impl Db {
    /// The cluster's unexpired grants and roles, and whether there are more.
    async fn lasting_ways(&mut self, cluster: &Name) -> Result<(Vec<Way>, bool)> {
        let now = self.now;
        let lasting = |order| {
            sql!("AND (expires_at IS NULL OR expires_at > $now) ORDER BY {order} LIMIT {MOST} + 1")
        };
        let grants = sql!("SELECT * FROM team_grants WHERE cluster = $cluster");
        let grants: Vec<TeamGrant> =
            self.all(grants.then(lasting("group_name IS NULL, seq"))).await?;
        let roles =
            sql!("SELECT * FROM role_bindings WHERE COALESCE(cluster, $cluster) = $cluster");
        let roles: Vec<RoleBinding> =
            self.all(roles.then(lasting("group_name IS NULL, seq"))).await?;
        let keys = sql!("SELECT DISTINCT account, nodes FROM key_grants WHERE cluster = $cluster");
        let keys: Vec<KeyWay> = self.all(keys.then(lasting("account, nodes"))).await?;
        let is_partial = [grants.len(), roles.len(), keys.len()].iter().any(|count| *count > MOST);

        let of_grant = |grant: TeamGrant| {
            let account = grant.account.map_or(Entered::Own, Entered::Named);
            let entrance = Entrance {
                is_on_request: grant.max_ttl.is_some(),
                account,
                then_root: grant.privileges.lead_to_root(),
            };
            Some((holder(grant.person, grant.group, grant.bot)?, entrance, grant.nodes))
        };
        let of_role = |RoleBinding { person, group, bot, role, .. }| {
            let entrance =
                Entrance { is_on_request: true, account: Entered::Any, then_root: false };
            Some((
                holder(person, group, bot).filter(|_| role.includes(Role::Operator))?,
                entrance,
                None,
            ))
        };
        let of_keys = |KeyWay { account, nodes }| {
            (
                Holder::SingleKeys,
                Entrance {
                    is_on_request: false,
                    account: Entered::Named(account),
                    then_root: false,
                },
                nodes,
            )
        };
        let mut ways = Vec::from_iter(keys.into_iter().map(of_keys));
        for way in
            grants.into_iter().filter_map(of_grant).chain(roles.into_iter().filter_map(of_role))
        {
            let person = match &way.0 {
                Holder::Person(name) => self.bare_person(name).await?,
                _ => None,
            };
            let is_stopped =
                |it: Standing| matches!(it, Standing::Suspended | Standing::Expired(_));
            ways.extend(
                person.is_none_or(|person| !is_stopped(person.standing(now))).then_some(way),
            );
        }
        self.mark_accounts_with_root(cluster, &mut ways).await?;
        Ok((ways, is_partial))
    }

    /// Whoever gets into a personal account has its owner's sudo.
    async fn mark_accounts_with_root(&mut self, cluster: &Name, ways: &mut [Way]) -> Result<()> {
        let named = |(_, entrance, _): &Way| match &entrance.account {
            Entered::Named(account) => Some(account.clone()),
            _ => None,
        };
        let holders = self.holders_by_login(&Vec::from_iter(ways.iter().filter_map(named))).await?;
        let mut owned = crate::accounts::load(self, cluster, holders).await?;
        owned.retain(|own| own.grants.iter().any(|grant| grant.privileges.lead_to_root()));
        for way in ways {
            let login = named(way);
            way.1.then_root |= login.is_some() && owned.iter().any(|own| own.holder.login == login);
        }
        Ok(())
    }
}
