//! Queries for the state of a cluster's nodes and their scans.

use anyhow::Result;
use keylist::{Fingerprint, Labels, Name, Time};
use keyvouch_api::health::NodeState;
use keyvouch_api::{Cursor, Listing};

use crate::clusters::sql::ClusterRow;
use crate::db::Db;
use crate::db::column::{Column, get};
use crate::db::sql::Sql;
use crate::nodes::sql::LISTED;
use crate::page::{ROWS, console_window};

impl Column for NodeState {
    fn decode(row: &sqlx::any::AnyRow, index: usize) -> Result<Self> {
        Ok(get::<String>(row, index)?.parse()?)
    }
}

pub struct ListedNode {
    pub name: Name,
    pub state: NodeState,
    pub labels: Labels,
    pub last_seen: Option<Time>,
    pub lease: Time,
    pub last_error: Option<String>,
}

/// A node whose latest scan found drift.
pub struct DriftingNode {
    pub name: Name,
    pub live_strays: u64,
    pub wired: bool,
    pub reads_krl: bool,
    pub scanned_at: Time,
}

/// A place where a scan found a key.
pub struct StrayCopy {
    pub cluster: Name,
    pub name: Name,
    pub account: String,
    pub source: String,
    pub live: bool,
}

row!(ListedNode { name, state, labels, last_seen, lease, last_error });
row!(DriftingNode { name, live_strays, wired, reads_krl, scanned_at });
row!(StrayCopy { cluster, name, account, source, live });

/// Selects the cluster's listed nodes with their states. The SQL ends in a WHERE clause.
fn with_states(columns: &str, c: &ClusterRow, now: Time) -> Sql {
    sql!(
        "SELECT {columns} FROM (SELECT seq, id, name, labels, last_seen, lease, last_error,
            CASE WHEN lease <= ? THEN 'expired' WHEN COALESCE(last_seen, created_at) < ? THEN 'silent'
                WHEN (epoch, counter) < (?, ?) THEN 'lagging' ELSE 'current' END AS state
            FROM nodes WHERE cluster = ? AND {LISTED}) AS listed WHERE 1 = 1",
        now, now - keyvouch_api::limits::SILENCE, c.epoch, c.counter, c.name, now
    )
}

impl Db {
    /// Counts the nodes in each state, in the order of [`NodeState::ALL`].
    pub(super) async fn count_node_states(
        &mut self,
        cluster: &ClusterRow,
        now: Time,
    ) -> Result<[u64; 4]> {
        let sql = with_states("state, COUNT(*)", cluster, now).then(sql!("GROUP BY state"));
        let mut count_node_states = [0; 4];
        for (state, count) in self.all::<(NodeState, u64)>(sql).await? {
            count_node_states[state as usize] = count;
        }
        Ok(count_node_states)
    }

    pub(super) async fn listed_nodes(
        &mut self,
        cluster: &ClusterRow,
        state: Option<NodeState>,
        after: Option<Cursor>,
        now: Time,
    ) -> Result<Listing<ListedNode>> {
        let sql = with_states("*", cluster, now).and("state = ?", &state.map(NodeState::word));
        self.listing(sql, console_window(after)).await
    }

    /// Returns `None` unless the node is listed.
    pub(super) async fn node_state(
        &mut self,
        cluster: &ClusterRow,
        id: &Name,
        now: Time,
    ) -> Result<Option<NodeState>> {
        self.first(with_states("state", cluster, now).and("id = ?", &Some(id))).await
    }

    /// How many listed nodes have sent a scan, and on how many sshd reads a stray key.
    pub(super) async fn count_scans(&mut self, cluster: &Name, now: Time) -> Result<(u64, u64)> {
        self.one(sql!(
            "SELECT COUNT(*), COUNT(*) FILTER (WHERE EXISTS (SELECT 1 FROM strays WHERE node = id AND live = 1))
             FROM nodes n JOIN scans s ON s.node = n.id WHERE cluster = ? AND {LISTED}",
            cluster, now
        ))
        .await
    }

    pub(super) async fn drifting_nodes(
        &mut self,
        cluster: &Name,
        after: Option<Cursor>,
        now: Time,
    ) -> Result<Listing<DriftingNode>> {
        let live = "FROM strays WHERE node = id AND live = 1";
        let sql = sql!(
            "SELECT seq, name, wired, reads_krl, scanned_at, (SELECT COUNT(*) {live}) AS live_strays
             FROM nodes n JOIN scans s ON s.node = n.id
             WHERE cluster = ? AND {LISTED} AND (wired = 0 OR reads_krl = 0 OR EXISTS (SELECT 1 {live}))",
            cluster, now
        );
        self.listing(sql, console_window(after)).await
    }

    /// Returns where scans found the key, up to [`ROWS`] + 1 places so the caller can tell there are
    /// more.
    pub(crate) async fn stray_copies(
        &mut self,
        key: &Fingerprint,
        among: &[Name],
    ) -> Result<Vec<StrayCopy>> {
        let sql = sql!(
            "SELECT cluster, name, account, source, live FROM strays s JOIN nodes n ON n.id = s.node
             WHERE fingerprint = ? AND status || '' = 'active'",
            key
        );
        self.all(sql.and_in("cluster || ''", among).then(sql!("LIMIT {ROWS} + 1"))).await
    }
}
