//! Replacing a node's credential. The old one works until the new one is first used, so a lost reply
//! cannot lock the node out.

use std::time::Duration;

use keylist::Digest;
use keylist::protocol::CredentialRequest;

use super::Member;
use crate::audit::event::Event;
use crate::auth::actor::Actor;
use crate::clock::{ago, now};
use crate::error::{Code, Error, Result};
use crate::service::Service;

/// Replacements are rate-limited, because each adds an audit record.
const PROPOSAL_INTERVAL: Duration = Duration::from_secs(60);

impl Service {
    /// Stores a proposed credential. It has no effect yet, so there is no audit record.
    pub async fn propose_credential(
        &self,
        member: &Member,
        request: CredentialRequest,
    ) -> Result<()> {
        let _guard = self.fleet.node_write.lock().await;
        let mut db = self.store.write().await?;
        if !db
            .propose_credential(
                &member.node().id,
                request.credential,
                now(),
                ago(PROPOSAL_INTERVAL),
            )
            .await?
        {
            return Err(Error::new(Code::Conflict, "one was proposed a moment ago")
                .field("credential")
                .hint("try again in a minute"));
        }
        Ok(db.commit().await?)
    }

    /// Activates `credential` if a node has proposed it.
    pub(super) async fn promote_credential(&self, credential: Digest) -> Result<()> {
        let Some((cluster, id)) = self.store.read().await?.proposer(credential).await? else {
            return Ok(());
        };
        let _guard = self.fleet.node_write.lock().await;
        let mut write = self.begin(&Actor::named(format!("node:{id}"), None)).await?;
        let is_due = write.db.proposer(credential).await?.is_some()
            && write.db.node_by_credential(credential).await?.is_none();
        let Some(mut cluster) = write.db.cluster(cluster.as_str()).await?.filter(|_| is_due) else {
            return Ok(());
        };
        write.db.set_credential(&id, credential).await?;
        // Invalidate every replica's node cache. A new generation would also wake all nodes.
        cluster.nodes_revision += 1;
        write.db.update_cluster(&mut cluster).await?;
        let event = Event::NodeCredentialReplaced { id, credential };
        write.commit(Some(&cluster.name), event).await?;
        self.fleet.publish(cluster);
        Ok(())
    }
}
