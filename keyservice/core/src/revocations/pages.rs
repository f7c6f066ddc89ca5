//! Revocations a page at a time, and what a receipt shows beside its counts.

use keylist::Name;
use keyvouch_api::revocations::{Receipt, Revocation};
use keyvouch_api::{Cursor, Listing};

use crate::auth::action::Action;
use crate::auth::actor::Actor;
use crate::clock::now;
use crate::clusters::lookup::viewable;
use crate::error::Result;
use crate::revocations::aftermath::Aftermath;
use crate::service::{FRESH_REPORTS, Service};

impl Service {
    /// With the ids of those whose keys some node may still let in.
    pub async fn newest_revocations(
        &self,
        actor: &Actor,
        before: Option<Cursor>,
    ) -> Result<(Listing<Revocation>, Vec<Name>)> {
        actor.authorize(Action::ViewAnyCluster)?;
        self.sightings_saved(FRESH_REPORTS).await;
        let mut db = self.store.read().await?;
        let among = viewable(&mut db, actor, None).await?;
        let part = db.newest_revocations(actor.viewable()?.as_deref(), before).await?;
        let mut unconfirmed = Vec::new();
        for cluster in db.all_clusters().await?.iter().filter(|c| among.contains(&c.name)) {
            unconfirmed.extend(db.unconfirmed_revocations(cluster, now()).await?);
        }
        Ok((part, unconfirmed))
    }

    /// What a revocation has left, as it is now: where its keys still get in and, for someone who
    /// could have made it, what its person or key made.
    pub async fn aftermath(&self, actor: &Actor, receipt: &Receipt) -> Result<Aftermath> {
        let (mut db, revocation) = (self.store.read().await?, &receipt.revocation);
        let mut aftermath = Aftermath::of(&mut db, actor, revocation, &receipt.keys, now()).await?;
        let operates = |cluster: &Name| actor.may(Action::Revoke(cluster.as_str()));
        if !actor.may(Action::RevokeEverywhere)
            && !revocation.scope().is_some_and(|scope| scope.iter().all(operates))
        {
            (aftermath.made, aftermath.bot_tokens) = Default::default();
        }
        Ok(aftermath)
    }

    /// The first few, each with its cluster first.
    pub async fn confirmed_nodes(&self, actor: &Actor, id: &Name) -> Result<Vec<(Name, Name)>> {
        let mut db = self.store.read().await?;
        let among = viewable(&mut db, actor, None).await?;
        Ok(db.confirmed_nodes(id, &among).await?)
    }
}
