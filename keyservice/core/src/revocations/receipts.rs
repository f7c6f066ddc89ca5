//! A revocation's receipt: which nodes enforce it, and by when the others will.

use std::net::IpAddr;
use std::ops::Range;

use keylist::{Digest, Time};
use keyvouch_api::revocations::{PendingNode, Receipt};

use super::follow_up::{other_keys, owns_key};
use crate::prelude::*;

pub struct ReceiptReader {
    actor: Actor,
    is_maker: bool,
}

impl Service {
    /// Authenticates a receipt's reader. The credential that made the revocation is accepted even
    /// if it has ended, so that someone who revoked their own sign-in key can follow the receipt.
    pub async fn receipt_reader(
        &self,
        bearer: &str,
        address: IpAddr,
        id: &str,
    ) -> Result<ReceiptReader> {
        let mut db = self.store.read_credentials().await?;
        let digest = Digest::of(bearer);
        let is_maker = made_with(&mut db, id, digest).await?;
        let actor = match Actor::identify(&mut db, digest, Some(address)).await {
            Err(error) if is_maker && error.code == Code::Unauthenticated => {
                Actor::named("ended", None)
            }
            other => other?,
        };
        Ok(ReceiptReader { actor, is_maker })
    }

    pub async fn receipt(&self, reader: &ReceiptReader, id: &str) -> Result<Receipt> {
        self.read_receipt(&reader.actor, reader.is_maker, id, 0..limits::PAGE.into()).await
    }

    /// Returns the receipt with one page of its pending nodes: those at the indexes in `pending`.
    pub async fn receipt_page(
        &self,
        actor: &Actor,
        id: &str,
        pending: Range<u64>,
    ) -> Result<Receipt> {
        let mut is_maker = false;
        if let Some(credential) = &actor.credential {
            is_maker = made_with(&mut self.store.read().await?, id, credential.digest).await?;
        }
        self.read_receipt(actor, is_maker, id, pending).await
    }

    /// Names only nodes in clusters that the actor may view. Whoever made the revocation or owns
    /// its key also gets the other nodes in the counts, so that "all confirmed" covers every node.
    async fn read_receipt(
        &self,
        actor: &Actor,
        is_maker: bool,
        id: &str,
        pending: Range<u64>,
    ) -> Result<Receipt> {
        let found = self.store.read_credentials().await?.revocation(id).await?;
        let key = found.as_ref().and_then(|revocation| revocation.fingerprint);
        let is_own =
            is_maker || owns_key(&mut self.store.read_credentials().await?, actor, key).await?;
        let among = if is_own { None } else { actor.view_scope()? };
        let mut revocation = found.ok_or_else(|| super::not_found(id))?;
        if let Some(cluster) = revocation.cluster.as_ref().filter(|_| among.is_some()) {
            actor.authorize(Action::View(Some(cluster.as_str())))?;
        }
        self.fleet.reports.flush_for_read().await;
        // Use a snapshot, so that the counts agree with the list of pending nodes.
        let mut db = self.store.snapshot().await?;
        if db.visible_revocations(vec![revocation.id.clone()], among.as_deref()).await?.is_empty() {
            return Err(super::not_found(id));
        }
        let is_counted =
            |cluster: &Name| among.as_ref().is_none_or(|among| among.contains(cluster));
        let mut keys = db.bans(&revocation.id).await?;
        keys.retain(|ban| ban.cluster.as_ref().is_none_or(is_counted));
        let clusters = db.marked_clusters(&revocation.id).await?;
        let other_keys = other_keys(&mut db, actor, &revocation).await?;
        revocation.clusters.iter_mut().for_each(|clusters| clusters.retain(is_counted));
        let mut receipt = Receipt {
            revocation,
            keys,
            partial: !clusters.iter().all(is_counted),
            nodes_total: 0,
            nodes_confirmed: 0,
            pending: Vec::new(),
            connections_ended: 0,
            connections_open: 0,
            krl_not_covered: Vec::new(),
            krl_unread: 0,
            krl_unknown: 0,
            other_keys,
        };
        let may_view = |cluster: &Name| actor.may(Action::View(Some(cluster.as_str())));
        let (named, unnamed): (Vec<_>, Vec<_>) =
            clusters.into_iter().filter(is_counted).partition(may_view);
        for cluster in named {
            add_cluster(&mut db, &mut receipt, cluster, &pending).await?;
        }
        for cluster in unnamed {
            add_cluster(&mut db, &mut receipt, cluster, &(0..0)).await?;
        }
        Ok(receipt)
    }
}

async fn made_with(db: &mut Db, id: &str, credential: Digest) -> Result<bool> {
    Ok(db.is_revocation_made_with(id, credential, db.now - limits::FOLLOWING_RECEIPT).await?)
}

async fn add_cluster(
    db: &mut Db,
    receipt: &mut Receipt,
    cluster: Name,
    pending: &Range<u64>,
) -> Result<()> {
    let id = &receipt.revocation.id;
    let break_glass = db.ever_break_glass(id, &cluster).await?;
    // A break-glass key outlasts the list's expiry, so then count removed nodes of any age.
    let live_after = if break_glass.0 { Time::from_unix_ms(0) } else { db.now };
    let tally = db.tally(id, &cluster, live_after).await?;
    let before = receipt.nodes_total - receipt.nodes_confirmed;
    let end = pending.end.saturating_sub(before).min(tally.total - tally.confirmed);
    let range = pending.start.saturating_sub(before)..end;
    let unconfirmed = if range.is_empty() {
        Vec::new()
    } else {
        db.unconfirmed(id, &cluster, live_after, range).await?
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
    for node in unconfirmed {
        // A node that predates the last recovery and has not confirmed since may hold a lost list.
        // The cluster's epoch is the Unix time of that recovery.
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
    if db.krl_position(id, &cluster).await? > keylist::limits::KRL as u64 {
        receipt.krl_not_covered.push(cluster);
    }
    Ok(())
}
