//! Giving a node another name. Every selector and setting that names the node follows it.

use keylist::Selector;
use keylist::head::NodeStatus;
use keyvouch_api::grants::TeamGrant;
use keyvouch_api::keys::KeyGrant;
use keyvouch_api::nodes::{Node, RenameNode};

use super::sql::NodeRow;
use crate::access::effects::{Requesters, Subjects, Watched};
use crate::clusters::lookup::find_cluster;
use crate::db::sql::Row;
use crate::keys::sql::KeyRow;
use crate::prelude::*;

#[derive(Clone)]
pub struct GiveNodeNewName<'a>(pub &'a str, pub &'a str, pub RenameNode);

impl Change for GiveNodeNewName<'_> {
    type Outcome = Node;
    const URGENCY: Urgency = Urgency::Long("node.rename");

    fn action(&self) -> Action<'_> {
        Action::ManageNodes(self.0)
    }

    fn is_dry_run(&self) -> bool {
        self.2.dry_run == Some(true)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Node> {
        let Self(cluster, node, RenameNode { name, .. }) = self;
        let cluster = write.cluster(cluster).await?;
        let mut node = super::find(&mut write.db, &cluster, node).await?;
        if node.name != name {
            let before = node.name.clone();
            node = write.rename_node(&cluster, node, name.clone()).await?;
            let event = Event::NodeRenamed { before, id: node.id.clone(), name };
            write.record(Some(&cluster.name), event).await?;
        }
        let cluster = write.as_committed(&cluster);
        super::describe_one(&mut write.db, node, &cluster).await
    }
}

/// Only the grants that have the new name already can begin or end on the node.
impl Watched for GiveNodeNewName<'_> {
    async fn subjects(&self, db: &mut Db) -> Result<Subjects> {
        let cluster = find_cluster(db, self.0).await?;
        let node = super::find(db, &cluster, self.1).await?;
        let of_keys: Vec<KeyGrant> = db.naming("key_grants", &cluster.name, &self.2.name).await?;
        let mut keys = Vec::from_iter(of_keys.into_iter().map(|grant| grant.fingerprint));
        let mut requesters = Requesters::Nobody;
        for grant in db.naming::<TeamGrant>("team_grants", &cluster.name, &self.2.name).await? {
            keys.extend(db.keys_covered_by(&grant.id).await?);
            if grant.max_ttl.is_some() {
                requesters = Requesters::All;
            }
        }
        Ok(Subjects {
            cluster: Some(cluster.name),
            node: Some(node.id),
            keys,
            requesters,
            people: Vec::new(),
        })
    }
}

impl Write<'_> {
    pub(crate) async fn rename_node(
        &mut self,
        cluster: &ClusterRow,
        node: NodeRow,
        new: Name,
    ) -> Result<NodeRow> {
        if node.status != NodeStatus::Active {
            return Err(
                Error::conflict("the node has been removed").hint("enrol it under the new name")
            );
        }
        if self.db.node(&cluster.name, new.as_str()).await?.is_some() {
            return Err(Error::exists(format!("the node {new}"), "node show"));
        }
        let (name, old) = (&cluster.name, &node.name);
        let renamed = |nodes: &Option<Selector>| {
            let too_long =
                |error| Error::invalid("name", format!("a selector with this name {error}"));
            nodes.as_ref().map(|nodes| nodes.renamed(old, &new).map_err(too_long)).transpose()
        };
        for KeyRow { grant, ttl } in self.db.naming("key_grants", name, old).await? {
            let nodes = renamed(&grant.nodes)?;
            if nodes != grant.nodes {
                self.warn_if_owned(&grant.owner, format_args!("a grant that names {old}"));
                self.update_key_grant(cluster, &KeyGrant { nodes, ..grant }, ttl).await?;
            }
        }
        for grant in self.db.naming::<TeamGrant>("team_grants", name, old).await? {
            let nodes = renamed(&grant.nodes)?;
            if nodes != grant.nodes {
                self.warn_if_owned(&grant.owner, format_args!("a grant that names {old}"));
                self.update_team_grant(cluster, &TeamGrant { nodes, ..grant }).await?;
            }
        }
        let (id, nodes) = (&node.id, Selector::node(&new));
        let short = sql!(
            "UPDATE short_grants SET node = $new, nodes = $nodes WHERE cluster = $name AND node_id = $id RETURNING fingerprint"
        );
        let keys = self.db.all(short).await?;
        self.touch_keys(name, keys).await?;
        if self.db.ssh_settings(name).await?.jump.as_ref() == Some(old) {
            self.warn_if_owned(
                &cluster.owner,
                format_args!("the setting that names {old} as the jump host"),
            );
        }
        for (table, column) in
            [("ssh_settings", "jump"), ("nodes", "jump"), ("join_tokens", "replaces")]
        {
            self.db
                .run(sql!(
                    "UPDATE {table} SET {column} = $new WHERE cluster = $name AND {column} = $old"
                ))
                .await?;
        }
        let node = NodeRow { name: new, ..node };
        self.change_node(cluster, &node).await?;
        Ok(node)
    }
}

impl Db {
    /// The cluster's grants whose selector has the text `name` in it.
    async fn naming<T: Row>(&mut self, table: &str, cluster: &Name, name: &Name) -> Result<Vec<T>> {
        let sql = sql!(
            "SELECT * FROM {table} WHERE cluster = $cluster AND REPLACE(nodes, $name, '') <> nodes"
        );
        Ok(self.all(sql).await?)
    }
}
