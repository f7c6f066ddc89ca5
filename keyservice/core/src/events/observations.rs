//! The events that are no audit records.

use keylist::Time;
use keyvouch_api::limits;
use serde::Serialize;
use serde_json::json;

use crate::db::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Observed {
    LoginStart,
    LoginEnd,
    ReceiptComplete,
    ReceiptStall,
    Drift,
    Checkpoint,
    /// Stands in for earlier events that are no longer kept.
    Gap,
}

impl Observed {
    pub const TYPES: [&str; 7] = [
        "login.start",
        "login.end",
        "receipt.complete",
        "receipt.stall",
        "drift.change",
        "audit.checkpoint",
        "events.gap",
    ];

    pub fn kind(self) -> &'static str {
        Self::TYPES[self as usize]
    }
}

row! {
    pub(super) struct Observation {
        pub seq: i64,
        pub after_record: i64,
        pub at: Time,
        pub kind: String,
        pub data: String,
    }
}

impl Db {
    pub(crate) async fn observe(
        &mut self,
        what: Observed,
        data: &(impl Serialize + Sync),
    ) -> Result<()> {
        let data = serde_json::to_string(data)?;
        self.run(sql!(
            "INSERT INTO observations (seq, after_record, at, kind, data) VALUES (
                (SELECT COALESCE(MAX(seq), 0) + 1 FROM observations), (SELECT COALESCE(MAX(seq), 0) FROM audit),
                $self.now, ${what.kind()}, $data)"
        )).await
    }

    pub(super) async fn observations_after(
        &mut self,
        record: i64,
        seq: i64,
        most: u32,
    ) -> Result<Vec<Observation>> {
        self.all(sql!("SELECT * FROM observations WHERE (after_record, seq) > ($record, $seq) ORDER BY after_record, seq LIMIT {most}")).await
    }

    /// Puts the trail's checkpoint in the stream, so that its receiver can later prove a rewritten trail.
    pub(crate) async fn observe_checkpoint(&mut self) -> Result<()> {
        let seq = self.last_audit_seq().await?;
        let Some(hash) = self.audit_hash(seq).await? else { return Ok(()) };
        self.observe(
            Observed::Checkpoint,
            &json!({ "checkpoint": format!("{seq}:{hash}"), "records": seq }),
        )
        .await
    }

    pub(crate) async fn is_checkpoint_due(&mut self) -> Result<bool> {
        let last = sql!(
            "SELECT after_record, at FROM observations WHERE kind = 'audit.checkpoint' ORDER BY seq DESC LIMIT 1"
        );
        let Some((record, at)): Option<(i64, Time)> = self.first(last).await? else {
            return Ok(true);
        };
        Ok(at + limits::CHECKPOINT_EVERY <= self.now && record < self.last_audit_seq().await?)
    }

    /// Deletes the observations from before then that every webhook has had, and those over the limit.
    /// The last one becomes a gap, which only a reader who has not got past it sees.
    pub(crate) async fn prune_observations(&mut self, before: Time) -> Result<()> {
        let newest: i64 = self.one(sql!("SELECT COALESCE(MAX(seq), 0) FROM observations")).await?;
        let kept: Option<i64> = self.first(sql!(
            "SELECT seq FROM observations o WHERE at >= $before
                OR EXISTS (SELECT 1 FROM webhooks w WHERE (o.after_record, o.seq) > (w.record, w.observation))
             ORDER BY seq LIMIT 1"
        )).await?;
        let last = kept.map_or(newest, |kept| kept - 1).max(newest - limits::OBSERVATIONS);
        self.delete_in_batches("observations", "seq", sql!("seq < $last")).await?;
        let gap = Observed::Gap.kind();
        let data = json!({ "missing": "logins, receipts, drift and checkpoints" }).to_string();
        self.run(sql!(
            "UPDATE observations SET kind = $gap, data = $data WHERE seq = $last AND kind <> $gap"
        ))
        .await
    }
}
