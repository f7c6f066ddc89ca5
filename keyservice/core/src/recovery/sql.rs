//! What a recovery changes beside the lost records, and the time that pruning goes by.

use anyhow::Result;
use keylist::{Name, Time};

use crate::db::Db;

impl Db {
    /// `now`, but no more than `step` past the latest time that this has returned.
    pub(crate) async fn advance_steady_time(
        &mut self,
        now: Time,
        step: std::time::Duration,
    ) -> Result<Time> {
        let before: Option<Time> = self.one(sql!("SELECT steady_time FROM service")).await?;
        let steady = before.map_or(now, |before| now.min(before + step));
        self.run(sql!("UPDATE service SET steady_time = ?", before.max(Some(steady))))
            .await
            .map(|_| steady)
    }

    /// Any of these may have been ended or used in the history that was lost.
    pub(super) async fn end_sign_ins_and_invitations(&mut self) -> Result<()> {
        self.run(sql!("DELETE FROM console_sign_ins")).await?;
        self.run(sql!("DELETE FROM sign_ins")).await?;
        self.run(sql!("DELETE FROM invitations")).await.map(drop)
    }

    pub(super) async fn extend_leases(&mut self, cluster: &Name, until: Time) -> Result<()> {
        self.run(sql!(
            "UPDATE nodes SET lease = ? WHERE cluster = ? AND lease < ?",
            until,
            cluster,
            until
        ))
        .await
        .map(drop)
    }
}
