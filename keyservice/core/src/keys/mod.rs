//! Granting single keys, and removing those grants.

mod attribution;
mod batch;
pub mod import;
mod proposal;
pub mod sql;

use keylist::Name;
use keyvouch_api::Listing;
use keyvouch_api::import::Import;
use keyvouch_api::keys::{AddKey, AddKeys, AddedKey, AddedKeys, KeyFilter, KeyGrant};
use keyvouch_api::roles::Role;

use self::batch::summary;
use crate::auth::actor::Actor;
use crate::clock::ago;
use crate::clusters::sql::ClusterRow;
use crate::db::{Db, Priority};
use crate::error::{Error, Result};
use crate::page::window;
use crate::service::Service;
use crate::write::Write;

pub(crate) use self::batch::Granted;

impl Service {
    pub async fn keys(
        &self,
        actor: &Actor,
        cluster: &str,
        filter: KeyFilter,
    ) -> Result<Listing<KeyGrant>> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        let window = window(filter.limit, filter.after)?;
        Ok(db.key_grants(&cluster.name, &filter, filter.unused_for.map(ago), window).await?)
    }

    pub async fn key(&self, actor: &Actor, cluster: &str, id: &str) -> Result<KeyGrant> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        find(&mut db, &cluster, id).await
    }

    pub async fn add_key(&self, actor: &Actor, cluster: &str, key: AddKey) -> Result<AddedKey> {
        let added =
            self.add_keys(actor, cluster, AddKeys { keys: vec![key], dry_run: false }).await;
        Ok(added.map_err(Error::of_only_item)?.items.remove(0))
    }

    /// All or nothing. A refusal lists every key that is at fault.
    pub async fn add_keys(
        &self,
        actor: &Actor,
        cluster: &str,
        request: AddKeys,
    ) -> Result<AddedKeys> {
        let request = Import {
            keys: request.keys,
            grants: Vec::new(),
            dry_run: request.dry_run,
            skip_invalid: false,
        };
        let Granted { items, .. } =
            self.grant_keys(actor, cluster, &request, "key.add", |_, key| key).await?;
        Ok(AddedKeys { created: items.iter().filter(|key| key.created).count(), items, next: None })
    }

    pub async fn remove_key(&self, actor: &Actor, cluster: &str, id: &str) -> Result<()> {
        let (mut write, cluster) =
            self.begin_in_at(Priority::Urgent, actor, Role::Operator, cluster).await?;
        let grant = find(&mut write.db, &cluster, id).await?;
        write.remove_key_grants(&cluster.name, std::slice::from_ref(&grant.id)).await?;
        write.commit("key.remove", Some(&cluster.name), &summary(&grant)?).await.map(drop)
    }
}

impl Write<'_> {
    /// Removes those of the grants that the cluster has.
    pub(crate) async fn remove_key_grants(&mut self, cluster: &Name, ids: &[Name]) -> Result<()> {
        let (ids, keys): (Vec<_>, Vec<_>) =
            self.db.keys_of_grants(cluster, ids).await?.into_iter().unzip();
        self.db.delete_key_grants(&ids).await?;
        if keys.is_empty() { Ok(()) } else { self.touch_keys(cluster, keys).await }
    }
}

async fn find(db: &mut Db, cluster: &ClusterRow, id: &str) -> Result<KeyGrant> {
    let listed_by = format!("key list {}", cluster.name);
    db.key_grant(&cluster.name, id)
        .await?
        .ok_or_else(|| Error::not_found("grant with the id", id, &listed_by))
}
