//! Who can get in where. Answers come from running the helper's decision on the real list.

pub mod pages;
pub mod sql;

use std::collections::BTreeMap;

use keylist::decision::{Decision, Situation, Subject, decide};
use keylist::list::{Fault, List};
use keylist::{Line, Name, head};
use keyvouch_api::Listing;
use keyvouch_api::access::{Access, AccessFilter, Explanation, Question};

use crate::auth::action::Action;
use crate::auth::actor::Actor;
use crate::clock::now;
use crate::clusters::lookup::viewable;
use crate::clusters::sql::ClusterRow;
use crate::db::Db;
use crate::error::{Error, Result};
use crate::lists::sql::EffectiveGrant;
use crate::page::window;
use crate::service::{REPORT_SAVE_TIMEOUT, Service};
use crate::{lists, nodes};

impl From<EffectiveGrant> for Access {
    fn from(effective: EffectiveGrant) -> Self {
        let EffectiveGrant {
            cluster,
            account,
            person,
            fingerprint,
            via,
            group,
            bot,
            nodes,
            options,
            expires_at,
            break_glass,
            ..
        } = effective;
        Self {
            cluster,
            account,
            person,
            fingerprint,
            grant: effective.id,
            via,
            group,
            bot,
            nodes,
            options,
            expires_at,
            break_glass,
        }
    }
}

fn situation<'a>(cluster: &ClusterRow, node: Option<&'a head::Node>) -> Situation<'a> {
    Situation { node, min_rsa_bits: cluster.settings.min_rsa_bits, now: now(), list_expired: false }
}

impl Service {
    /// People may ask about themselves in any cluster.
    pub async fn access(&self, actor: &Actor, filter: AccessFilter) -> Result<Listing<Access>> {
        let mut db = self.store.read().await?;
        let only = filter.cluster.as_ref().map(Name::as_str);
        let mut among = if filter.person.as_ref().is_some_and(|person| actor.is(person.as_str())) {
            let names = db.all_clusters().await?.into_iter().map(|cluster| cluster.name);
            names.filter(|name| only.is_none_or(|only| only == name.as_str())).collect()
        } else {
            viewable(&mut db, actor, only).await?
        };
        let mut node = None;
        if let Some(name) = &filter.node {
            let (cluster, found) = nodes::locate(&mut db, &among, name.as_str()).await?;
            (among, node) = (vec![cluster.name], Some(found.described()));
        }

        let Listing { items, next } = db
            .matching_effective_grants(&among, &filter, window(filter.limit, filter.after)?)
            .await?;
        let mut by_cluster = BTreeMap::<_, Vec<_>>::new();
        for effective in items {
            by_cluster.entry(effective.cluster.clone()).or_default().push(effective);
        }
        let mut items = Vec::new();
        for (name, effective_grants) in by_cluster {
            let Some(cluster) = db.cluster(name.as_str()).await? else { continue };
            items.extend(
                in_force(&mut db, &cluster, node.as_ref(), effective_grants)
                    .await?
                    .into_iter()
                    .map(Access::from),
            );
        }
        Ok(Listing { items, next })
    }

    pub async fn explain(
        &self,
        actor: &Actor,
        node: &str,
        question: Question,
    ) -> Result<Explanation> {
        actor.authorize(Action::ViewAnyCluster)?;
        self.wait_for_saved_reports(REPORT_SAVE_TIMEOUT).await;
        let mut db = self.store.read().await?;
        let among = viewable(&mut db, actor, question.cluster.as_ref().map(Name::as_str)).await?;
        let (cluster, node) = nodes::locate(&mut db, &among, node).await?;
        let account = question
            .account
            .ok_or_else(|| Error::invalid("account", "is missing").hint("name the account"))?;
        let subject = match (question.fingerprint, question.public_key) {
            (Some(key), None) => Subject::from(key),
            (None, Some(line)) => Subject::from(
                &Line::parse(&line).map_err(|error| Error::invalid("public_key", error))?.offer,
            ),
            _ => {
                let cause = "give exactly one of `fingerprint` and `public_key`";
                return Err(Error::invalid("fingerprint", cause));
            }
        };
        let described = node.described();
        let at = situation(&cluster, Some(&described));
        let decision = lists::read(&mut db, &cluster.name, |pages| {
            decide(&mut List::open(cluster.root, pages)?, &at, &account, &subject)
        })
        .await?;
        Ok(Explanation {
            account,
            fingerprint: subject.key,
            admitted: matches!(decision, Decision::Admit { .. }),
            reason: decision.to_string(),
            lines: decision.lines(),
            behind: node.generation() != Some(cluster.generation()),
            expired: node.lease <= at.now,
            generation: cluster.generation(),
            node_generation: node.generation(),
            last_seen: node.last_seen,
            node: node.name,
            cluster: cluster.name,
        })
    }
}

/// Keeps the grants through which the helper would admit their keys.
pub(crate) async fn in_force(
    db: &mut Db,
    cluster: &ClusterRow,
    node: Option<&head::Node>,
    mut effective_grants: Vec<EffectiveGrant>,
) -> Result<Vec<EffectiveGrant>> {
    let at = situation(cluster, node);
    let admitted = lists::read(db, &cluster.name, |pages| {
        let mut list = List::open(cluster.root, pages)?;
        let mut admitted = Vec::new();
        let mut missing = Vec::new();
        for effective in &effective_grants {
            match decide(&mut list, &at, &effective.account, &effective.fingerprint.into()) {
                Ok(Decision::Admit { grants, .. }) => {
                    admitted.push(grants.iter().any(|grant| grant.id == effective.id))
                }
                Ok(Decision::Refuse(_)) => admitted.push(false),
                Err(Fault::Missing(digests)) => missing.extend(digests),
                Err(other) => return Err(other),
            }
        }
        missing.sort_unstable();
        missing.dedup();
        if missing.is_empty() { Ok(admitted) } else { Err(Fault::Missing(missing)) }
    });
    let mut admitted = admitted.await?.into_iter();
    effective_grants.retain(|_| admitted.next() == Some(true));
    Ok(effective_grants)
}
