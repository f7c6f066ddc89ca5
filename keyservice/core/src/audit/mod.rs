//! Reading and verifying the audit trail.

pub mod archive;
mod concerned;
pub mod effect;
pub mod event;
pub mod log;
pub mod log_progress;
pub mod sql;

use keylist::Digest;
use keyvouch_api::audit::{AuditFilter, AuditRecord, Break, Verification, Verify};
use serde_json::value::{RawValue, to_raw_value};

use self::sql::Entry;
use crate::prelude::*;
use crate::signing::keyring::Keyring;

impl From<AuditRecord> for Entry {
    fn from(record: AuditRecord) -> Self {
        let AuditRecord { seq, at, actor, address, action, cluster, detail, hash, .. } = record;
        Self { seq, at, actor, address, action, cluster, detail: detail.get().into(), hash }
    }
}

impl Entry {
    pub(crate) fn exported(self, keyring: &Keyring) -> AuditRecord {
        let Self { seq, at, actor, address, action, cluster, detail, hash } = self;
        // A tampered record's detail may not be JSON. Show it as a string instead of failing.
        let detail = RawValue::from_string(detail.clone())
            .or_else(|_| to_raw_value(&detail))
            .unwrap_or_default();
        let seal = Some(keyring.seal(&hash));
        AuditRecord { seq, at, actor, address, action, cluster, detail, hash, seal }
    }
}

impl Service {
    /// Lists audit records. Viewing records that belong to no cluster needs a role in all clusters.
    pub async fn audit(&self, actor: &Actor, filter: AuditFilter) -> Result<Listing<AuditRecord>> {
        let scope = viewable_trail(actor, &filter)?;
        let window = Window::new(filter.limit, filter.after)?;
        let mut db = self.store.read().await?;
        let keyring = self.keyring();
        Ok(db.audit(scope.as_deref(), &filter, window).await?.map(|entry| entry.exported(&keyring)))
    }

    pub async fn verify_audit(&self, actor: &Actor, request: Verify) -> Result<Verification> {
        actor.authorize(Action::View(None))?;
        let checkpoint = request.checkpoint.as_deref().map(checkpoint).transpose()?;
        let (mut records, mut hash) = self.store.read().await?.audit_base().await?;
        let mut after = Some(keyvouch_api::Cursor::from(records));
        if checkpoint
            .is_some_and(|(seq, wanted)| seq < records || (seq == records && wanted != hash))
        {
            let cause = format!("the trail is archived up to record {records}");
            return Err(Error::invalid("checkpoint", cause).hint("look for it in the archive"));
        }
        let broken = |records: i64, cause: &str| {
            let broken = Some(Break { seq: records + 1, cause: cause.into() });
            Ok(Verification { records, checkpoint: None, broken })
        };
        loop {
            let window = Window { limit: 200, after };
            let page =
                self.store.read().await?.audit(None, &AuditFilter::default(), window).await?;
            for entry in page.items {
                hash = entry.link(hash);
                if entry.seq != records + 1 {
                    return broken(records, "it is missing");
                }
                if entry.hash != hash.to_string() {
                    return broken(records, "it does not match its hash, so it was edited");
                }
                if checkpoint.is_some_and(|(seq, wanted)| seq == entry.seq && wanted != hash) {
                    return broken(
                        records,
                        "it is not the checkpoint's record, so the trail was rewritten at or before it",
                    );
                }
                records += 1;
            }
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        if checkpoint.is_some_and(|(seq, _)| seq > records) {
            return broken(
                records,
                "it is missing: the trail ends before the checkpoint, so its tail was cut",
            );
        }
        Ok(Verification { records, checkpoint: Some(format!("{records}:{hash}")), broken: None })
    }

    pub async fn newest_audit(
        &self,
        actor: &Actor,
        filter: &AuditFilter,
        before: Option<Cursor>,
    ) -> Result<Listing<Entry>> {
        let scope = viewable_trail(actor, filter)?;
        Ok(self.store.read().await?.newest_audit(scope.as_deref(), filter, before).await?)
    }
}

/// The clusters whose records the actor may read, or `None` for all records.
fn viewable_trail(actor: &Actor, filter: &AuditFilter) -> Result<Option<Vec<Name>>> {
    let scope = actor.view_scope()?;
    if filter.cluster.is_some() {
        actor.authorize(Action::view(&filter.cluster))?;
    }
    Ok(scope)
}

fn checkpoint(text: &str) -> Result<(i64, Digest)> {
    let parts = text.trim().split_once(':');
    let parts = parts.and_then(|(seq, hash)| Some((seq.parse().ok()?, hash.parse().ok()?)));
    let cause = "must be NUMBER:HASH, as an earlier `keyvouch audit verify` printed";
    parts.filter(|(seq, _)| *seq > 0).ok_or_else(|| Error::invalid("checkpoint", cause))
}
