//! Enrolling nodes. Concurrent enrolments share a transaction, and are answered once it commits.

use std::collections::HashMap;
use std::net::IpAddr;

use keylist::head::NodeStatus;
use keylist::protocol::{EnrollReply, EnrollRequest};
use keylist::{Digest, Labels, PublicKey};
use keyvouch_api::ssh::Address;

use super::sql::{NewNode, NodeRow};
use crate::audit::sql::Entry;
use crate::fleet::{Answers, BATCH, Joiner, Ticket};
use crate::join_tokens::sql::JoinSecret;
use crate::prelude::*;
use crate::{join_tokens, secret};

type Enrolment = (Joiner, EnrollRequest);

/// How much of a batch an enrolment fills. Replacing a node changes the cluster, so it runs alone.
pub(crate) fn weight((joiner, _): &Enrolment) -> usize {
    match joiner.ticket {
        Ticket::Token(JoinSecret { replaces: Some(_), .. }) => BATCH,
        Ticket::Token(_) => 1,
        // Using up an issuer's token takes queries of its own.
        Ticket::Rule(_) => 8,
    }
}

impl Joiner {
    /// The cluster and the id of its join token or join rule.
    fn source(&self) -> (&Name, &Name) {
        match &self.ticket {
            Ticket::Token(token) => (&token.cluster, &token.id),
            Ticket::Rule(found) => (&found.rule.cluster, &found.rule.id),
        }
    }

    fn cluster(&self) -> &Name {
        self.source().0
    }

    fn actor(&self) -> Actor {
        let id = self.source().1;
        let Ticket::Rule(found) = &self.ticket else {
            return Actor::named(format!("join-token:{id}"), Some(self.address));
        };
        let mut actor = Actor::named(format!("join-rule:{id}"), Some(self.address));
        actor.permissions.workload = Some(found.token.workload(&found.rule.issuer, id));
        actor
    }

    /// The name that the ticket gives the node, or else the one that it asks for.
    fn name<'a>(&'a self, request: &'a EnrollRequest) -> &'a Name {
        let given = match &self.ticket {
            Ticket::Token(token) => &token.replaces,
            Ticket::Rule(found) => &found.name,
        };
        given.as_ref().unwrap_or(&request.name)
    }
}

fn unknown_token() -> Error {
    Error::new(Code::Unauthenticated, "the join token is unknown or was removed")
        .hint("make a new one")
}

impl Service {
    pub async fn authenticate_joiner(&self, bearer: &str, address: IpAddr) -> Result<Joiner> {
        let ticket = match bearer.contains('.') {
            true => Ticket::Rule(Box::pin(self.match_join_rule(bearer)).await?.into()),
            false => Ticket::Token(self.fleet.queues.join_tokens.ask(Digest::of(bearer)).await?),
        };
        Ok(Joiner { ticket, address })
    }

    pub(crate) async fn find_join_tokens(&self, secrets: Vec<Digest>) -> Answers<JoinSecret> {
        let rows = self.store.read().await?.find_join_tokens(&secrets).await?;
        let found = HashMap::<_, _>::from_iter(rows.into_iter().map(|row| (row.secret, row)));
        let answer = |secret| found.get(secret).cloned().ok_or_else(unknown_token);
        Ok(secrets.iter().map(answer).collect())
    }

    pub async fn enroll(&self, bearer: &Joiner, request: EnrollRequest) -> Result<EnrollReply> {
        let enrolment = (bearer.clone(), request);
        self.fleet.queues.enrolments.ask(enrolment).await
    }

