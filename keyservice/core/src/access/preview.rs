//! What a change would do to the ways in: the model's difference between before and after.

use std::collections::HashMap;

use keyvouch_api::access::{Access, AccessFilter, Via};

use super::difference::{beyond, holder, is_same_entrance};
use super::model::{self, Filter};
use super::{Scope, describe};
use crate::change::DryRun;
use crate::nodes::census::{Census, Detail};
use crate::prelude::*;

/// How many ways in a preview examines, and with how many others it compares them.
const EXAMINED: u32 = limits::PAGE;
const COMPARED: usize = 10 * EXAMINED as usize;

#[derive(Default)]
pub struct Difference {
    /// The ways in that begin or end.
    pub changed: Vec<Access>,
    /// The other ways by which the same keys and people get into the same accounts all the same.
    pub unchanged: Vec<Access>,
    /// Whether there were more ways in than a preview examines.
    pub is_partial: bool,
    pub left_out: Option<String>,
}

/// Some ways in, on one side of a change.
#[derive(Clone)]
struct Side {
    clusters: Vec<ClusterRow>,
    filter: Filter,
    ways: Vec<Access>,
    is_partial: bool,
}

impl Service {
    /// Runs a change as a dry run, and finds which of the ways in that `request` selects it ends.
    pub async fn preview_removal<C: Change>(
        &self,
        actor: &Actor,
        change: C,
        request: AccessFilter,
    ) -> Result<(C::Outcome, Difference)> {
        actor.authorize(change.action())?;
        let (Scope { mut db, clusters, left_out, .. }, filter) =
            self.search_for(actor, &request).await?;
        let before = Side::read(&mut db, clusters, filter).await?;
        drop(db);
        let (outcome, difference) = self.run(actor, DryRun(Ends(change, before))).await?;
        Ok((outcome, Difference { left_out, ..difference }))
    }

    /// Runs a change that makes a grant in `cluster` as a dry run, and finds what it begins.
    pub async fn preview_grant<C: Change>(
        &self,
        actor: &Actor,
        change: C,
        cluster: &str,
        grant: fn(&C::Outcome) -> &Name,
    ) -> Result<(C::Outcome, Difference)> {
        let (outcome, after) = self.run(actor, DryRun(Begins(change, cluster, grant))).await?;
        Ok((outcome, after.without(&mut self.store.read().await?).await?))
    }
}

impl Side {
    async fn read(db: &mut Db, clusters: Vec<ClusterRow>, filter: Filter) -> Result<Self> {
        let page =
            model::page(db, &clusters, &filter, Window { limit: EXAMINED, after: None }).await?;
        let mut ways = Vec::from_iter(page.items.into_iter().map(|way| way.access));
        // What a lagging node holds of one grant ends when it syncs, whatever is changed now.
        ways.retain(|way| {
            filter.grant.is_none() || !matches!(way.via, Via::OldList | Via::Connection)
        });
        describe(db, &mut ways).await?;
        Ok(Self { clusters, filter, ways, is_partial: page.next.is_some() })
    }

    /// Compares these ways with those that `other` has, once every node has caught up with it.
    async fn without(self, other: &mut Db) -> Result<Difference> {
        let mut difference = Difference { is_partial: self.is_partial, ..Difference::default() };
        for ways in self.ways.chunk_by(|a, b| a.cluster == b.cluster) {
            let Some(cluster) = self.clusters.iter().find(|c| c.name == ways[0].cluster) else {
                continue;
            };
            let all =
                Filter { node: self.filter.node.clone(), is_settled: true, ..Filter::default() };
            let mut keys = Vec::from_iter(ways.iter().filter_map(|way| way.fingerprint));
            keys.sort_unstable();
            keys.dedup();
            let mut others =
                model::first(other, cluster, &Filter { keys: Some(keys), ..all.clone() }, COMPARED)
                    .await?;
            if ways.iter().any(|way| way.fingerprint.is_none()) {
                let person = self.filter.person.clone();
                let keyless = Filter {
                    vias: Some(vec![Via::OnRequest, Via::Role, Via::KeyFile]),
                    person,
                    ..all
                };
                let keyless = model::first(other, cluster, &keyless, COMPARED).await?;
                others.extend(keyless.into_iter().filter(|way| way.fingerprint.is_none()));
            }
            describe(other, &mut others).await?;
            let selectors = Vec::from_iter(ways.iter().chain(&others).filter_map(Access::selector));
            let census =
                Census::take(other, &cluster.name, &Vec::from_iter(&selectors), Detail::Labels)
                    .await?;
            let census = self.filter.node.is_none().then_some(&census);

            let mut by_holder = HashMap::<_, Vec<_>>::new();
            others
                .iter()
                .enumerate()
                .for_each(|(index, way)| by_holder.entry(holder(way)).or_default().push(index));
            let mut is_shown = vec![false; others.len()];
            for way in ways {
                let same = by_holder.get(&holder(way)).into_iter().flatten().copied();
                let same =
                    Vec::from_iter(same.filter(|index| is_same_entrance(&others[*index], way)));
                let alike = Vec::from_iter(same.iter().map(|index| &others[*index]));
                if !beyond(way, &[], &alike, census).is_empty() {
                    difference.changed.push(way.clone());
                }
                same.into_iter().for_each(|index| is_shown[index] = true);
            }
            difference.unchanged.extend(
                others.iter().zip(is_shown).filter(|(_, is)| *is).map(|(way, _)| way.clone()),
            );
        }
        Ok(difference)
    }
}

/// A change, and the ways in before it.
#[derive(Clone)]
struct Ends<C>(C, Side);

impl<C: Change> Change for Ends<C> {
    type Outcome = (C::Outcome, Difference);

    fn action(&self) -> Action<'_> {
        self.0.action()
    }

    async fn prepare(&self, service: &Service, actor: &Actor) -> Result<Urgency> {
        self.0.prepare(service, actor).await
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Self::Outcome> {
        let outcome = write.apply(self.0).await?;
        Ok((outcome, self.1.without(&mut write.db).await?))
    }
}

/// A change, its cluster, and the grant that it makes.
struct Begins<'a, C: Change>(C, &'a str, fn(&C::Outcome) -> &Name);

impl<C: Change> Clone for Begins<'_, C> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1, self.2)
    }
}

impl<C: Change> Change for Begins<'_, C> {
    type Outcome = (C::Outcome, Side);

    fn action(&self) -> Action<'_> {
        self.0.action()
    }

    async fn prepare(&self, service: &Service, actor: &Actor) -> Result<Urgency> {
        self.0.prepare(service, actor).await
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Self::Outcome> {
        let Self(change, cluster, grant) = self;
        let outcome = write.apply(change).await?;
        let filter =
            Filter { grant: Some(grant(&outcome).clone()), is_settled: true, ..Filter::default() };
        let cluster = write.cluster(cluster).await?;
        Ok((outcome, Side::read(&mut write.db, vec![cluster], filter).await?))
    }
}
