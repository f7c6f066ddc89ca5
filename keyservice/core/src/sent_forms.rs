//! Making the console's forms safe to send twice. A form's id commits with its change, and the
//! answer is kept beside the id, so that any replica can give it again.

use std::time::Duration;

use keylist::{Digest, Time};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::db::Priority;
use crate::prelude::*;
use crate::secret;

/// Longer than any sign-in to the console lasts.
const KEPT: Duration = Duration::from_secs(86_400);
/// For how long an answer shows its secrets.
const SECRETS_KEPT: Duration = Duration::from_secs(600);
/// For how long after its change an answer may still be on its way.
const ANSWER_TIME: Duration = Duration::from_secs(30);

/// What a sent form was answered with. A part is `None` if it is lost, or no longer kept.
pub struct Answer<Page, Secrets> {
    pub page: Option<Page>,
    pub secrets: Option<Secrets>,
}

row! {
    struct SentForm {
        answer: Option<String>,
        secrets: Option<String>,
        created_at: Time,
    }
}

/// A value that tells one showing of a form from every other.
pub fn nonce() -> Digest {
    Digest(secret::random())
}

impl Service {
    /// Encrypts a value that only [`Self::unseal`] with the same `purpose` gives back.
    pub fn seal(&self, purpose: Digest, value: &impl Serialize) -> Result<String> {
        Ok(self.keyring().encrypt(&format!("console {purpose}"), value)?)
    }

    pub fn unseal<T: DeserializeOwned>(&self, purpose: Digest, text: &str) -> Option<T> {
        self.keyring().decrypt(&format!("console {purpose}"), text)
    }

    pub async fn save_answer(
        &self,
        id: Digest,
        page: &(impl Serialize + Sync),
        secrets: &(impl Serialize + Sync),
    ) -> Result<()> {
        let (answer, secrets) = (self.seal(id, page)?, self.seal(id, secrets)?);
        let mut db = match self.store.write_beside().await? {
            Some(db) => db,
            // The answer to a revocation must not wait for an import either.
            None => self.store.write_at(Priority::BulkRemoval).await?,
        };
        let now = db.now;
        db.run(sql!(
            "INSERT INTO sent_forms (id, answer, secrets, created_at) VALUES ($id, $answer, $secrets, $now)
             ON CONFLICT (id) DO UPDATE SET answer = excluded.answer, secrets = excluded.secrets"
        ))
        .await?;
        Ok(db.commit().await?)
    }

    /// Whether the form's change is stored.
    pub async fn is_sent(&self, id: Digest) -> Result<bool> {
        Ok(self.store.read_credentials().await?.sent_form(id).await?.is_some())
    }

    /// `None` unless the form's change is stored. This waits for an answer that is on its way.
    pub async fn answer_to<Page: DeserializeOwned, Secrets: DeserializeOwned>(
        &self,
        id: Digest,
    ) -> Result<Option<Answer<Page, Secrets>>> {
        loop {
            let found = self.store.read_credentials().await?.sent_form(id).await?;
            let Some(SentForm { answer, secrets, created_at }) = found else { return Ok(None) };
            if answer.is_some() || self.now() > created_at + ANSWER_TIME {
                let secrets = secrets.filter(|_| self.now() < created_at + SECRETS_KEPT);
                return Ok(Some(Answer {
                    page: answer.and_then(|text| self.unseal(id, &text)),
                    secrets: secrets.and_then(|text| self.unseal(id, &text)),
                }));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

impl Db {
    async fn sent_form(&mut self, id: Digest) -> anyhow::Result<Option<SentForm>> {
        self.first(sql!("SELECT * FROM sent_forms WHERE id = $id")).await
    }

    /// Fails if the form's change is stored already.
    pub(crate) async fn note_form(&mut self, id: Digest) -> Result<()> {
        if self.sent_form(id).await?.is_some() {
            return Err(Error::conflict("this form has been sent already"));
        }
        Ok(self.insert("sent_forms", columns! { id, created_at: self.now }).await?)
    }

    pub(crate) async fn prune_sent_forms(&mut self) -> anyhow::Result<()> {
        let (old, shown) = (self.now - KEPT, self.now - SECRETS_KEPT);
        self.run(sql!("DELETE FROM sent_forms WHERE created_at < $old")).await?;
        self.run(sql!(
            "UPDATE sent_forms SET secrets = NULL WHERE created_at < $shown AND secrets IS NOT NULL"
        ))
        .await
    }
}
