//! Planning the short grants of one request: one on each target node, and one on each jump host.

use keylist::decision::{Form, check_strength};
use keylist::{Account, PublicKey, Selector};
use keyvouch_api::approvals::{RequestState, describe_approvers};
use keyvouch_api::ssh::{
    Address, Ask, FRESH_KEY, FreshKey, Hop, Purpose, Route, ShortGrant, SshSettings,
};

use super::options::Use;
use super::rights::{Authorization, Rights, Verdict};
use super::sql::NewShortGrant;
use super::{has_signed, hosts, options};
use crate::approvals::filing::Offer;
use crate::nodes::sql::NodeRow;
use crate::prelude::*;
use crate::secret;

pub(super) struct Plan<'a> {
    ask: &'a Ask,
    pub cluster: ClusterRow,
    settings: SshSettings,
    pub key: PublicKey,
    /// The planned grants, each with the addresses that it may forward to if it is on a jump host.
    pub grants: Vec<(NewShortGrant, Vec<Address>)>,
    /// The actor's earlier short grants for these keys. A repeated request renews them.
    earlier: Vec<ShortGrant>,
    /// The first node that was refused for want of an approval, and what could be requested there.
    pub unapproved: Option<(Name, Account, Offer)>,
}

impl<'a> Plan<'a> {
    pub(super) async fn begin(
        write: &mut Write<'_>,
        ask: &'a Ask,
        rights: &Rights,
    ) -> Result<Self> {
        let cluster = write.db.cluster(rights.cluster.as_str()).await?;
        let cluster = cluster.ok_or_else(|| no_node(&ask.nodes[0]))?;
        let key = match &ask.fresh_key {
            Some(fresh) => {
                check_fresh(write, fresh, ask.purpose).await?;
                fresh.public_key.clone()
            }
            None => own_key(write, ask, rights).await?,
        };
        let minimum = cluster.settings.min_rsa_bits;
        if check_strength(&key, Form::Any, minimum).is_err() {
            let cause = format!("the cluster demands {minimum} bits of an RSA key; leave out -i");
            return Err(Error::invalid("public_key", cause));
        }
        let mut keys = vec![key.fingerprint()];
        if let Some(fresh) = &ask.jump_key {
            check_fresh(write, fresh, Purpose::Jump).await?;
            keys.push(fresh.public_key.fingerprint());
        }
        if let Some((key, _)) = write.db.banned_keys(&cluster.name, &keys).await?.pop() {
            return Err(Error::conflict(format!("the key {key} is revoked")).hint("use another"));
        }
        let settings = write.db.ssh_settings(&cluster.name).await?;
        let earlier = write.db.own_short_grants(&write.origin.by, &keys).await?;
        Ok(Self { ask, cluster, settings, key, grants: Vec::new(), earlier, unapproved: None })
    }

