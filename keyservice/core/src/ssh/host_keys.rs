//! Changing a node's host keys. An old host key or an operator must approve the new keys, since
//! otherwise anyone who copied the node's credential could impersonate the node.

use std::time::Duration;

use keylist::head::NodeStatus;
use keylist::protocol::{HostKeysReply, HostKeysRequest};
use keylist::{Fingerprint, PublicKey};
use keyvouch_api::ssh::{AcceptHostKeys, Host};

use super::{has_signed, hosts};
use crate::fleet::AuthenticatedNode;
use crate::nodes;
use crate::nodes::sql::NodeRow;
use crate::prelude::*;

/// A node may change its host keys only this often, because each change adds an audit record.
const BETWEEN_CHANGES: Duration = Duration::from_secs(60);

fn fingerprints(keys: &[PublicKey]) -> Vec<Fingerprint> {
    let mut fingerprints = Vec::from_iter(keys.iter().map(PublicKey::fingerprint));
    fingerprints.sort_unstable();
    fingerprints.dedup();
    fingerprints
}

impl Service {
    pub async fn report_host_keys(
        &self,
        caller: &AuthenticatedNode,
        request: HostKeysRequest,
    ) -> Result<HostKeysReply> {
        if !(1..=limits::HOST_KEYS).contains(&request.host_keys.len()) {
            return Err(Error::invalid("host_keys", format!("give 1 to {}", limits::HOST_KEYS)));
        }
        let known = caller.node();
        let _guard = self.fleet.queues.other_writes.lock().await;
        let mut write = self.begin(&Actor::named(format!("node:{}", known.id), None)).await?;
        let node = write.db.node(&known.cluster, known.id.as_str()).await?;
        let mut node = node.filter(|node| node.status == NodeStatus::Active).ok_or_else(|| {
            Error::new(Code::Gone, "this node was removed").hint("enrol it again with --force")
        })?;
        let is_change = fingerprints(&request.host_keys) != fingerprints(&node.host_keys);
        let message = request.message(node.id.as_str());
        node.held_host_keys = if is_change { request.host_keys } else { Vec::new() };
        let Some(signature) = request.signature.filter(|_| is_change) else {
            write.db.update_node_ssh(&node).await?;
            write.db.commit().await?;
            return Ok(HostKeysReply { accepted: !is_change });
        };

        let vouches =
            |old: &&PublicKey| has_signed(old, HostKeysRequest::NAMESPACE, &message, &signature);
        let voucher =
            node.host_keys.iter().find(vouches).map(PublicKey::fingerprint).ok_or_else(|| {
                Error::invalid("signature", "it is not by a host key that the service trusts")
                    .hint("vouch with one, or with none")
            })?;
        if node.vouched_at > Some(write.origin.at - BETWEEN_CHANGES) {
            return Err(Error::new(Code::TooMany, "the host keys changed a moment ago")
                .hint("wait a minute"));
        }
        node.vouched_at = Some(write.origin.at);
        write.trust_held_keys(&mut node, Some(voucher)).await?;
        write.finish().await?;
        Ok(HostKeysReply { accepted: true })
    }
}

#[derive(Clone)]
pub struct TrustHostKeys<'a>(pub &'a str, pub &'a str, pub AcceptHostKeys);

impl Change for TrustHostKeys<'_> {
    type Outcome = Host;

    fn action(&self) -> Action<'_> {
        Action::ManageNodes(self.0)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Host> {
        let Self(cluster, node, request) = self;
        let cluster = write.cluster(cluster).await?;
        let mut node = nodes::find(&mut write.db, &cluster, node).await?;
        let held = fingerprints(&node.held_host_keys);
        let trusted = fingerprints(&node.host_keys);
        let refuse =
            |cause: &str, hint| Err(Error::conflict(cause).field("fingerprints").hint(hint));
        if held.is_empty() {
            let hint = "run `keyvouch-helper host-keys` on the node";
            return refuse("no new host key is waiting to be accepted", hint);
        }
        if let Some(key) = request.fingerprints.iter().find(|key| !held.contains(key)) {
            return refuse(&format!("the node has not reported {key}"), "find out who did report");
        }
        let mut unnamed = held.iter().filter(|key| !request.fingerprints.contains(key));
        if let Some(key) = unnamed.find(|key| !trusted.contains(key)) {
            let cause = format!("the node has also reported {key}");
            return refuse(&cause, "check it there, and name it too");
        }
        let settings = write.db.ssh_settings(&cluster.name).await?;
        write.trust_held_keys(&mut node, None).await?;
        Ok(hosts::describe(&node, &settings))
    }
}

impl Write<'_> {
    async fn trust_held_keys(
        &mut self,
        node: &mut NodeRow,
        voucher: Option<Fingerprint>,
    ) -> Result<()> {
        let before =
            std::mem::replace(&mut node.host_keys, std::mem::take(&mut node.held_host_keys));
        self.db.update_node_ssh(node).await?;
        let event = Event::HostKeysChanged {
            id: node.id.clone(),
            name: node.name.clone(),
            before,
            host_keys: node.host_keys.clone(),
            vouched_by: voucher,
        };
        self.record(Some(&node.cluster), event).await
    }
}
