//! Finding the clusters that an actor may use.

use keylist::Name;

use crate::auth::{Action, Actor};
use crate::clusters::sql::ClusterRow;
use crate::db::Db;
use crate::error::Result;
use crate::near_miss::{Kind, missing};
use crate::service::Service;

/// Finds a cluster. Authorize the actor first, or "not found" would reveal which clusters exist.
pub(crate) async fn find_cluster(db: &mut Db, name: &str) -> Result<ClusterRow> {
    match db.cluster(name).await? {
        Some(found) => Ok(found),
        None => Err(missing(db, Kind::Cluster, name).await),
    }
}

impl Service {
    /// Returns a read connection and the cluster. Fails unless the actor may view the cluster.
    pub(crate) async fn view(&self, actor: &Actor, cluster: &str) -> Result<(Db, ClusterRow)> {
        actor.authorize(Action::View(Some(cluster)))?;
        let mut db = self.store.read().await?;
        let cluster = find_cluster(&mut db, cluster).await?;
        Ok((db, cluster))
    }

    /// Returns a read connection and the clusters that the actor may view, or just `only` if given.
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
