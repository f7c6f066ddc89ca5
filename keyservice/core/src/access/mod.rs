//! Who can get in where. Each answer is the helper's own decision over the real list.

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
use crate::lists::sql::Cover;
use crate::page::window;
use crate::service::Service;
use crate::{lists, nodes};

impl From<Cover> for Access {
    fn from(cover: Cover) -> Self {
        let Cover {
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
        } = cover;
        Self {
            cluster,
            account,
            person,
            fingerprint,
            grant: cover.id,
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

        let Listing { items, next } =
            db.matching_covers(&among, &filter, window(filter.limit, filter.after)?).await?;
        let mut by_cluster = BTreeMap::<_, Vec<_>>::new();
        items
            .into_iter()
            .for_each(|cover| by_cluster.entry(cover.cluster.clone()).or_default().push(cover));
        let mut items = Vec::new();
        for (name, covers) in by_cluster {
            let Some(cluster) = db.cluster(name.as_str()).await? else { continue };
            items.extend(
                in_force(&mut db, &cluster, node.as_ref(), covers)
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
        self.sightings_saved(crate::service::FRESH_REPORTS).await;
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
                return Err(Error::invalid(
                    "fingerprint",
                    "give exactly one of `fingerprint` and `public_key`",
                ));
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

/// Those of the covers that the decision admits their keys by.
pub(crate) async fn in_force(
    db: &mut Db,
    cluster: &ClusterRow,
    node: Option<&head::Node>,
    mut covers: Vec<Cover>,
) -> Result<Vec<Cover>> {
    let at = situation(cluster, node);
    let admitted = lists::read(db, &cluster.name, |pages| {
        let (mut list, mut admitted, mut missing) =
            (List::open(cluster.root, pages)?, Vec::new(), Vec::new());
        for cover in &covers {
            match decide(&mut list, &at, &cover.account, &cover.fingerprint.into()) {
                Ok(Decision::Admit { grants, .. }) => {
                    admitted.push(grants.iter().any(|grant| grant.id == cover.id))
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
    covers.retain(|_| admitted.next() == Some(true));
    Ok(covers)
}
