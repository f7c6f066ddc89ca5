//! Asking for short grants, and waiting until the nodes have them.

use std::time::{Duration, Instant};

use keylist::head::Generation;
use keylist::{Selector, Time};
use keyvouch_api::approvals::CreateRequest;
use keyvouch_api::ssh::{
    Ask, Granted, NODES_PER_ASK, OWN_KEYS_PER_ASK, Purpose, RefusedNode, Route,
};

use super::plan::{Plan, no_node, two_nodes};
use super::rights::{LONGEST_TTL, Rights};
use super::standing::{self, Standing};
use crate::approvals::filing::{Draft, waiting};
use crate::audit::event::RecordedShortGrant;
use crate::grants::rules::lifetime;
use crate::lists::sql::EffectiveGrant;
use crate::nodes::sql::NodeLists;
use crate::nodes::sql::NodeRow;
use crate::prelude::*;

/// A running agent contacts the service at least this often.
const AGENT_SILENCE: Duration = Duration::from_secs(30);
/// How long to wait for nodes' agents to report that they have the new short grants.
const CONFIRM_TIMEOUT: Duration = Duration::from_millis(500);

impl Service {
    /// Returns a route by standing grants, if they give what is asked for or no short grant does.
    pub async fn ask(&self, actor: &Actor, ask: Ask) -> Result<Granted> {
        actor.authorize(Action::SelfService)?;
        check(&ask)?;
        let standing = Box::pin(standing::find(&mut self.store.read().await?, actor, &ask)).await?;
        let Some(Standing { granted, is_enough }) = standing else {
            return self.grant_briefly(actor, ask).await;
        };
        let warnings = Vec::from_iter(actor.lease_warning(self.now()));
        let standing = granted.map(|granted| Granted { warnings, ..granted });
        if is_enough {
            return standing;
        }
        let is_plain = ask.reason.is_none();
        match self.grant_briefly(actor, ask).await {
            Err(Error { code: Code::Forbidden | Code::NotFound, .. }) => standing,
            Err(error) if is_plain && standing.is_ok() && !error.is_about("fresh_key") => standing
                .map(|mut granted| {
                    let account = &granted.routes[0].target.account;
                    let warning = format!(
                        "using your standing grant as {account}, since a short one failed: {}",
                        error.cause
                    );
                    granted.warnings.push(warning);
                    granted
                }),
            short => short,
        }
    }

    /// Gives the actor short grants on as many requested nodes as allowed. Fails if there are none.
    async fn grant_briefly(&self, actor: &Actor, ask: Ask) -> Result<Granted> {
        self.fleet.reports.save().await?;
        let Added { mut routes, refusals, agents, generation, has_privileges } =
            self.run(actor, AddShortGrants(ask)).await??;
        let confirmed =
            self.await_nodes(&agents, generation, has_privileges).await.unwrap_or_default();
        for Route { jumps, target } in &mut routes {
            for hop in jumps.iter_mut().chain([target]) {
                hop.confirmed = confirmed.contains(&hop.host.id);
            }
        }
        let refused =
            refusals.into_iter().map(|(node, e)| RefusedNode { node, detail: e.to_string() });
        let mut warnings = Vec::from_iter(actor.lease_warning(self.now()));
        let late = routes.iter().filter(|route| has_privileges && !route.target.confirmed);
        warnings.extend(late.map(|route| {
            format!("{} has not confirmed the grant's sudo or groups yet, so the session may begin without them", route.target.host.name)
        }));
        Ok(Granted { routes, refused: refused.collect(), standing_key: None, warnings })
    }

    /// Waits briefly for the nodes to report `generation`, and returns the ids of those that did.
    async fn await_nodes(
        &self,
        nodes: &[Name],
        generation: Generation,
        in_accounts: bool,
    ) -> Result<Vec<Name>> {
        let start = Instant::now();
        loop {
            let has_it = |lists: &NodeLists| lists.reach(generation, in_accounts);
            let is_shown = |id: &Name| self.fleet.reports.lists_of(id).as_ref().is_some_and(has_it);
            let (mut confirmed, others): (Vec<_>, Vec<_>) =
                nodes.iter().cloned().partition(is_shown);
            let saved = self.store.read_for_nodes().await?.lists_of_nodes(&others).await?;
            confirmed
                .extend(saved.into_iter().filter(|(_, lists)| has_it(lists)).map(|(id, _)| id));
            if nodes.iter().all(|id| confirmed.contains(id)) || start.elapsed() > CONFIRM_TIMEOUT {
                return Ok(confirmed);
            }
            tokio::time::sleep(Duration::from_millis(2) + start.elapsed() / 8).await;
        }
    }
}

#[derive(Clone)]
struct AddShortGrants(Ask);

struct Added {
    routes: Vec<Route>,
    refusals: Vec<(Name, Error)>,
    /// The nodes that seem to run an agent, and so should soon report that they have the grants.
    agents: Vec<Name>,
    generation: Generation,
    has_privileges: bool,
}

impl Change for AddShortGrants {
    /// The inner error is a refusal that comes with a request for approval, which must be stored.
    type Outcome = Result<Added>;

