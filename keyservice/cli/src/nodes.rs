//! `keyvouch node`: lists, labels and removes nodes, and sets how ssh reaches them.

use anyhow::Result;
use keylist::head::NodeStatus;
use keylist::{LabelKey, LabelValue, Name, Selector};
use keyvouch_api::nodes::{Node, NodeFilter, NodeRemoval, Relabel, RenameNode};
use keyvouch_api::ssh::{AcceptHostKeys, Address, ChangeRoute, Host};

use crate::effects::DryRunArgs;
use crate::key_search;
use crate::output::{Tabular, ellipsized, enum_name, labels, or_dash, say};
use crate::session::Session;
use crate::time::relative;

/// List, label and remove nodes
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch node list prod --nodes role=worker
  keyvouch node label prod web-1 zone=b canary-
  keyvouch node set prod db-1 --jump bastion")]
pub enum NodeCommand {
    /// List nodes
    List {
        /// [default: all that you may view]
        cluster: Option<Name>,
        /// Only nodes that match this selector, such as role=worker,zone!=b
        #[arg(long, visible_alias = "selector", value_name = "SELECTOR")]
        nodes: Option<Selector>,
        /// Include removed and replaced nodes
        #[arg(long)]
        all: bool,
    },
    /// Show a node
    Show { cluster: Name, node: Name },
    /// Set labels with KEY=VALUE, and remove them with KEY-
    Label {
        cluster: Name,
        node: Name,
        #[arg(required = true, value_name = "KEY=VALUE|KEY-", value_parser = change)]
        changes: Vec<(LabelKey, Option<LabelValue>)>,
        #[command(flatten)]
        dry_run: DryRunArgs,
    },
    /// Give a node another name. The grants and settings that name it follow
    Rename {
        cluster: Name,
        node: Name,
        new_name: Name,
        #[command(flatten)]
        dry_run: DryRunArgs,
    },
    /// Change how ssh reaches a node
    #[command(group(clap::ArgGroup::new("change").required(true).multiple(true)))]
    Set {
        cluster: Name,
        node: Name,
        #[arg(long, group = "change", value_name = "HOST:PORT")]
        ssh_address: Option<Address>,
        /// Use this other node as the jump host
        #[arg(long, group = "change", value_name = "NODE", conflicts_with_all = ["direct", "cluster_jump"])]
        jump: Option<Name>,
        /// Connect directly, with no jump host
        #[arg(long, group = "change", conflicts_with = "cluster_jump")]
        direct: bool,
        /// Use the cluster's jump host, if the cluster has one
        #[arg(long, group = "change")]
        cluster_jump: bool,
    },
    /// Trust the changed host keys that a node has reported
    AcceptHostKeys {
        cluster: Name,
        node: Name,
        /// Each new host key, or its fingerprint. Check them on the node itself first
        keys: Vec<String>,
    },
    /// Remove a node, which then admits break-glass keys only
    Remove {
        cluster: Name,
        /// The node's name or id
        node: Name,
        /// Your word that the machine and its disk are gone, so that no receipt waits for it
        #[arg(long)]
        destroyed: bool,
    },
}

fn change(text: &str) -> Result<(LabelKey, Option<LabelValue>)> {
    match text.strip_suffix('-').filter(|key| !key.contains('=')) {
        Some(key) => Ok((key.parse()?, None)),
        None => Ok(keyvouch_api::labels::parse(text).map(|(key, value)| (key, Some(value)))?),
    }
}

impl NodeCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List { cluster, nodes, all } => {
                let filter = NodeFilter { nodes, all: Some(all), ..NodeFilter::default() };
                let empty = "No such nodes. Enrol one: keyvouch join-token create CLUSTER";
                session.list_in::<Node>(cluster, "nodes", &filter, empty)
            }
            Self::Show { cluster, node } => {
                session.show(&["clusters", cluster.as_str(), "nodes", node.as_str()])
            }
            Self::Label { cluster, node, changes, dry_run } => {
                let request = Relabel {
                    labels: keyvouch_api::labels::unique(changes)?,
                    dry_run: dry_run.field(),
                };
                let path = ["clusters", cluster.as_str(), "nodes", node.as_str()];
                dry_run.report(
                    session,
                    &session.client()?.patch(&path, &request)?,
                    |node: &Node| format!("Labels of {}: {}", node.name, labels(&node.labels)),
                )
            }
            Self::Rename { cluster, node, new_name, dry_run } => {
                let request = RenameNode { name: new_name, dry_run: dry_run.field() };
                let path = ["clusters", cluster.as_str(), "nodes", node.as_str(), "rename"];
                dry_run.report(session, &session.client()?.post(&path, &request)?, |new: &Node| {
                    format!("{node} is now called {}.", new.name)
                })
            }
            Self::Set { cluster, node, ssh_address, jump, direct, cluster_jump } => {
                let request = ChangeRoute {
                    ssh_address,
                    jump,
                    direct: (direct || cluster_jump).then_some(direct),
                };
                let path = ["clusters", cluster.as_str(), "nodes", node.as_str(), "ssh"];
                session.print(&session.client()?.patch(&path, &request)?, |host: &Host| {
                    let Host { name, address, jump, .. } = host;
                    let way = jump.as_ref().map_or("directly".into(), |j| format!("through {j}"));
                    say(format!("{name} is reached at {address}, {way}."))
                })
            }
            Self::AcceptHostKeys { cluster, node, keys } => {
                let keys = keys.iter().map(|key| key_search::find(session, key, true));
                let fingerprints = keys.map(|key| Ok(key?.fingerprint)).collect::<Result<_>>()?;
                let path = ["clusters", cluster.as_str(), "nodes", node.as_str(), "host-keys"];
                let host = session.client()?.post(&path, &AcceptHostKeys { fingerprints })?;
                session.print(&host, |host: &Host| {
                    say(format!("Accepted the host keys of {}.", host.name))
                })
            }
            Self::Remove { cluster, node, destroyed } => {
                let removal = NodeRemoval { destroyed: destroyed.then_some(true) };
                session
                    .client()?
                    .delete(&["clusters", cluster.as_str(), "nodes", node.as_str()], &removal)?;
                session.done(&match destroyed {
                    true => format!("Recorded that {node} is destroyed. No receipt waits for it."),
                    false => format!(
                        "Removed {node}. From its next sync it admits break-glass keys only. Once the machine is gone, run this again with --destroyed."
                    ),
                })
            }
        }
    }
}

impl Tabular for Node {
    const HEADER: &[&str] =
        &["NAME", "STATE", "LABELS", "GENERATION", "LAST SEEN", "HELPER", "LAST ERROR"];

    fn row(&self) -> Vec<String> {
        let state = match (self.state, self.status) {
            (Some(state), _) => state.word().into(),
            _ if self.gone_at.is_some() => "gone".into(),
            (None, NodeStatus::Active) => "expired".into(),
            (None, other) => enum_name(other),
        };
        let remarks = [
            (!self.held_host_keys.is_empty(), "host keys pending"),
            (!self.account_problems.is_empty(), "account problems"),
            (
                self.state.is_some() && self.ends_connections == Some(false),
                "cannot end connections",
            ),
        ];
        cells![
            self.name,
            remarks
                .iter()
                .filter(|(holds, _)| *holds)
                .fold(state, |state, (_, remark)| format!("{state}, {remark}")),
            labels(&self.labels),
            or_dash(&self.generation),
            relative(self.last_seen),
            format!("{:.20}", or_dash(&self.helper_version)),
            or_dash(&self.last_error.as_deref().map(|error| ellipsized(error, 60))),
        ]
    }
}
