//! Ways in through the grants of the latest list. A place is `[0, the grant's seq, the person's]`.

use std::collections::HashMap;

use keylist::list::Grant;
use keylist::{Fingerprint, Selector};
use keyvouch_api::access::Access;

use super::model::{Batch, Place, Search, Way, cut, is_among, with_spare};
use super::node::NodeView;
use crate::db::sql::Sql;
use crate::lists::sql::{EffectiveGrant, ListedSince};
use crate::prelude::*;

/// If more selectors than this match a node, it is quicker to read all grants than to name them.
const MOST_SELECTORS: usize = 500;

row! {
    pub(super) struct PlacedGrant {
        pub grant as _: EffectiveGrant,
        pub person_seq: i64,
    }
}

impl PlacedGrant {
    pub fn place(&self) -> Place {
        [0, self.grant.seq, self.person_seq]
    }
}

impl EffectiveGrant {
    /// The way in that this gives, on the terms of `grant`, which a node may have narrowed.
    pub(super) fn as_way(&self, grant: Grant) -> Access {
        Access {
            account: Some(grant.account.to_string()),
            person: self.person.clone(),
            fingerprint: Some(self.fingerprint),
            grant: Some(grant.id),
            group: self.group.clone(),
            bot: self.bot.clone(),
            nodes: grant.nodes,
            options: grant.options,
            expires_at: grant.expires_at,
            break_glass: grant.break_glass,
            ..Access::new(&self.cluster, self.via)
        }
    }

    /// Whether the list that the node may hold is new enough to have this grant.
    pub(super) fn was_sent_to(
        &self,
        node: &NodeView,
        since: &HashMap<Fingerprint, ListedSince>,
    ) -> bool {
        let since = since.get(&self.fingerprint).and_then(|since| since.get(&self.id));
        since.is_none_or(|since| *since <= node.row.newest_held())
    }
}

