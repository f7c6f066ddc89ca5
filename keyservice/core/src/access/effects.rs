//! What access a change begins and ends: the model's difference between before and after.

use std::collections::BTreeSet;

use keylist::{Account, Fingerprint, PersonName, Selector};
use keyvouch_api::access::{Access, Via};
use keyvouch_api::effects::{AccessChange, Changed, Effects, Extent};

use super::difference::difference;
use super::model::{self, Filter};
use crate::nodes::census::{Census, Detail};
use crate::prelude::*;

/// The ways in that last. Short grants, old lists and connections follow from them.
pub(crate) const LASTING: [Via; 6] =
    [Via::Key, Via::Person, Via::Group, Via::OnRequest, Via::Role, Via::KeyFile];
const REQUESTS: [Via; 2] = [Via::OnRequest, Via::Role];

/// A change that can say what access it begins and ends.
pub trait Watched: Change {
    /// Whether it says so when it is no dry run. That takes time under the write lock.
    fn wants_effects(&self) -> bool {
        true
    }

    /// Everybody whose ways in it can change. This is asked before the change is made.
    fn subjects(&self, db: &mut Db) -> impl Future<Output = Result<Subjects>> + Send;
}

#[derive(Default)]
pub struct Subjects {
    /// `None` is all clusters.
    pub(crate) cluster: Option<Name>,
    /// A node's id, if only the ways into that node can change.
    pub(crate) node: Option<Name>,
    pub(crate) keys: Vec<Fingerprint>,
    /// Their keys, and all others that open their own accounts.
    pub(crate) people: Vec<PersonName>,
    pub(crate) requesters: Requesters,
}

/// Whose roles and on-request grants to compare.
#[derive(Default)]
pub(crate) enum Requesters {
    #[default]
    Nobody,
    Only(PersonName),
    All,
}

impl Subjects {
    pub(crate) fn of_people(people: Vec<PersonName>) -> Self {
        let requesters = match &people[..] {
            [only] => Requesters::Only(only.clone()),
            _ => Requesters::All,
        };
        Self { people, requesters, ..Self::default() }
    }

    /// For a change to roles, tokens or on-request grants alone.
    pub(crate) fn of_requesters() -> Self {
        Self { requesters: Requesters::All, ..Self::default() }
    }

    /// For a change that may bring in these authorized_keys lines.
    pub(crate) fn with_lines<'a>(mut self, lines: impl Iterator<Item = &'a String>) -> Self {
        let keys = lines.flat_map(|line| keylist::Line::parse(line));
        self.keys.extend(keys.map(|line| line.offer.fingerprint()));
        self
    }
}

/// Runs a change, and adds its effects to the outcome.
#[derive(Clone)]
pub struct WithEffects<C>(pub C);

impl<C: Watched> Change for WithEffects<C> {
    type Outcome = Changed<C::Outcome>;

    fn action(&self) -> Action<'_> {
        self.0.action()
    }

    async fn prepare(&self, service: &Service, actor: &Actor) -> Result<Urgency> {
        self.0.prepare(service, actor).await
    }

    fn is_dry_run(&self) -> bool {
        self.0.is_dry_run()
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Self::Outcome> {
        let Self(change) = self;
        if !write.is_dry_run && !change.wants_effects() {
            return Ok(Changed { item: write.apply(change).await?, effects: None });
        }
        let subjects = change.subjects(&mut write.db).await?;
        let mut watch = Box::pin(Watch::begin(write, subjects)).await?;
        let item = write.apply(change).await?;
        let mut effects = Box::pin(watch.end(write)).await?;
        sort(&mut effects);
        Ok(Changed { item, effects: Some(effects) })
    }
}

/// Some ways in, from before a change.
struct Watch {
    searches: Vec<(ClusterRow, Filter, Vec<Access>)>,
    is_partial: bool,
}