    pub(super) async fn add_route(
        &mut self,
        write: &mut Write<'_>,
        rights: &Rights,
        name: &Name,
    ) -> Result<Route> {
        let node = crate::nodes::called(&mut write.db, &self.cluster.name, name.as_str()).await?;
        let node = node.filter(|node| rights.may_see(node)).ok_or_else(|| no_node(name))?;
        let name = &node.name;
        let wanted = purpose(self.ask, &self.settings)?;
        let usual = self.settings.account.as_ref();
        let allowed = match rights.authorize(&node, (self.ask, &wanted), usual, write.origin.at)? {
            Verdict::Allowed(allowed) => allowed,
            Verdict::NeedsApproval(account, offer) => {
                let approvers = describe_approvers(&offer.rule.approvers, offer.rule.approvals);
                let error = Error::new(
                    Code::NeedsApproval,
                    format!("{account}@{name} needs approval by {approvers}"),
                );
                let hint = match rights.requests_for(&node, &account, RequestState::Pending).next() {
                    Some(pending) => format!("wait for yours with `keyvouch request show {} --wait`", pending.id),
                    None => "you have none open, so ask with --reason, or with `keyvouch request create`".into(),
                };
                self.unapproved.get_or_insert((name.clone(), account, offer));
                return Err(error.hint(hint));
            }
        };
        if allowed.approval.is_some()
            && [node.records_logins, node.ends_connections].contains(&Some(false))
        {
            write.warnings.push(format!("{name} cannot end connections, so one may outlast the approval; run `keyvouch-helper doctor` there"));
        }
        if allowed.privileges.has_sudo() && !node.manages_accounts {
            return Err(Error::conflict(format!(
                "{name} does not manage accounts, so it gives no sudo"
            ))
            .field("sudo")
            .hint("have an operator run `keyvouch-helper install --accounts` there"));
        }
        if let Some(problem) =
            allowed.person_id.as_ref().and(node.account_refusal(allowed.account.as_str()))
        {
            return Err(Error::conflict(format!("on {name}, {problem}")).field("account"));
        }
        let jumps = hosts::jumps(&mut write.db, &node, &self.settings).await?;
        jumps.iter().chain([&node]).try_for_each(hosts::check_known)?;
        let jump_key = self.ask.jump_key.as_ref().map(|fresh| &fresh.public_key);
        if !jumps.is_empty() && jump_key.is_none() {
            return Err(Error::invalid("jump_key", format!("is missing, and {name} has a jump")));
        }

        let fresh_key = self.ask.fresh_key.as_ref().map(|fresh| &fresh.public_key);
        check_key_type(write, &node, "fresh_key", fresh_key).await?;
        for jump in &jumps {
            check_key_type(write, jump, "jump_key", jump_key).await?;
        }
        if (allowed.basis.is_some() || allowed.approval.is_some()) && !jumps.is_empty() {
            let behind_jumps = jumps[..jumps.len() - 1].iter().chain([&node]);
            self.check_route_on_request(write, behind_jumps.collect()).await?;
        }

        let mut new =
            self.grant(write, &node, &allowed, (&self.key, self.ask.purpose), &allowed.account);
        // Add the selectors that allow it, so relabelling the node ends the short grant too.
        let approved = allowed.approval.and_then(|(request, _)| request.nodes.as_ref());
        let granted = allowed.basis.and_then(|basis| basis.nodes.as_ref());
        let approved = approved.filter(|nodes| Some(*nodes) != granted && **nodes != new.nodes);
        for nodes in granted.into_iter().chain(approved) {
            let both = format!("{},{nodes}", new.nodes).parse();
            new.nodes = both.map_err(|error| Error::invalid("nodes", error))?;
        }
        let mut route = Route { jumps: Vec::new(), target: self.hop(&node, &new.grant) };
        for (jump, key) in jumps.iter().zip(jump_key.into_iter().cycle()) {
            let next = route.jumps.first().unwrap_or(&route.target).host.address.clone();
            route.jumps.insert(0, self.add_jump(write, jump, &allowed, key, next)?);
        }
        self.grants.push((new, Vec::new()));
        Ok(route)
    }

    /// Neither an on-request grant nor an approval covers jump hosts. So an operator must have set the jump
    /// account, and confirmed any address not on port 22, since a node could make one up.
    async fn check_route_on_request(
        &self,
        write: &mut Write<'_>,
        behind_jumps: Vec<&NodeRow>,
    ) -> Result<()> {
        let cluster = &self.cluster.name;
        if self.settings.jump_account.is_none() {
            return Err(Error::conflict(format!("an operator must name the account on jumps, with `keyvouch ssh-settings {cluster} --jump-account`"))
                .field("jump"));
        }
        for node in behind_jumps {
            let name = &node.name;
            let address = hosts::describe(node, &self.settings).address;
            if address.port() != 22 && !write.db.is_address_vetted(&node.id).await? {
                return Err(Error::conflict(format!("an operator must confirm the address of {name}, with `keyvouch node set {cluster} {name} --ssh-address`"))
                    .field("jump"));
            }
        }
        Ok(())
    }

