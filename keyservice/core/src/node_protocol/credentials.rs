//! Authenticating a node, and replacing its credential. The old credential works until the new one
//! is first used, so a lost reply cannot lock the node out.

use std::time::Duration;

use keylist::Digest;
use keylist::protocol::CredentialRequest;

use crate::fleet::AuthenticatedNode;
use crate::prelude::*;

/// Replacements are rate-limited, because each adds an audit record.
const PROPOSAL_INTERVAL: Duration = Duration::from_secs(60);

impl Service {
    pub async fn authenticate_node(&self, bearer: &str) -> Result<AuthenticatedNode> {
        let credential = Digest::of(bearer);
        match self.fleet.nodes.authenticate(credential).await {
            // Retry: this may be a proposed credential's first use, or the node's cluster may be so
            // new that this replica has not read it.
            Err(error) if error.code == Code::Unauthenticated => {
                // Boxed so that the write's large future does not enlarge every request's future.
                Box::pin(self.promote_credential(credential)).await?;
                self.check_may_sign().await?;
                self.fleet.nodes.authenticate(credential).await
            }
            other => other,
        }
    }

    /// Stores the node's next credential. It has no effect until used, so there is no audit record.
    pub async fn propose_credential(
        &self,
        caller: &AuthenticatedNode,
        request: CredentialRequest,
    ) -> Result<()> {
        let _guard = self.fleet.queues.other_writes.lock().await;
        let mut db = self.store.write().await?;
        if !db.propose_credential(&caller.node().id, request.credential, PROPOSAL_INTERVAL).await? {
            return Err(Error::conflict("one was proposed a moment ago")
                .field("credential")
                .hint("try again in a minute"));
        }
        Ok(db.commit().await?)
    }

    /// If a node has proposed `credential`, makes it that node's only credential.
    async fn promote_credential(&self, credential: Digest) -> Result<()> {
        let Some((cluster, id)) = self.store.read().await?.proposer(credential).await? else {
            return Ok(());
        };
        let _guard = self.fleet.queues.other_writes.lock().await;
        let mut write = self.begin(&Actor::named(format!("node:{id}"), None)).await?;
        let is_due = write.db.proposer(credential).await?.is_some()
            && write.db.nodes_by_credentials(&[credential]).await?.is_empty();
        let Some(mut cluster) = write.db.cluster(cluster.as_str()).await?.filter(|_| is_due) else {
            return Ok(());
        };
        write.db.set_credential(&id, credential).await?;
        // Make every replica reread its cached nodes, without waking them as a new list would.
        cluster.nodes_revision += 1;
        write.db.update_cluster(&mut cluster).await?;
        let event = Event::NodeCredentialReplaced { id, credential };
        write.commit(Some(&cluster.name), event).await?;
        self.fleet.clusters.publish(cluster);
        Ok(())
    }
}
