//! A revocation's receipt: which nodes enforce it, and by when the others will.

use std::net::IpAddr;
use std::ops::Range;

use keylist::Digest;
use keyvouch_api::revocations::{Cause, Obstacle, PendingNode, Receipt, Standing};

use super::follow_up::other_keys;
use super::obstacles::nodes_with_key_files;
use super::receipts_sql::{Mark, NodeGroup};
use super::standing::{Confirmations, Progress, Risk, progress};
use crate::people::keys::owns_key;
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
        let revocation = found.ok_or_else(|| super::not_found(id))?;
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
        let mut receipt = Receipt {
            standing: if revocation.lifted_at.is_some() {
                Standing::Lifted
            } else {
                Standing::Complete
            },
            obstacles: Vec::new(),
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
        let may_view = |cluster: &ClusterRow| actor.may(Action::View(Some(cluster.name.as_str())));
        let mut clusters = db.all_clusters().await?;
        clusters.retain(|cluster| receipt.revocation.is_meant_for(&cluster.name));
        clusters.sort_by_key(|cluster| (!may_view(cluster), cluster.name.clone()));
        let mut is_open_elsewhere = false;
        for cluster in &clusters {
            let Progress { standing, obstacles, nodes } =
                progress(&mut db, cluster, &receipt.revocation).await?;
            receipt.standing = receipt.standing.max(standing);
            if may_view(cluster) {
                receipt.obstacles.extend(obstacles);
            } else {
                is_open_elsewhere |= !obstacles.is_empty()
                    || (standing == Standing::Open && !is_counted(&cluster.name));
            }
            if let Some((mark, nodes)) = nodes.filter(|_| is_counted(&cluster.name)) {
                let pending = if may_view(cluster) { &pending } else { &(0..0) };
                add_nodes(&mut db, &mut receipt, cluster, (&mark, &nodes), pending).await?;
            }
        }
        receipt.obstacles.truncate(limits::OBSTACLES - usize::from(is_open_elsewhere));
        receipt.obstacles.extend(is_open_elsewhere.then(|| Obstacle {
            cause: Cause::OtherCluster,
            cluster: None,
            node: None,
            fingerprint: None,
            detail: "the key may still get into a cluster that you may not view".into(),
            fix: "ask an admin to look at this receipt".into(),
        }));
        receipt.revocation.clusters.iter_mut().for_each(|clusters| clusters.retain(is_counted));
        Ok(receipt)
    }
}

async fn made_with(db: &mut Db, id: &str, credential: Digest) -> Result<bool> {
    Ok(db.is_revocation_made_with(id, credential, db.now - limits::FOLLOWING_RECEIPT).await?)
}

async fn add_nodes(
    db: &mut Db,
    receipt: &mut Receipt,
    cluster: &ClusterRow,
    (mark, nodes): (&Mark, &Confirmations),
    pending: &Range<u64>,
) -> Result<()> {
    let id = &receipt.revocation.id;
    let risk = |kind| nodes.risk(kind, mark.was_break_glass);
    let before = receipt.nodes_total - receipt.nodes_confirmed;
    let mut unconfirmed = Vec::<&NodeGroup>::new();
    for group in nodes.groups.iter().filter(|group| risk(group.kind) != Risk::None) {
        receipt.nodes_total += group.count;
        receipt.krl_unread += group.krl_unread;
        receipt.krl_unknown += group.krl_unknown;
        match group.confirmed() >= mark.generation() {
            true => receipt.nodes_confirmed += group.count,
            false => unconfirmed.push(group),
        }
    }
    let range = pending.start.saturating_sub(before)..pending.end.saturating_sub(before);
    if !range.is_empty() && !unconfirmed.is_empty() {
        let with_key_files = nodes_with_key_files(db, cluster, id).await?;
        let kinds = unconfirmed.iter().map(|group| group.kind).collect();
        for node in db.unconfirmed(cluster, mark, kinds, range).await? {
            let no_deadline = match risk(node.kind) {
                Risk::Lasting(why) => Some(why),
                _ => with_key_files
                    .contains(&node.id)
                    .then_some("a key file there admits the key, whatever becomes of the list"),
            };
            receipt.pending.push(PendingNode {
                node: node.name,
                id: node.id,
                cluster: cluster.name.clone(),
                status: node.status,
                last_seen: node.last_seen,
                stops_by: no_deadline.is_none().then_some(node.lease),
                no_deadline: no_deadline.map(Into::into),
            });
        }
    }
    let (ended, open) = db.connections(id, &cluster.name).await?;
    receipt.connections_ended += ended;
    receipt.connections_open += open;
    if db.krl_position(id, &cluster.name).await? > keylist::limits::KRL as u64 {
        receipt.krl_not_covered.push(cluster.name.clone());
    }
    Ok(())
}
