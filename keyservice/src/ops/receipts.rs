//! A revocation's receipt: which nodes enforce it, and by when the others will.

use keylist::{Name, Time};

use super::actor::Actor;
use super::{Result, Service, now, revocations};
use crate::api::revocations::{PendingNode, Receipt};
use crate::api::roles::Role;
use crate::limits;
use crate::store::Db;

impl Service {
    /// It covers the clusters that the actor may view.
    pub async fn receipt(&self, actor: &Actor, id: &str) -> Result<Receipt> {
        actor.require_any(Role::Viewer)?;
        self.sightings_saved(super::FRESH_REPORTS).await;
        let mut db = self.store.read().await?;
        let revocation = revocations::find(&mut db, id).await?;
        if let Some(cluster) = &revocation.cluster {
            actor.require(Role::Viewer, Some(cluster.as_str()))?;
        }
        let may_view = |cluster: &Name| actor.has(Role::Viewer, Some(cluster.as_str()));
        let mut keys = db.bans(&revocation.id).await?;
        keys.retain(|ban| ban.cluster.as_ref().is_none_or(may_view));
        let clusters = db.marked_clusters(&revocation.id).await?;
        let mut receipt = Receipt {
            revocation,
            keys,
            partial: !clusters.iter().all(may_view),
            nodes_total: 0,
            nodes_confirmed: 0,
            pending: Vec::new(),
            connections_ended: 0,
            connections_open: 0,
            krl_not_covered: Vec::new(),
            krl_unread: 0,
            krl_unknown: 0,
        };
        for cluster in clusters {
            if may_view(&cluster) {
                add_cluster(&mut db, &mut receipt, cluster).await?;
            }
        }
        Ok(receipt)
    }
}

async fn add_cluster(db: &mut Db, receipt: &mut Receipt, cluster: Name) -> Result<()> {
    let id = &receipt.revocation.id;
    let break_glass = db.ever_break_glass(id, &cluster).await?;
    // For a break-glass key, a removed node's list is live however long ago it expired.
    let live_after = if break_glass.0 { Time::from_unix_ms(0) } else { now() };
    // One statement, so that the counts and the list agree.
    let standings = db.standings(id, &cluster, live_after).await?;
    let no_deadline = match break_glass {
        (true, _) => Some("the key had a break-glass grant, which outlasts the list's expiry"),
        (_, true) => Some("a certificate from a break-glass CA would outlast the list's expiry"),
        _ => None,
    };
    let row = db.cluster(cluster.as_str()).await?;
    for node in standings {
        // An epoch after the first is numbered by the time at which lost history was given up.
        let may_hold_lost_head = row.as_ref().is_some_and(|row| {
            let was_there = node.created_at.unix_ms().unsigned_abs() / 1000 <= row.epoch;
            row.halted_at.is_some() || (was_there && node.confirmed_epoch < row.epoch)
        });
        let lost = may_hold_lost_head.then_some(
            "the database has lost history, in which a longer list may have been signed",
        );
        let no_deadline = no_deadline.or(lost);
        receipt.nodes_total += 1;
        receipt.nodes_confirmed += u64::from(node.confirmed);
        receipt.krl_unread += u64::from(node.krl_read_by_sshd == Some(false));
        receipt.krl_unknown += u64::from(node.krl_read_by_sshd.is_none());
        if !node.confirmed && receipt.pending.len() < limits::PAGE as usize {
            receipt.pending.push(PendingNode {
                node: node.name,
                cluster: cluster.clone(),
                status: node.status,
                last_seen: node.last_seen,
                stops_by: no_deadline.is_none().then_some(node.lease),
                no_deadline: no_deadline.map(Into::into),
            });
        }
    }
    let (ended, open) = db.connections(id, &cluster).await?;
    receipt.connections_ended += ended;
    receipt.connections_open += open;
    if db.krl_rank(id, &cluster).await? > keylist::limits::KRL as u64 {
        receipt.krl_not_covered.push(cluster);
    }
    Ok(())
}