impl Watch {
    async fn begin(write: &mut Write<'_>, subjects: Subjects) -> Result<Self> {
        let Write { db, actor, .. } = write;
        let Subjects { cluster: only, node, mut keys, mut people, requesters } = subjects;
        let mut watch =
            Self { searches: Vec::new(), is_partial: people.len() > limits::COMPARED_WAYS };
        people.truncate(limits::COMPARED_WAYS);
        keys.extend(db.keys_named(&people).await?);
        let logins = db.logins_named(&people).await?;
        let mut room = limits::COMPARED_WAYS;
        for cluster in db.all_clusters().await? {
            if only.as_ref().is_some_and(|only| *only != cluster.name) {
                continue;
            }
            let mut here = BTreeSet::from_iter(db.keys_opening(&cluster.name, &logins).await?);
            here.extend(&keys);
            let mut filters = Vec::from_iter(requesters.filter());
            filters.extend(Vec::from_iter(here).chunks(100).map(of_keys));
            for filter in filters {
                let filter = Filter { node: node.clone(), ..filter };
                let ways = model::first(db, &cluster, &filter, room).await?;
                if ways.len() >= room || !actor.may(Action::View(Some(cluster.name.as_str()))) {
                    watch.is_partial = true;
                    continue;
                }
                room -= ways.len().max(filter.keys.as_ref().map_or(0, Vec::len)).min(room);
                watch.searches.push((cluster.clone(), filter, ways));
            }
        }
        Ok(watch)
    }

    async fn end(&mut self, write: &mut Write<'_>) -> Result<Effects> {
        let mut effects = Effects::default();
        let mut comparison = Comparison::default();
        for (cluster, filter, before) in std::mem::take(&mut self.searches) {
            let (cluster, db) = (write.as_touched(&cluster).clone(), &mut write.db);
            let after = model::first(db, &cluster, &filter, 10 * limits::COMPARED_WAYS).await?;
            if after.len() >= 10 * limits::COMPARED_WAYS {
                self.is_partial = true;
                continue;
            }
            let [gains, losses] =
                comparison.compare(db, &cluster.name, &filter, [before, after]).await?;
            effects.gains.extend(gains);
            effects.losses.extend(losses);
        }
        let partial =
            "some ways in, since there are more than one change compares; see `keyvouch access`";
        Ok(Effects { left_out: self.is_partial.then(|| partial.into()), ..effects })
    }
}

impl Requesters {
    pub fn filter(&self) -> Option<Filter> {
        let person = match self {
            Self::Nobody => return None,
            Self::Only(person) => Some(person.clone()),
            Self::All => None,
        };
        Some(Filter { person, vias: Some(REQUESTS.into()), is_settled: true, ..Filter::default() })
    }
}

pub(crate) fn of_keys(keys: &[Fingerprint]) -> Filter {
    Filter {
        keys: Some(keys.into()),
        vias: Some(LASTING.into()),
        is_settled: true,
        ..Filter::default()
    }
}

/// Compares one search after another. In each cluster, give it that of the requesters first.
#[derive(Default)]
pub(crate) struct Comparison {
    /// The roles and on-request grants that people have gained, and lost. The same for their keys adds nothing.
    rights: [BTreeSet<Right>; 2],
}

/// A cluster, a person, the id of a grant or a role, and how much of it.
type Right = (Name, Option<PersonName>, Option<Name>, Extent);

impl Comparison {
    /// Returns the gains and the losses, given what `filter` has found before and after.
    pub async fn compare(
        &mut self,
        db: &mut Db,
        cluster: &Name,
        filter: &Filter,
        mut sides: [Vec<Access>; 2],
    ) -> Result<[Vec<AccessChange>; 2]> {
        // The CA's own grant stands for its certificates.
        sides.iter_mut().for_each(|ways| ways.retain(|way| way.authority.is_none()));
        let [before, after] = sides;
        if before.is_empty() && after.is_empty() {
            return Ok(Default::default());
        }
        let selectors =
            BTreeSet::from_iter(before.iter().chain(&after).filter_map(Access::selector));
        let census = Census::take(db, cluster, &Vec::from_iter(&selectors), Detail::Labels).await?;
        let census = filter.node.is_none().then_some(&census);
        let mut changes =
            [difference(&after, &before, census), difference(&before, &after, census)];
        for (changes, rights) in changes.iter_mut().zip(&mut self.rights) {
            changes.retain_mut(|AccessChange { way, extent, .. }| {
                way.node_id = way.node_id.take().or(filter.node.clone());
                let right = || {
                    (
                        cluster.clone(),
                        way.person.clone(),
                        way.grant.clone().or(way.binding.clone()),
                        *extent,
                    )
                };
                match (way.via.is_request(), way.fingerprint) {
                    (false, _) => true,
                    (true, Some(_)) => !rights.contains(&right()),
                    (true, None) => {
                        rights.insert(right());
                        true
                    }
                }
            });
        }
        Ok(changes)
    }
}

