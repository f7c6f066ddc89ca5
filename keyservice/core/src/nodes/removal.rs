//! Removing a node, and learning that its machine is gone, after which no receipt waits for it.

use keylist::head::NodeStatus;
use keyvouch_api::nodes::NodeRemoval;

use super::sql::NodeRow;
use crate::fleet::AuthenticatedNode;
use crate::prelude::*;

/// Removes a node. Its credential still works, so it can learn of the removal and get revocations.
#[derive(Clone)]
pub struct RemoveNode<'a>(pub &'a str, pub &'a str, pub NodeRemoval);

impl Change for RemoveNode<'_> {
    type Outcome = ();
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::ManageNodes(self.0)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let Self(cluster, node, NodeRemoval { destroyed }) = self;
        let cluster = write.cluster(cluster).await?;
        let is_destroyed = destroyed == Some(true);
        let mut node = match is_destroyed {
            true => find_machine(&mut write.db, &cluster, node).await?,
            false => super::find(&mut write.db, &cluster, node).await?,
        };
        let (id, name) = (node.id.clone(), node.name.clone());
        if node.status == NodeStatus::Active {
            node.status = NodeStatus::Removed;
            write.change_node(&cluster, &node).await?;
            let event = Event::NodeRemoved { id: id.clone(), name: name.clone() };
            write.record(Some(&cluster.name), event).await?;
        } else if !is_destroyed {
            return Err(Error::new(Code::NotFound, "the node was removed already")
                .hint("if its machine is gone, add --destroyed"));
        } else if node.gone_at.is_some() {
            return Ok(());
        }
        if is_destroyed {
            write.db.mark_gone(&id, write.origin.at).await?;
            write.record(Some(&cluster.name), Event::NodeDestroyed { id, name }).await?;
        }
        Ok(())
    }
}

/// Finds a node of any status. Refuses a name that several machines may still bear, since the word
/// that one of them is destroyed must not fall on another.
async fn find_machine(db: &mut Db, cluster: &ClusterRow, name: &str) -> Result<NodeRow> {
    let mut namesakes = db.namesakes(&cluster.name, name).await?;
    let is_candidate =
        |node: &mut NodeRow| node.gone_at.is_none() || node.status == NodeStatus::Active;
    let mut candidates = Vec::from_iter(namesakes.extract_if(.., is_candidate));
    if candidates.len() > 1 {
        let describe = |node: &NodeRow| match node.status {
            NodeStatus::Active => format!("{} (active)", node.id),
            _ => format!("{} (enrolled at {})", node.id, node.created_at),
        };
        let ids = Vec::from_iter(candidates.iter().rev().take(10).map(describe)).join(", ");
        return Err(Error::conflict(format!("several machines were called {name}: {ids}"))
            .hint("give the id of the one that is destroyed"));
    }
    match candidates.pop().or(namesakes.pop()) {
        Some(node) => Ok(node),
        None => super::find(db, cluster, name).await,
    }
}

impl Service {
    /// Takes an ephemeral node's word that it has dropped its list and is being powered off. Its
    /// next request undoes this, so it changes no access and has no audit record.
    pub async fn leave(&self, caller: &AuthenticatedNode) -> Result<()> {
        if !caller.node().ephemeral {
            return Err(Error::conflict("this node is not ephemeral")
                .hint("once it is gone, run `keyvouch node remove --destroyed`"));
        }
        let _guard = self.fleet.queues.other_writes.lock().await;
        let mut db = self.store.write().await?;
        db.mark_gone(&caller.node().id, self.now()).await?;
        Ok(db.commit().await?)
    }
}
