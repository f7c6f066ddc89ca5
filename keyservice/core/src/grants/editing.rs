//! Changing a grant's terms. It keeps its id, its place in the order and its history of use.

use keyvouch_api::approvals::{AccessRequest, RequestState};
use keyvouch_api::grants::{ChangeGrant, TeamGrant};
use keyvouch_api::keys::KeyGrant;

use super::rules::{Expiry, GrantLimits, outlasts};
use super::selection::Selection;
use super::terms::GrantTerms;
use crate::access::break_glass::BreakGlass;
use crate::access::effects::{Requesters, Subjects, Watched};
use crate::audit::event::KeySummary;
use crate::clusters::lookup::find_cluster;
use crate::keys;
use crate::prelude::*;

/// Changes the key grant with this id.
#[derive(Clone)]
pub struct EditKeyGrant<'a>(pub &'a str, pub &'a str, pub ChangeGrant);

impl Change for EditKeyGrant<'_> {
    type Outcome = KeyGrant;
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::ManageGrants(Some(self.0))
    }

    fn is_dry_run(&self) -> bool {
        self.2.dry_run == Some(true)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<KeyGrant> {
        let Self(cluster, id, request) = self;
        let cluster = write.cluster(cluster).await?;
        let old = keys::find(&mut write.db, &cluster, id).await?;
        let before = GrantTerms::of_key(&old);
        let terms = write.new_terms(&cluster, &before, &request).await?;
        let mut grant = terms.clone().on_key(old);
        if terms != before {
            let break_glass = write.guard_break_glass(grant.break_glass, &request).await?;
            write.update_key_grant(&cluster, &grant, request.ttl).await?;
            write.check_break_glass(break_glass).await?;
            write.warn_if_owned(&grant.owner, "this grant");
            let event = Event::KeyChanged { before, grant: KeySummary::of(&grant, request.ttl) };
            write.record(Some(&cluster.name), event).await?;
        }
        keys::describe(&mut write.db, &cluster, std::slice::from_mut(&mut grant), None).await?;
        Ok(grant)
    }
}

impl Watched for EditKeyGrant<'_> {
    async fn subjects(&self, db: &mut Db) -> Result<Subjects> {
        let cluster = find_cluster(db, self.0).await?;
        let keys = vec![keys::find(db, &cluster, self.1).await?.fingerprint];
        Ok(Subjects { cluster: Some(cluster.name), keys, ..Subjects::default() })
    }
}

/// Changes the grant to a person, group or bot with this id.
#[derive(Clone)]
pub struct EditGrant<'a>(pub &'a str, pub &'a str, pub ChangeGrant);

impl Change for EditGrant<'_> {
    type Outcome = TeamGrant;

    fn action(&self) -> Action<'_> {
        Action::ManageGrants(Some(self.0))
    }

    fn is_dry_run(&self) -> bool {
        self.2.dry_run == Some(true)
    }

    async fn prepare(&self, service: &Service, _: &Actor) -> Result<Urgency> {
        super::urgency(service, "grant.change", self.0, self.1).await
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<TeamGrant> {
        let Self(cluster, id, request) = self;
        let cluster = write.cluster(cluster).await?;
        let old = super::find(&mut write.db, &cluster, id).await?;
        let before = GrantTerms::of_team(&old);
        let terms = write.new_terms(&cluster, &before, &request).await?;
        let ttl = if terms.expires_at == before.expires_at { old.ttl } else { request.ttl };
        let mut grant = TeamGrant { ttl, ..terms.clone().on_team(old) };
        if terms != before {
            let break_glass = write.guard_break_glass(grant.break_glass, &request).await?;
            write.update_team_grant(&cluster, &grant).await?;
            super::check_size(write.db.team_grants_like(&cluster.name, &grant).await?.iter())?;
            write.check_break_glass(break_glass).await?;
            let is_overtaken = |request: &AccessRequest| {
                let outlasts_it = request.state == RequestState::Approved
                    && outlasts(Some(request.expires_at), terms.expires_at);
                request.grant.as_ref() == Some(&grant.id)
                    && (outlasts_it || !terms.allow_the_same(&before))
            };
            write.end_requests_if(|open| is_overtaken(&open.request)).await?;
            if !terms.allow_the_same(&before) || terms.expires_at.is_some() {
                let after = terms.expires_at.filter(|_| terms.allow_the_same(&before));
                let ended = write.db.unlist_short_grants_under(&grant.id, after).await?;
                write.record_ends(ended).await?;
            }
            write.warn_if_owned(&grant.owner, "this grant");
            write
                .record(Some(&cluster.name), Event::GrantChanged { before, grant: grant.clone() })
                .await?;
        }
        super::count_nodes(&mut write.db, &cluster, std::slice::from_mut(&mut grant)).await?;
        Ok(grant)
    }
}

