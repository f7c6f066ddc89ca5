//! Clusters: making, changing, resuming and removing them.

pub mod lookup;
pub mod sql;

use keylist::Span;
use keyvouch_api::clusters::{Cluster, ClusterSettings};
use keyvouch_api::roles::Role;
use keyvouch_api::{Listing, Paging};
use serde_json::json;

use self::lookup::viewable;
use self::sql::ClusterRow;
use crate::auth::actor::Actor;
use crate::error::{Code, Error, Result};
use crate::grants::terms::lifetime;
use crate::page::window;
use crate::service::Service;
use crate::write::{Write, giving_way};

const LOGIN_RETENTION: Span = Span::from_secs(90 * 86_400);

impl From<ClusterRow> for Cluster {
    fn from(row: ClusterRow) -> Self {
        Self {
            generation: row.generation(),
            name: row.name,
            max_offline: row.settings.max_offline,
            refresh_after: row.settings.refresh_after,
            min_rsa_bits: row.settings.min_rsa_bits,
            end_connections: row.settings.end_connections,
            login_retention: row.login_retention,
            halted_at: row.halted_at,
            created_at: row.created_at,
        }
    }
}

impl Service {
    pub async fn clusters(&self, actor: &Actor, paging: Paging) -> Result<Listing<Cluster>> {
        let mut db = self.store.read().await?;
        let names = viewable(&mut db, actor, None).await?;
        let Listing { items, next } =
            db.clusters(&names, window(paging.limit, paging.after)?).await?;
        Ok(Listing { items: items.into_iter().map(Cluster::from).collect(), next })
    }

    pub async fn cluster(&self, actor: &Actor, name: &str) -> Result<Cluster> {
        Ok(self.view(actor, name).await?.1.into())
    }

    pub async fn create_cluster(&self, actor: &Actor, request: ClusterSettings) -> Result<Cluster> {
        giving_way("cluster.create", || self.try_to_create_cluster(actor, &request)).await
    }

    async fn try_to_create_cluster(
        &self,
        actor: &Actor,
        request: &ClusterSettings,
    ) -> Result<Cluster> {
        let mut write = self.begin_as_admin(actor).await?;
        // Its first list holds every key that is banned in all clusters.
        write.db.allow_interruption();
        let name = request
            .name
            .as_ref()
            .ok_or_else(|| Error::invalid("name", "is missing").hint("name the cluster"))?;
        if write.db.cluster(name.as_str()).await?.is_some() {
            return Err(Error::new(Code::Exists, format!("the cluster {name} exists"))
                .field("name")
                .hint("change it with `keyvouch cluster set`"));
        }
        let cluster = write.db.insert_cluster(name, LOGIN_RETENTION, write.origin.at).await?;
        let banned = write.db.keys_banned_everywhere().await?;
        write.touch(&cluster).keys.extend(banned);
        apply(write, &cluster, request, true).await
    }

    pub async fn change_cluster(
        &self,
        actor: &Actor,
        name: &str,
        request: ClusterSettings,
    ) -> Result<Cluster> {
        let (write, cluster) = self.begin_in(actor, Role::Operator, name).await?;
        if request.name.as_ref().is_some_and(|name| *name != cluster.name) {
            return Err(Error::invalid("name", "a cluster cannot be renamed").hint("leave it out"));
        }
        apply(write, &cluster, &request, false).await
    }

    pub async fn remove_cluster(&self, actor: &Actor, name: &str, force: bool) -> Result<()> {
        giving_way("cluster.remove", || self.try_to_remove_cluster(actor, name, force)).await
    }

    async fn try_to_remove_cluster(&self, actor: &Actor, name: &str, force: bool) -> Result<()> {
        let (mut write, cluster) = self.begin_in(actor, Role::Admin, name).await?;
        write.db.allow_interruption();
        let (active, holding) = write.db.count_nodes(&cluster.name, write.origin.at).await?;
        if active > 0 {
            return Err(Error::new(Code::Conflict, format!("the cluster has {active} nodes"))
                .hint("remove them first"));
        }
        if !force && (holding > 0 || write.db.has_grants(&cluster.name).await?) {
            return Err(Error::new(
                Code::NeedsForce,
                "the cluster has grants, or removed nodes that would get no more revocations",
            )
            .field("force")
            .hint("to remove it all the same, add --force"));
        }
        write.remove_cluster(&cluster).await?;
        write.commit("cluster.remove", Some(&cluster.name), &json!({ "force": force })).await?;
        self.fleet.forget(&cluster);
        Ok(())
    }
}

async fn apply(
    mut write: Write<'_>,
    before: &ClusterRow,
    request: &ClusterSettings,
    is_new: bool,
) -> Result<Cluster> {
    let ClusterRow { settings, login_retention, .. } = &mut write.touch(before).cluster;
    settings.max_offline =
        lifetime("max_offline", request.max_offline.unwrap_or(settings.max_offline))?;
    settings.refresh_after = request.refresh_after.unwrap_or(settings.refresh_after);
    settings.min_rsa_bits = request.min_rsa_bits.unwrap_or(settings.min_rsa_bits);
    settings.end_connections = request.end_connections.unwrap_or(settings.end_connections);
    *login_retention =
        lifetime("login_retention", request.login_retention.unwrap_or(*login_retention))?;
    if !(1024..=16_384).contains(&settings.min_rsa_bits) {
        return Err(Error::invalid("min_rsa_bits", "must be from 1024 to 16384"));
    }
    if !is_new && (*settings, *login_retention) == (before.settings, before.login_retention) {
        return Ok(before.clone().into());
    }
    let detail = json!({ "settings": settings, "login_retention": login_retention });
    let (bits, now) = (settings.min_rsa_bits, write.origin.at);
    let break_glass = write.db.break_glass_covers(&before.name).await?;
    let any_holds = |bits| break_glass.iter().any(|cover| cover.holds(now, bits));
    if any_holds(before.settings.min_rsa_bits) && !any_holds(bits) {
        return Err(Error::new(Code::Conflict, "no break-glass key is that strong")
            .field("min_rsa_bits")
            .hint("add a stronger one first, or remove them"));
    }
    let action = if is_new { "cluster.create" } else { "cluster.change" };
    Ok(write.commit(action, Some(&before.name), &detail).await?.remove(0).into())
}
