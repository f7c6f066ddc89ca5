//! Listing and labelling nodes.

pub(crate) mod census;
pub mod enrolment;
pub mod removal;
pub mod renaming;
pub mod sql;

use std::collections::HashMap;

use keylist::Selector;
use keylist::head::NodeStatus;
use keyvouch_api::health::NodeState;
use keyvouch_api::nodes::{Node, NodeFilter, Relabel};

use self::sql::NodeRow;
use crate::access::effects::{Subjects, Watched};
use crate::clusters::lookup::find_cluster;
use crate::join_tokens;
use crate::near_miss::{Kind, missing};
use crate::prelude::*;

async fn describe(db: &mut Db, rows: Vec<NodeRow>, cluster: &ClusterRow) -> Result<Vec<Node>> {
    let ids = Vec::from_iter(rows.iter().map(|row| &row.id));
    let mut states = HashMap::<_, _>::from_iter(db.node_states(cluster, &ids).await?);
    Ok(rows.into_iter().map(|row| with_state(states.remove(&row.id), row, cluster)).collect())
}

async fn describe_one(db: &mut Db, row: NodeRow, cluster: &ClusterRow) -> Result<Node> {
    Ok(describe(db, vec![row], cluster).await?.remove(0))
}

fn with_state(state: Option<NodeState>, row: NodeRow, cluster: &ClusterRow) -> Node {
    Node {
        state,
        gone_at: row.gone_at,
        records_logins: row.records_logins,
        ends_connections: row.ends_connections,
        generation: row.generation(),
        current: !row.lags(cluster),
        id: row.id,
        name: row.name,
        labels: row.labels,
        status: row.status,
        ephemeral: row.ephemeral,
        last_seen: row.last_seen,
        list_expires_by: row.lease,
        helper_version: row.helper_version,
        last_error: row.last_error,
        krl_read_by_sshd: row.krl_read_by_sshd,
        logins_dropped: row.logins_dropped,
        manages_accounts: row.manages_accounts,
        account_problems: row.account_problems,
        ssh_address: row.ssh_address,
        host_keys: row.host_keys,
        held_host_keys: row.held_host_keys,
        jump: row.jump,
        direct: row.direct,
        created_at: row.created_at,
    }
}

impl Service {
    /// Like [`Self::view`], but first waits for nodes' latest reports to be saved.
    pub(crate) async fn view_nodes(
        &self,
        actor: &Actor,
        cluster: &str,
    ) -> Result<(Db, ClusterRow)> {
        actor.authorize(Action::View(Some(cluster)))?;
        self.fleet.reports.flush_for_read().await;
        self.view(actor, cluster).await
    }

    pub async fn nodes(
        &self,
        actor: &Actor,
        cluster: &str,
        filter: NodeFilter,
    ) -> Result<Listing<Node>> {
        let (mut db, cluster) = self.view_nodes(actor, cluster).await?;
        let Window { limit, mut after } = Window::new(filter.limit, filter.after)?;
        let is_wanted = |row: &NodeRow| Selector::includes(&filter.nodes, &row.name, &row.labels);
        let all = filter.all == Some(true);
        let mut rows = Vec::new();
        while rows.len() < limit as usize {
            let limit = if filter.nodes.is_some() { keyvouch_api::limits::PAGE } else { limit };
            let page = db.nodes(&cluster.name, all, Window { limit, after }).await?;
            rows.extend(page.items.into_iter().filter(is_wanted));
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        if rows.len() > limit as usize {
            rows.truncate(limit as usize);
            after = rows.last().map(|row| Cursor::from(row.seq));
        }
        Ok(Listing { items: describe(&mut db, rows, &cluster).await?, next: after })
    }

    pub async fn node(&self, actor: &Actor, cluster: &str, node: &str) -> Result<Node> {
        let (mut db, cluster) = self.view_nodes(actor, cluster).await?;
        let row = find(&mut db, &cluster, node).await?;
        describe_one(&mut db, row, &cluster).await
    }
}

#[derive(Clone)]
pub struct RelabelNode<'a>(pub &'a str, pub &'a str, pub Relabel);

impl RelabelNode<'_> {
    fn labels_of(&self, node: &NodeRow) -> keylist::Labels {
        let mut labels = node.labels.clone();
        for (key, value) in self.2.labels.clone() {
            match value {
                Some(value) => labels.insert(key, value),
                None => labels.remove(&key),
            };
        }
        labels
    }
}

