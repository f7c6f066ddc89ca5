//! Webhooks, and how far their delivery has got.

use keylist::Time;
use keyvouch_api::events::WebhookFormat;
use serde::{Deserialize, Serialize};

use super::stream::StreamPosition;
use crate::db::prelude::*;

row! {
    /// A webhook as its audit record has it.
    #[derive(Debug, Clone, Serialize, Deserialize)]
    pub struct StoredWebhook {
        pub id: Name,
        /// The start of its URL. The rest may be a secret.
        pub origin: String,
        /// The URL and the secret, encrypted with the keyring.
        pub sealed: String,
        pub events: Vec<String>,
        pub format: WebhookFormat,
    }
}

row!(StreamPosition { record, observation });

row! {
    pub(super) struct Progress {
        pub position as _: StreamPosition,
        pub retry_at: Time,
        pub failures: u32,
        pub failing_since: Option<Time>,
        pub error: Option<String>,
        pub delivered_at: Option<Time>,
    }
}

row! {
    pub(super) struct WebhookRow {
        pub stored as _: StoredWebhook,
        pub progress as _: Progress,
        pub created_at: Time,
        pub created_by: String,
    }
}

impl Db {
    pub(super) async fn webhooks(&mut self, window: Window) -> Result<Listing<WebhookRow>> {
        self.listing(sql!("SELECT * FROM webhooks WHERE 1 = 1"), window).await
    }

    pub(super) async fn webhook(&mut self, id: &str) -> Result<Option<WebhookRow>> {
        self.first(sql!("SELECT * FROM webhooks WHERE id = $id")).await
    }

    pub(crate) async fn count_failing_webhooks(&mut self) -> Result<u64> {
        self.one(sql!("SELECT COUNT(*) FROM webhooks WHERE failing_since IS NOT NULL")).await
    }

    /// Stores a webhook that gets the events from the audit record `first` on, or from the next one.
    pub(crate) async fn insert_webhook(
        &mut self,
        hook: &StoredWebhook,
        first: Option<i64>,
        by: &Origin,
    ) -> Result<()> {
        let seq = self.next_seq(1).await?;
        let record = first.into_iter().fold(self.last_audit_seq().await? + 1, i64::min) - 1;
        let row = columns! { seq, record, observation: i64::MAX; hook { id, origin, sealed, events, format } };
        self.insert("webhooks", by.added_to(row)).await
    }

    pub(crate) async fn delete_webhook(&mut self, id: &Name) -> Result<()> {
        self.run(sql!("DELETE FROM webhooks WHERE id = $id")).await
    }

    /// The webhooks that have events to get, and may be tried now. `free_by` is when others' claims must be over.
    pub(super) async fn due_webhooks(&mut self, free_by: Time) -> Result<Vec<Name>> {
        self.all(sql!(
            "SELECT id FROM webhooks w WHERE retry_at <= $self.now AND free_at <= $free_by
             AND (record < (SELECT MAX(seq) FROM audit) OR EXISTS (SELECT 1 FROM observations o
                WHERE o.after_record = w.record AND o.seq > w.observation))"
        ))
        .await
    }

    /// Takes the right to deliver until then. Returns `None` if the webhook is gone, or not due after all.
    pub(super) async fn claim_webhook(
        &mut self,
        id: &Name,
        claim: &Name,
        free_by: Time,
        until: Time,
    ) -> Result<Option<WebhookRow>> {
        self.first(sql!(
            "UPDATE webhooks SET claim = $claim, free_at = $until WHERE id = $id AND retry_at <= $self.now AND free_at <= $free_by RETURNING *"
        )).await
    }

    /// Stores the progress and gives up the claim, unless another replica has taken over.
    pub(super) async fn release_webhook(
        &mut self,
        claim: &Name,
        progress: &Progress,
    ) -> Result<()> {
        let position = progress.position;
        let set = columns! {
            claim: None::<Name>, free_at: 0_i64;
            position { record, observation }; progress { retry_at, failures, failing_since, error, delivered_at }
        };
        self.update("webhooks", set, sql!("claim = $claim")).await
    }
}
