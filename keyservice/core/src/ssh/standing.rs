//! Finding the standing grants by which a caller can log in to a node, with no short grant.

use std::collections::BTreeSet;

use keylist::{Account, Fingerprint, Selector, Time};
use keyvouch_api::ssh::{Ask, Granted, Hop, Purpose, Route, SshSettings};

use super::hosts;
use super::rights::Rights;
use crate::lists::sql::EffectiveGrant;
use crate::nodes::sql::NodeRow;
use crate::prelude::*;

pub(super) struct Standing {
    /// The route, or why the node's grant is of no use.
    pub granted: Result<Granted>,
    /// Whether it gives all that was asked for, so that a short grant could add nothing.
    pub is_enough: bool,
}

/// `None` if no standing grant admits one of the request's `own_keys` to its node.
pub(super) async fn find(db: &mut Db, actor: &Actor, ask: &Ask) -> Result<Option<Standing>> {
    let is_login = ask.purpose == Purpose::Login && ask.sudo != Some(true);
    let ([name], true) = (&ask.nodes[..], is_login && !ask.own_keys.is_empty()) else {
        return Ok(None);
    };
    let person = match actor.sign_in() {
        Some(sign_in) => db.person(sign_in.person.as_str()).await?,
        None => None,
    };
    let mut found = Vec::new();
    for cluster in db.all_clusters().await? {
        if ask.cluster.as_ref().is_some_and(|only| *only != cluster.name) {
            continue;
        }
        let Some(node) = crate::nodes::called(db, &cluster.name, name.as_str()).await? else {
            continue;
        };
        // Only a viewer may learn where another's key gets in.
        let is_viewer = actor.may(Action::View(Some(cluster.name.as_str())));
        let is_own =
            |key: &_| person.iter().flat_map(|it| &it.keys).any(|own| own.fingerprint == *key);
        let keys =
            Vec::from_iter(ask.own_keys.iter().copied().filter(|key| is_viewer || is_own(key)));
        let grants = usable_grants(db, (&cluster, &node), &keys).await?;
        let rights = Rights::load(db, actor, Some(&cluster.name)).await.unwrap_or_default();
        if on(&grants, &node).next().is_some() || rights.iter().any(|it| it.may_see(&node)) {
            found.push((cluster, node, grants));
        }
    }
    if let [(first, ..), (second, ..), ..] = &found[..] {
        return Err(super::plan::two_nodes(name, &first.name, &second.name));
    }
    let Some((cluster, node, grants)) = found.pop() else { return Ok(None) };
    let settings = db.ssh_settings(&cluster.name).await?;
    let login = person.and_then(|person| person.login);
    let preferred = ask.preferred_account(settings.account.as_ref(), login.as_ref());
    let is_asked =
        |grant: &&EffectiveGrant| ask.account.as_ref().is_none_or(|it| *it == grant.account);
    let flaws =
        |grant: &EffectiveGrant| (Some(&grant.account) != preferred, grant.options.is_some());
    let Some(best) = on(&grants, &node).filter(is_asked).min_by_key(|grant| flaws(grant)) else {
        return Ok(None);
    };
    let granted = route(db, (&cluster, &settings), &node, best, &grants).await;
    let has_terms = ask.ttl.is_some() || ask.reason.is_some();
    let is_plain = |hop: &Hop| grants.iter().any(|it| it.id == hop.grant && it.options.is_none());
    let is_open = granted.as_ref().is_ok_and(|it| it.routes[0].jumps.iter().all(is_plain));
    Ok(Some(Standing {
        is_enough: is_open && flaws(best) == (false, false) && !has_terms,
        granted,
    }))
}

/// The standing grants that admit these keys now, in their order, if the node takes their type.
async fn usable_grants(
    db: &mut Db,
    (cluster, node): (&ClusterRow, &NodeRow),
    keys: &[Fingerprint],
) -> Result<Vec<EffectiveGrant>> {
    let banned = db.banned_keys(&cluster.name, keys).await?;
    let mut grants = db.effective_grants(&cluster.name, keys).await?;
    grants.retain(|grant| {
        !grant.is_short()
            && grant.refusal(cluster, db.now).is_none()
            && !grant.options.as_ref().is_some_and(|options| options.has("cert-authority"))
            && banned.iter().all(|(key, _)| *key != grant.fingerprint)
    });
    let types = grants.iter().map(|grant| grant.public_key.algorithm().to_owned());
    for key_type in BTreeSet::from_iter(types) {
        if db.refuses_key_type(&node.id, &key_type).await? {
            grants.retain(|grant| grant.public_key.algorithm() != key_type);
        }
    }
    grants.sort_by_key(|grant| keys.iter().position(|key| *key == grant.fingerprint));
    Ok(grants)
}

/// The grants that take effect on the node: sshd uses the oldest for each key and account.
fn on<'a>(
    grants: &'a [EffectiveGrant],
    node: &'a NodeRow,
) -> impl Iterator<Item = &'a EffectiveGrant> {
    let mut seen = BTreeSet::new();
    grants.iter().filter(move |grant| {
        Selector::includes(&grant.nodes, &node.name, &node.labels)
            && seen.insert((grant.fingerprint, &grant.account))
    })
}

async fn route(
    db: &mut Db,
    (cluster, settings): (&ClusterRow, &SshSettings),
    node: &NodeRow,
    target: &EffectiveGrant,
    grants: &[EffectiveGrant],
) -> Result<Granted> {
    let hop = |node: &NodeRow, account: &Account| {
        let grant = on(grants, node)
            .find(|it| (it.fingerprint, &it.account) == (target.fingerprint, account));
        let grant = grant.ok_or_else(|| {
            Error::forbidden(format!(
                "your standing grant does not cover the jump host, {account}@{}",
                node.name
            ))
            .hint("ask an operator for one there, or for an on-request grant")
        })?;
        hosts::check_known(node)?;
        Ok::<_, Error>(Hop {
            host: hosts::describe(node, settings),
            account: account.clone(),
            grant: grant.id.clone(),
            expires_at: grant.expires_at.unwrap_or(Time::from_unix_ms(i64::MAX)),
            request: None,
            confirmed: !node.lags(cluster),
        })
    };
    let jump_account = settings.jump_account.as_ref().unwrap_or(&target.account);
    let jumps = hosts::jumps(db, node, settings).await?;
    let jumps = jumps.iter().rev().map(|jump| hop(jump, jump_account)).collect::<Result<_>>()?;
    Ok(Granted {
        routes: vec![Route { jumps, target: hop(node, &target.account)? }],
        standing_key: Some(target.fingerprint),
        refused: Vec::new(),
        warnings: Vec::new(),
    })
}