impl Search<'_> {
    pub(super) async fn grants(&mut self, after: Place, most: usize) -> Result<Batch> {
        let versions = Vec::from_iter(self.node.iter().map(|node| node.row.described()));
        let (rows, more) = self.listed_grants(after, most, &versions).await?;
        let keys = Vec::from_iter(rows.iter().map(|row| row.grant.fingerprint));
        let banned = self.banned(keys.iter().copied()).await?;
        let lagging = self
            .node
            .as_ref()
            .filter(|node| !self.filter.is_settled && node.row.lags(self.cluster));
        let since = match lagging {
            Some(_) => self.db.listed_since(&self.cluster.name, &keys).await?,
            None => HashMap::new(),
        };
        let now = self.db.now;
        let mut ways = Vec::new();
        for row in &rows {
            let effective = &row.grant;
            let key = &effective.public_key;
            let grant = match &self.node {
                Some(node) => node.will_honour(self.cluster, key, effective.grant(), now),
                None => effective.refusal(self.cluster, now).is_none().then(|| effective.grant()),
            };
            let Some(grant) = grant else { continue };
            let (mut dormant, mut is_unfetched) = (None, false);
            if let Some(node) = &self.node {
                let key_type = (!grant.is_authority()).then(|| key.algorithm());
                dormant = node.sshd_refusal(Some(grant.account.as_str()), key_type);
                dormant = dormant
                    .or(node.expiry(now).filter(|_| !grant.break_glass && !self.filter.is_settled));
            }
            if let (Some(node), None) = (lagging, &dormant) {
                is_unfetched = !effective.was_sent_to(node, &since)
                    || node.may_honour(key, &grant, now).is_none();
                dormant = is_unfetched.then(|| "the node has yet to fetch this grant".into());
            }
            let found = self.with_certified(Access { dormant, ..effective.as_way(grant) });
            let found = found.into_iter().filter(|way| !is_among(way, &banned));
            ways.extend(found.map(|way| Way { is_unfetched, ..Way::new(row.place(), way) }));
        }
        Ok(Batch { ways, more })
    }

    /// The next grants that the filter asks for, one row for each key, and the place to go on from.
    /// With `versions` of a node, most grants that match none of them are left out.
    pub(super) async fn listed_grants(
        &mut self,
        after: Place,
        most: usize,
        versions: &[keylist::head::Node],
    ) -> Result<(Vec<PlacedGrant>, Option<Place>)> {
        let [_, seq, person_seq] = after;
        let name = &self.cluster.name;
        let most = with_spare(most);
        let is_narrow = self.filter.is_about_someone() || self.filter.grant.is_some();
        let (mut last_seq, mut of_node) = (None, sql!(""));
        if !is_narrow {
            last_seq = self.end_of_batch(after, most).await?;
            of_node = self.and_matching(versions).await?;
        }
        // `|| ''` keeps the planner from the cluster's index, where another is more selective.
        let cluster = if is_narrow { "cluster || ''" } else { "cluster" };
        let of_person = "(SELECT p.seq FROM people p WHERE p.name = c.person)";
        // Naming the owner lets the planner start there, and not at each member of every group.
        let owner = self.filter.person.as_ref().filter(|_| self.certified.is_empty());
        let of_owner = sql!("").and("person = ?", &owner);
        let mut rows = Vec::<PlacedGrant>::new();
        for (view, cluster, tie, order, condition) in [
            ("key_covers", cluster, "CAST(0 AS BIGINT)", "seq", of_node),
            ("team_covers", "cluster", of_person, "seq, person_seq", of_owner),
            ("short_covers", cluster, "CAST(0 AS BIGINT)", "seq", sql!("")),
        ] {
            let sql = sql!(
                "SELECT c.*, {tie} AS person_seq FROM {view} c WHERE {cluster} = $name
                 AND seq >= $seq AND (seq > $seq OR {tie} > $person_seq) AND COALESCE(expires_at > $self.db.now, TRUE)"
            );
            let sql = self.narrowed(sql.then(condition), view == "short_covers");
            let sql = sql.and("id = ?", &self.filter.grant).and("seq <= ?", &last_seq);
            rows.extend(self.db.all(sql.then(sql!("ORDER BY {order} LIMIT {most}"))).await?);
        }
        rows.sort_by_key(|row| (row.place(), row.grant.fingerprint));
        let more = cut(&mut rows, most, PlacedGrant::place);
        Ok((rows, more.or(last_seq.map(|seq| [0, seq, i64::MAX]))))
    }

    /// Ends a batch at the next grant to a group, so that no query sorts the keys of many groups.
    async fn end_of_batch(
        &mut self,
        [_, seq, person_seq]: Place,
        most: usize,
    ) -> Result<Option<i64>> {
        let from = if person_seq == i64::MAX { seq.saturating_add(1) } else { seq };
        let sql = sql!(
            "SELECT seq, group_name FROM team_grants WHERE cluster = $self.cluster.name AND seq >= $from AND max_ttl IS NULL"
        );
        let sql = sql.and("COALESCE(account, ?) = ?", &self.filter.account);
        let grants: Vec<(i64, Option<Name>)> =
            self.db.all(sql.then(sql!("ORDER BY seq LIMIT {most}"))).await?;
        let end = grants.iter().find(|(_, group)| group.is_some()).or(grants.get(most - 1));
        Ok(end.map(|(seq, _)| *seq))
    }

    /// An SQL condition for the key grants that may match one of these versions of a node.
    async fn and_matching(&mut self, versions: &[keylist::head::Node]) -> Result<Sql> {
        let Some(node) = versions.first() else { return Ok(sql!("")) };
        if versions.iter().any(|other| other.name != node.name) {
            return Ok(sql!(""));
        }
        let used = sql!(
            "SELECT DISTINCT nodes FROM key_grants WHERE cluster = $self.cluster.name AND nodes IS NOT NULL
             AND (SUBSTR(nodes, 1, 5) <> 'name=' OR REPLACE(nodes, $node.name, '') <> nodes)"
        );
        let mut used: Vec<Selector> = self.db.all(used).await?;
        used.retain(|selector| {
            versions.iter().any(|node| selector.matches(&node.name, &node.labels))
        });
        Ok(match used.len() {
            0..=MOST_SELECTORS => {
                sql!("AND (nodes IS NULL OR 1 = 1").and_in("nodes || ''", &used).then(sql!(")"))
            }
            _ => sql!(""),
        })
    }
}