    /// Plans a grant on a jump host. Routes share it, since sshd uses only a key's first line.
    fn add_jump(
        &mut self,
        write: &Write<'_>,
        jump: &NodeRow,
        allowed: &Authorization<'_>,
        key: &PublicKey,
        to: Address,
    ) -> Result<Hop> {
        let account = self.settings.jump_account.as_ref().unwrap_or(&allowed.account);
        let new = self.grant(write, jump, allowed, (key, Purpose::Jump), account);
        let shared = self.grants.iter().position(|(old, _)| is_same(&old.grant, &new.grant));
        let is_in_the_way = |(old, _): &(NewShortGrant, _)| {
            (&old.node_id, &old.grant.account, old.grant.purpose)
                == (&jump.id, account, Purpose::Jump)
        };
        if shared.is_none() && self.grants.iter().any(is_in_the_way) {
            let cause = format!("another on-request grant's route goes through {} too", jump.name);
            let hint = "ask for the nodes of each grant by themselves";
            return Err(Error::conflict(cause).field("jump").hint(hint));
        }
        let mut targets = shared.map(|at| self.grants[at].1.clone()).unwrap_or_default();
        if !targets.contains(&to) {
            targets.push(to);
        }
        let inherited = allowed.basis.and_then(|basis| basis.options.as_ref());
        let options = options::for_jump(inherited, &targets)?;
        let mut new = shared.map_or(new, |at| self.grants.remove(at).0);
        new.grant.options = Some(options);
        let hop = self.hop(jump, &new.grant);
        self.grants.push((new, targets));
        Ok(hop)
    }

    fn grant(
        &self,
        write: &Write<'_>,
        node: &NodeRow,
        allowed: &Authorization<'_>,
        (key, purpose): (&PublicKey, Purpose),
        account: &Account,
    ) -> NewShortGrant {
        let person = write.actor.sign_in().map(|sign_in| sign_in.person.clone());
        let token = write.actor.token().cloned();
        let is_target = purpose != Purpose::Jump;
        let mut grant = ShortGrant {
            id: secret::id("s"),
            cluster: self.cluster.name.clone(),
            node: node.name.clone(),
            account: account.clone(),
            fingerprint: key.fingerprint(),
            fresh: purpose == Purpose::Jump || self.ask.fresh_key.is_some(),
            purpose,
            privileges: if is_target { allowed.privileges.clone() } else { Default::default() },
            options: allowed.options.clone(),
            expires_at: allowed.expires_at,
            reason: self
                .ask
                .reason
                .clone()
                .or(allowed.approval.and_then(|(request, _)| request.reason.clone())),
            workload: write.actor.permissions.workload.clone(),
            request: allowed.approval.map(|(request, _)| request.id.clone()),
            approved_until: allowed.approval.map(|(_, end)| end),
            basis: allowed.basis.map(|basis| basis.id.clone()),
            person,
            bot: write.actor.permissions.bot.clone(),
            created_at: write.origin.at,
            created_by: write.origin.by.clone(),
        };
        if let Some(earlier) = self.earlier.iter().find(|earlier| is_same(earlier, &grant)) {
            grant.id = earlier.id.clone();
            grant.expires_at = grant.expires_at.max(earlier.expires_at);
        }
        let node_id = node.id.clone();
        let nodes = Selector::node(&node.name);
        let person_id = allowed.person_id.clone().filter(|_| is_target);
        NewShortGrant { grant, node_id, nodes, public_key: key.clone(), token, person_id }
    }

    fn hop(&self, node: &NodeRow, grant: &ShortGrant) -> Hop {
        Hop {
            host: hosts::describe(node, &self.settings),
            account: grant.account.clone(),
            grant: grant.id.clone(),
            expires_at: grant.expires_at,
            request: grant.request.clone(),
            confirmed: false,
        }
    }
}

fn is_same(a: &ShortGrant, b: &ShortGrant) -> bool {
    (&a.cluster, &a.node, &a.account, a.fingerprint, a.purpose, &a.basis)
        == (&b.cluster, &b.node, &b.account, b.fingerprint, b.purpose, &b.basis)
        && (&a.privileges, &a.request, a.approved_until)
            == (&b.privileges, &b.request, b.approved_until)
}

