//! Adding, testing and removing webhooks. Only admins may, since a webhook gets every cluster's events.

use base64ct::{Base64, Encoding};
use keylist::Digest;
use keyvouch_api::events::{AddWebhook, NewWebhook, Webhook, WebhookFormat, WebhookTest};

use super::delivery::Target;
use super::stream::{Types, event};
use super::webhooks_sql::{StoredWebhook, WebhookRow};
use crate::prelude::*;
use crate::{outbound, secret};

impl Service {
    pub async fn webhooks(&self, actor: &Actor, paging: Paging) -> Result<Listing<Webhook>> {
        actor.authorize(Action::ManageWebhooks)?;
        Ok(self
            .store
            .read()
            .await?
            .webhooks(Window::of(paging)?)
            .await?
            .map(|row| self.describe_webhook(row)))
    }

    pub async fn webhook(&self, actor: &Actor, id: &str) -> Result<Webhook> {
        actor.authorize(Action::ManageWebhooks)?;
        Ok(self.describe_webhook(find(&mut self.store.read().await?, id).await?))
    }

    pub async fn failing_webhooks(&self) -> Result<u64> {
        Ok(self.store.read().await?.count_failing_webhooks().await?)
    }

    /// Sends an event of the type `webhook.test` now. It is no part of the stream, and is not tried again.
    pub async fn test_webhook(&self, actor: &Actor, id: &str) -> Result<WebhookTest> {
        actor.authorize(Action::ManageWebhooks)?;
        let hook = find(&mut self.store.read().await?, id).await?.stored;
        let data = serde_json::json!({ "actor": actor.name, "id": hook.id });
        // A form that is sent twice makes one event, which may arrive twice like any other.
        let id = actor.form.map_or(Digest(secret::random()), |form| form.then("webhook.test"));
        let event = event("webhook.test", self.now(), &data, id)?;
        let sent = self.send_event(&hook, event).await;
        Ok(WebhookTest { delivered: sent.is_ok(), error: sent.err().map(|failure| failure.cause) })
    }

    fn describe_webhook(
        &self,
        WebhookRow { stored, progress, created_at, created_by }: WebhookRow,
    ) -> Webhook {
        let target = Target::of(self, &stored).filter(|_| stored.format != WebhookFormat::Slack);
        Webhook {
            url: target.map_or(format!("{}/...", stored.origin), |target| target.url),
            id: stored.id,
            events: stored.events,
            format: stored.format,
            delivered_at: progress.delivered_at,
            failing_since: progress.failing_since,
            error: progress.error,
            created_at,
            created_by,
        }
    }
}

impl Change for AddWebhook {
    type Outcome = NewWebhook;

    fn action(&self) -> Action<'_> {
        Action::ManageWebhooks
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<NewWebhook> {
        let url = outbound::callable(self.url.trim())
            .filter(|url| url.as_str().len() <= keylist::limits::NOTE);
        let url = url.ok_or_else(|| {
            Error::invalid(
                "url",
                "must be an HTTPS URL with no password; plain HTTP is for loopback alone",
            )
        })?;
        let Types(events) =
            Types::parse("events", self.events.iter().flatten().map(String::as_str))?;
        if write.db.webhooks(Window::new(None, None)?).await?.items.len() >= limits::WEBHOOKS {
            return Err(Error::conflict(format!("there may be {} webhooks", limits::WEBHOOKS))
                .hint("remove one"));
        }
        let id = secret::id("h");
        let target = Target { url: url.to_string(), key: Digest(secret::random()) };
        let webhook = StoredWebhook {
            origin: url.origin().ascii_serialization(),
            sealed: write.service.keyring().encrypt(id.as_str(), &target)?,
            format: self.format.unwrap_or_default(),
            id: id.clone(),
            events,
        };
        write.db.insert_webhook(&webhook, None, &write.origin).await?;
        write.record(None, Event::WebhookAdded { webhook, by: write.origin.author() }).await?;
        write.db.observe_checkpoint().await?;
        let webhook = write.service.describe_webhook(find(&mut write.db, id.as_str()).await?);
        Ok(NewWebhook {
            webhook,
            secret: format!("whsec_{}", Base64::encode_string(&target.key.0)),
        })
    }
}

#[derive(Clone)]
pub struct RemoveWebhook<'a>(pub &'a str);

impl Change for RemoveWebhook<'_> {
    type Outcome = ();
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::ManageWebhooks
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let id = find(&mut write.db, self.0).await?.stored.id;
        write.db.delete_webhook(&id).await?;
        write.record(None, Event::WebhookRemoved { id }).await
    }
}

async fn find(db: &mut Db, id: &str) -> Result<WebhookRow> {
    db.webhook(id).await?.ok_or_else(|| Error::not_found("webhook with the id", id, "webhook list"))
}
