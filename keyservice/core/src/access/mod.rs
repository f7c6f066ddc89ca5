//! Who can get in where. `model` holds the one answer, and the other files each read one kind of way
//! in for it, or are views of it.

mod accounts;
pub(crate) mod break_glass;
pub(crate) mod connections;
pub(crate) mod difference;
pub mod effects;
mod explain;
mod grants;
mod key_files;
pub mod map;
pub(crate) mod model;
mod newcomers;
mod node;
mod old_lists;
pub mod preview;
mod requests;
mod review;
mod review_sql;

use std::collections::HashMap;

use keylist::{Fingerprint, PersonName, Time};
use keyvouch_api::PartialListing;
use keyvouch_api::access::{Access, AccessFilter, Via};

use self::model::Filter;
use crate::near_miss::{Kind, missing};
use crate::nodes;
use crate::nodes::census::{Census, Detail};
use crate::nodes::sql::ACCOUNTS_LAG;
use crate::people::keys::{is_suspect, owns_key};
use crate::people::names;
use crate::prelude::*;

/// What a caller's question may be answered from.
pub(crate) struct Scope {
    pub db: Db,
    /// Oldest first.
    pub clusters: Vec<ClusterRow>,
    /// The person whom the question is about, which for a caller with no role is themselves.
    pub person: Option<PersonName>,
    pub left_out: Option<String>,
}

impl Service {
    /// People may ask about themselves and their own keys in every cluster. Any other question
    /// covers the clusters that the actor may view.
    pub(crate) async fn scope(
        &self,
        actor: &Actor,
        only: Option<&Name>,
        mut person: Option<PersonName>,
        key: Option<Fingerprint>,
    ) -> Result<Scope> {
        let own = actor.sign_in().map(|sign_in| &sign_in.person);
        let view = only.map_or(Action::ViewAnyCluster, |name| Action::View(Some(name.as_str())));
        let may_view = actor.may(view);
        let mut db = self.store.read().await?;
        let mut is_unknown = false;
        if let Some(name) = person.as_mut().filter(|name| {
            may_view || own.is_some_and(|own| own.as_str().eq_ignore_ascii_case(name.as_str()))
        }) {
            let stored = names::stored(&mut db, name).await?;
            is_unknown = stored.is_none();
            *name = stored.unwrap_or(name.clone());
        }
        let is_own_key = owns_key(&mut db, actor, key).await?;
        if person.is_none() && only.is_none() && !may_view && !is_own_key {
            person = own.cloned();
        }
        let is_own = is_own_key || (own.is_some() && person.as_ref() == own);
        if !is_own {
            actor.authorize(view).map_err(|error| match own {
                Some(own) => error
                    .hint(format!("ask an admin, or add `--person {own}` to ask about yourself")),
                None => error,
            })?;
        }
        let mut clusters = db.all_clusters().await?;
        clusters.retain(|cluster| only.is_none_or(|only| *only == cluster.name));
        if let Some(name) = only.filter(|_| may_view && clusters.is_empty()) {
            return Err(missing(&mut db, Kind::Cluster, name.as_str()).await);
        }
        let all = clusters.len();
        // Whoever signs in with a revoked key may be a thief, and learns only about that key there.
        let mut closed = &[][..];
        if let Some(used) = actor.sign_in_key().filter(|used| is_own && key != Some(*used))
            && is_suspect(&mut db, &used).await?
        {
            closed = &actor.permissions.banned_in;
        }
        let may_view_all =
            |cluster: &ClusterRow| actor.may(Action::View(Some(cluster.name.as_str())));
        clusters
            .retain(|cluster| is_own && !closed.contains(&cluster.name) || may_view_all(cluster));
        let halted = clusters.iter().find(|cluster| cluster.halted_at.is_some());
        let may_arrive = key.is_none() && may_arrive(&mut db, &clusters, &person).await?;
        let left_out = [
            may_arrive.then(|| YET_TO_ARRIVE.to_owned()),
            person
                .as_ref()
                .filter(|_| is_unknown)
                .map(|name| format!("whoever is meant, since nobody is called `{name}`")),
            (clusters.len() < all).then(|| "clusters that you may not view".to_owned()),
            (!may_view && !is_own_key)
                .then(|| "other people, since you may see only your own access".into()),
            halted.map(|cluster| match may_view_all(cluster) {
                true => format!("what nodes of {} hold from before its rollback", cluster.name),
                false => "what nodes hold from before a rollback".into(),
            }),
        ];
        let left_out = Vec::from_iter(left_out.into_iter().flatten());
        let left_out = (!left_out.is_empty()).then(|| left_out.join("; and "));
        Ok(Scope { db, clusters, person, left_out })
    }