    pub(crate) async fn enroll_together(&self, enrolments: Vec<Enrolment>) -> Answers<EnrollReply> {
        let mut write = self.begin(&Actor::named("service", None)).await?;
        let mut answers = Vec::new();
        let mut records = Vec::new();
        for group in enrolments.chunk_by(|a, b| a.0.source() == b.0.source()) {
            answers.extend(enroll_group(&mut write, group, &mut records).await?);
        }
        // Each node gets its own audit record. Set the last aside, because `commit` appends it.
        let Some((last, event)) = records.pop() else { return Ok(answers) };
        let entry = |(bearer, event): &(&Joiner, Event)| {
            write.entry(&bearer.actor(), Some(bearer.cluster()), event)
        };
        let mut entries: Vec<_> = records.iter().map(entry).collect::<Result<_>>()?;
        write.db.append_audit(&mut entries).await?;
        write.witnesses.extend(records.iter().map(|(bearer, _)| Some(bearer.cluster().clone())));
        write.actor = last.actor();
        write.commit(Some(last.cluster()), event).await?;
        for Entry { actor, cluster, action, .. } in entries {
            tracing::info!(%actor, cluster, "{action}");
        }
        Ok(answers)
    }
}

/// Enrols nodes that share a join token or a join rule, and appends their audit events to `records`.
async fn enroll_group<'a>(
    write: &mut Write<'_>,
    group: &'a [Enrolment],
    records: &mut Vec<(&'a Joiner, Event)>,
) -> Answers<EnrollReply> {
    let first = &group[0].0;
    let admission = Admission::load(&mut write.db, first).await?;
    let Some((admission, cluster)) =
        admission.zip(write.db.cluster(first.cluster().as_str()).await?)
    else {
        return Ok(vec![Err(unknown_token()); group.len()]);
    };
    // A rollback may have revived the token, whichever cluster has shown it.
    if !write.db.halted_clusters().await?.is_empty() {
        return Ok(vec![Err(crate::halts::no_enrolment()); group.len()]);
    }
    let credentials = Vec::from_iter(group.iter().map(|(_, request)| request.credential));
    let names = Vec::from_iter(group.iter().map(|(joiner, request)| joiner.name(request)));
    let enrolled = write.db.nodes_by_credentials(&credentials).await?.into_iter().map(|node| {
        let NodeRow { credential, status, id, name, cluster, .. } = node;
        (credential, (status, EnrollReply { id: id.to_string(), name, cluster }))
    });
    let mut state = EnrolmentState {
        enrolled: enrolled.collect(),
        holders: write.db.name_holders(&cluster.name, &names).await?.into_iter().collect(),
        cluster: cluster.name.clone(),
        admission,
    };

    let mut answers = Vec::new();
    let mut nodes = Vec::new();
    for (joiner, request) in group {
        let admitted = match state.admit(&mut write.db, joiner, request).await {
            Err(error) if error.is_failure() => return Err(error),
            admitted => admitted,
        };
        let reply = || state.enrolled[&request.credential].1.clone();
        answers.push(admitted.as_ref().map(|_| reply()).map_err(Error::clone));
        let Ok(Some((node, replaced))) = admitted else { continue };
        if let Some(id) = &replaced {
            let mut old = super::find(&mut write.db, &cluster, id.as_str()).await?;
            old.status = NodeStatus::Replaced;
            write.change_node(&cluster, &old).await?;
        }
        records.push((joiner, Event::NodeEnrolled { node: node.clone(), replaced }));
        nodes.push(node);
    }
    if !nodes.is_empty() {
        write.db.insert_nodes(&cluster.name, &nodes, write.origin.at).await?;
        write.db.add_join_token_uses(first.source().1, nodes.len() as u64).await?;
    }
    Ok(answers)
}

/// What a join token or a join rule allows now.
struct Admission {
    labels: Labels,
    ephemeral: bool,
    uses_left: Option<u32>,
    /// Why it enrols no more nodes.
    stopped: Option<String>,
}

