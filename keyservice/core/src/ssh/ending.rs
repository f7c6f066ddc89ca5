//! Showing short grants, and ending them by removal, release, expiry or revocation.

use std::time::Duration;

use keylist::{PersonName, Time};
use keyvouch_api::revocations::{Ban, Revocation};
use keyvouch_api::roles::Role;
use keyvouch_api::ssh::{Release, ShortGrant};

use super::sql::TokenBasis;
use crate::audit::event::ShortGrantSummary;
use crate::auth::permissions::Permissions;
use crate::grants::rules::outlasts;
use crate::prelude::*;

/// How long an expired short grant stays in the cluster's list, so its node can report a login.
const REPORTING_TIME: Duration = Duration::from_secs(3600);

impl Service {
    pub async fn short_grants(
        &self,
        actor: &Actor,
        cluster: &str,
        paging: Paging,
    ) -> Result<Listing<ShortGrant>> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        Ok(db.live_short_grants(&cluster.name, Window::of(paging)?).await?)
    }

    pub async fn short_grant(&self, actor: &Actor, cluster: &str, id: &str) -> Result<ShortGrant> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        find(&mut db, &cluster, id).await
    }
}

#[derive(Clone)]
pub struct RemoveShortGrant<'a>(pub &'a str, pub &'a str);

impl Change for RemoveShortGrant<'_> {
    type Outcome = ();
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::ManageGrants(Some(self.0))
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let Self(cluster, id) = self;
        let cluster = write.cluster(cluster).await?;
        let grant = find(&mut write.db, &cluster, id).await?;
        write.unlist_short_grants(&cluster, std::slice::from_ref(&grant.id)).await?;
        write.record(Some(&cluster.name), Event::ShortGrantRemoved(grant)).await
    }
}

impl Change for Release {
    type Outcome = ();

    fn action(&self) -> Action<'_> {
        Action::SelfService
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let mut grants = write.db.own_short_grants(&write.origin.by, &self.fingerprints).await?;
        grants.retain(|grant| grant.fresh && grant.expires_at > write.origin.at);
        let Some(cluster) = grants.first().map(|grant| grant.cluster.clone()) else {
            return Ok(());
        };
        let grants = write.release(&grants).await?;
        write.record(Some(&cluster), Event::ShortGrantsReleased { grants }).await
    }
}

async fn find(db: &mut Db, cluster: &ClusterRow, id: &str) -> Result<ShortGrant> {
    let listed_by = format!("short-grant list {}", cluster.name);
    let found = db.short_grant(&cluster.name, id).await?;
    found.ok_or_else(|| Error::not_found("short grant with the id", id, &listed_by))
}

fn named(grant: &ShortGrant) -> ShortGrantSummary {
    ShortGrantSummary {
        id: grant.id.clone(),
        fingerprint: grant.fingerprint,
        node: grant.node.clone(),
    }
}

