//! SQL for recovery.

use keylist::head::Record;
use keylist::{Digest, Time};

use crate::clusters::sql::ClusterRow;
use crate::db::prelude::*;

impl Db {
    /// Whether the record is in the trail, or has been replayed. `None` if it may be archived.
    pub(crate) async fn knows_record(&mut self, record: Record) -> Result<Option<bool>> {
        let found = self.is_in_trail(record).await?;
        let merged = sql!("SELECT 1 FROM merged_records WHERE hash = $record.hash");
        Ok(if found != Some(true) && self.exists(merged).await? { Some(true) } else { found })
    }

    /// Returns those of the lost records' hashes that an earlier replay has dealt with.
    pub(super) async fn merged_among(&mut self, hashes: &[&str]) -> Result<Vec<String>> {
        self.all_in(sql!("SELECT hash FROM merged_records WHERE 1 = 1"), "hash", hashes).await
    }

    pub(super) async fn insert_merged(&mut self, hashes: &[&str]) -> Result<()> {
        let rows = hashes.iter().map(|hash| columns! { hash }).collect();
        self.insert_all("merged_records", rows, "ON CONFLICT DO NOTHING").await
    }

    /// When an operator last accepted a loss.
    pub(crate) async fn settled_at(&mut self) -> Result<Time> {
        self.one(sql!("SELECT settled_at FROM service")).await
    }

    /// When an operator last accepted a loss before this time, as far as the trail goes back.
    pub(super) async fn last_accepted_loss(&mut self, before: Time) -> Result<Option<Time>> {
        let accepted = r#"%"replayed":null%"#;
        self.one(sql!(
            "SELECT MAX(at) FROM audit WHERE action IN ('cluster.resume', 'service.restore') AND at < $before AND detail LIKE $accepted"
        ))
        .await
    }

    /// Whether a backup that ends with `record`, and was made then, has nothing that is still wanted.
    pub async fn has_got_past(&mut self, record: Record, made_at: Time) -> Result<bool> {
        let is_settled =
            made_at < self.settled_at().await? && self.halted_clusters().await?.is_empty();
        Ok(is_settled || self.knows_record(record).await? != Some(false))
    }

    pub(crate) async fn settle(&mut self) -> Result<()> {
        self.run(sql!("UPDATE service SET settled_at = $self.now")).await
    }

    /// The digest of the secret of the token, join token or sign-in with this id.
    pub(super) async fn secret_of(&mut self, id: &str) -> Result<Option<Digest>> {
        self.first(sql!(
            "SELECT secret FROM tokens WHERE id = $id UNION ALL SELECT secret FROM sign_ins WHERE id = $id
             UNION ALL SELECT secret FROM join_tokens WHERE id = $id"
        ))
        .await
    }

    /// Deletes all sign-ins and invitations, since any of them may have ended in the lost history.
    pub(super) async fn end_sign_ins_and_invitations(&mut self) -> Result<()> {
        self.run(sql!("DELETE FROM console_sign_ins")).await?;
        self.run(sql!("DELETE FROM sign_ins")).await?;
        self.run(sql!("DELETE FROM invitations")).await
    }

    /// Assumes that each node may hold the cluster's latest stored list, and for `max_offline` more.
    pub(super) async fn extend_leases(&mut self, c: &ClusterRow) -> Result<()> {
        let signed = columns! { signed_epoch: c.epoch, signed_counter: c.counter };
        self.update("nodes", signed, sql!("cluster = $c.name")).await?;
        let until = self.now + c.settings.max_offline;
        let shorter = sql!("cluster = $c.name AND lease < $until");
        self.update("nodes", columns! { lease: until }, shorter).await
    }
}
