//! The figures that the metrics are made from.

use anyhow::Result;
use keylist::Time;

use crate::clusters::sql::ClusterRow;
use crate::db::Db;
use crate::nodes::sql::LISTED;

/// Counts a cluster's listed nodes, each under the first state that applies.
#[derive(Default)]
pub struct NodeCounts {
    pub expired: i64,
    pub stale: i64,
    pub lagging: i64,
    pub current: i64,
}

impl Db {
    pub(super) async fn node_counts(
        &mut self,
        c: &ClusterRow,
        now: Time,
        stale_before: Time,
    ) -> Result<NodeCounts> {
        let counts: Vec<(String, i64)> = self
            .all(sql!(
                "SELECT CASE WHEN lease < ? THEN 'expired' WHEN COALESCE(last_seen, 0) < ? THEN 'stale'
                    WHEN (epoch, counter) < (?, ?) THEN 'lagging' ELSE 'current' END AS state, COUNT(*)
                 FROM nodes WHERE cluster = ? AND {LISTED} GROUP BY 1",
                now, stale_before, c.epoch, c.counter, c.name, now
            ))
            .await?;
        let of = |state| counts.iter().find(|count| count.0 == state).map_or(0, |count| count.1);
        Ok(NodeCounts {
            expired: of("expired"),
            stale: of("stale"),
            lagging: of("lagging"),
            current: of("current"),
        })
    }

    /// Returns the time of the oldest revocation that a node with a live list has not confirmed.
    pub(super) async fn oldest_unconfirmed(
        &mut self,
        c: &ClusterRow,
        now: Time,
    ) -> Result<Option<Time>> {
        let slowest = sql!(
            "SELECT confirmed_epoch, confirmed_counter FROM nodes WHERE cluster = ? AND lease > ? ORDER BY 1, 2 LIMIT 1",
            c.name,
            now
        );
        let Some((epoch, counter)) = self.first::<(u64, u64)>(slowest).await? else {
            return Ok(None);
        };
        self.one(sql!(
            "SELECT MIN(r.created_at) FROM marks m JOIN revocations r ON r.id = m.revocation
             WHERE m.cluster = ? AND (m.epoch, m.counter) > (?, ?) AND r.lifted_at IS NULL",
            c.name,
            epoch,
            counter
        ))
        .await
    }

    /// Counts the live stray keys on listed nodes.
    pub(super) async fn live_strays(&mut self, now: Time) -> Result<i64> {
        self.one(sql!("SELECT COUNT(*) FROM strays s JOIN nodes n ON n.id = s.node WHERE live = 1 AND {LISTED}", now)).await
    }
}
