//! Signing a head for a node.

use std::time::Duration;

use keylist::head::{FORMAT, Head};
use keylist::protocol::{ChainReply, SyncReply, SyncRequest};

use super::{Member, lock};
use crate::ops::{Kind, Result, Service, now};

/// A lease runs ahead of the heads that it covers by a hundredth of `max_offline`, up to this, so
/// that most syncs write nothing.
const LEASE_SLACK: Duration = Duration::from_secs(300);

impl Service {
    pub async fn sync(&self, member: &Member, request: SyncRequest) -> Result<SyncReply> {
        if !request.formats.contains(&FORMAT) {
            return Err(Kind::NoCommonFormat.because(format!(
                "formats: this service writes format {FORMAT}; upgrade it, or keyvouch-helper"
            )));
        }
        // Again, since the body may have been slow to come.
        let (known, cluster) = self.read_node(member.credential).await?;
        let mut sighting = self.sighting(&cluster, &request.report).await?;
        self.fleet.sightings.add(&known.row.id, sighting.clone());
        self.check_history(&known.row, &cluster, request.last_head.as_ref()).await?;

        let (issued_at, max_offline) = (now(), Duration::from(cluster.settings.max_offline));
        let expires_at = issued_at + max_offline;
        // A receipt promises that no head outlasts the lease, so the lease is durable first.
        if *lock(&known.lease) < expires_at {
            sighting.lease = expires_at + LEASE_SLACK.min(max_offline / 100);
            let lease = sighting.lease;
            self.fleet.sightings.add(&known.row.id, sighting);
            self.save_sightings().await?;
            *lock(&known.lease) = lease;
        }
        let head = Head {
            format: FORMAT,
            cluster: cluster.name.clone(),
            node: known.row.described(),
            settings: cluster.settings,
            generation: cluster.generation(),
            change: cluster.change,
            issued_at,
            expires_at,
            nonce: request.nonce,
            root: cluster.root,
        };
        let mut chain = self.chain().chain;
        chain.retain(|statement| statement.version > request.root_version);
        let pages = self.changed_pages(&cluster, request.have).await?;
        Ok(SyncReply {
            head: head.sign(&self.keyring.signing_key, &self.keyring.certificate),
            chain,
            pages,
        })
    }

    pub fn chain(&self) -> ChainReply {
        ChainReply { chain: self.keyring.trust.chain() }
    }
}
