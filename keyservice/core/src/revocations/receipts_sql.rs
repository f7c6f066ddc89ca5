//! The queries behind a revocation's receipt.

use std::collections::BTreeSet;
use std::ops::Range;

use keylist::Time;
use keylist::head::{Generation, NodeStatus};

use crate::access::connections;
use crate::clusters::sql::ClusterRow;
use crate::db::prelude::*;

row! {
    /// The list by which a cluster's nodes confirm a revocation.
    pub struct Mark {
        epoch: u64,
        counter: u64,
        /// Whether one of its keys ever had a break-glass grant there, or used such a CA's certificate.
        pub was_break_glass: bool,
    }
}

row! {
    #[derive(Clone, Copy)]
    pub struct NodeKind {
        /// Whether its list may not have expired.
        pub is_live: bool,
        /// Whether it is active, and not ephemeral.
        pub is_permanent: bool,
        /// Whether it predates the last recovery, and has not confirmed a list since.
        pub may_hold_lost_list: bool,
    }
}

row! {
    /// The nodes of one kind that have confirmed the same list.
    pub struct NodeGroup {
        pub kind as _: NodeKind,
        has_epoch: u64,
        has_counter: u64,
        pub count: u64,
        pub krl_unread: u64,
        pub krl_unknown: u64,
    }
}

row! {
    pub struct UnconfirmedNode {
        pub kind as _: NodeKind,
        pub id: Name,
        pub name: Name,
        pub status: NodeStatus,
        pub last_seen: Option<Time>,
        pub lease: Time,
    }
}

impl Mark {
    pub fn generation(&self) -> Generation {
        Generation { epoch: self.epoch, counter: self.counter }
    }
}

impl NodeGroup {
    pub fn confirmed(&self) -> Generation {
        Generation { epoch: self.has_epoch, counter: self.has_counter }
    }
}

const KIND: &str = "is_live, is_permanent, may_hold_lost_list";

/// An SQL condition for [`Mark::was_break_glass`] of the mark `m`.
const WAS_BREAK_GLASS: &str = "EXISTS (SELECT 1 FROM bans b
    WHERE b.revocation = m.revocation AND COALESCE(b.cluster, m.cluster) = m.cluster AND (
        EXISTS (SELECT 1 FROM listed_keys k WHERE k.fingerprint = b.fingerprint AND k.cluster = m.cluster AND k.break_glass = 1)
        OR EXISTS (SELECT 1 FROM logins l JOIN listed_keys k ON k.fingerprint = l.authority AND k.cluster = m.cluster
            WHERE l.fingerprint = b.fingerprint AND l.authority IS NOT NULL AND k.break_glass_authority = 1)))";

