//! Finding the clusters that an actor may use.

use keylist::Name;
use keyvouch_api::roles::Role;

use crate::auth::actor::Actor;
use crate::clusters::sql::ClusterRow;
use crate::db::Db;
use crate::error::{Error, Result};
use crate::service::Service;

/// Permission comes first, so that a refusal does not tell which clusters exist.
pub(crate) async fn find_cluster(
    db: &mut Db,
    actor: &Actor,
    role: Role,
    name: &str,
) -> Result<ClusterRow> {
    actor.require(role, Some(name))?;
    db.cluster(name).await?.ok_or_else(|| Error::not_found("cluster", name, "cluster list"))
}

/// The clusters that the actor may view: the one named, or all of them.
pub(crate) async fn viewable(db: &mut Db, actor: &Actor, only: Option<&str>) -> Result<Vec<Name>> {
    if let Some(name) = only {
        return Ok(vec![find_cluster(db, actor, Role::Viewer, name).await?.name]);
    }
    actor.require_any(Role::Viewer)?;
    let names = db.all_clusters().await?.into_iter().map(|cluster| cluster.name);
    Ok(names.filter(|name| actor.has(Role::Viewer, Some(name.as_str()))).collect())
}

impl Service {
    /// A connection for reading, and the cluster if the actor may view it.
    pub(crate) async fn view(&self, actor: &Actor, cluster: &str) -> Result<(Db, ClusterRow)> {
        let mut db = self.store.read().await?;
        let cluster = find_cluster(&mut db, actor, Role::Viewer, cluster).await?;
        Ok((db, cluster))
    }
}
