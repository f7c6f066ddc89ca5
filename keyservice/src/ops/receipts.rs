//! A revocation's receipt: which nodes enforce it, and by when the others will.

use std::ops::Range;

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
        self.receipt_part(actor, id, 0..limits::PAGE.into()).await
    }

    /// The same, naming only this stretch of the nodes that are pending.
    pub async fn receipt_part(
        &self,
        actor: &Actor,
        id: &str,
        pending: Range<u64>,
    ) -> Result<Receipt> {
        actor.require_any(Role::Viewer)?;
        self.sightings_saved(super::FRESH_REPORTS).await;
        // Of one moment, so that the counts and the list agree.
        let mut db = self.store.snapshot().await?;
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
                add_cluster(&mut db, &mut receipt, cluster, &pending).await?;
            }
        }
        Ok(receipt)
    }
}

async fn add_cluster(
    db: &mut Db,
    receipt: &mut Receipt,
    cluster: Name,
    pending: &Range<u64>,
) -> Result<()> {
    let id = &receipt.revocation.id;
    let break_glass = db.ever_break_glass(id, &cluster).await?;
    // For a break-glass key, a removed node's list is live however long ago it expired.
    let live_after = if break_glass.0 { Time::from_unix_ms(0) } else { now() };
    let tally = db.tally(id, &cluster, live_after).await?;
    let before = receipt.nodes_total - receipt.nodes_confirmed;
    let end = pending.end.saturating_sub(before).min(tally.total - tally.confirmed);
    let stretch = pending.start.saturating_sub(before)..end;
    let standings = if stretch.is_empty() {
        Vec::new()
    } else {
        db.unconfirmed(id, &cluster, live_after, stretch).await?
    };
    receipt.nodes_total += tally.total;
    receipt.nodes_confirmed += tally.confirmed;
    receipt.krl_unread += tally.krl_unread;
    receipt.krl_unknown += tally.krl_unknown;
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
        receipt.pending.push(PendingNode {
            node: node.name,
            cluster: cluster.clone(),
            status: node.status,
            last_seen: node.last_seen,
            stops_by: no_deadline.is_none().then_some(node.lease),
            no_deadline: no_deadline.map(Into::into),
        });
    }
    let (ended, open) = db.connections(id, &cluster).await?;
    receipt.connections_ended += ended;
    receipt.connections_open += open;
    if db.krl_rank(id, &cluster).await? > keylist::limits::KRL as u64 {
        receipt.krl_not_covered.push(cluster);
    }
    Ok(())
}
