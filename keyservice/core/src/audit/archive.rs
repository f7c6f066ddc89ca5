//! Dropping the oldest audit records, once the caller holds them.

use keyvouch_api::audit::Archive;
use serde_json::json;

use crate::auth::actor::Actor;
use crate::error::{Error, Result};
use crate::service::Service;
use crate::write::giving_way;

impl Service {
    pub async fn archive_audit(&self, actor: &Actor, request: Archive) -> Result<()> {
        giving_way("audit.archive", || self.try_to_archive(actor, request.clone())).await
    }

    async fn try_to_archive(&self, actor: &Actor, Archive { seq, hash }: Archive) -> Result<()> {
        let mut write = self.begin_as_admin(actor).await?;
        write.db.allow_interruption();
        if write.db.audit_hash(seq).await? != Some(hash.to_string())
            || seq < write.db.audit_base().await?.0
        {
            return Err(Error::invalid("hash", format!("it is not that of record {seq}"))
                .hint("export the records first"));
        }
        write.db.archive_audit(seq, hash).await?;
        write.commit("audit.archive", None, &json!({ "seq": seq, "hash": hash })).await.map(drop)
    }
}
