//! SQL for recovery, and the jump-resistant clock that pruning uses.

use keylist::Time;

use crate::clusters::sql::ClusterRow;
use crate::db::prelude::*;

impl Db {
    /// Returns the time, capped at `step` past the latest result, so a clock jump moves it little.
    pub(crate) async fn advance_steady_time(&mut self, step: std::time::Duration) -> Result<Time> {
        let before: Option<Time> = self.one(sql!("SELECT steady_time FROM service")).await?;
        let steady = before.map_or(self.now, |before| self.now.min(before + step));
        self.run(sql!("UPDATE service SET steady_time = ${before.max(Some(steady))}"))
            .await
            .map(|_| steady)
    }

    /// Deletes all sign-ins and invitations, since any of them may have ended in the lost history.
    pub(super) async fn end_sign_ins_and_invitations(&mut self) -> Result<()> {
        self.run(sql!("DELETE FROM console_sign_ins")).await?;
        self.run(sql!("DELETE FROM sign_ins")).await?;
        self.run(sql!("DELETE FROM invitations")).await
    }

    /// Assumes that each node may hold the cluster's latest stored list, and until `until`.
    pub(super) async fn extend_leases(&mut self, c: &ClusterRow, until: Time) -> Result<()> {
        let signed = columns! { signed_epoch: c.epoch, signed_counter: c.counter };
        self.update("nodes", signed, sql!("cluster = $c.name")).await?;
        let shorter = sql!("cluster = $c.name AND lease < $until");
        self.update("nodes", columns! { lease: until }, shorter).await
    }
}
