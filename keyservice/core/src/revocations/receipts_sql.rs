//! The queries behind a revocation's receipt.

use std::ops::Range;

use keylist::Time;
use keylist::head::NodeStatus;

use crate::clusters::sql::ClusterRow;
use crate::db::prelude::*;

row! {
    pub struct UnconfirmedNode {
        pub name: Name,
        pub status: NodeStatus,
        pub confirmed_epoch: u64,
        pub created_at: Time,
        pub last_seen: Option<Time>,
        pub lease: Time,
    }
}

row! {
    /// How many nodes must confirm a revocation, how many have, and how many may ignore the KRL.
    pub struct Tally {
        pub total: u64,
        pub confirmed: u64,
        pub krl_unread: u64,
        pub krl_unknown: u64,
    }
}

/// A FROM clause for the nodes that must confirm revocation `id`, each with a `confirmed` flag:
/// active nodes that are not ephemeral, and any node whose list may last past `live_after`.
fn confirmations(id: &Name, cluster: &Name, live_after: Time) -> Sql {
    sql!(
        "FROM (SELECT seq, name, status, last_seen, lease, krl_read_by_sshd, confirmed_epoch, created_at,
            CASE WHEN (confirmed_epoch, confirmed_counter) >= (m.epoch, m.counter) THEN krl_current ELSE 0 END AS confirmed
         FROM marks m JOIN nodes n ON n.cluster = m.cluster
         WHERE m.revocation = $id AND m.cluster = $cluster AND ((status = 'active' AND ephemeral = 0) OR lease > $live_after)) AS confirmations"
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

    pub(super) async fn tally(
        &mut self,
        id: &Name,
        cluster: &Name,
        live_after: Time,
    ) -> Result<Tally> {
        let counts = sql!(
            "SELECT COUNT(*) AS total, COUNT(*) FILTER (WHERE confirmed = 1) AS confirmed,
                COUNT(*) FILTER (WHERE krl_read_by_sshd = 0) AS krl_unread,
                COUNT(*) FILTER (WHERE krl_read_by_sshd IS NULL) AS krl_unknown"
        );
        self.one(counts.then(confirmations(id, cluster, live_after))).await
    }

    /// Returns this range of the nodes that have not confirmed, oldest first.
    pub(super) async fn unconfirmed(
        &mut self,
        id: &Name,
        cluster: &Name,
        live_after: Time,
        range: Range<u64>,
    ) -> Result<Vec<UnconfirmedNode>> {
        let skip = range.start;
        let count = range.end.saturating_sub(range.start);
        let rest = sql!("WHERE confirmed = 0 ORDER BY seq LIMIT $count OFFSET $skip");
        self.all(sql!("SELECT *").then(confirmations(id, cluster, live_after)).then(rest)).await
    }

    async fn ever_had_break_glass_authority(&mut self, cluster: &Name) -> Result<bool> {
        let sql = sql!("SELECT 1 FROM listed_keys WHERE break_glass_authority = 1");
        self.exists(sql.then(sql!("AND cluster = $cluster"))).await
    }

    /// Returns two reasons why the banned keys might get in after a list expires: whether one of
    /// them ever had a break-glass grant here, and whether the cluster ever had a break-glass CA.
    pub(super) async fn ever_break_glass(
        &mut self,
        id: &Name,
        cluster: &Name,
    ) -> Result<(bool, bool)> {
        let own = sql!(
            "SELECT 1 FROM listed_keys WHERE cluster = $cluster AND break_glass = 1 AND fingerprint IN"
        );
        let authority = self.ever_had_break_glass_authority(cluster).await?;
        Ok((self.exists(own.then(banned(id, cluster))).await?, authority))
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
                COUNT(*) FILTER (WHERE ended_at IS NULL)
             FROM logins WHERE cluster || '' = $cluster AND (fingerprint IN"
        );
        let sql =
            sql.then(banned(id, cluster)).then(sql!("OR authority IN")).then(banned(id, cluster));
        let short = |column| sql!("(SELECT {column} FROM short_grants WHERE revocation = $id)");
        let sql = sql.then(sql!("OR fingerprint IN")).then(short("fingerprint"));
        self.one(sql.then(sql!("AND grant_id IN")).then(short("id")).then(sql!(")"))).await
    }

    /// Returns the revocations whose keys some node may still admit, oldest first. Such a node has
    /// not confirmed, and its list has not expired or cannot be relied on to expire.
    pub(crate) async fn unconfirmed_revocations(&mut self, c: &ClusterRow) -> Result<Vec<Name>> {
        let has_no_deadlines =
            c.halted_at.is_some() || self.ever_had_break_glass_authority(&c.name).await?;
        let may_admit = sql!(
            "AND (lease > $self.now OR (status = 'active' AND ephemeral = 0
                AND ($has_no_deadlines = 1 OR (confirmed_epoch < $c.epoch AND created_at / 1000 <= $c.epoch))))"
        );
        // `of_all` covers every node, because a break-glass key works even on an expired node.
        let Some(of_all) = self.slowest(&c.name, sql!("")).await? else { return Ok(Vec::new()) };
        let of_live = self.slowest(&c.name, may_admit).await?.unwrap_or((u64::MAX, 0));
        self.all(sql!(
            "SELECT r.id FROM marks m JOIN revocations r ON r.id = m.revocation
             WHERE m.cluster = $c.name AND (m.epoch, m.counter) > ($of_all.0, $of_all.1) AND r.lifted_at IS NULL
                AND ((m.epoch, m.counter) > ($of_live.0, $of_live.1) OR EXISTS (
                    SELECT 1 FROM bans b JOIN listed_keys k ON k.fingerprint = b.fingerprint
                    WHERE b.revocation = r.id AND COALESCE(b.cluster, m.cluster) = m.cluster
                        AND k.cluster = m.cluster AND k.break_glass = 1))
             ORDER BY r.seq"
        ))
        .await
    }

    /// Returns the lowest generation that any node matching `which` has confirmed. A node whose KRL
    /// is out of date counts as having confirmed generation 0.
    async fn slowest(&mut self, cluster: &Name, which: Sql) -> Result<Option<(u64, u64)>> {
        let sql = sql!(
            "SELECT confirmed_epoch * krl_current, confirmed_counter * krl_current FROM nodes WHERE cluster = $cluster"
        );
        self.first(sql.then(which).then(sql!("ORDER BY 1, 2 LIMIT 1"))).await
    }

    /// Returns the cluster and name of up to [`ROWS`] active nodes that have confirmed `id`.
    pub(super) async fn confirmed_nodes(
        &mut self,
        id: &Name,
        among: &[Name],
    ) -> Result<Vec<(Name, Name)>> {
        let sql = sql!(
            "SELECT n.cluster, n.name FROM marks m JOIN nodes n ON n.cluster = m.cluster
             WHERE m.revocation = $id AND status = 'active' AND krl_current = 1
                AND (confirmed_epoch, confirmed_counter) >= (m.epoch, m.counter)"
        );
        self.all(sql.and_in("m.cluster", among).then(sql!("LIMIT {ROWS}"))).await
    }
}