impl Watched for EditGrant<'_> {
    async fn subjects(&self, db: &mut Db) -> Result<Subjects> {
        let cluster = find_cluster(db, self.0).await?;
        let TeamGrant { person, group, max_ttl, .. } = super::find(db, &cluster, self.1).await?;
        let mut subjects = match group {
            Some(group) => Subjects::of_people(db.members(&group).await?),
            None => Subjects::of_people(Vec::from_iter(person)),
        };
        if max_ttl.is_none() {
            subjects.requesters = Requesters::Nobody;
        }
        Ok(Subjects { cluster: Some(cluster.name), ..subjects })
    }
}

impl Write<'_> {
    async fn new_terms(
        &mut self,
        cluster: &ClusterRow,
        old: &GrantTerms,
        request: &ChangeGrant,
    ) -> Result<GrantTerms> {
        let now = self.origin.at;
        if let Some(at) = old.expires_at.filter(|at| *at <= now) {
            return Err(
                Error::conflict(format!("the grant expired at {at}")).hint("make a new one")
            );
        }
        let mut terms = old.clone();
        terms.expires_at =
            Expiry::read(request.ttl, request.expires_at, request.never_expires, now)?
                .or(old.expires_at);
        if let Some(text) = &request.options {
            let limits = GrantLimits::read(("options", Some(text)), None, terms.expires_at, now)?;
            (terms.options, terms.expires_at) = (limits.options, limits.expires_at);
            self.warnings.extend(limits.warnings);
        }
        if terms.is_authority() != old.is_authority() {
            return Err(Error::invalid("options", "a grant cannot gain or lose `cert-authority`")
                .hint("keep that as it is, or make another grant"));
        }
        match (&request.nodes, request.all_nodes == Some(true)) {
            (Some(_), true) => return Err(Error::exactly_one(&["nodes", "all_nodes"])),
            (None, false) => {}
            (nodes, _) => terms.nodes.clone_from(nodes),
        }
        if let Some(nodes) = terms.nodes.as_ref().filter(|_| terms.nodes != old.nodes) {
            let mut selection = Selection::load(&mut self.db, &cluster.name, &[nodes]).await?;
            selection.check(Some(nodes), request.force == Some(true))?;
            self.warnings.extend(selection.warning(Some(nodes)));
        }
        if let Some(reason) = &request.reason {
            terms.reason = Some(reason.clone()).filter(|reason| !reason.as_str().is_empty());
        }
        Ok(terms)
    }

    async fn guard_break_glass(
        &mut self,
        is_break_glass: bool,
        request: &ChangeGrant,
    ) -> Result<BreakGlass> {
        match is_break_glass && request.force != Some(true) {
            true => self.break_glass().await,
            false => Ok(BreakGlass::default()),
        }
    }

    async fn check_break_glass(&mut self, before: BreakGlass) -> Result<()> {
        self.lost_break_glass(before)
            .await?
            .first()
            .map_or(Ok(()), |harm| Err(Error::needs_force(harm)))
    }
}
