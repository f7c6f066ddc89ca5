//! How far a revocation has got. Receipts, the list of revocations, the overview and the metrics all
//! go by this.

use keylist::Time;
use keylist::head::Generation;
use keyvouch_api::revocations::{Obstacle, Revocation, Standing};

use super::obstacles::{obstacles, obstructed};
use super::receipts_sql::{Mark, NodeGroup, NodeKind};
use crate::prelude::*;

/// What a node that has not confirmed a revocation means for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Risk {
    /// The node is no longer of the cluster, and its list has expired.
    None,
    /// Its list has expired, so its helper refuses the key.
    Expired,
    UntilExpiry,
    /// It may admit the key for ever, for this reason.
    Lasting(&'static str),
}

impl Risk {
    fn is_open(self) -> bool {
        matches!(self, Self::UntilExpiry | Self::Lasting(_))
    }
}

/// A cluster's nodes, by what they have confirmed.
pub(super) struct Confirmations {
    pub groups: Vec<NodeGroup>,
    had_break_glass_authority: bool,
}

impl Confirmations {
    pub async fn load(db: &mut Db, cluster: &ClusterRow) -> Result<Self> {
        let had_break_glass_authority = db.ever_had_break_glass_authority(&cluster.name).await?;
        Ok(Self { groups: db.node_groups(cluster).await?, had_break_glass_authority })
    }

    pub fn risk(&self, node: NodeKind, was_break_glass: bool) -> Risk {
        match node {
            _ if was_break_glass => {
                Risk::Lasting("the key had a break-glass grant, which outlasts the list's expiry")
            }
            NodeKind { is_live: false, is_permanent: false, .. } => Risk::None,
            _ if self.had_break_glass_authority => {
                Risk::Lasting("a certificate from a break-glass CA would outlast the list's expiry")
            }
            NodeKind { may_hold_lost_list: true, .. } => Risk::Lasting(
                "the database has lost history, in which a longer list may have been signed",
            ),
            NodeKind { is_live: true, .. } => Risk::UntilExpiry,
            _ => Risk::Expired,
        }
    }

    /// The generation after which a revocation is open, because some node may admit its key.
    fn open_after(&self, was_break_glass: bool) -> Option<Generation> {
        let at_risk =
            self.groups.iter().filter(|group| self.risk(group.kind, was_break_glass).is_open());
        at_risk.map(NodeGroup::confirmed).min()
    }
}

/// One revocation in one cluster.
pub(crate) struct Progress {
    pub standing: Standing,
    pub obstacles: Vec<Obstacle>,
    /// `None` if the cluster has no list without the revocation, so that nothing needs confirming.
    pub(super) nodes: Option<(Mark, Confirmations)>,
}

pub(crate) async fn progress(
    db: &mut Db,
    cluster: &ClusterRow,
    revocation: &Revocation,
) -> Result<Progress> {
    let mut nodes = None;
    let mut risks = Vec::new();
    if let Some(mark) = db.mark(&revocation.id, &cluster.name).await? {
        let confirmations = Confirmations::load(db, cluster).await?;
        let unconfirmed =
            confirmations.groups.iter().filter(|group| group.confirmed() < mark.generation());
        risks.extend(unconfirmed.map(|group| confirmations.risk(group.kind, mark.was_break_glass)));
        nodes = Some((mark, confirmations));
    }
    if revocation.lifted_at.is_some() {
        return Ok(Progress { standing: Standing::Lifted, obstacles: Vec::new(), nodes });
    }
    let obstacles = obstacles(db, cluster, revocation).await?;
    let standing = if !obstacles.is_empty() || risks.iter().any(|risk| risk.is_open()) {
        Standing::Open
    } else if risks.contains(&Risk::Expired) {
        Standing::Unproven
    } else {
        Standing::Complete
    };
    Ok(Progress { standing, obstacles, nodes })
}

/// The id and time of each revocation that is [`Standing::Open`] in the cluster, oldest first.
pub(crate) async fn open_revocations(
    db: &mut Db,
    cluster: &ClusterRow,
) -> Result<Vec<(Name, Time)>> {
    let confirmations = Confirmations::load(db, cluster).await?;
    let mut ids = obstructed(db, cluster).await?;
    for was_break_glass in [false, true] {
        if let Some(after) = confirmations.open_after(was_break_glass) {
            ids.extend(db.marked_after(&cluster.name, after, was_break_glass).await?);
        }
    }
    let mut open = db.times_of_unlifted(&Vec::from_iter(ids)).await?;
    open.sort_by(|a, b| (a.1, &a.0).cmp(&(b.1, &b.0)));
    Ok(open)
}