    /// The scope of a request, and its filter for the model.
    async fn search_for(&self, actor: &Actor, request: &AccessFilter) -> Result<(Scope, Filter)> {
        let AccessFilter { cluster, node, person, fingerprint, account, grant, via, .. } =
            request.clone();
        self.fleet.give_way_to_bans().await;
        self.fleet.reports.flush_for_read().await;
        let mut scope = self.scope(actor, cluster.as_ref(), person, fingerprint).await?;
        let mut filter = Filter {
            person: scope.person.clone(),
            keys: fingerprint.map(|key| vec![key]),
            vias: via.map(|via| vec![via]),
            account,
            with_sudo: true,
            grant,
            ..Filter::default()
        };
        if let Some(name) = node {
            let (cluster, node) = scope.locate(actor, name.as_str()).await?;
            (scope.clusters, filter.node) = (vec![cluster], Some(node.id));
        } else if scope.has_removed_break_glass(&filter).await? {
            let removed = "removed nodes that are not known to be destroyed, where break-glass grants go on working; ask with --node";
            scope.leave_out(removed);
        }
        let lagging = sql!("SELECT 1 FROM nodes WHERE {ACCOUNTS_LAG} AND gone_at IS NULL")
            .and("id = ?", &filter.node);
        if scope.db.exists(lagging.and_in("cluster", &scope.cluster_names())).await? {
            scope.leave_out(
                "sudo rules that have ended, on nodes whose accounts follow an older list",
            );
        }
        let unscanned = sql!(
            "SELECT 1 FROM nodes n WHERE status = 'active' AND gone_at IS NULL
                AND NOT EXISTS (SELECT 1 FROM scans WHERE node = n.id)"
        );
        let unscanned =
            unscanned.and("id = ?", &filter.node).and_in("cluster", &scope.cluster_names());
        let wants_key_files = filter.grant.is_none() && via.is_none_or(|via| via == Via::KeyFile);
        if wants_key_files && scope.db.exists(unscanned).await? {
            scope.leave_out("key files on nodes that were never scanned");
        }
        Ok((scope, filter))
    }

    pub async fn access(
        &self,
        actor: &Actor,
        request: AccessFilter,
    ) -> Result<PartialListing<Access>> {
        let (Scope { mut db, clusters, left_out, .. }, filter) =
            self.search_for(actor, &request).await?;
        let window = Window::new(request.limit, request.after)?;
        let mut listing =
            model::page(&mut db, &clusters, &filter, window).await?.map(|way| way.access);
        describe(&mut db, &mut listing.items).await?;
        Ok(listing.leaving_out(left_out))
    }
}

impl Scope {
    pub fn cluster_names(&self) -> Vec<Name> {
        self.clusters.iter().map(|cluster| cluster.name.clone()).collect()
    }

    fn leave_out(&mut self, what: &str) {
        self.left_out = Some(
            self.left_out.iter().fold(what.into(), |what, other| format!("{other}; and {what}")),
        );
    }

