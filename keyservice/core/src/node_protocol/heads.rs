//! Signing a head for a node.

use std::time::Duration;

use keylist::head::{FORMAT, Head};
use keylist::protocol::{ChainReply, SyncRequest};

use crate::fleet::AuthenticatedNode;
use crate::lock::lock;
use crate::prelude::*;

/// A node's lease is the saved time by which all its heads expire. It is extended by an extra 1% of
/// `max_offline`, up to this much, so that most syncs write nothing.
const LEASE_SLACK: Duration = Duration::from_secs(300);
/// If a node's lease has this long left, a sync waits only `BRIEF_WAIT` to save a longer lease.
const LEASE_LEFT: Duration = Duration::from_secs(60);
const BRIEF_WAIT: Duration = Duration::from_millis(700);

impl Service {
    /// Returns a [`keylist::protocol::SyncReply`].
    pub async fn sync_as_json(
        &self,
        caller: &AuthenticatedNode,
        request: SyncRequest,
    ) -> Result<String> {
        if !request.formats.contains(&FORMAT) {
            let cause = format!("this service writes format {FORMAT}");
            return Err(Error::new(Code::NoCommonFormat, cause)
                .field("formats")
                .hint("upgrade it, or keyvouch-helper"));
        }
        self.check_may_sign().await?;
        // Read the node again, since the request body may have taken long to arrive.
        let (mut known, mut cluster) = self.fleet.nodes.read(caller.credential).await?;
        let mut node_report = self.fleet.node_report(&cluster, &known.row, request.report).await?;
        self.fleet.reports.add(&known.row.id, node_report.clone());
        self.check_history(&known.row, &cluster, (request.last_head, request.last_notice)).await?;

        // Receipts promise that no head outlasts the node's saved `lease`. So save the lease, then
        // read the cluster: if a receipt showed the old lease, this head has its revocation.
        let issued_at = self.now();
        let mut lease = *lock(&known.lease);
        let expires_at = loop {
            let max_offline = Duration::from(cluster.settings.max_offline);
            if issued_at + max_offline <= lease {
                break issued_at + max_offline;
            }
            node_report.lease = issued_at + max_offline + LEASE_SLACK.min(max_offline / 100);
            self.fleet.reports.add(&known.row.id, node_report.clone());
            // A full disk or a long write must not delay a revocation. If saving is slow, this head
            // expires with the old lease, which is no earlier than the node's current head does.
            let has_lease_left = lease > issued_at + LEASE_LEFT;
            let timeout = if has_lease_left { BRIEF_WAIT } else { limits::WAIT };
            let is_saved = self.fleet.reports.wait_until_saved(timeout).await;
            match (is_saved, has_lease_left) {
                (true, _) => lease = node_report.lease,
                (false, true) => break lease,
                (false, false) => {
                    return Err(Error::new(Code::Unavailable, "the database cannot be written")
                        .hint("see the service's log"));
                }
            }
            *lock(&known.lease) = lease;
            self.check_may_sign().await?;
            (known, cluster) = self.fleet.nodes.read(caller.credential).await?;
            cluster.check_not_halted()?;
        };
        node_report.signed = Some(cluster.generation());
        self.fleet.reports.add(&known.row.id, node_report);
        let (root, pages) = self.fleet.list_for(&cluster, &known.row, request.have).await?;
        let head = Head {
            format: FORMAT,
            cluster: cluster.name.clone(),
            node: known.row.described(),
            settings: cluster.settings,
            generation: cluster.generation(),
            change: cluster.change,
            record: cluster.record,
            issued_at,
            expires_at,
            nonce: request.nonce,
            root,
        };
        let keyring = self.keyring();
        let mut chain = keyring.trust.chain();
        chain.retain(|statement| statement.version > request.root_version);
        let head = keyring.head_signer.sign_as_fields(&head);
        let chain = serde_json::to_string(&chain).map_err(anyhow::Error::from)?;
        Ok(["{", &head, r#","chain":"#, &chain, r#","pages":"#, &pages, "}"].concat())
    }

    pub fn chain(&self) -> ChainReply {
        ChainReply { chain: self.keyring().trust.chain() }
    }
}
