//! Who can get in where. Answers come from running the helper's decision on the real list.

pub mod pages;
pub mod sql;

use keylist::decision::{Decision, Situation, Subject, decide};
use keylist::list::{Fault, List};
use keylist::{Line, PersonName, Time, head};
use keyvouch_api::access::{Access, AccessFilter, Explanation, Question};

use crate::lists::sql::EffectiveGrant;
use crate::prelude::*;
use crate::{lists, nodes};

impl From<EffectiveGrant> for Access {
    fn from(grant: EffectiveGrant) -> Self {
        Self {
            cluster: grant.cluster,
            account: grant.account,
            person: grant.person,
            fingerprint: grant.fingerprint,
            grant: grant.id,
            via: grant.via,
            group: grant.group,
            bot: grant.bot,
            nodes: grant.nodes,
            options: grant.options,
            expires_at: grant.expires_at,
            break_glass: grant.break_glass,
        }
    }
}

fn situation<'a>(cluster: &ClusterRow, node: Option<&'a head::Node>, now: Time) -> Situation<'a> {
    Situation { node, min_rsa_bits: cluster.settings.min_rsa_bits, now, list_expired: false }
}

impl Service {
    /// Returns a connection and the clusters to search: those that the actor may view, or any
    /// cluster if the actor is asking about their own access.
    async fn view_access(
        &self,
        actor: &Actor,
        only: Option<&str>,
        about: Option<&PersonName>,
    ) -> Result<(Db, Vec<Name>)> {
        if !about.is_some_and(|person| actor.is(person.as_str())) {
            return self.view_clusters(actor, only).await;
        }
        let mut db = self.store.read().await?;
        let mut names = db.cluster_names().await?;
        names.retain(|name| only.is_none_or(|only| only == name.as_str()));
        Ok((db, names))
    }

    pub async fn access(&self, actor: &Actor, filter: AccessFilter) -> Result<Listing<Access>> {
        let only = filter.cluster.as_ref().map(Name::as_str);
        let (mut db, mut among) = self.view_access(actor, only, filter.person.as_ref()).await?;
        let mut node = None;
        if let Some(name) = &filter.node {
            let (cluster, found) = nodes::locate(&mut db, &among, name.as_str()).await?;
            (among, node) = (vec![cluster.name], Some(found.described()));
        }

        let window = Window::new(filter.limit, filter.after)?;
        let Listing { items, next } = db.matching_effective_grants(&among, &filter, window).await?;
        Ok(Listing { items: in_force(&mut db, node.as_ref(), items).await?, next })
    }

    pub async fn explain(
        &self,
        actor: &Actor,
        node: &str,
        question: Question,
    ) -> Result<Explanation> {
        actor.authorize(Action::ViewAnyCluster)?;
        self.fleet.reports.flush_for_read().await;
        let (mut db, among) =
            self.view_clusters(actor, question.cluster.as_ref().map(Name::as_str)).await?;
        let (cluster, node) = nodes::locate(&mut db, &among, node).await?;
        let missing = || Error::invalid("account", "is missing").hint("name the account");
        let account = question.account.ok_or_else(missing)?;
        let subject = match (question.fingerprint, question.public_key) {
            (Some(key), None) => Subject::from(key),
            (None, Some(line)) => Subject::from(
                &Line::parse(&line).map_err(|error| Error::invalid("public_key", error))?.offer,
            ),
            _ => return Err(Error::exactly_one(&["fingerprint", "public_key"])),
        };
        let described = node.described();
        let at = situation(&cluster, Some(&described), db.now);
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

/// Keeps the grants through which the helper would admit their keys, and groups them by cluster.
async fn in_force(
    db: &mut Db,
    node: Option<&head::Node>,
    mut grants: Vec<EffectiveGrant>,
) -> Result<Vec<Access>> {
    grants.sort_by(|a, b| a.cluster.cmp(&b.cluster));
    let mut found = Vec::new();
    for grants in grants.chunk_by(|a, b| a.cluster == b.cluster) {
        let Some(cluster) = db.cluster(grants[0].cluster.as_str()).await? else { continue };
        let at = situation(&cluster, node, db.now);
        let admitted = lists::read(db, &cluster.name, |pages| {
            let mut list = List::open(cluster.root, pages)?;
            let mut admitted = Vec::new();
            let mut missing = Vec::new();
            for grant in grants {
                match decide(&mut list, &at, &grant.account, &grant.fingerprint.into()) {
                    Ok(Decision::Admit { grants, .. })
                        if grants.iter().any(|g| g.id == grant.id) =>
                    {
                        admitted.push(grant.clone().into())
                    }
                    Ok(_) => {}
                    Err(Fault::Missing(digests)) => missing.extend(digests),
                    Err(other) => return Err(other),
                }
            }
            missing.sort_unstable();
            missing.dedup();
            if missing.is_empty() { Ok(admitted) } else { Err(Fault::Missing(missing)) }
        });
        found.extend(admitted.await?);
    }
    Ok(found)
}