fn purpose<'a>(ask: &'a Ask, settings: &'a SshSettings) -> Result<Use<'a>> {
    match (ask.purpose, &ask.task, &ask.to, &settings.attach) {
        (Purpose::Login, None, None, _) => Ok(Use::Login),
        (Purpose::Probe, None, None, _) => Ok(Use::Probe),
        (Purpose::Tunnel, None, Some(to), _) => Ok(Use::Tunnel(to)),
        (Purpose::Task, Some(id), None, Some(attach)) => Ok(Use::Task { attach, id }),
        (Purpose::Task, Some(_), None, None) => {
            Err(Error::conflict("the cluster has no attach template")
                .field("task")
                .hint("set one with `keyvouch ssh-settings CLUSTER --attach`"))
        }
        _ => Err(Error::invalid(
            "purpose",
            "give `login`, `probe`, `task` with `task`, or `tunnel` with `to`",
        )),
    }
}

pub(super) fn two_nodes(name: &Name, first: &Name, second: &Name) -> Error {
    Error::invalid("cluster", format!("both {first} and {second} have a node {name}"))
        .hint("write NODE.CLUSTER, or add --cluster")
}

/// The same error for a missing node and a hidden one, so that it does not reveal which exist.
pub(super) fn no_node(name: &Name) -> Error {
    let cause = format!("there is no node `{name}` that you have a role or grant for");
    Error::new(Code::NotFound, cause).hint("see `keyvouch hosts`")
}

/// Checks that the actor holds this throwaway ("fresh") key, and that nobody else uses it. Revoking
/// the actor bans the key, so otherwise the actor could get someone else's key banned.
async fn check_fresh(write: &mut Write<'_>, fresh: &FreshKey, purpose: Purpose) -> Result<()> {
    let field = if purpose == Purpose::Jump { "jump_key" } else { "fresh_key" };
    let key = &fresh.public_key;
    let fingerprint = fresh.public_key.fingerprint();
    if !has_signed(key, FRESH_KEY, &key.to_string(), &fresh.signature) {
        let cause = format!("it is not the key's signature of itself in the namespace {FRESH_KEY}");
        return Err(Error::invalid(field, cause));
    }
    if write.db.knows_key(&fingerprint).await?
        && !write.db.is_own_fresh_key(&write.origin.by, &fingerprint, purpose).await?
    {
        return Err(Error::conflict("it is not fresh").field(field).hint("make a new key"));
    }
    Ok(())
}

/// Returns the long-lived key to grant, for a request that brings no throwaway key.
async fn own_key(write: &mut Write<'_>, ask: &Ask, rights: &Rights) -> Result<PublicKey> {
    let named = ask.public_key.as_ref().map(PublicKey::fingerprint);
    let key = named.or(write.actor.sign_in_key());
    let key = key.ok_or_else(|| Error::invalid("public_key", "is missing").hint("give -i KEY"))?;
    match (write.db.person_key(&key).await?, &ask.public_key) {
        (Some(registered), _) if write.actor.is(registered.person.as_str()) => {
            Ok(registered.public_key)
        }
        (_, Some(given)) if rights.is_free_operator() => Ok(given.clone()),
        _ => Err(Error::forbidden(format!("{key} is not registered on you"))
            .field("public_key")
            .hint("give one that is, or leave out -i")),
    }
}

/// Refuses a fresh key that the node's sshd would refuse, so that the caller can make another.
async fn check_key_type(
    write: &mut Write<'_>,
    node: &NodeRow,
    field: &str,
    key: Option<&PublicKey>,
) -> Result<()> {
    let Some(key_type) = key.map(PublicKey::algorithm) else { return Ok(()) };
    if write.db.refuses_key_type(&node.id, key_type).await? {
        let cause = format!("the sshd of {} refuses keys of the type {key_type}", node.name);
        return Err(Error::conflict(cause).field(field).hint("make a key of another type"));
    }
    Ok(())
}
