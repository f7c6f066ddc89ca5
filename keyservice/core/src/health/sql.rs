//! Queries for the state of a cluster's nodes and their scans.

use std::time::Duration;

use keylist::{Fingerprint, Labels, Time};
use keyvouch_api::health::{NodeCounts, NodeState};
use keyvouch_api::limits::SILENCE;

use crate::clusters::sql::ClusterRow;
use crate::db::prelude::*;
use crate::nodes::sql::and_listed;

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

/// Selects the cluster's active nodes, except expired ephemeral ones, with their states. A node is
/// silent if it has not been seen for `silence`. The SQL ends in a WHERE clause.
fn with_states(columns: &str, c: &ClusterRow, now: Time, silence: Duration) -> Sql {
    let all = sql!(
        "SELECT {columns} FROM (SELECT seq, id, name, labels, last_seen, lease, last_error, CASE
            WHEN lease <= $now THEN 'expired'
            WHEN COALESCE(last_seen, created_at) < ${now - silence} THEN 'silent'
            WHEN (epoch, counter) < ($c.epoch, $c.counter) THEN 'lagging' ELSE 'current' END AS state
         FROM nodes WHERE cluster = $c.name"
    );
    all.then(and_listed(now)).then(sql!(") AS listed WHERE 1 = 1"))
}

impl Db {
    pub(super) async fn count_node_states(
        &mut self,
        cluster: &ClusterRow,
        silence: Duration,
    ) -> Result<NodeCounts> {
        let sql = with_states("state, COUNT(*)", cluster, self.now, silence);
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
        let sql = with_states("*", cluster, self.now, SILENCE)
            .and("state = ?", &state.map(NodeState::word));
        self.listing(sql, Window::console(after)).await
    }

    /// Returns `None` for a node that is not active, or is ephemeral and has an expired list.
    pub(super) async fn node_state(
        &mut self,
        cluster: &ClusterRow,
        id: &Name,
    ) -> Result<Option<NodeState>> {
        self.first(with_states("state", cluster, self.now, SILENCE).and("id = ?", &Some(id))).await
    }

    /// Counts the active nodes that have sent a scan, and those of them with a live stray key.
    pub(super) async fn count_scans(&mut self, cluster: &Name) -> Result<(u64, u64)> {
        let sql = sql!(
            "SELECT COUNT(*), COUNT(*) FILTER (WHERE EXISTS (SELECT 1 FROM strays WHERE node = id AND live = 1))
             FROM nodes n JOIN scans s ON s.node = n.id WHERE cluster = $cluster"
        );
        self.one(sql.then(and_listed(self.now))).await
    }

    pub(super) async fn drifting_nodes(
        &mut self,
        cluster: &Name,
        after: Option<Cursor>,
    ) -> Result<Listing<DriftingNode>> {
        let live = "FROM strays WHERE node = id AND live = 1";
        let sql = sql!(
            "SELECT seq, name, wired, reads_krl, scanned_at, (SELECT COUNT(*) {live}) AS live_strays
             FROM nodes n JOIN scans s ON s.node = n.id
             WHERE cluster = $cluster AND (wired = 0 OR reads_krl = 0 OR EXISTS (SELECT 1 {live}))"
        );
        self.listing(sql.then(and_listed(self.now)), Window::console(after)).await
    }

    /// Returns the time of the oldest revocation that an unexpired node has yet to confirm.
    pub(super) async fn oldest_unconfirmed(&mut self, c: &ClusterRow) -> Result<Option<Time>> {
        let slowest = sql!(
            "SELECT confirmed_epoch, confirmed_counter FROM nodes WHERE cluster = $c.name AND lease > $self.now ORDER BY 1, 2 LIMIT 1"
        );
        let Some((epoch, counter)) = self.first::<(u64, u64)>(slowest).await? else {
            return Ok(None);
        };
        self.one(sql!(
            "SELECT MIN(r.created_at) FROM marks m JOIN revocations r ON r.id = m.revocation
             WHERE m.cluster = $c.name AND (m.epoch, m.counter) > ($epoch, $counter) AND r.lifted_at IS NULL"
        ))
        .await
    }

    /// Counts the live stray keys on active nodes, except expired ephemeral ones.
    pub(super) async fn live_strays(&mut self) -> Result<i64> {
        let sql =
            sql!("SELECT COUNT(*) FROM strays s JOIN nodes n ON n.id = s.node WHERE live = 1");
        self.one(sql.then(and_listed(self.now))).await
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
