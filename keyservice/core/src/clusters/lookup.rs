//! Finding the clusters that an actor may use.

use keylist::Name;

use crate::auth::Action;
use crate::auth::Actor;
use crate::clusters::sql::ClusterRow;
use crate::db::Db;
use crate::error::{Error, Result};
use crate::service::Service;

/// Callers must authorize first, so that a refusal does not reveal which clusters exist.
pub(crate) async fn find_cluster(db: &mut Db, name: &str) -> Result<ClusterRow> {
    db.cluster(name).await?.ok_or_else(|| Error::not_found("cluster", name, "cluster list"))
}

impl Service {
    /// A connection for reading, and the cluster if the actor may view it.
    pub(crate) async fn view(&self, actor: &Actor, cluster: &str) -> Result<(Db, ClusterRow)> {
        actor.authorize(Action::View(Some(cluster)))?;
        let mut db = self.store.read().await?;
        let cluster = find_cluster(&mut db, cluster).await?;
        Ok((db, cluster))
    }

    /// A connection for reading, and the clusters that the actor may view: the one named, or all.
    pub(crate) async fn view_clusters(
        &self,
        actor: &Actor,
        only: Option<&str>,
    ) -> Result<(Db, Vec<Name>)> {
        if let Some(name) = only {
            return self.view(actor, name).await.map(|(db, cluster)| (db, vec![cluster.name]));
        }
        actor.authorize(Action::ViewAnyCluster)?;
        let mut db = self.store.read().await?;
        let mut names = db.cluster_names().await?;
        names.retain(|name| actor.may(Action::View(Some(name.as_str()))));
        Ok((db, names))
    }
}
