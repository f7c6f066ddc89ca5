//! Clusters: making, changing and removing them.

pub mod lookup;
pub mod sql;

use keylist::Span;
use keyvouch_api::clusters::{Cluster, ClusterSettings};

use self::sql::ClusterRow;
use crate::access::effects::{Subjects, Watched};
use crate::approvals::rule::ApprovalRule;
use crate::clusters::lookup::find_cluster;
use crate::grants::rules::lifetime;
use crate::prelude::*;

pub(crate) const LOGIN_RETENTION: Span = Span::from_secs(90 * 86_400);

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
            require_approval: row.approvals.is_some(),
            approvers: row.approvers,
            approvals: row.approvals,
            halted_at: row.halted_at,
            owner: row.owner,
            created_at: row.created_at,
        }
    }
}

impl Service {
    pub async fn clusters(&self, actor: &Actor, paging: Paging) -> Result<Listing<Cluster>> {
        let (mut db, names) = self.view_clusters(actor, None).await?;
        Ok(db.clusters(&names, Window::of(paging)?).await?.map(Cluster::from))
    }

    pub async fn cluster(&self, actor: &Actor, name: &str) -> Result<Cluster> {
        Ok(self.view(actor, name).await?.1.into())
    }
}

#[derive(Clone)]
pub struct CreateCluster(pub ClusterSettings);

impl Change for CreateCluster {
    type Outcome = Cluster;
    // This can be slow: the new cluster's list holds every key that is banned in all clusters.
    const URGENCY: Urgency = Urgency::Long("cluster.create");

    fn action(&self) -> Action<'_> {
        Action::CreateCluster
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Cluster> {
        let Self(request) = self;

        let missing = || Error::invalid("name", "is missing").hint("name the cluster");
        let name = request.name.as_ref().ok_or_else(missing)?;
        if write.db.cluster(name.as_str()).await?.is_some() {
            return Err(Error::new(Code::Exists, format!("the cluster {name} exists"))
                .field("name")
                .hint("change it with `keyvouch cluster set`"));
        }
        let cluster = write.add_cluster(name).await?;
        let cluster = configure(write, &cluster, &request, true).await?;
        set_approval_rule(write, cluster, &request).await
    }
}

impl Write<'_> {
    /// Makes a cluster with the default settings, and the bans that hold in all clusters.
    pub(crate) async fn add_cluster(&mut self, name: &Name) -> Result<ClusterRow> {
        let cluster = self.db.insert_cluster(name, LOGIN_RETENTION, self.origin.at).await?;
        let banned = self.db.keys_banned_everywhere().await?;
        self.touch(&cluster).keys.extend(banned);
        Ok(cluster)
    }
}

#[derive(Clone)]
pub struct ChangeCluster<'a>(pub &'a str, pub ClusterSettings);

impl Watched for ChangeCluster<'_> {
    async fn subjects(&self, db: &mut Db) -> Result<Subjects> {
        let cluster = lookup::find_cluster(db, self.0).await?;
        let is_resized =
            self.1.min_rsa_bits.is_some_and(|bits| bits != cluster.settings.min_rsa_bits);
        let keys = if is_resized { db.rsa_keys(&cluster.name).await? } else { Vec::new() };
        Ok(Subjects { cluster: Some(cluster.name), keys, ..Subjects::of_requesters() })
    }
}

impl Change for ChangeCluster<'_> {
    type Outcome = Cluster;

    fn action(&self) -> Action<'_> {
        Action::ChangeCluster(self.0)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Cluster> {
        let Self(name, request) = self;
        let cluster = write.cluster(name).await?;
        if request.name.as_ref().is_some_and(|name| *name != cluster.name) {
            return Err(Error::invalid("name", "a cluster cannot be renamed").hint("leave it out"));
        }
        let cluster = configure(write, &cluster, &request, false).await?;
        set_approval_rule(write, cluster, &request).await
    }
}

#[derive(Clone)]
pub struct RemoveCluster<'a>(pub &'a str, pub bool);

impl Change for RemoveCluster<'_> {
    type Outcome = ();
    const URGENCY: Urgency = Urgency::Long("cluster.remove");

    fn action(&self) -> Action<'_> {
        Action::RemoveCluster(self.0)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let Self(name, force) = self;
        let cluster = write.cluster(name).await?;
        let (active, holding) = write.db.count_nodes(&cluster.name).await?;
        if active > 0 {
            return Err(Error::conflict(format!("the cluster has {active} nodes"))
                .hint("remove them first"));
        }
        if !force && (holding > 0 || write.db.has_grants(&cluster.name).await?) {
            return Err(Error::needs_force(
                "the cluster has grants, or removed nodes that would get no more revocations",
            )
            .hint("to remove it all the same, add --force"));
        }
        if cluster.halted_at.is_some() {
            write.check_is_hosts_admin()?;
            write.db.settle().await?;
        }
        write.warn_if_owned(&cluster.owner, format_args!("the cluster {name}"));
        write.remove_cluster(&cluster).await?;
        write.record(Some(&cluster.name), Event::ClusterRemoved { force }).await
    }
}

async fn configure(
    write: &mut Write<'_>,
    before: &ClusterRow,
    request: &ClusterSettings,
    is_new: bool,
) -> Result<Cluster> {
    let break_glass = write.break_glass().await?;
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
    let settings = *settings;
    let login_retention = *login_retention;
    if !write.lost_break_glass(break_glass).await?.is_empty() {
        return Err(Error::conflict("no break-glass key is that strong")
            .field("min_rsa_bits")
            .hint("add a stronger one first, or remove them"));
    }
    write.warn_if_owned(&before.owner, format_args!("the settings of {}", before.name));
    let event = match is_new {
        true => Event::ClusterCreated { settings, login_retention },
        false => Event::ClusterChanged { settings, login_retention },
    };
    write.record(Some(&before.name), event).await?;
    Ok(write.as_committed(before).into())
}

async fn set_approval_rule(
    write: &mut Write<'_>,
    cluster: Cluster,
    request: &ClusterSettings,
) -> Result<Cluster> {
    let stored = find_cluster(&mut write.db, cluster.name.as_str()).await?;
    let before = ApprovalRule::stored(&stored.approvers, stored.approvals);
    let rule = ApprovalRule::changed(before.clone(), request)?;
    if rule != before {
        write.actor.authorize(Action::OverrideApprovals)?;
        if let Some(rule) = &rule {
            let warning = rule.check(&mut write.db, &cluster.name).await?;
            write.warnings.extend(warning);
        }
        write.warn_if_owned(&cluster.owner, format_args!("the settings of {}", cluster.name));
        write.db.set_approval_rule(&cluster.name, &rule).await?;
        write
            .record(Some(&cluster.name), Event::ApprovalRuleChanged { before, rule: rule.clone() })
            .await?;
    }
    let (approvers, approvals) = rule.map(|rule| (rule.approvers, rule.approvals)).unzip();
    Ok(Cluster {
        require_approval: approvals.is_some(),
        approvers: approvers.flatten(),
        approvals,
        ..cluster
    })
}