impl Change for RelabelNode<'_> {
    type Outcome = Node;

    fn action(&self) -> Action<'_> {
        Action::ManageNodes(self.0)
    }

    fn is_dry_run(&self) -> bool {
        self.2.dry_run == Some(true)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Node> {
        let cluster = write.cluster(self.0).await?;
        let mut node = find(&mut write.db, &cluster, self.1).await?;
        let before = node.labels.clone();
        node.labels = join_tokens::checked(self.labels_of(&node))?;
        if node.labels == before {
            return describe_one(&mut write.db, node, &cluster).await;
        }
        write.change_node(&cluster, &node).await?;
        let event = Event::NodeRelabelled {
            id: node.id.clone(),
            name: node.name.clone(),
            before,
            labels: node.labels.clone(),
        };
        write.record(Some(&cluster.name), event).await?;
        let cluster = write.as_committed(&cluster);
        describe_one(&mut write.db, node, &cluster).await
    }
}

impl Watched for RelabelNode<'_> {
    async fn subjects(&self, db: &mut Db) -> Result<Subjects> {
        let cluster = find_cluster(db, self.0).await?;
        let node = find(db, &cluster, self.1).await?;
        let after = self.labels_of(&node);
        let differs = |nodes: &Selector| {
            nodes.matches(&node.name, &node.labels) != nodes.matches(&node.name, &after)
        };
        let keys = db.keys_with_selectors(&cluster.name, differs).await?;
        Ok(Subjects {
            cluster: Some(cluster.name),
            node: Some(node.id),
            keys,
            ..Subjects::of_requesters()
        })
    }
}

impl Write<'_> {
    /// Stores the node's name, labels and status, and renews the cluster's list so that the node syncs.
    pub(crate) async fn change_node(&mut self, cluster: &ClusterRow, node: &NodeRow) -> Result<()> {
        let touched = self.touch(cluster);
        touched.cluster.nodes_revision += 1;
        touched.audience.nodes.insert(node.id.clone());
        if node.status != NodeStatus::Active {
            self.db.keep_grants(node).await?;
        }
        let next = self.as_committed(cluster).generation();
        Ok(self.db.update_node(node, next).await?)
    }
}

pub(crate) async fn find(db: &mut Db, cluster: &ClusterRow, node: &str) -> Result<NodeRow> {
    match db.node(&cluster.name, node).await? {
        Some(found) => Ok(found),
        None => Err(missing(db, Kind::NodeIn(&cluster.name), node).await),
    }
}

/// The active node with this name, or the one that it names as `NODE.CLUSTER`. A node chooses its own
/// name, so neither reading may win over the other.
pub(crate) async fn called(
    db: &mut Db,
    cluster: &keylist::Name,
    name: &str,
) -> Result<Option<NodeRow>> {
    let exact = db.active_node(cluster, name).await?;
    let Some(short) = name.strip_suffix(&format!(".{cluster}")) else { return Ok(exact) };
    match (exact, db.active_node(cluster, short).await?) {
        (Some(_), Some(_)) => {
            Err(Error::conflict(format!("{cluster} has both a node {short} and a node {name}"))
                .hint(format!("write `{short} --cluster {cluster}`, or `{name}.{cluster}`")))
        }
        (exact, other) => Ok(exact.or(other)),
    }
}

/// Finds a node by id, name or `NODE.CLUSTER`, or else the last removed node of that name. Fails unless exactly one
/// of the clusters has it.
pub(crate) async fn locate(
    db: &mut Db,
    among: &[keylist::Name],
    name: &str,
) -> Result<(ClusterRow, NodeRow)> {
    let mut found = Vec::new();
    for cluster in among {
        found.extend(db.node(cluster, name).await?.or(called(db, cluster, name).await?));
    }
    for cluster in if found.is_empty() { among } else { &[] } {
        found.extend(db.namesakes(cluster, name).await?.pop());
    }
    if let [first, second, ..] = &found[..] {
        let (first, second) = (&first.cluster, &second.cluster);
        let cause = format!("both {first} and {second} have a node {name}");
        return Err(Error::invalid("cluster", cause).hint("add --cluster"));
    }
    let unknown = || Error::not_found("node", name, "node list");
    let node = found.pop().ok_or_else(unknown)?;
    Ok((db.cluster(node.cluster.as_str()).await?.ok_or_else(unknown)?, node))
}
