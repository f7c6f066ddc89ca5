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

pub(crate) async fn view_cluster(db: &mut Db, actor: &Actor, name: &str) -> Result<ClusterRow> {
    actor.authorize(Action::View(Some(name)))?;
    find_cluster(db, name).await
}

/// The clusters that the actor may view: the one named, or all of them.
pub(crate) async fn viewable(db: &mut Db, actor: &Actor, only: Option<&str>) -> Result<Vec<Name>> {
    if let Some(name) = only {
        return Ok(vec![view_cluster(db, actor, name).await?.name]);
    }
    actor.authorize(Action::ViewAnyCluster)?;
    let names = db.cluster_names().await?.into_iter();
    Ok(names.filter(|name| actor.may(Action::View(Some(name.as_str())))).collect())
}

impl Service {
    /// A connection for reading, and the cluster if the actor may view it.
    pub(crate) async fn view(&self, actor: &Actor, cluster: &str) -> Result<(Db, ClusterRow)> {
        let mut db = self.store.read().await?;
        let cluster = view_cluster(&mut db, actor, cluster).await?;
        Ok((db, cluster))
    }
}