/// Puts first what leads to root.
pub(crate) fn sort(effects: &mut Effects) {
    for changes in [&mut effects.gains, &mut effects.losses] {
        changes.sort_by_cached_key(|change| {
            let Access { cluster, account, person, .. } = &change.way;
            (
                !change.leads_to_root(),
                change.extent,
                cluster.clone(),
                account.clone(),
                person.clone(),
            )
        });
    }
}

impl Db {
    /// The keys that are registered on these people or have a grant in their name.
    async fn keys_named(&mut self, people: &[PersonName]) -> Result<Vec<Fingerprint>> {
        let mut keys = Vec::new();
        for table in ["person_keys", "key_grants"] {
            let sql = sql!("SELECT DISTINCT fingerprint FROM {table} WHERE person IS NOT NULL");
            keys.extend(self.all_in::<Fingerprint, _>(sql, "person", people).await?);
        }
        Ok(keys)
    }

    /// The keys of the cluster's grants whose selector passes the test.
    pub(crate) async fn keys_with_selectors(
        &mut self,
        cluster: &Name,
        test: impl Fn(&Selector) -> bool + Send,
    ) -> Result<Vec<Fingerprint>> {
        let limited = |column, table| {
            sql!("SELECT {column} FROM {table} WHERE cluster = $cluster AND nodes IS NOT NULL")
        };
        let all = limited("nodes", "key_grants")
            .then(sql!("UNION"))
            .then(limited("nodes", "team_grants"));
        let mut selectors: Vec<Selector> = self.all(all).await?;
        selectors.retain(test);
        let mut keys =
            self.all_in(limited("fingerprint", "key_grants"), "nodes", &selectors).await?;
        for grant in
            self.all_in::<Name, _>(limited("id", "team_grants"), "nodes", &selectors).await?
        {
            keys.extend(self.keys_covered_by(&grant).await?);
        }
        Ok(keys)
    }

    /// The RSA keys that are registered, or granted in the cluster.
    pub(crate) async fn rsa_keys(&mut self, cluster: &Name) -> Result<Vec<Fingerprint>> {
        let keys = sql!(
            "SELECT fingerprint FROM person_keys WHERE public_key LIKE 'ssh-rsa %'
             UNION SELECT fingerprint FROM key_grants WHERE cluster = $cluster AND public_key LIKE 'ssh-rsa %'"
        );
        Ok(self.all(keys).await?)
    }

    /// Whether a grant in the cluster, or in any, gives sudo or unix groups.
    pub(crate) async fn has_privileges(&mut self, cluster: Option<&Name>) -> Result<bool> {
        let sql =
            sql!("SELECT 1 FROM team_grants WHERE account IS NULL AND privileges IS NOT NULL");
        Ok(self.exists(sql.and("cluster = ?", &cluster)).await?)
    }

    /// These people's login names, unless no account has privileges.
    async fn logins_named(&mut self, people: &[PersonName]) -> Result<Vec<Account>> {
        if !self.has_privileges(None).await? {
            return Ok(Vec::new());
        }
        Ok(self
            .all_in(sql!("SELECT login FROM people WHERE login IS NOT NULL"), "name", people)
            .await?)
    }

    /// The keys whose grants name one of these accounts, and so share its privileges.
    pub(crate) async fn keys_opening(
        &mut self,
        cluster: &Name,
        accounts: &[Account],
    ) -> Result<Vec<Fingerprint>> {
        let of_keys = sql!("SELECT fingerprint FROM key_grants WHERE cluster = $cluster");
        let mut keys = self.all_in(of_keys, "account", accounts).await?;
        let of_teams = sql!("SELECT id FROM team_grants WHERE cluster = $cluster");
        for grant in self.all_in::<Name, _>(of_teams, "account", accounts).await? {
            keys.extend(self.keys_covered_by(&grant).await?);
        }
        Ok(keys)
    }
}
