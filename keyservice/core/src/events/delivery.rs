//! Delivering the stream to webhooks, as Standard Webhooks describes it.
//!
//! A replica claims a webhook for a short round, sends its events one by one, and then stores how far
//! it got. If it dies meanwhile, the claim runs out and that round is sent again.

use std::collections::HashSet;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use base64ct::{Base64, Encoding};
use futures_util::{StreamExt, stream};
use hmac::{Hmac, KeyInit, Mac};
use keylist::{Digest, Time};
use keyvouch_api::events::{EventBody, StreamedEvent, WebhookFormat};
use reqwest::Client;
use reqwest::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use url::Url;

use super::slack;
use super::stream::Types;
use super::webhooks_sql::{Progress, StoredWebhook, WebhookRow};
use crate::lock::lock;
use crate::outbound::{self, Failure};
use crate::prelude::*;
use crate::secret;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// No delivery begins later than this in a round, unless a slow database has allowed none so far.
const ROUND: Duration = Duration::from_secs(2);
const LONGEST_ROUND: Duration = Duration::from_secs(8);
/// It covers the round, its last call and a margin.
const CLAIM: Duration =
    Duration::from_secs(LONGEST_ROUND.as_secs() + limits::CALL_TIME.as_secs() + 2);
/// How many events are read at a time.
const PAGE: u32 = 20;
const RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_max_delay(Duration::from_secs(30)).without_max_times();

/// What a webhook keeps secret.
#[derive(Serialize, Deserialize)]
pub(super) struct Target {
    pub url: String,
    pub key: Digest,
}

impl Target {
    pub fn of(service: &Service, hook: &StoredWebhook) -> Option<Self> {
        service.keyring().decrypt(hook.id.as_str(), &hook.sealed)
    }
}

/// Making a client reads the system's certificates, so there is one for loopback and one for the rest.
fn client(url: &Url) -> Result<&'static Client, Failure> {
    static CLIENTS: [OnceLock<Client>; 2] = [OnceLock::new(), OnceLock::new()];
    let shared = &CLIENTS[usize::from(outbound::is_loopback(url))];
    shared
        .get()
        .map_or_else(|| outbound::client(url, None).map(|http| shared.get_or_init(|| http)), Ok)
}

impl Service {
    pub(super) async fn send_event(
        &self,
        hook: &StoredWebhook,
        event: StreamedEvent,
    ) -> Result<(), Failure> {
        let target = Target::of(self, hook)
            .ok_or_else(|| Failure::new("this replica's keys cannot decrypt the webhook"))?;
        let url = Url::parse(&target.url).map_err(Failure::new)?;
        let StreamedEvent { kind, timestamp, data, id, .. } = event;
        let body = EventBody { kind, timestamp, data };
        let body = match hook.format {
            WebhookFormat::Standard => serde_json::to_string(&body).map_err(Failure::new)?,
            WebhookFormat::Slack => slack::message(&body, self.audience("")).to_string(),
        };
        let sent_at = self.clock().system().unix_ms() / 1000;
        let mut signature = Hmac::<Sha256>::new_from_slice(&target.key.0).map_err(Failure::new)?;
        signature.update(format!("{id}.{sent_at}.{body}").as_bytes());
        let signature = Base64::encode_string(&signature.finalize().into_bytes());
        let request = (client(&url)?.post(url))
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", sent_at)
            .header("webhook-signature", format!("v1,{signature}"));
        match outbound::status_of(request.body(body)).await? {
            200..=299 => Ok(()),
            status => Err(Failure::new(format!("it answers {status}"))),
        }
    }

    /// Runs forever. Each webhook has its own rounds, so a dead one holds up no other.
    pub(crate) async fn deliver_events(&self) {
        let busy = &Mutex::new(HashSet::new());
        let due = stream::repeat(()).then(|()| async {
            tokio::time::sleep(LOOK_EVERY).await;
            let due = async { self.store.read().await?.due_webhooks(self.free_by()).await }.await;
            stream::iter(due.unwrap_or_default())
        });
        let serve = |id: Name| async move {
            if lock(busy).insert(id.clone()) {
                while let Ok(true) = Box::pin(self.deliver_round(&id)).await {}
                lock(busy).remove(&id);
            }
        };
        due.flatten().for_each_concurrent(None, serve).await
    }

    /// When another's claim must have run out. Where only one process serves, a claim is a dead one's.
    fn free_by(&self) -> Time {
        if self.store.is_shared() { self.now() } else { Time::from_unix_ms(i64::MAX) }
    }

    /// Returns whether the round's time was up before its events were.
    async fn deliver_round(&self, id: &Name) -> Result<bool> {
        let claim = secret::id("c");
        let mut db = self.store.write().await?;
        let start = Instant::now();
        let claimed = db.claim_webhook(id, &claim, self.free_by(), self.now() + CLAIM).await?;
        db.commit().await?;
        let Some(WebhookRow { stored: hook, mut progress, .. }) = claimed else { return Ok(false) };

        let outcome = self.send_pending(&hook, &mut progress, start).await;
        if let Ok(Err(Failure { cause, .. })) = &outcome {
            if progress.failing_since.is_none() {
                tracing::warn!("cannot deliver to the webhook {id}: {cause}");
            }
            let pause = RETRIES.build().nth(progress.failures.min(10) as usize).unwrap_or_default();
            progress.retry_at = self.now() + pause;
            progress.failures = progress.failures.saturating_add(1);
            progress.failing_since.get_or_insert(self.now());
            progress.error = Some(cause.clone());
        }
        let mut db = self.store.write().await?;
        db.release_webhook(&claim, &progress).await?;
        db.commit().await?;
        Ok(outcome?.unwrap_or(false))
    }

    /// The inner error is the receiver's.
    async fn send_pending(
        &self,
        hook: &StoredWebhook,
        progress: &mut Progress,
        start: Instant,
    ) -> Result<Result<bool, Failure>> {
        let types = Types(hook.events.clone());
        let first = progress.position;
        loop {
            let events = self
                .read_events(&mut self.store.snapshot().await?, progress.position, PAGE)
                .await?;
            if events.is_empty() {
                return Ok(Ok(false));
            }
            for (position, event) in events {
                if start.elapsed() > if progress.position == first { LONGEST_ROUND } else { ROUND }
                {
                    return Ok(Ok(true));
                }
                if types.include(&event.kind) {
                    if let Err(failure) = self.send_event(hook, event).await {
                        return Ok(Err(failure));
                    }
                    (progress.failures, progress.failing_since, progress.error) = (0, None, None);
                    progress.delivered_at = Some(self.now());
                }
                progress.position = position;
            }
        }
    }
}
