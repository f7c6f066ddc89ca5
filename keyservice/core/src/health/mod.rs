//! How clusters and their nodes are doing, and what needs someone's attention.

pub mod metrics;
pub mod sql;

use keylist::head::EndConnections;
use keyvouch_api::health::{ClusterHealth, Concern, NodeState};

use self::sql::{DriftingNode, ListedNode};
use crate::access::break_glass;
use crate::keys::pages::{KeyGrantFilter, count_unused};
use crate::prelude::*;
use crate::revocations::standing::open_revocations;

/// Clusters in one page of the overview.
const CLUSTERS: usize = 12;

impl Service {
    /// Lists each cluster's health. If there is more than one page, halted clusters and those with
    /// an unconfirmed revocation come first.
    pub async fn overview(
        &self,
        actor: &Actor,
        after: Option<Cursor>,
    ) -> Result<Listing<ClusterHealth>> {
        actor.authorize(Action::ViewAnyCluster)?;
        self.fleet.reports.flush_for_read().await;
        let mut db = self.store.read().await?;
        let mut clusters = Vec::new();
        for cluster in db.all_clusters().await? {
            if actor.may(Action::View(Some(cluster.name.as_str()))) {
                clusters.push((unconfirmed(&mut db, actor, &cluster).await?, cluster));
            }
        }
        if clusters.len() > CLUSTERS {
            clusters
                .sort_by_key(|(unconfirmed, c)| (c.halted_at.is_none(), unconfirmed.is_empty()));
        }
        let skipped = after.map_or(0, |cursor| cursor.number as usize).min(clusters.len());
        let mut items = Vec::new();
        for (unconfirmed, cluster) in clusters.iter().skip(skipped).take(CLUSTERS) {
            items.push(health(&mut db, cluster, unconfirmed).await?);
        }
        let end = skipped + items.len();
        Ok(Listing { items, next: (end < clusters.len()).then(|| (end as i64).into()) })
    }

    pub async fn health(&self, actor: &Actor, cluster: &str) -> Result<ClusterHealth> {
        let (mut db, cluster) = self.view_nodes(actor, cluster).await?;
        let unconfirmed = unconfirmed(&mut db, actor, &cluster).await?;
        health(&mut db, &cluster, &unconfirmed).await
    }

    pub async fn cluster_names(&self, actor: &Actor) -> Result<Vec<Name>> {
        Ok(self.view_clusters(actor, None).await?.1)
    }

    pub async fn listed_nodes(
        &self,
        actor: &Actor,
        cluster: &str,
        state: Option<NodeState>,
        after: Option<Cursor>,
    ) -> Result<Listing<ListedNode>> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        Ok(db.listed_nodes(&cluster, state, after).await?)
    }

    /// Returns the nodes with drift, and the number of nodes that have sent a scan.
    pub async fn drifting_nodes(
        &self,
        actor: &Actor,
        cluster: &str,
        after: Option<Cursor>,
    ) -> Result<(Listing<DriftingNode>, u64)> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        let scanned = db.count_faults(&cluster.name).await?.scanned;
        Ok((db.drifting_nodes(&cluster.name, after).await?, scanned))
    }
}

/// The revocations that the actor may see and that are open in the cluster.
async fn unconfirmed(db: &mut Db, actor: &Actor, cluster: &ClusterRow) -> Result<Vec<Name>> {
    let ids = open_revocations(db, cluster).await?.into_iter().map(|(id, _)| id).collect();
    Ok(db.visible_revocations(ids, actor.view_scope()?.as_deref()).await?)
}

async fn health(db: &mut Db, cluster: &ClusterRow, unconfirmed: &[Name]) -> Result<ClusterHealth> {
    let name = &cluster.name;
    let nodes = db.count_node_states(cluster).await?;
    let (team_grants, grants_ending) =
        db.count_team_grants(name, db.now + KeyGrantFilter::ENDING).await?;
    let faults = db.count_faults(name).await?;
    let must_end_connections = cluster.settings.end_connections != EndConnections::Never;
    let (_, with_strays) = db.count_strays(name).await?;
    let break_glass = break_glass::grants(db, cluster).await?;
    let bare = break_glass::coverage(db, name, &break_glass).await?.bare_nodes;
    let ending = db.first_selectors(name, KeyGrantFilter::Ending).await?.len() as u64;
    let unused = count_unused(db, name).await?;
    let counted = |count: u64, concern: fn(u64) -> Concern| (count > 0).then(|| concern(count));
    let concerns = [
        cluster.halted_at.map(|_| Concern::RolledBack),
        unconfirmed.first().map(|oldest| Concern::Unconfirmed {
            oldest: oldest.clone(),
            count: unconfirmed.len() as u64,
        }),
        counted(faults.not_wired, |nodes| Concern::NotWired { nodes }),
        counted(faults.krl_unread, |nodes| Concern::KrlUnread { nodes }),
        counted(faults.cannot_end_connections, |nodes| Concern::CannotEndConnections { nodes })
            .filter(|_| must_end_connections),
        counted(with_strays, |nodes| Concern::StrayKeys { nodes }),
        counted(faults.account_problems, |nodes| Concern::AccountProblems { nodes }),
        counted(nodes.expired, |count| Concern::ExpiredNodes { count }),
        (bare > 0 || break_glass.is_empty()).then_some(Concern::NoBreakGlass { nodes: bare }),
        counted(ending, |count| Concern::KeysEnding { count }),
        counted(grants_ending, |count| Concern::GrantsEnding { count }),
        counted(unused, |count| Concern::KeysUnused { count }),
    ];
    Ok(ClusterHealth {
        cluster: name.clone(),
        nodes,
        key_grants: db.count_key_grants(name).await?,
        team_grants,
        concerns: concerns.into_iter().flatten().collect(),
    })
}