impl Write<'_> {
    /// Makes the commit rebuild the list entries of these grants' keys. Returns audit summaries.
    async fn touch_short(&mut self, grants: &[ShortGrant]) -> Result<Vec<ShortGrantSummary>> {
        for same in grants.chunk_by(|a, b| a.cluster == b.cluster) {
            let keys = Vec::from_iter(same.iter().map(|grant| grant.fingerprint));
            self.touch_keys(&same[0].cluster, keys).await?;
        }
        Ok(grants.iter().map(named).collect())
    }

    /// Expires the grants now. Returns audit summaries.
    pub(crate) async fn release(
        &mut self,
        grants: &[ShortGrant],
    ) -> Result<Vec<ShortGrantSummary>> {
        let ids = Vec::from_iter(grants.iter().map(|grant| grant.id.clone()));
        self.db.expire_short_grants(&ids).await?;
        self.touch_short(grants).await
    }

    /// Removes from the lists the short grants whose on-request grant, membership, person, key,
    /// role, token or node is gone, and records that in the audit trail.
    pub(crate) async fn end_orphaned_short_grants(&mut self) -> Result<()> {
        Box::pin(self.end_orphaned_requests()).await?;
        let mut orphans = self.db.unlist_orphaned_short_grants().await?;
        for basis in self.db.token_bases().await? {
            if !self.still_holds(&basis).await? {
                orphans.extend(self.db.unlist_short_grants_on(&basis).await?);
            }
        }
        self.record_ends(orphans).await
    }

    /// Whether the token still has what allowed its short grants: a role or an on-request grant.
    pub(crate) async fn still_holds(
        &mut self,
        TokenBasis { token, cluster, basis, expires_at }: &TokenBasis,
    ) -> Result<bool> {
        let Some(token) = self.db.token(token.as_str()).await? else { return Ok(false) };
        let Ok(permissions) = Permissions::of_token(&mut self.db, &token).await? else {
            return Ok(false);
        };
        let Some(basis) = basis else {
            let cluster = Some(cluster.as_str());
            let end = permissions.end_of_role(Role::Operator, cluster);
            return Ok(
                permissions.has(Role::Operator, cluster) && !outlasts(Some(*expires_at), end)
            );
        };
        let grant = self.db.team_grant(cluster, basis.as_str()).await?;
        Ok(grant.is_some_and(|grant| grant.bot.as_ref() == permissions.bot_with_grants()))
    }

    /// Ends the short grants that these tokens asked for, and their connections.
    pub(crate) async fn revoke_short_grants_of_tokens(&mut self, tokens: &[Name]) -> Result<()> {
        if !tokens.is_empty() {
            self.end_requests_if(|open| {
                open.request.token.as_ref().is_some_and(|token| tokens.contains(token))
            })
            .await?;
        }
        let mut ended = Vec::new();
        for token in tokens {
            let own = sql!("token = $token");
            ended.extend(self.db.mark_short_grants_revoked("token", own, REPORTING_TIME).await?);
        }
        self.record_ends(ended).await
    }

    /// Ends the short grants that the person or their tokens asked for, and their connections.
    pub(crate) async fn revoke_short_grants_of_person(
        &mut self,
        person: &PersonName,
    ) -> Result<()> {
        let own = sql!("by_person = $person AND bot IS NULL");
        let ended = self.db.mark_short_grants_revoked("id", own, REPORTING_TIME).await?;
        self.record_ends(ended).await
    }

    pub(crate) async fn record_ends(&mut self, mut ended: Vec<ShortGrant>) -> Result<()> {
        let approved = ended.iter().filter(|grant| grant.request.is_some());
        self.db
            .mark_approved_as_revoked(&Vec::from_iter(approved.map(|grant| grant.id.clone())))
            .await?;
        ended.sort_by(|a, b| a.cluster.cmp(&b.cluster));
        for same in ended.chunk_by(|a, b| a.cluster == b.cluster) {
            let grants = self.touch_short(same).await?;
            self.record_side_effect(Some(&same[0].cluster), Event::ShortGrantsEnded { grants })
                .await?;
        }
        Ok(())
    }

    pub(crate) async fn prune_short_grants(
        &mut self,
        cluster: &ClusterRow,
        forget_before: Time,
    ) -> Result<Vec<ShortGrantSummary>> {
        let over = self.db.prune_short_grants(&cluster.name, REPORTING_TIME, forget_before).await?;
        self.touch_short(&over).await
    }

    /// Ends the short grants that the revoked person or key requested, and their connections. A
    /// throwaway key is banned. A long-lived key is not: its grant stays in the list as revoked,
    /// which tells the node which connections to end. Returns whether any grant ended.
    pub(crate) async fn revoke_short_grants(&mut self, revocation: &Revocation) -> Result<bool> {
        let grants = self.db.revoke_short_grants(revocation, REPORTING_TIME).await?;
        let ban =
            |g: &ShortGrant| Ban { fingerprint: g.fingerprint, cluster: Some(g.cluster.clone()) };
        let mut bans: Vec<_> = grants.iter().filter(|grant| grant.fresh).map(ban).collect();
        bans.sort_unstable();
        bans.dedup();
        self.db.insert_fresh_key_bans(&revocation.id, &bans).await?;
        let has_any = !grants.is_empty();
        self.end_revoked_requests(revocation).await?;
        self.record_ends(grants).await.map(|()| has_any)
    }

    /// Removes these short grants from the cluster's list, ignoring any that are not in it.
    pub(crate) async fn unlist_short_grants(
        &mut self,
        cluster: &ClusterRow,
        ids: &[Name],
    ) -> Result<()> {
        for id in ids {
            if let Some(grant) = self.db.short_grant(&cluster.name, id.as_str()).await? {
                self.db.unlist_short_grant(id).await?;
                self.db.mark_approved_as_revoked(std::slice::from_ref(id)).await?;
                self.touch(cluster).keys.insert(grant.fingerprint);
            }
        }
        Ok(())
    }

    pub(crate) async fn revoked_short_grants(
        &mut self,
        by: &Name,
    ) -> Result<Vec<ShortGrantSummary>> {
        Ok(self.db.short_grants_revoked_by(by).await?.iter().map(named).collect())
    }
}
