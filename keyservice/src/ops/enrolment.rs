//! A node joins a cluster.

use std::net::IpAddr;

use keylist::head::NodeStatus;
use keylist::protocol::{EnrollReply, EnrollRequest};
use keylist::{Digest, Name, PublicKey};
use serde_json::json;

use super::actor::Actor;
use super::write::Write;
use super::{Error, Kind, Result, Service};
use crate::api::join_tokens::JoinToken;
use crate::api::ssh::Address;
use crate::store::clusters::ClusterRow;
use crate::store::nodes::NewNode;
use crate::{limits, secret};

/// The bearer of a join token, which may be expired or used up.
pub struct Joiner {
    cluster: Name,
    token: Name,
    address: IpAddr,
}

fn unknown_token() -> Error {
    Kind::Unauthenticated.because("the join token is unknown or was removed; make a new one")
}

impl Service {
    pub async fn authenticate_joiner(&self, bearer: &str, address: IpAddr) -> Result<Joiner> {
        let found = self.store.read().await?.find_join_token(Digest::of(bearer)).await?;
        found.map(|(cluster, token)| Joiner { cluster, token, address }).ok_or_else(unknown_token)
    }

    pub async fn enroll(&self, joiner: &Joiner, request: EnrollRequest) -> Result<EnrollReply> {
        let actor = Actor::named(format!("join-token:{}", joiner.token), Some(joiner.address));
        let mut write = self.begin(&actor).await?;
        let token = write.db.join_token(&joiner.cluster, joiner.token.as_str()).await?;
        let cluster = write.db.cluster(joiner.cluster.as_str()).await?;
        let (token, cluster) = token.zip(cluster).ok_or_else(unknown_token)?;

        if let Some(node) = write.db.node_by_credential(request.credential).await? {
            return match node.status {
                NodeStatus::Active if node.cluster == cluster.name => {
                    Ok(EnrollReply { id: node.id.to_string(), name: node.name, cluster: node.cluster })
                }
                NodeStatus::Active => Err(Kind::Conflict.because(
                    "this node is enrolled in another cluster; remove it there first, or add --force",
                )),
                _ => Err(Kind::Gone.because("this credential's node was removed; make a new credential")),
            };
        }
        if token.expires_at <= write.origin.at {
            let at = token.expires_at;
            return Err(Kind::Unauthenticated
                .because(format!("the join token expired at {at}; make a new one")));
        }
        if token.uses.is_some_and(|uses| token.used >= uses) {
            return Err(Kind::Unauthenticated.because("the join token is used up; make a new one"));
        }

        let id = secret::id("n");
        let (name, replaced) = claim_name(&mut write, &cluster, &token, request.name, &id).await?;
        let node = NewNode {
            id,
            name,
            labels: token.labels,
            ephemeral: token.ephemeral,
            credential: request.credential,
            ssh_address: request.ssh_address.map(ssh_address).transpose()?,
            host_keys: host_keys(&request.host_keys)?,
        };
        write.db.insert_node(&cluster.name, &node, write.origin.at).await?;
        write.db.use_join_token(&token.id).await?;
        write
            .commit(
                "node.enroll",
                Some(&cluster.name),
                &json!({ "node": node, "replaced": replaced }),
            )
            .await?;
        Ok(EnrollReply { id: node.id.to_string(), name: node.name, cluster: cluster.name })
    }
}

/// The name that the new node gets, and the id of the node that it replaces.
async fn claim_name(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    token: &JoinToken,
    wanted: Name,
    id: &Name,
) -> Result<(Name, Option<Name>)> {
    let name = token.replace.clone().unwrap_or(wanted);
    let holder = write.db.active_node(&cluster.name, name.as_str()).await?;
    let is_nameless = matches!(name.as_str(), "localhost" | "localhost.localdomain");
    match holder {
        Some(mut old) if token.replace.is_some() => {
            old.status = NodeStatus::Replaced;
            write.change_node(cluster, &old).await?;
            Ok((name, Some(old.id)))
        }
        holder if token.ephemeral && (holder.is_some() || is_nameless) => {
            let suffixed = format!("{name:.200}-{:.8}", &id.as_str()[2..]);
            Ok((suffixed.parse().map_err(|error| Error::invalid("name", error))?, None))
        }
        Some(_) => Err(Kind::Conflict.because(format!(
            "name: {name} is taken; give another --name, or use a token made with `--replace {name}`"
        ))),
        None => Ok((name, None)),
    }
}

/// A node's word ends up on ssh's command line, so it must be an address and nothing else.
fn ssh_address(text: String) -> Result<String> {
    text.parse::<Address>().map(String::from).map_err(|error| Error::invalid("ssh_address", error))
}

fn host_keys(texts: &[String]) -> Result<Vec<PublicKey>> {
    if texts.len() > limits::HOST_KEYS {
        return Err(Error::invalid("host_keys", format!("give {} at most", limits::HOST_KEYS)));
    }
    texts
        .iter()
        .map(|text| text.parse().map_err(|error| Error::invalid("host_keys", error)))
        .collect()
}