    fn action(&self) -> Action<'_> {
        Action::SelfService
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Result<Added>> {
        let Self(ask) = self;
        let rights = locate(write, &ask).await?.with_requests(&mut write.db, &write.actor).await?;
        let mut plan = Plan::begin(write, &ask, &rights).await?;
        let mut routes = Vec::new();
        let mut refusals = Vec::new();
        for name in &ask.nodes {
            match plan.add_route(write, &rights, name).await {
                Ok(route) => routes.push(route),
                Err(error) if error.is_failure() => return Err(error),
                Err(error) => refusals.push((name.clone(), error)),
            }
        }
        if routes.is_empty() {
            let reason = ask.reason.clone().filter(|_| ask.request_approval == Some(true));
            let Some(((node, account, offer), reason)) = plan.unapproved.zip(reason) else {
                let (first, others) = (refusals[0].1.clone(), refusals.len() > 1);
                let each =
                    refusals.into_iter().map(|(_, error)| error).enumerate().filter(|_| others);
                return Err(Error { items: each.collect(), ..first });
            };
            let nodes = Some(Selector::node(&node));
            let request = CreateRequest {
                cluster: rights.cluster,
                account,
                nodes,
                ttl: ask.ttl,
                reason,
                sudo: ask.sudo,
            };
            let (request, _) = write.file_request(Draft::to_log_in(request, offer)?).await?;
            return Ok(Err(waiting(write.service, &request)));
        }

        let Plan { cluster, grants, key, .. } = plan;
        cluster.check_not_halted()?;
        let mut agents = Vec::new();
        for (new, _) in &grants {
            write.db.put_short_grant(new, &write.origin).await?;
            let touched = write.touch(&cluster);
            touched.keys.insert(new.grant.fingerprint);
            // Even if the grant stays as it was, since the reply waits for the node to confirm.
            touched.audience.nodes.insert(new.node_id.clone());
            let node = write.db.node(&cluster.name, new.node_id.as_str()).await?;
            let node = node.filter(|node| seems_to_have_agent(node, &cluster, write.origin.at));
            agents.extend(node.map(|node| node.id));
        }
        // A key's entry in the list has a size limit. Leave room to mark each grant as revoked.
        let listed = write.db.effective_grants(&cluster.name, &[key.fingerprint()]).await?;
        let sizes = listed.iter().filter(|grant| grant.is_short()).map(EffectiveGrant::size);
        if sizes.sum::<usize>() > keylist::limits::RECORD * 3 / 4 {
            return Err(Error::conflict("the key has too many short grants")
                .hint("leave out -i, or wait an hour"));
        }
        let has_privileges = grants.iter().any(|(new, _)| !new.grant.privileges.is_empty());
        let grants = grants.into_iter().map(|(new, _)| RecordedShortGrant::Whole(new)).collect();
        let by = write.origin.author();
        let event = Event::ShortGrantsAdded { grants, reason: ask.reason, task: ask.task, by };
        write.record(Some(&cluster.name), event).await?;

        let generation = write.as_committed(&cluster).generation();
        Ok(Ok(Added { routes, refusals, agents, generation, has_privileges }))
    }
}

/// Whether the node is current and recently seen. Without an agent, a node syncs only at a login.
fn seems_to_have_agent(node: &NodeRow, cluster: &ClusterRow, now: Time) -> bool {
    !node.lags(cluster) && node.last_seen > Some(now - AGENT_SILENCE)
}

fn check(ask: &Ask) -> Result<()> {
    if ask.ttl.map(|ttl| lifetime("ttl", ttl)).transpose()? > Some(LONGEST_TTL) {
        return Err(Error::invalid("ttl", format!("must be {LONGEST_TTL} at most")));
    }
    let (field, cause) = if !(1..=NODES_PER_ASK).contains(&ask.nodes.len()) {
        ("nodes", format!("name 1 to {NODES_PER_ASK}"))
    } else if ask.own_keys.len() > OWN_KEYS_PER_ASK {
        ("own_keys", format!("give {OWN_KEYS_PER_ASK} at most"))
    } else if ask.fresh_key.is_some() && ask.public_key.is_some() {
        ("public_key", "give `public_key` or `fresh_key`, not both".into())
    } else if ask.purpose != Purpose::Login && ask.fresh_key.is_none() {
        ("fresh_key", "this purpose needs one, since an older line of another key would win".into())
    } else if ask.sudo == Some(true) && !matches!(ask.purpose, Purpose::Login | Purpose::Task) {
        ("sudo", "goes only with a login or a task".into())
    } else if ask.fresh_key.iter().zip(&ask.jump_key).any(|(a, b)| a.public_key == b.public_key) {
        ("jump_key", "must differ from `fresh_key`".into())
    } else {
        return Ok(());
    };
    Err(Error::invalid(field, cause))
}

/// Finds the cluster that the request names or that has its first node, and the actor's rights.
async fn locate(write: &mut Write<'_>, ask: &Ask) -> Result<Rights> {
    let all = Rights::load(&mut write.db, &write.actor, ask.cluster.as_ref());
    let name = &ask.nodes[0];
    let mut found = Vec::<Rights>::new();
    for rights in all.await? {
        let node = crate::nodes::called(&mut write.db, &rights.cluster, name.as_str()).await?;
        if ask.cluster.is_some() || node.is_some_and(|node| rights.may_see(&node)) {
            found.push(rights);
        }
    }
    if let [first, second, ..] = &found[..] {
        return Err(two_nodes(name, &first.cluster, &second.cluster));
    }
    found.pop().ok_or_else(|| match &ask.cluster {
        Some(cluster) => Error::not_found("cluster", cluster.as_str(), "cluster list"),
        None => no_node(name),
    })
}
