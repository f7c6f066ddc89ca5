//! What the console shows of revocations: the newest ones, and details that go with a receipt.

use keyvouch_api::revocations::{Receipt, Revocation};

use super::standing::open_revocations;
use crate::prelude::*;
use crate::revocations::follow_up::FollowUp;

impl Service {
    /// Lists revocations newest first. Also returns the ids of those whose receipts are open.
    pub async fn newest_revocations(
        &self,
        actor: &Actor,
        before: Option<Cursor>,
    ) -> Result<(Listing<Revocation>, Vec<Name>)> {
        actor.authorize(Action::ViewAnyCluster)?;
        self.fleet.reports.flush_for_read().await;
        let mut db = self.store.read().await?;
        let part = db.newest_revocations(actor.view_scope()?.as_deref(), before).await?;
        let mut unconfirmed = Vec::new();
        for cluster in db.all_clusters().await? {
            unconfirmed
                .extend(open_revocations(&mut db, &cluster).await?.into_iter().map(|(id, _)| id));
        }
        unconfirmed.retain(|id| part.items.iter().any(|revocation| revocation.id == *id));
        Ok((part, unconfirmed))
    }

    /// Returns where the revoked keys still get in. An actor who could have made the revocation
    /// also sees what the revoked person or key created.
    pub async fn follow_up(&self, actor: &Actor, receipt: &Receipt) -> Result<FollowUp> {
        let mut db = self.store.read().await?;
        let revocation = &receipt.revocation;
        let mut follow_up = FollowUp::of(&mut db, actor, revocation, &receipt.keys).await?;
        let operates = |cluster: &Name| actor.may(Action::Revoke(cluster.as_str()));
        if !actor.may(Action::RevokeEverywhere)
            && !revocation.scope().is_some_and(|scope| scope.iter().all(operates))
        {
            (follow_up.made, follow_up.bot_tokens) = Default::default();
        }
        Ok(follow_up)
    }

    /// Returns the cluster and name of a few nodes that have confirmed the revocation `id`.
    pub async fn confirmed_nodes(&self, actor: &Actor, id: &Name) -> Result<Vec<(Name, Name)>> {
        let (mut db, among) = self.view_clusters(actor, None).await?;
        Ok(db.confirmed_nodes(id, &among).await?)
    }
}
