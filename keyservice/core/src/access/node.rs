//! What the service knows of one node: what its helper will decide, what it may decide by the list
//! that it holds, and what its sshd does regardless.

use keylist::decision::{Form, Holder, Situation, judge};
use keylist::head::{Generation, Node, NodeStatus};
use keylist::list::Grant;
use keylist::{Labels, PublicKey, Time};

use crate::drift::sql::ScanRow;
use crate::nodes::sql::{KeptGrant, NodeRow};
use crate::prelude::*;

pub(super) struct NodeView {
    pub row: NodeRow,
    pub scan: Option<ScanRow>,
    /// What the head that it holds may say of it.
    pub held: Vec<Node>,
    kept: Vec<KeptGrant>,
}

row! {
    struct Version {
        until_epoch: u64,
        until_counter: u64,
        name: Name,
        labels: Labels,
        status: NodeStatus,
    }
}

impl NodeView {
    pub async fn load(db: &mut Db, row: NodeRow) -> Result<Self> {
        let oldest = row.oldest_held();
        let versions = sql!(
            "SELECT * FROM node_versions WHERE node = $row.id
             AND (until_epoch, until_counter) > ($oldest.epoch, $oldest.counter) ORDER BY until_epoch, until_counter"
        );
        let mut held = Vec::new();
        let mut was_sent_more = true;
        for Version { until_epoch, until_counter, name, labels, status } in db.all(versions).await?
        {
            held.extend(was_sent_more.then(|| Node { name, labels, status, ..row.described() }));
            was_sent_more =
                Generation { epoch: until_epoch, counter: until_counter } <= row.newest_held();
        }
        held.extend(was_sent_more.then(|| row.described()));
        let kept = match row.status {
            NodeStatus::Active => Vec::new(),
            _ => db.kept_grants(&row.id).await?,
        };
        let mut scan = db.scans(std::slice::from_ref(&row.id)).await?.pop();
        // Such a node makes accounts between its scans.
        if let Some(scan) = scan.as_mut().filter(|_| row.manages_accounts) {
            scan.sshd.accounts = None;
        }
        Ok(Self { row, scan, held, kept })
    }

    /// The grant as the node honours it once it has the latest list, if it does.
    pub fn will_honour(
        &self,
        cluster: &ClusterRow,
        key: &PublicKey,
        grant: Grant,
        now: Time,
    ) -> Option<Grant> {
        self.honours(cluster.situation(Some(&self.row.described()), now), key, grant)
    }

    /// The grant as the node may honour it now, given that its list admits the key through it.
    pub fn may_honour(&self, key: &PublicKey, grant: &Grant, now: Time) -> Option<Grant> {
        let list_expired = self.row.is_expired(now);
        let at = |node| Situation {
            node: Some(node),
            min_rsa_bits: 0,
            now,
            list_expired,
            holder: Holder::Unchecked,
        };
        self.held.iter().find_map(|node| self.honours(at(node), key, grant.clone()))
    }

    fn honours(&self, at: Situation<'_>, key: &PublicKey, grant: Grant) -> Option<Grant> {
        let grant = match at.node.filter(|node| node.status != NodeStatus::Active) {
            Some(_) => KeptGrant::narrow(&self.kept, &self.row, key.fingerprint(), grant)?,
            None => grant,
        };
        judge(key, &grant, &at, Form::Any).is_ok().then_some(grant)
    }

    /// Why sshd does not honour what the helper prints, by the node's last scan.
    pub fn sshd_refusal(&self, account: Option<&str>, key_type: Option<&str>) -> Option<String> {
        let scan = self.scan.as_ref()?;
        let unwired = (!scan.wired).then(|| "sshd does not ask the helper".into());
        let why: String = unwired.or_else(|| scan.sshd.refusal(account, key_type))?;
        Some(format!("{why} (by its scan at {})", scan.scanned_at))
    }

    /// Why a way in that is not break-glass is dormant here, if the list has expired.
    pub fn expiry(&self, now: Time) -> Option<String> {
        let why = "the node's list has expired, so until it reaches the service only break-glass grants hold";
        self.row.is_expired(now).then(|| why.into())
    }
}
