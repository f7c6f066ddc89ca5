//! Each node's ssh address and host keys, and the jump hosts on the way to it.

use std::collections::{BTreeMap, BTreeSet};

use keylist::Selector;
use keyvouch_api::ssh::{Address, Host, HostFilter, SshSettings};

use super::rights::Rights;
use crate::nodes::sql::NodeRow;
use crate::prelude::*;

const MOST_JUMPS: usize = 4;

fn jump_of<'a>(node: &'a NodeRow, settings: &'a SshSettings) -> Option<&'a Name> {
    let jump = node.jump.as_ref().or(settings.jump.as_ref());
    jump.filter(|jump| !node.direct && **jump != node.name)
}

pub fn describe(node: &NodeRow, settings: &SshSettings) -> Host {
    let reported = node.ssh_address.as_ref().and_then(|address| address.parse().ok());
    Host {
        id: node.id.clone(),
        cluster: node.cluster.clone(),
        name: node.name.clone(),
        address: reported.unwrap_or_else(|| Address::of_name(&node.name)),
        host_keys: node.host_keys.clone(),
        has_held_keys: !node.held_host_keys.is_empty(),
        jump: jump_of(node, settings).cloned(),
    }
}

/// Returns the jump hosts on the way to the node, starting with the one nearest to the node.
pub async fn jumps(db: &mut Db, node: &NodeRow, settings: &SshSettings) -> Result<Vec<NodeRow>> {
    let mut jumps = Vec::new();
    while let Some(name) = jump_of(jumps.last().unwrap_or(node), settings) {
        let refuse = |why: &str| Error::conflict(format!("{name} {why}")).field("jump");
        if jumps.len() == MOST_JUMPS {
            return Err(refuse(
                "makes a loop, or a fifth jump; give one of them `node set --direct`",
            ));
        }
        let jump = db.active_node(&node.cluster, name.as_str()).await?;
        let jump = jump.ok_or_else(|| refuse("is no active node of the cluster; name another"))?;
        jumps.push(jump);
    }
    Ok(jumps)
}

impl Service {
    /// Lists all nodes for a viewer. An actor with no role sees only the nodes that their grants
    /// select, and the jump hosts on the way to those nodes.
    pub async fn hosts(&self, actor: &Actor, filter: HostFilter) -> Result<Listing<Host>> {
        let Window { limit, after } = Window::new(filter.limit, filter.after)?;
        let mut db = self.store.read().await?;
        let mut found = BTreeMap::new();
        let all = Rights::load(&mut db, actor, filter.cluster.as_ref()).await?;
        if let (Some(name), []) = (&filter.cluster, &all[..]) {
            return Err(Error::not_found("cluster", name.as_str(), "cluster list"));
        }
        for rights in all {
            let settings = db.ssh_settings(&rights.cluster).await?;
            let nodes = db.active_nodes(&rights.cluster).await?;
            let mut seen: BTreeSet<_> =
                nodes.iter().filter(|node| rights.may_see(node)).map(|node| &node.name).collect();
            for _ in 0..MOST_JUMPS {
                let known = nodes.iter().filter(|node| seen.contains(&node.name));
                let jumps: Vec<_> = known.filter_map(|node| jump_of(node, &settings)).collect();
                seen.extend(jumps);
            }
            let is_wanted = |node: &&NodeRow| {
                seen.contains(&node.name)
                    && after.is_none_or(|after| node.seq > after.number)
                    && Selector::includes(&filter.nodes, &node.name, &node.labels)
            };
            found.extend(nodes.iter().filter(is_wanted).map(|n| (n.seq, describe(n, &settings))));
        }
        let last = found.keys().nth(limit as usize - 1).filter(|_| found.len() > limit as usize);
        let next = last.copied().map(Cursor::from);
        Ok(Listing { items: found.into_values().take(limit as usize).collect(), next })
    }
}