impl Admission {
    /// Returns `None` if the token or the rule has been removed.
    async fn load(db: &mut Db, joiner: &Joiner) -> Result<Option<Self>> {
        let (cluster, id) = joiner.source();
        if let Ticket::Rule(_) = joiner.ticket {
            let rule = db.join_rule(id.as_str()).await?;
            return Ok(rule.map(|rule| Self {
                labels: rule.labels,
                ephemeral: rule.ephemeral,
                uses_left: None,
                stopped: None,
            }));
        }
        let Some(token) = db.join_token(cluster, id.as_str()).await? else { return Ok(None) };
        let token = join_tokens::describe(db, cluster, token).await?;
        let expired = (token.expires_at <= db.now)
            .then(|| format!("the join token expired at {}", token.expires_at));
        Ok(Some(Self {
            stopped: token
                .stopped
                .map(|why| format!("the join token is stopped, since {why}"))
                .or(expired),
            uses_left: token.uses.map(|uses| uses.saturating_sub(token.used)),
            labels: token.labels,
            ephemeral: token.ephemeral,
        }))
    }
}

/// What a group of enrolments is checked against. It is updated as each node is admitted.
struct EnrolmentState {
    admission: Admission,
    cluster: Name,
    enrolled: HashMap<Digest, (NodeStatus, EnrollReply)>,
    /// The ids of active nodes, by name.
    holders: HashMap<Name, Name>,
}

impl EnrolmentState {
    /// Returns the new node and the id of any node that it replaces, or `None` if already enrolled.
    async fn admit(
        &mut self,
        db: &mut Db,
        joiner: &Joiner,
        request: &EnrollRequest,
    ) -> Result<Option<(NewNode, Option<Name>)>> {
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
        let Admission { labels, ephemeral, uses_left, stopped } = &self.admission;
        if let Some(why) =
            stopped.as_deref().or((*uses_left == Some(0)).then_some("the join token is used up"))
        {
            return Err(Error::new(Code::Unauthenticated, why).hint("make a new one"));
        }

        let id = secret::id("n");
        let (name, replaced) =
            self.claim_name(joiner.name(request).clone(), &joiner.ticket, &id)?;
        let node = NewNode {
            id: id.clone(),
            name: name.clone(),
            labels: labels.clone(),
            ephemeral: *ephemeral,
            credential: request.credential,
            ssh_address: request.ssh_address.clone().map(ssh_address).transpose()?,
            host_keys: host_keys(&request.host_keys)?,
        };
        if let Ticket::Rule(found) = &joiner.ticket {
            found.token.spend(db, &found.rule.issuer).await?;
        }
        self.admission.uses_left = uses_left.map(|left| left - 1);
        self.holders.insert(name.clone(), id.clone());
        let reply = EnrollReply { id: id.to_string(), name, cluster: self.cluster.clone() };
        self.enrolled.insert(request.credential, (NodeStatus::Active, reply));
        Ok(Some((node, replaced)))
    }

    /// Returns the new node's name, and the id of any node that it replaces.
    fn claim_name(&self, name: Name, ticket: &Ticket, id: &Name) -> Result<(Name, Option<Name>)> {
        let is_nameless = matches!(name.as_str(), "localhost" | "localhost.localdomain");
        let taken = || Error::conflict(format!("{name} is taken")).field("name");
        match (self.holders.get(&name), ticket) {
            (Some(old), Ticket::Token(token)) if token.replaces.is_some() => {
                Ok((name, Some(old.clone())))
            }
            (holder, _) if self.admission.ephemeral && (holder.is_some() || is_nameless) => {
                let suffixed = format!("{name:.200}-{:.8}", &id.as_str()[2..]);
                Ok((suffixed.parse().map_err(|error| Error::invalid("name", error))?, None))
            }
            (Some(_), Ticket::Token(_)) => Err(taken()
                .hint(format!("give another --name, or use a token made with `--replace {name}`"))),
            (Some(_), Ticket::Rule(_)) => Err(taken().hint(format!(
                "if that machine is gone, run `keyvouch node remove {} {name}`",
                self.cluster
            ))),
            (None, _) => Ok((name, None)),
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
