//! Ways in that have ended, on nodes that have not heard so. Each node has two runs: the grants
//! that have left the list, and those that the node still takes to be for it. A place is `[twice the
//! node's seq, + 1 in the second run, and then the place in that run]`.

use std::collections::{HashMap, HashSet};

use keylist::list::Grant;
use keylist::{Fingerprint, Time};
use keyvouch_api::access::{Access, HeldPrivileges, Via};

use super::model::{Batch, Place, Search, Way};
use super::node::NodeView;
use crate::db::sql::Sql;
use crate::lists::sql::EffectiveGrant;
use crate::nodes::sql::{NodeRow, lags};
use crate::prelude::*;

/// An SQL condition: the node may hold a list from before the generation in these two columns.
fn holds_list_before(generation: &str) -> String {
    format!(
        "(epoch, counter) < ({generation}) AND (confirmed_epoch, confirmed_counter) < ({generation})"
    )
}

impl Search<'_> {
    pub(super) async fn old_lists(&mut self, [run, seq, tie]: Place, most: usize) -> Result<Batch> {
        if self.filter.is_settled {
            return Ok(Batch::default());
        }
        let mut batch = Batch::default();
        let nodes = self.lagging_nodes(run / 2, most + 1).await?;
        let is_last = nodes.len() <= most;
        for row in nodes {
            let node = NodeView::load(self.db, row).await?;
            for own in
                [node.row.seq * 2, node.row.seq * 2 + 1].into_iter().filter(|own| *own >= run)
            {
                let after = if own == run { [0, seq, tie] } else { [0; 3] };
                let Batch { ways, more } = match own % 2 {
                    0 => self.ended_grants(&node, after, most).await?,
                    _ => self.misjudged_grants(&node, after, most).await?,
                };
                let in_run = |[_, seq, tie]: Place| [own, seq, tie];
                batch
                    .ways
                    .extend(ways.into_iter().map(|way| Way { place: in_run(way.place), ..way }));
                batch.more = Some(more.map_or([own + 1, 0, 0], in_run));
                if more.is_some() || batch.ways.len() >= most {
                    return Ok(batch);
                }
            }
        }
        Ok(Batch { more: batch.more.filter(|_| !is_last), ..batch })
    }

    /// The nodes from `seq` on that may hold something which the filter asks for.
    async fn lagging_nodes(&mut self, seq: i64, most: usize) -> Result<Vec<NodeRow>> {
        let (cluster, now) = (self.cluster, self.db.now);
        let before_version = holds_list_before("until_epoch, until_counter");
        let mut sql = sql!(
            "SELECT * FROM nodes n WHERE cluster = $cluster.name AND seq >= $seq AND gone_at IS NULL AND signed_epoch > 0
             AND (id IN (SELECT v.node FROM node_versions v JOIN nodes m ON m.id = v.node
                WHERE {before_version} AND (m.lease > $now OR v.labels <> m.labels OR v.name <> m.name))"
        );
        for break_glass in [false, true] {
            let newest = sql!("SELECT until_epoch, until_counter FROM").then(self.ended());
            let newest =
                newest.then(sql!("AND break_glass = $break_glass ORDER BY seq DESC LIMIT 1"));
            if let Some((epoch, counter)) = self.db.first::<(u64, u64)>(newest).await? {
                let before = holds_list_before(&format!("{epoch}, {counter}"));
                sql = sql.then(sql!("OR {before} AND ($break_glass = 1 OR lease > $now)"));
            }
        }
        if !self.banned(std::iter::empty()).await?.is_empty() {
            let before = holds_list_before(&format!("{}, {}", cluster.epoch, cluster.counter));
            sql = sql.then(sql!("OR {before}"));
        }
        let sql = sql.then(sql!(") AND")).then(lags(cluster)).and("id = ?", &self.filter.node);
        Ok(self.db.all(sql.then(sql!("ORDER BY seq LIMIT {most}"))).await?)
    }

    /// The ended grants that the filter asks for, as SQL from a table's name to a WHERE clause.
    fn ended(&self) -> Sql {
        let cluster = if self.filter.keys.is_some() { "cluster || ''" } else { "cluster" };
        let sql = sql!(
            "ended_grants e WHERE {cluster} = $self.cluster.name AND COALESCE(expires_at > $self.db.now, TRUE)"
        );
        self.narrowed(sql, true).and("id = ?", &self.filter.grant)
    }

    async fn ended_grants(
        &mut self,
        node: &NodeView,
        [_, seq, _]: Place,
        most: usize,
    ) -> Result<Batch> {
        let (oldest, newest, now) = (node.row.oldest_held(), node.row.newest_held(), self.db.now);
        let sql = sql!(
            "SELECT e.*, 'old_list' AS via, (SELECT g.group_name FROM team_grants g WHERE g.id = e.id) AS group_name,
                (SELECT s.bot FROM short_grants s WHERE s.id = e.id) AS bot FROM"
        );
        let held = sql!(
            "AND seq > $seq AND ended_at >= $node.row.created_at AND (until_epoch, until_counter) > ($oldest.epoch, $oldest.counter)
             AND (since_epoch, since_counter) <= ($newest.epoch, $newest.counter) ORDER BY seq LIMIT {most}"
        );
        let sql =
            sql.then(self.ended()).and_if(node.row.is_expired(now), "break_glass = 1").then(held);
        let rows: Vec<EffectiveGrant> = self.db.all(sql).await?;
        let more = rows.get(most - 1).map(|row| [0, row.seq, 0]);

        let keys = Vec::from_iter(HashSet::<_>::from_iter(rows.iter().map(|row| row.fingerprint)));
        let listed = self.db.effective_grants(&self.cluster.name, &keys).await?;
        let listed = HashMap::<_, _>::from_iter(
            listed.iter().map(|grant| ((grant.fingerprint, &grant.id), grant)),
        );
        let rows = rows
            .iter()
            .map(|row| ([0, row.seq, 0], row, listed.get(&(row.fingerprint, &row.id)).copied()));
        Ok(Batch { ways: self.still_honoured(node, rows.collect()).await?, more })
    }

    /// The listed grants that the node honours only because it has not heard of its new labels, its
    /// removal, or the ban of a key that a CA has certified.
    async fn misjudged_grants(
        &mut self,
        node: &NodeView,
        after: Place,
        most: usize,
    ) -> Result<Batch> {
        if node.held == [node.row.described()] && self.certified.is_empty() {
            return Ok(Batch::default());
        }
        let (mut rows, more) = self.listed_grants(after, most, &node.held).await?;
        let keys = Vec::from_iter(rows.iter().map(|row| row.grant.fingerprint));
        let since = self.db.listed_since(&self.cluster.name, &keys).await?;
        // Whatever the list no longer admits is among the ended grants.
        let banned = self.banned(keys.into_iter()).await?;
        rows.retain(|row| {
            let is_listed = row.grant.refusal(self.cluster, self.db.now).is_none();
            is_listed
                && !banned.contains(&row.grant.fingerprint)
                && row.grant.was_sent_to(node, &since)
        });
        let rows = rows.iter().map(|row| (row.place(), &row.grant, Some(&row.grant)));
        Ok(Batch { ways: self.still_honoured(node, rows.collect()).await?, more })
    }

    /// Takes grants that the node may hold, each with its version in the latest list. Returns the
    /// ways in that the node allows through them, and that the latest list does not.
    async fn still_honoured(
        &mut self,
        node: &NodeView,
        grants: Vec<(Place, &EffectiveGrant, Option<&EffectiveGrant>)>,
    ) -> Result<Vec<Way>> {
        let now = self.db.now;
        let banned = self.banned(grants.iter().map(|(_, held, _)| held.fingerprint)).await?;
        let known_banned = self.bans_held_by(&node.row).await?;
        // For one node, the latest version is listed as dormant until the node has it.
        let mut since = None;
        if self.node.is_some() {
            let keys = Vec::from_iter(grants.iter().map(|(_, held, _)| held.fingerprint));
            since = Some(self.db.listed_since(&self.cluster.name, &keys).await?);
        }
        let is_in_effect = |latest: &EffectiveGrant| {
            since.as_ref().is_none_or(|since| {
                latest.was_sent_to(node, since)
                    && node.may_honour(&latest.public_key, &latest.grant(), now).is_some()
            })
        };
        let mut ways = Vec::new();
        for (place, held, latest) in grants {
            let key = &held.public_key;
            let Some(grant) = node.may_honour(key, &held.grant(), now) else { continue };
            let lease = (!grant.break_glass).then_some(node.row.lease);
            let expires_at = grant.expires_at.into_iter().chain(lease).min();
            let latest =
                latest.filter(|latest| !banned.contains(&held.fingerprint) && is_in_effect(latest));
            let latest =
                latest.and_then(|latest| node.will_honour(self.cluster, key, latest.grant(), now));
            let goes_on = latest.is_some_and(|latest| includes(&latest, &grant, expires_at));
            let key_type = (!grant.is_authority()).then(|| key.algorithm());
            let way = Access {
                via: Via::OldList,
                node: Some(node.row.name.clone()),
                node_id: Some(node.row.id.clone()),
                dormant: node.sshd_refusal(Some(grant.account.as_str()), key_type),
                expires_at,
                privileges: Vec::from_iter((!held.privileges.is_empty()).then(|| HeldPrivileges {
                    grant: grant.id.clone(),
                    privileges: held.privileges.clone(),
                    on_request: false,
                    nodes: grant.nodes.clone(),
                    expires_at,
                })),
                ..held.as_way(grant)
            };
            let is_old = |way: &Access| match way.authority.and(way.fingerprint) {
                Some(certified) => {
                    !known_banned.contains(&certified) && (!goes_on || banned.contains(&certified))
                }
                None => !goes_on,
            };
            ways.extend(
                self.with_certified(way).into_iter().filter(is_old).map(|way| Way::new(place, way)),
            );
        }
        Ok(ways)
    }

    /// The certified keys that the node's list is known to ban.
    async fn bans_held_by(&mut self, node: &NodeRow) -> Result<Vec<Fingerprint>> {
        let (name, held) = (&self.cluster.name, node.oldest_held());
        let sql = sql!(
            "SELECT fingerprint FROM bans b LEFT JOIN marks m ON m.revocation = b.revocation AND m.cluster = $name
             WHERE lifted = 0 AND COALESCE(b.cluster, $name) = $name
                AND (COALESCE(m.epoch, 0), COALESCE(m.counter, 0)) <= ($held.epoch, $held.counter)"
        );
        let keys = Vec::from_iter(self.certified.iter().map(|key| key.fingerprint));
        Ok(self.db.all_in(sql, "fingerprint", &keys).await?)
    }
}

/// Whether `latest` allows all that `held` does until `end`.
fn includes(latest: &Grant, held: &Grant, end: Option<Time>) -> bool {
    let lasts = latest.expires_at.is_none_or(|at| end.is_some_and(|end| end <= at));
    lasts && (&latest.account, &latest.options) == (&held.account, &held.options)
}
