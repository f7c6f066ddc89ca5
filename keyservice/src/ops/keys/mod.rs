//! Granting single keys, and removing those grants.

mod batch;
mod proposal;

pub(super) use self::batch::Granted;
use self::batch::summary;
use super::actor::Actor;
use super::{Error, Result, Service, ago, window};
use crate::api::Listing;
use crate::api::import::Import;
use crate::api::keys::{AddKey, AddKeys, AddedKey, AddedKeys, KeyFilter, KeyGrant};
use crate::api::roles::Role;
use crate::store::Db;
use crate::store::clusters::ClusterRow;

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
        let (mut write, cluster) = self.begin_in(actor, Role::Operator, cluster).await?;
        let grant = find(&mut write.db, &cluster, id).await?;
        write.db.delete_key_grants(std::slice::from_ref(&grant.id)).await?;
        write.touch(&cluster).keys.insert(grant.fingerprint);
        write.commit("key.remove", Some(&cluster.name), &summary(&grant)?).await.map(drop)
    }
}

async fn find(db: &mut Db, cluster: &ClusterRow, id: &str) -> Result<KeyGrant> {
    let listed_by = format!("key list {}", cluster.name);
    db.key_grant(&cluster.name, id)
        .await?
        .ok_or_else(|| Error::not_found("grant with the id", id, &listed_by))
}
