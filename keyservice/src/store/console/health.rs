//! How a cluster's nodes stand: with its list, with its revocations, and with their key files.

use std::str::FromStr;

use anyhow::Result;
use keylist::{Fingerprint, Invalid, Labels, Name, Time};

use super::{Part, Place, ROWS};
use crate::store::Db;
use crate::store::clusters::ClusterRow;
use crate::store::column::{Column, get};
use crate::store::nodes::LISTED;
use crate::store::sql::Sql;

/// A node is in the last of these that describes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeState {
    Current,
    Lagging,
    Silent,
    Expired,
}

impl NodeState {
    pub const ALL: [Self; 4] = [Self::Current, Self::Lagging, Self::Silent, Self::Expired];

    pub fn word(self) -> &'static str {
        ["current", "lagging", "silent", "expired"][self as usize]
    }
}

impl FromStr for NodeState {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let found = Self::ALL.into_iter().find(|state| state.word() == text);
        found.ok_or_else(|| Invalid("must be current, lagging, silent or expired".into()))
    }
}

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

/// A node whose latest scan found something amiss.
pub struct DriftingNode {
    pub name: Name,
    pub live_strays: u64,
    pub wired: bool,
    pub reads_krl: bool,
    pub scanned_at: Time,
}

/// One key, where a scan found it.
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

/// The cluster's listed nodes, each with its state. It ends within its WHERE.
fn with_states(columns: &str, c: &ClusterRow, now: Time) -> Sql {
    sql!(
        "SELECT {columns} FROM (SELECT seq, id, name, labels, last_seen, lease, last_error,
            CASE WHEN lease <= ? THEN 'expired' WHEN COALESCE(last_seen, created_at) < ? THEN 'silent'
                WHEN (epoch, counter) < (?, ?) THEN 'lagging' ELSE 'current' END AS state
            FROM nodes WHERE cluster = ? AND {LISTED}) AS listed WHERE 1 = 1",
        now, now - crate::limits::SILENCE, c.epoch, c.counter, c.name, now
    )
}

impl Db {
    /// In the order of [`NodeState::ALL`].
    pub async fn census(&mut self, cluster: &ClusterRow, now: Time) -> Result<[u64; 4]> {
        let sql = with_states("state, COUNT(*)", cluster, now).then(sql!("GROUP BY state"));
        let mut census = [0; 4];
        for (state, count) in self.all::<(NodeState, u64)>(sql).await? {
            census[state as usize] = count;
        }
        Ok(census)
    }

    pub async fn listed_nodes(
        &mut self,
        cluster: &ClusterRow,
        state: Option<NodeState>,
        after: Option<&Place>,
        now: Time,
    ) -> Result<Part<ListedNode>> {
        let sql = with_states("*", cluster, now).and("state = ?", &state.map(NodeState::word));
        Ok(self.listing(sql, Place::window(after)).await?.into())
    }

    /// None unless the node is listed.
    pub async fn node_state(
        &mut self,
        cluster: &ClusterRow,
        id: &Name,
        now: Time,
    ) -> Result<Option<NodeState>> {
        self.first(with_states("state", cluster, now).and("id = ?", &Some(id))).await
    }

    /// The revocations in force whose keys some node may still let in, oldest first. That is one
    /// which has not confirmed, unless its receipt can show a deadline that has passed.
    pub async fn unconfirmed_revocations(
        &mut self,
        c: &ClusterRow,
        now: Time,
    ) -> Result<Vec<Name>> {
        let authority = sql!(
            "SELECT 1 FROM listed_keys WHERE cluster = ? AND break_glass_authority = 1",
            c.name
        );
        let has_no_deadlines = c.halted_at.is_some() || self.exists(authority).await?;
        let may_admit = sql!(
            "AND (lease > ? OR (status = 'active' AND ephemeral = 0
                AND (? = 1 OR (confirmed_epoch < ? AND created_at / 1000 <= ?))))",
            now,
            has_no_deadlines,
            c.epoch,
            c.epoch
        );
        // A break-glass key outlasts any list's expiry, even on a node that was removed.
        let Some(of_all) = self.slowest(&c.name, sql!("")).await? else { return Ok(Vec::new()) };
        let of_live = self.slowest(&c.name, may_admit).await?.unwrap_or((u64::MAX, 0));
        self.all(sql!(
            "SELECT r.id FROM marks m JOIN revocations r ON r.id = m.revocation
             WHERE m.cluster = ? AND (m.epoch, m.counter) > (?, ?) AND r.lifted_at IS NULL
                AND ((m.epoch, m.counter) > (?, ?) OR EXISTS (
                    SELECT 1 FROM bans b JOIN listed_keys k ON k.fingerprint = b.fingerprint
                    WHERE b.revocation = r.id AND COALESCE(b.cluster, m.cluster) = m.cluster
                        AND k.cluster = m.cluster AND k.break_glass = 1))
             ORDER BY r.seq",
            c.name,
            of_all.0,
            of_all.1,
            of_live.0,
            of_live.1
        ))
        .await
    }

    /// The lowest generation that these nodes have confirmed. One that lost its KRL confirms none.
    async fn slowest(&mut self, cluster: &Name, which: Sql) -> Result<Option<(u64, u64)>> {
        let sql = sql!(
            "SELECT confirmed_epoch * krl_current, confirmed_counter * krl_current FROM nodes WHERE cluster = ?",
            cluster
        );
        self.first(sql.then(which).then(sql!("ORDER BY 1, 2 LIMIT 1"))).await
    }

    /// The first of the active nodes that have confirmed a revocation, each with its cluster.
    pub async fn confirmed_nodes(
        &mut self,
        id: &Name,
        among: &[Name],
    ) -> Result<Vec<(Name, Name)>> {
        let sql = sql!(
            "SELECT n.cluster, n.name FROM marks m JOIN nodes n ON n.cluster = m.cluster
             WHERE m.revocation = ? AND status = 'active' AND krl_current = 1
                AND (confirmed_epoch, confirmed_counter) >= (m.epoch, m.counter)",
            id
        );
        self.all(sql.and_in("m.cluster", among).then(sql!("LIMIT {ROWS}"))).await
    }

    /// How many listed nodes have sent a scan, and on how many sshd reads a stray key.
    pub async fn count_scans(&mut self, cluster: &Name, now: Time) -> Result<(u64, u64)> {
        self.one(sql!(
            "SELECT COUNT(*), COUNT(*) FILTER (WHERE EXISTS (SELECT 1 FROM strays WHERE node = id AND live = 1))
             FROM nodes n JOIN scans s ON s.node = n.id WHERE cluster = ? AND {LISTED}",
            cluster, now
        ))
        .await
    }

    pub async fn drifting_nodes(
        &mut self,
        cluster: &Name,
        after: Option<&Place>,
        now: Time,
    ) -> Result<Part<DriftingNode>> {
        let live = "FROM strays WHERE node = id AND live = 1";
        let sql = sql!(
            "SELECT seq, name, wired, reads_krl, scanned_at, (SELECT COUNT(*) {live}) AS live_strays
             FROM nodes n JOIN scans s ON s.node = n.id
             WHERE cluster = ? AND {LISTED} AND (wired = 0 OR reads_krl = 0 OR EXISTS (SELECT 1 {live}))",
            cluster, now
        );
        Ok(self.listing(sql, Place::window(after)).await?.into())
    }

    /// The first few, and one more if there are others.
    pub async fn stray_copies(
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
