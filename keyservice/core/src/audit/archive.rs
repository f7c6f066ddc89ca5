//! Deleting the oldest audit records after the caller has exported them.

use keyvouch_api::audit::Archive;

use crate::prelude::*;

impl Change for Archive {
    type Outcome = ();
    const URGENCY: Urgency = Urgency::Long("audit.archive");

    fn action(&self) -> Action<'_> {
        Action::ArchiveAudit
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let Self { seq, hash } = self;
        if write.db.audit_hash(seq).await? != Some(hash.to_string())
            || seq < write.db.audit_base().await?.0
        {
            return Err(Error::invalid("hash", format!("it is not that of record {seq}"))
                .hint("export the records first"));
        }
        write.db.archive_audit(seq, hash).await?;
        write.record(None, Event::AuditArchived { seq, hash }).await
    }
}
