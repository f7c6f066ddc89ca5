//! What has happened, newest first: logins, revocations and audit records.

use keylist::{Name, Time};

use super::{Clipped, LoginsOf, Part, Place};
use crate::api::audit::AuditFilter;
use crate::api::logins::Login;
use crate::api::revocations::Revocation;
use crate::api::roles::Role;
use crate::ops::actor::Actor;
use crate::ops::{FRESH_REPORTS, Result, Service, now, viewable};

const DAY_MS: i64 = 86_400_000;

pub struct Activity {
    pub logins: Part<Login>,
    /// The start of each day in UTC, up to today, with its logins.
    pub days: Vec<(Time, u64)>,
}

impl Activity {
    pub const DAYS: i64 = 30;
    /// The days' counts leave out all before this many of the newest logins.
    pub const MOST_COUNTED: usize = 10_000;
}

impl Service {
    pub async fn activity(
        &self,
        actor: &Actor,
        cluster: Option<&str>,
        of: LoginsOf,
        page: (Option<&Place>, usize),
    ) -> Result<Activity> {
        let mut db = self.store.read().await?;
        let among = viewable(&mut db, actor, cluster).await?;
        let today = now().unix_ms() / DAY_MS;
        let (first, start) = (today + 1 - Activity::DAYS, |day| Time::from_unix_ms(day * DAY_MS));
        let counts = db.logins_by_day(&among, &of, (start(first), Activity::MOST_COUNTED)).await?;
        let count = |day| counts.iter().find(|count| count.0 == day).map_or(0, |count| count.1);
        Ok(Activity {
            logins: db.newest_logins(&among, &of, page).await?,
            days: (first..=today).map(|day| (start(day), count(day))).collect(),
        })
    }

    /// With the ids of those that a node with a live list has yet to confirm.
    pub async fn newest_revocations(
        &self,
        actor: &Actor,
        before: Option<&Place>,
    ) -> Result<(Part<Revocation>, Vec<Name>)> {
        actor.require_any(Role::Viewer)?;
        self.sightings_saved(FRESH_REPORTS).await;
        let mut db = self.store.read().await?;
        let among = viewable(&mut db, actor, None).await?;
        let part = db.newest_revocations(&among, before).await?;
        let ids = Vec::from_iter(part.items.iter().map(|revocation| revocation.id.clone()));
        let mut unconfirmed = Vec::new();
        for cluster in &among {
            unconfirmed.extend(db.unconfirmed_among(cluster, &ids, now()).await?);
        }
        Ok((part, unconfirmed))
    }

    /// The first few, each with its cluster first.
    pub async fn confirmed_nodes(&self, actor: &Actor, id: &Name) -> Result<Vec<(Name, Name)>> {
        let mut db = self.store.read().await?;
        let among = viewable(&mut db, actor, None).await?;
        Ok(db.confirmed_nodes(id, &among).await?)
    }

    pub async fn newest_audit(
        &self,
        actor: &Actor,
        filter: &AuditFilter,
        before: Option<&Place>,
    ) -> Result<Part<Clipped>> {
        let scope = actor.scope(Role::Viewer)?;
        if let Some(cluster) = &filter.cluster {
            actor.require(Role::Viewer, Some(cluster.as_str()))?;
        }
        Ok(self.store.read().await?.newest_audit(scope.as_deref(), filter, before).await?)
    }
}