    /// Whether a break-glass grant that the filter asks for may work on a removed node.
    async fn has_removed_break_glass(&mut self, filter: &Filter) -> Result<bool> {
        for ClusterRow { name, .. } in &self.clusters {
            let mut grants = self.db.break_glass_grants(name).await?;
            grants.retain(|grant| {
                filter.keys.as_ref().is_none_or(|keys| keys.contains(&grant.fingerprint))
                    && filter.account.as_ref().is_none_or(|account| *account == grant.account)
                    && (filter.person.is_none() || filter.person == grant.person)
            });
            let removed = sql!(
                "SELECT 1 FROM nodes WHERE cluster = $name AND status <> 'active' AND gone_at IS NULL"
            );
            if !grants.is_empty() && self.db.exists(removed).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Finds a node. Someone with no role in a cluster finds its nodes only if they have or had
    /// access to it, so that guessing names reveals nothing.
    async fn locate(
        &mut self,
        actor: &Actor,
        name: &str,
    ) -> Result<(ClusterRow, nodes::sql::NodeRow)> {
        let own = actor.sign_in().map(|sign_in| &sign_in.person);
        let mut among = Vec::new();
        for ClusterRow { name, .. } in &self.clusters {
            let mut is_known = actor.may(Action::View(Some(name.as_str())));
            if let Some(person) = own.filter(|_| !is_known) {
                let mut keys = self.db.keys_owned_by(person).await?;
                let attributed = self.db.attributed_keys(person).await?.into_iter();
                keys.extend(attributed.filter(|(_, there)| there == name).map(|(key, _)| key));
                is_known = self.db.had_access(name, &keys, own).await?;
            }
            among.extend(is_known.then(|| name.clone()));
        }
        nodes::locate(&mut self.db, &among, name).await
    }
}

/// Adds each way's note and number of nodes.
pub(crate) async fn describe(db: &mut Db, ways: &mut [Access]) -> Result<()> {
    describe_in(db, ways, Detail::Labels).await.map(drop)
}

/// With [`Detail::Logins`], also returns for each way until when its use may have gone unrecorded.
async fn describe_in(
    db: &mut Db,
    ways: &mut [Access],
    detail: Detail,
) -> Result<Vec<Option<Time>>> {
    let of_keys = ways.iter().filter(|way| way.via == Via::Key && way.authority.is_none());
    let notes = db.key_notes(&Vec::from_iter(of_keys.filter_map(|way| way.grant.as_ref()))).await?;
    let notes = HashMap::<_, _>::from_iter(notes);
    let mut unrecorded = Vec::new();
    for ways in ways.chunk_by_mut(|a, b| a.cluster == b.cluster) {
        let selectors = Vec::from_iter(ways.iter().map(Access::selector));
        let counts = Census::counts(db, &ways[0].cluster, &selectors, detail).await?;
        for (way, (count, until)) in ways.iter_mut().zip(counts) {
            way.nodes_matched = if way.node.is_some() { 1 } else { count };
            way.note = way.note.take().or_else(|| notes.get(way.grant.as_ref()?).cloned());
            // The census has no removed nodes, so nothing is known of such a node's records.
            unrecorded.push(if count == 0 && way.node.is_some() { Some(db.now) } else { until });
        }
    }
    Ok(unrecorded)
}

pub(crate) const YET_TO_ARRIVE: &str =
    "those who can sign in at the identity provider, and have yet to register a key";

/// Whether someone can give themselves a way in that is not listed yet, with no admin's help.
pub(crate) async fn may_arrive(
    db: &mut Db,
    clusters: &[ClusterRow],
    person: &Option<PersonName>,
) -> Result<bool> {
    let Some(sso) = db.sso().await? else { return Ok(false) };
    let mut open_to_strangers = Vec::new();
    if person.is_none() && !sso.settings.allow.is_empty() {
        for (group, _) in db.provider_groups().await? {
            open_to_strangers.extend(db.clusters_open_to(&group).await?);
        }
    }
    for cluster in clusters {
        if open_to_strangers.contains(&cluster.name)
            || db.has_keyless_holders(&cluster.name, person).await?
        {
            return Ok(true);
        }
    }
    Ok(false)
}
