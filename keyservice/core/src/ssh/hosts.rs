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

pub fn check_known(node: &NodeRow) -> Result<()> {
    if node.host_keys.is_empty() {
        return Err(Error::conflict(format!("no host key of {} is known", node.name))
            .hint("run `keyvouch-helper host-keys` there"));
    }
    Ok(())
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
            let mut jumps = None;
            let mut window = Some(Window { limit: (limit + 1).max(100), after });
            let before = found.len();
            while let Some(page) = window.filter(|_| found.len() - before <= limit as usize) {
                let Listing { items, next } =
                    db.hosts(&rights.cluster, filter.host.as_deref(), page).await?;
                window = next.map(|next| Window { limit: limits::PAGE, after: Some(next) });
                for node in items {
                    if !Selector::includes(&filter.nodes, &node.name, &node.labels) {
                        continue;
                    }
                    if !rights.may_see(&node) && jumps.is_none() {
                        jumps = Some(jumps_seen_by(&mut db, &rights, &settings).await?);
                    }
                    if rights.may_see(&node) || jumps.iter().any(|seen| seen.contains(&node.name)) {
                        found.insert(node.seq, describe(&node, &settings));
                    }
                }
            }
        }
        let last = found.keys().nth(limit as usize - 1).filter(|_| found.len() > limit as usize);
        let next = last.copied().map(Cursor::from);
        Ok(Listing { items: found.into_values().take(limit as usize).collect(), next })
    }
}

/// The jump hosts on the way to the nodes that the actor may see.
async fn jumps_seen_by(
    db: &mut Db,
    rights: &Rights,
    settings: &SshSettings,
) -> Result<BTreeSet<Name>> {
    let cluster = &rights.cluster;
    // Nodes with the same labels and route stand for each other, unless something names them.
    let active = sql!("FROM nodes WHERE cluster = $cluster AND status = 'active'");
    let names = rights.selectors().flat_map(Selector::names).map(|(name, _)| name);
    let names = Vec::from_iter(names.chain(settings.jump.iter().map(Name::as_str)));
    let mut nodes: Vec<NodeRow> =
        db.all_in(sql!("SELECT *").then(active.clone()), "name", &names).await?;
    let unnamed = active.then(sql!("AND NOT (1 = 1")).and_in("name", &names).then(sql!(")"));
    let samples = sql!("SELECT * FROM nodes WHERE id IN (SELECT MIN(id)")
        .then(unnamed)
        .then(sql!("GROUP BY labels, jump, direct, jump = name)"));
    nodes.extend(db.all(samples).await?);
    nodes.retain(|node| rights.may_see(node));

    let mut seen = BTreeSet::new();
    for _ in 0..MOST_JUMPS {
        let mut next = Vec::new();
        for jump in nodes.iter().filter_map(|node| jump_of(node, settings)) {
            if seen.insert(jump.clone()) {
                next.extend(db.active_node(cluster, jump.as_str()).await?);
            }
        }
        nodes = next;
    }
    Ok(seen)
}

impl Db {
    /// Active nodes. See [`HostFilter::host`].
    async fn hosts(
        &mut self,
        cluster: &Name,
        host: Option<&str>,
        window: Window,
    ) -> anyhow::Result<Listing<NodeRow>> {
        let Some(host) = host.map(str::to_ascii_lowercase) else {
            let all = sql!("SELECT * FROM nodes WHERE cluster = $cluster AND status = 'active'");
            return self.listing(all, window).await;
        };
        let suffix = format!(".{cluster}").to_ascii_lowercase();
        let mut names = vec![host.clone()];
        names.extend(host.strip_suffix(&suffix).map(String::from));
        names.extend(self.all(sql!("SELECT LOWER(name) FROM nodes WHERE id = $host")).await?);
        let named =
            sql!("SELECT * FROM nodes WHERE id IN (SELECT id FROM nodes WHERE cluster = $cluster");
        let named = named.and_in("LOWER(name)", &names).then(sql!(") AND status = 'active'"));
        self.listing(named, window).await
    }
}
