//! Enrolling nodes. Concurrent enrolments share a transaction, and are answered once it commits.

use std::collections::HashMap;
use std::net::IpAddr;

use keylist::head::NodeStatus;
use keylist::protocol::{EnrollReply, EnrollRequest};
use keylist::{Digest, PublicKey, Time};
use keyvouch_api::join_tokens::JoinToken;
use keyvouch_api::ssh::Address;

use super::sql::{NewNode, NodeRow};
use crate::audit::sql::Entry;
use crate::fleet::{Answers, BATCH, JoinTokenBearer};
use crate::join_tokens::sql::JoinSecret;
use crate::prelude::*;
use crate::{join_tokens, secret};

type Enrolment = (JoinTokenBearer, EnrollRequest);

/// How much of a batch an enrolment fills. Replacing a node changes the cluster, so it runs alone.
pub(crate) fn weight((bearer, _): &Enrolment) -> usize {
    if bearer.token.replaces.is_some() { BATCH } else { 1 }
}

impl JoinTokenBearer {
    fn actor(&self) -> Actor {
        Actor::named(format!("join-token:{}", self.token.id), Some(self.address))
    }
}

fn unknown_token() -> Error {
    Error::new(Code::Unauthenticated, "the join token is unknown or was removed")
        .hint("make a new one")
}

impl Service {
    pub async fn authenticate_join_token(
        &self,
        bearer: &str,
        address: IpAddr,
    ) -> Result<JoinTokenBearer> {
        let token = self.fleet.queues.join_tokens.ask(Digest::of(bearer)).await?;
        Ok(JoinTokenBearer { token, address })
    }

    pub(crate) async fn find_join_tokens(&self, secrets: Vec<Digest>) -> Answers<JoinSecret> {
        let rows = self.store.read().await?.find_join_tokens(&secrets).await?;
        let found = HashMap::<_, _>::from_iter(rows.into_iter().map(|row| (row.secret, row)));
        let answer = |secret| found.get(secret).cloned().ok_or_else(unknown_token);
        Ok(secrets.iter().map(answer).collect())
    }

    pub async fn enroll(
        &self,
        bearer: &JoinTokenBearer,
        request: EnrollRequest,
    ) -> Result<EnrollReply> {
        let enrolment = (bearer.clone(), request);
        self.fleet.queues.enrolments.ask(enrolment).await
    }

    pub(crate) async fn enroll_together(&self, enrolments: Vec<Enrolment>) -> Answers<EnrollReply> {
        let mut write = self.begin(&Actor::named("service", None)).await?;
        let mut answers = Vec::new();
        let mut records = Vec::new();
        for group in enrolments.chunk_by(|a, b| a.0.token.id == b.0.token.id) {
            answers.extend(enroll_group(&mut write, group, &mut records).await?);
        }
        // Each node gets its own audit record. Set the last aside, because `commit` appends it.
        let Some((last, event)) = records.pop() else { return Ok(answers) };
        let entry = |(bearer, event): &(&JoinTokenBearer, Event)| {
            write.entry(&bearer.actor(), Some(&bearer.token.cluster), event)
        };
        let mut entries: Vec<_> = records.iter().map(entry).collect::<Result<_>>()?;
        write.db.append_audit(&mut entries).await?;
        write
            .witnesses
            .extend(records.iter().map(|(bearer, _)| Some(bearer.token.cluster.clone())));
        write.actor = last.actor();
        write.commit(Some(&last.token.cluster), event).await?;
        for Entry { actor, cluster, action, .. } in entries {
            tracing::info!(%actor, cluster, "{action}");
        }
        Ok(answers)
    }
}

/// Enrols nodes that share a join token, and appends their audit events to `records`.
async fn enroll_group<'a>(
    write: &mut Write<'_>,
    group: &'a [Enrolment],
    records: &mut Vec<(&'a JoinTokenBearer, Event)>,
) -> Answers<EnrollReply> {
    let JoinSecret { cluster, id, .. } = &group[0].0.token;
    let token = write.db.join_token(cluster, id.as_str()).await?;
    let Some((token, cluster)) = token.zip(write.db.cluster(cluster.as_str()).await?) else {
        return Ok(vec![Err(unknown_token()); group.len()]);
    };
    // A rollback may have revived the token, whichever cluster has shown it.
    if !write.db.halted_clusters().await?.is_empty() {
        return Ok(vec![Err(crate::halts::no_enrolment()); group.len()]);
    }
    let token = join_tokens::describe(&mut write.db, &cluster.name, token).await?;
    let credentials = Vec::from_iter(group.iter().map(|(_, request)| request.credential));
    let names = Vec::from_iter(group.iter().map(|(_, request)| name_for(&token, request)));
    let enrolled = write.db.nodes_by_credentials(&credentials).await?.into_iter().map(|node| {
        let NodeRow { credential, status, id, name, cluster, .. } = node;
        (credential, (status, EnrollReply { id: id.to_string(), name, cluster }))
    });
    let mut state = EnrolmentState {
        enrolled: enrolled.collect(),
        holders: write.db.name_holders(&cluster.name, &names).await?.into_iter().collect(),
        cluster: cluster.name.clone(),
        now: write.origin.at,
        token,
    };

    let mut answers = Vec::new();
    let mut nodes = Vec::new();
    for (bearer, request) in group {
        let admitted = state.admit(request);
        let reply = || state.enrolled[&request.credential].1.clone();
        answers.push(admitted.as_ref().map(|_| reply()).map_err(Error::clone));
        let Ok(Some((node, replaced))) = admitted else { continue };
        if let Some(id) = &replaced {
            let mut old = super::find(&mut write.db, &cluster, id.as_str()).await?;
            old.status = NodeStatus::Replaced;
            write.change_node(&cluster, &old).await?;
        }
        records.push((bearer, Event::NodeEnrolled { node: node.clone(), replaced }));
        nodes.push(node);
    }
    if !nodes.is_empty() {
        write.db.insert_nodes(&cluster.name, &nodes, state.now).await?;
        write.db.add_join_token_uses(&state.token.id, nodes.len() as u64).await?;
    }
    Ok(answers)
}

