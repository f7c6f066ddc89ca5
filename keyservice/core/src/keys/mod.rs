//! Granting single keys, and removing those grants.

mod attribution;
mod batch;
pub mod import;
mod proposal;
pub mod sql;

use keyvouch_api::import::Import;
use keyvouch_api::keys::{AddKey, AddKeys, AddedKey, AddedKeys, KeyFilter, KeyGrant};

use self::batch::Granted;
use crate::prelude::*;

impl Service {
    pub async fn keys(
        &self,
        actor: &Actor,
        cluster: &str,
        filter: KeyFilter,
    ) -> Result<Listing<KeyGrant>> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        let window = Window::new(filter.limit, filter.after)?;
        Ok(db.key_grants(&cluster.name, &filter, window).await?)
    }

    pub async fn key(&self, actor: &Actor, cluster: &str, id: &str) -> Result<KeyGrant> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        find(&mut db, &cluster, id).await
    }
}

#[derive(Clone)]
pub struct GrantKey<'a>(pub &'a str, pub AddKey);

impl Change for GrantKey<'_> {
    type Outcome = AddedKey;
    const URGENCY: Urgency = Urgency::Long("key.add");

    fn action(&self) -> Action<'_> {
        Action::ManageGrants(Some(self.0))
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<AddedKey> {
        let Self(cluster, key) = self;
        let added =
            write.apply(GrantKeys(cluster, AddKeys { keys: vec![key], dry_run: false })).await;
        Ok(added.map_err(Error::of_only_item)?.items.remove(0))
    }
}

/// Grants all of the keys or none. A refusal lists every bad key.
#[derive(Clone)]
pub struct GrantKeys<'a>(pub &'a str, pub AddKeys);

impl Change for GrantKeys<'_> {
    type Outcome = AddedKeys;

    fn action(&self) -> Action<'_> {
        Action::ManageGrants(Some(self.0))
    }

    fn is_dry_run(&self) -> bool {
        self.1.dry_run
    }

    async fn prepare(&self, _: &Service, _: &Actor) -> Result<Urgency> {
        Ok(batch::urgency("key.add", self.1.keys.len()))
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<AddedKeys> {
        let Self(cluster, request) = self;
        let request = Import {
            keys: request.keys,
            grants: Vec::new(),
            dry_run: request.dry_run,
            skip_invalid: false,
        };
        let Granted { items, .. } =
            batch::grant(write, cluster, &request, Event::KeysAdded, |_, key| key).await?;
        Ok(AddedKeys { created: items.iter().filter(|key| key.created).count(), items, next: None })
    }
}

#[derive(Clone)]
pub struct RemoveKey<'a>(pub &'a str, pub &'a str);

impl Change for RemoveKey<'_> {
    type Outcome = ();
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::ManageGrants(Some(self.0))
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let Self(cluster, id) = self;
        let cluster = write.cluster(cluster).await?;
        let grant = find(&mut write.db, &cluster, id).await?;
        write.remove_key_grants(&cluster.name, std::slice::from_ref(&grant.id)).await?;
        write.record(Some(&cluster.name), Event::KeyRemoved((&grant).into())).await
    }
}

impl Write<'_> {
    /// Removes the key grants with these ids, ignoring ids that are not in the cluster.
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
