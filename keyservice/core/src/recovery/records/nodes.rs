//! Replaying changes to nodes.

use keylist::head::NodeStatus;
use keylist::{Digest, PublicKey};

use crate::audit::event::OwnRoute;
use crate::nodes::find;
use crate::nodes::sql::{NewNode, NodeRow};
use crate::prelude::*;
use crate::recovery::report::{Applied, Gap, Halts};

pub async fn enrol(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    node: NewNode,
    replaced: Option<Name>,
) -> Result<()> {
    let holder = write.db.active_node(&cluster.name, node.name.as_str()).await?;
    if holder.as_ref().is_some_and(|holder| replaced.as_ref() != Some(&holder.id))
        || !write.db.nodes_by_credentials(&[node.credential]).await?.is_empty()
    {
        return Err(Error::conflict("a machine has enrolled with that name or credential since"));
    }
    if let Some(holder) = holder {
        write.change_node(cluster, &NodeRow { status: NodeStatus::Replaced, ..holder }).await?;
    }
    write.db.insert_nodes(&cluster.name, &[node], write.origin.at).await?;
    if let Some(token) = write.origin.by.strip_prefix("join-token:").and_then(|id| id.parse().ok())
    {
        write.db.add_join_token_uses(&token, 1).await?;
    }
    Ok(())
}

pub async fn change(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    id: &Name,
    change: impl FnOnce(&mut NodeRow),
) -> Result<()> {
    let mut node = find(&mut write.db, cluster, id.as_str()).await?;
    change(&mut node);
    write.change_node(cluster, &node).await
}

pub async fn rename(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    id: &Name,
    name: Name,
) -> Result<()> {
    let node = find(&mut write.db, cluster, id.as_str()).await?;
    write.rename_node(cluster, node, name).await.map(drop)
}

pub async fn set_credential(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    id: &Name,
    credential: Digest,
) -> Result<()> {
    find(&mut write.db, cluster, id.as_str()).await?;
    if write.db.nodes_by_credentials(&[credential]).await?.is_empty() {
        write.db.set_credential(id, credential).await?;
    }
    Ok(())
}

pub async fn set_host_keys(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    id: &Name,
    host_keys: Vec<PublicKey>,
) -> Result<()> {
    let node = find(&mut write.db, cluster, id.as_str()).await?;
    Ok(write.db.update_node_ssh(&NodeRow { host_keys, held_host_keys: Vec::new(), ..node }).await?)
}

pub async fn set_route(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    id: &Name,
    route: Option<OwnRoute>,
) -> Applied {
    let Some(OwnRoute { direct, jump, ssh_address, vetted }) = route else {
        return Ok(Some(Gap {
            lacks: "which of the settings are the node's own",
            halts: Halts::None,
        }));
    };
    let node = find(&mut write.db, cluster, id.as_str()).await?;
    write.db.update_node_ssh(&NodeRow { direct, jump, ssh_address, ..node }).await?;
    if vetted {
        write.db.vet_address(id).await?;
    }
    Ok(None)
}
