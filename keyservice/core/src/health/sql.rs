//! Queries for the state of a cluster's nodes and their scans.

use keylist::{Fingerprint, Labels, Time};
use keyvouch_api::health::{NodeCounts, NodeState};
use keyvouch_api::limits::SILENCE;

use crate::clusters::sql::ClusterRow;
use crate::db::prelude::*;
use crate::drift::gets_in::{KRL_UNREAD, STRAYS, gets_in};
use crate::nodes::sql::{and_listed, lags};

row! {
    pub struct ListedNode {
        pub name: Name,
        pub state: NodeState,
        pub labels: Labels,
        pub last_seen: Option<Time>,
        pub lease: Time,
        pub last_error: Option<String>,
    }
}

row! {
    /// A node whose latest scan found drift.
    pub struct DriftingNode {
        pub name: Name,
        pub live_strays: u64,
        pub wired: bool,
        pub reads_krl: bool,
        pub scanned_at: Time,
    }
}

row! {
    /// A place where a scan found a key.
    pub struct StrayCopy {
        pub cluster: Name,
        pub name: Name,
        pub account: String,
        pub source: String,
        pub live: bool,
    }
}

row! {
    /// How many of a cluster's listed nodes have each fault.
    pub struct Faults {
        pub scanned: u64,
        pub not_wired: u64,
        pub krl_unread: u64,
        pub cannot_end_connections: u64,
        pub account_problems: u64,
    }
}

/// Selects the cluster's listed nodes with their states. The SQL ends in a WHERE clause.
fn with_states(columns: &str, c: &ClusterRow, now: Time) -> Sql {
    let all = sql!(
        "SELECT {columns} FROM (SELECT seq, id, name, labels, last_seen, lease, last_error, CASE
            WHEN lease <= $now THEN 'expired'
            WHEN COALESCE(last_seen, created_at) < ${now - SILENCE} THEN 'silent' WHEN"
    );
    let rest =
        sql!("THEN 'lagging' ELSE 'current' END AS state FROM nodes WHERE cluster = $c.name");
    all.then(lags(c)).then(rest).then(and_listed(now)).then(sql!(") AS listed WHERE 1 = 1"))
}

impl Db {
    pub(super) async fn count_node_states(&mut self, cluster: &ClusterRow) -> Result<NodeCounts> {
        let sql = with_states("state, COUNT(*)", cluster, self.now);
        let counts: Vec<(NodeState, u64)> = self.all(sql.then(sql!("GROUP BY state"))).await?;
        let count = |state| counts.iter().find(|row| row.0 == state).map_or(0, |row| row.1);
        let [current, lagging, silent, expired] = NodeState::ALL.map(count);
        Ok(NodeCounts { current, lagging, silent, expired })
    }

    pub(super) async fn listed_nodes(
        &mut self,
        cluster: &ClusterRow,
        state: Option<NodeState>,
        after: Option<Cursor>,
    ) -> Result<Listing<ListedNode>> {
        let sql = with_states("*", cluster, self.now).and("state = ?", &state.map(NodeState::word));
        self.listing(sql, Window::console(after)).await
    }

    /// The id and state of each of these nodes that is listed.
    pub(crate) async fn node_states(
        &mut self,
        cluster: &ClusterRow,
        ids: &[&Name],
    ) -> Result<Vec<(Name, NodeState)>> {
        self.all_in(with_states("id, state", cluster, self.now), "id", ids).await
    }

    pub(super) async fn count_faults(&mut self, cluster: &Name) -> Result<Faults> {
        let sql = sql!(
            "SELECT COUNT(sc.node) AS scanned, COUNT(*) FILTER (WHERE wired = 0) AS not_wired,
                COUNT(*) FILTER (WHERE {KRL_UNREAD}) AS krl_unread,
                COUNT(*) FILTER (WHERE ends_connections = 0) AS cannot_end_connections,
                COUNT(*) FILTER (WHERE account_problems IS NOT NULL) AS account_problems
             FROM nodes n LEFT JOIN scans sc ON sc.node = n.id WHERE cluster = $cluster"
        );
        self.one(sql.then(and_listed(self.now))).await
    }

    /// Counts the stray keys that get into the cluster's listed nodes, and those nodes.
    pub(super) async fn count_strays(&mut self, cluster: &Name) -> Result<(u64, u64)> {
        let sql = sql!(
            "SELECT COUNT(*), COUNT(DISTINCT n.id) FROM {STRAYS} WHERE n.cluster = $cluster AND"
        );
        self.one(sql.then(gets_in(cluster, self.now)).then(and_listed(self.now))).await
    }

    pub(super) async fn drifting_nodes(
        &mut self,
        cluster: &Name,
        after: Option<Cursor>,
    ) -> Result<Listing<DriftingNode>> {
        let sql = sql!(
            "SELECT * FROM (SELECT n.seq, name, wired, scanned_at, CAST(CASE WHEN {KRL_UNREAD} THEN 0 ELSE 1 END AS BIGINT) AS reads_krl,
                (SELECT COUNT(*) FROM strays s WHERE s.node = n.id AND"
        )
        .then(gets_in(cluster, self.now))
        .then(sql!(") AS live_strays FROM nodes n JOIN scans sc ON sc.node = n.id WHERE cluster = $cluster"))
        .then(and_listed(self.now))
        .then(sql!(") AS scanned WHERE (wired = 0 OR reads_krl = 0 OR live_strays > 0)"));
        self.listing(sql, Window::console(after)).await
    }

    /// Returns where scans found the key: up to [`ROWS`] places, and one extra if there are more.
    pub(crate) async fn stray_copies(
        &mut self,
        key: &Fingerprint,
        among: &[Name],
    ) -> Result<Vec<StrayCopy>> {
        let sql = sql!(
            "SELECT cluster, name, account, source, live FROM strays s JOIN nodes n ON n.id = s.node
             WHERE fingerprint = $key AND status || '' = 'active'"
        );
        self.all(sql.and_in("cluster || ''", among).then(sql!("LIMIT {ROWS} + 1"))).await
    }
}