/// A FROM clause for the cluster's nodes that are not gone, with their [`NodeKind`]. A node whose KRL
/// is out of date has confirmed nothing. A cluster's epoch is the Unix time of its last recovery.
fn confirming_nodes(c: &ClusterRow, now: Time) -> Sql {
    let flag = "THEN 1 ELSE 0 END AS BIGINT) AS";
    sql!(
        "FROM (SELECT seq, id, name, status, last_seen, lease, krl_read_by_sshd,
            confirmed_epoch * krl_current AS has_epoch, confirmed_counter * krl_current AS has_counter,
            CAST(CASE WHEN lease > $now {flag} is_live,
            CAST(CASE WHEN status = 'active' AND ephemeral = 0 {flag} is_permanent,
            CAST(CASE WHEN ${c.halted_at.is_some()} = 1 OR confirmed_epoch < $c.epoch AND created_at / 1000 <= $c.epoch
                {flag} may_hold_lost_list
         FROM nodes WHERE cluster = $c.name AND gone_at IS NULL) AS confirming"
    )
}

/// A subquery for the keys that revocation `id` bans in the cluster.
fn banned(id: &Name, cluster: &Name) -> Sql {
    sql!(
        "(SELECT fingerprint FROM bans WHERE revocation = $id AND COALESCE(cluster, $cluster) = $cluster)"
    )
}

impl Db {
    /// Records in `marks` that a node confirms this revocation by having the cluster's next list.
    pub(super) async fn put_generation_to_confirm(
        &mut self,
        id: &Name,
        c: &ClusterRow,
        had_access: bool,
    ) -> Result<()> {
        let row = columns! { revocation: id, cluster: c.name, epoch: c.epoch, counter: c.counter + 1, had_access };
        let advance = "ON CONFLICT (revocation, cluster) DO UPDATE SET epoch = excluded.epoch,
            counter = excluded.counter, had_access = marks.had_access | excluded.had_access";
        self.insert_all("marks", vec![row], advance).await
    }

    pub(super) async fn marked_clusters(&mut self, id: &Name) -> Result<Vec<Name>> {
        self.all(sql!("SELECT cluster FROM marks WHERE revocation = $id ORDER BY cluster")).await
    }

    pub(super) async fn mark(&mut self, id: &Name, cluster: &Name) -> Result<Option<Mark>> {
        self.first(sql!(
            "SELECT epoch, counter, CAST(CASE WHEN {WAS_BREAK_GLASS} THEN 1 ELSE 0 END AS BIGINT) AS was_break_glass
             FROM marks m WHERE revocation = $id AND cluster = $cluster"
        ))
        .await
    }

    /// The revocations that the cluster's list `after` lacks.
    pub(super) async fn marked_after(
        &mut self,
        cluster: &Name,
        after: Generation,
        only_break_glass: bool,
    ) -> Result<Vec<Name>> {
        let sql = sql!(
            "SELECT revocation FROM marks m WHERE cluster = $cluster AND (epoch, counter) > ($after.epoch, $after.counter)"
        );
        self.all(sql.and_if(only_break_glass, WAS_BREAK_GLASS)).await
    }

    pub(super) async fn times_of_unlifted(&mut self, ids: &[Name]) -> Result<Vec<(Name, Time)>> {
        self.all_in(
            sql!("SELECT id, created_at FROM revocations WHERE lifted_at IS NULL"),
            "id",
            ids,
        )
        .await
    }

    pub(super) async fn node_groups(&mut self, cluster: &ClusterRow) -> Result<Vec<NodeGroup>> {
        let counts = sql!(
            "SELECT {KIND}, has_epoch, has_counter, COUNT(*) AS count,
                COUNT(*) FILTER (WHERE krl_read_by_sshd = 0) AS krl_unread,
                COUNT(*) FILTER (WHERE krl_read_by_sshd IS NULL) AS krl_unknown"
        );
        self.all(
            counts.then(confirming_nodes(cluster, self.now)).then(sql!("GROUP BY 1, 2, 3, 4, 5")),
        )
        .await
    }

    /// Returns this range of the nodes of these kinds that have not confirmed, oldest first.
    pub(super) async fn unconfirmed(
        &mut self,
        cluster: &ClusterRow,
        mark: &Mark,
        kinds: Vec<NodeKind>,
        range: Range<u64>,
    ) -> Result<Vec<UnconfirmedNode>> {
        let number = |kind: NodeKind| {
            4 * i64::from(kind.is_live)
                + 2 * i64::from(kind.is_permanent)
                + i64::from(kind.may_hold_lost_list)
        };
        let kinds = Vec::from_iter(BTreeSet::from_iter(kinds.into_iter().map(number)));
        let sql = sql!("SELECT *")
            .then(confirming_nodes(cluster, self.now))
            .then(sql!("WHERE (has_epoch, has_counter) < ($mark.epoch, $mark.counter)"))
            .and_in("4 * is_live + 2 * is_permanent + may_hold_lost_list", &kinds);
        let count = range.end.saturating_sub(range.start);
        self.all(sql.then(sql!("ORDER BY seq LIMIT $count OFFSET $range.start"))).await
    }

    pub(super) async fn ever_had_break_glass_authority(&mut self, cluster: &Name) -> Result<bool> {
        let sql = sql!("SELECT 1 FROM listed_keys WHERE break_glass_authority = 1");
        self.exists(sql.then(sql!("AND cluster = $cluster"))).await
    }

    /// How many keys the KRL must hold to cover this revocation. It takes the newest bans first.
    pub(super) async fn krl_position(&mut self, id: &Name, cluster: &Name) -> Result<u64> {
        let live = || {
            sql!(
                "FROM bans WHERE seq > 0 AND lifted = 0 AND COALESCE(cluster, $cluster) = $cluster"
            )
        };
        let sql = sql!("SELECT COUNT(DISTINCT fingerprint)")
            .then(live())
            .then(sql!("AND seq >= (SELECT MIN(newest) FROM (SELECT MAX(seq) AS newest"))
            .then(live())
            .then(sql!("AND fingerprint IN"))
            .then(banned(id, cluster))
            .then(sql!("GROUP BY fingerprint) AS own)"));
        self.one(sql).await
    }

    /// Counts the connections of the revocation's banned keys and short grants. Returns how many
    /// were ended by a revocation, and how many are still open.
    pub(super) async fn connections(&mut self, id: &Name, cluster: &Name) -> Result<(u64, u64)> {
        let sql = sql!(
            "SELECT COUNT(*) FILTER (WHERE cut = 'revoked'
                    AND COALESCE(cut_reported_at, ended_at) >= (SELECT created_at FROM revocations WHERE id = $id)),
                COUNT(*) FILTER (WHERE"
        );
        let sql = sql.then(connections::is_open(cluster, self.now)).then(sql!(
            ") FROM logins l JOIN nodes n ON n.id = l.node WHERE l.cluster || '' = $cluster AND (fingerprint IN"
        ));
        let sql =
            sql.then(banned(id, cluster)).then(sql!("OR authority IN")).then(banned(id, cluster));
        let short = |column| sql!("(SELECT {column} FROM short_grants WHERE revocation = $id)");
        let sql = sql.then(sql!("OR fingerprint IN")).then(short("fingerprint"));
        self.one(sql.then(sql!("AND grant_id IN")).then(short("id")).then(sql!(")"))).await
    }

    /// Returns the cluster and name of up to [`ROWS`] active nodes that have confirmed `id`.
    pub(super) async fn confirmed_nodes(
        &mut self,
        id: &Name,
        among: &[Name],
    ) -> Result<Vec<(Name, Name)>> {
        let sql = sql!(
            "SELECT n.cluster, n.name FROM marks m JOIN nodes n ON n.cluster = m.cluster
             WHERE m.revocation = $id AND status = 'active' AND gone_at IS NULL AND krl_current = 1
                AND (confirmed_epoch, confirmed_counter) >= (m.epoch, m.counter)"
        );
        self.all(sql.and_in("m.cluster", among).then(sql!("LIMIT {ROWS}"))).await
    }
}