fn name_for<'a>(token: &'a JoinToken, request: &'a EnrollRequest) -> &'a Name {
    token.replace.as_ref().unwrap_or(&request.name)
}

/// What enrolments with one join token are checked against. It is updated as each node is admitted.
struct EnrolmentState {
    token: JoinToken,
    cluster: Name,
    now: Time,
    enrolled: HashMap<Digest, (NodeStatus, EnrollReply)>,
    /// The ids of active nodes, by name.
    holders: HashMap<Name, Name>,
}

impl EnrolmentState {
    /// Returns the new node and the id of any node that it replaces, or `None` if already enrolled.
    fn admit(&mut self, request: &EnrollRequest) -> Result<Option<(NewNode, Option<Name>)>> {
        match self.enrolled.get(&request.credential) {
            None => {}
            Some((NodeStatus::Active, node)) if node.cluster == self.cluster => return Ok(None),
            Some((NodeStatus::Active, _)) => {
                return Err(Error::conflict("this node is enrolled in another cluster")
                    .hint("remove it there first, or add --force"));
            }
            Some(_) => {
                return Err(Error::new(Code::Gone, "this credential's node was removed")
                    .hint("make a new credential"));
            }
        }
        if let Some(why) = &self.token.stopped {
            let cause = format!("the join token is stopped, since {why}");
            return Err(Error::new(Code::Unauthenticated, cause).hint("make a new one"));
        }
        if self.token.expires_at <= self.now {
            let at = self.token.expires_at;
            let cause = format!("the join token expired at {at}");
            return Err(Error::new(Code::Unauthenticated, cause).hint("make a new one"));
        }
        if self.token.uses.is_some_and(|uses| self.token.used >= uses) {
            return Err(Error::new(Code::Unauthenticated, "the join token is used up")
                .hint("make a new one"));
        }

        let id = secret::id("n");
        let (name, replaced) = self.claim_name(name_for(&self.token, request).clone(), &id)?;
        let node = NewNode {
            id: id.clone(),
            name: name.clone(),
            labels: self.token.labels.clone(),
            ephemeral: self.token.ephemeral,
            credential: request.credential,
            ssh_address: request.ssh_address.clone().map(ssh_address).transpose()?,
            host_keys: host_keys(&request.host_keys)?,
        };
        self.token.used += 1;
        self.holders.insert(name.clone(), id.clone());
        let reply = EnrollReply { id: id.to_string(), name, cluster: self.cluster.clone() };
        self.enrolled.insert(request.credential, (NodeStatus::Active, reply));
        Ok(Some((node, replaced)))
    }

    /// Returns the new node's name, and the id of any node that it replaces.
    fn claim_name(&self, name: Name, id: &Name) -> Result<(Name, Option<Name>)> {
        let is_nameless = matches!(name.as_str(), "localhost" | "localhost.localdomain");
        match self.holders.get(&name) {
            Some(old) if self.token.replace.is_some() => Ok((name, Some(old.clone()))),
            holder if self.token.ephemeral && (holder.is_some() || is_nameless) => {
                let suffixed = format!("{name:.200}-{:.8}", &id.as_str()[2..]);
                Ok((suffixed.parse().map_err(|error| Error::invalid("name", error))?, None))
            }
            Some(_) => Err(Error::conflict(format!("{name} is taken"))
                .field("name")
                .hint(format!("give another --name, or use a token made with `--replace {name}`"))),
            None => Ok((name, None)),
        }
    }
}

/// Validates the address strictly, because it comes from a node and ends up on ssh's command line.
fn ssh_address(text: String) -> Result<String> {
    text.parse::<Address>().map(String::from).map_err(|error| Error::invalid("ssh_address", error))
}

fn host_keys(texts: &[String]) -> Result<Vec<PublicKey>> {
    if texts.len() > limits::HOST_KEYS {
        return Err(Error::invalid("host_keys", format!("give {} at most", limits::HOST_KEYS)));
    }
    let invalid = |error| Error::invalid("host_keys", error);
    texts.iter().map(|text| text.parse().map_err(invalid)).collect()
}
