//! What has happened, newest first: logins, revocations and audit records.

use keylist::{Name, Time};

use super::{Clipped, LoginsOf, Part, Place};
use crate::api::audit::AuditFilter;
use crate::api::revocations::{Receipt, Revocation};
use crate::api::roles::Role;
use crate::ops::actor::Actor;
use crate::ops::{Aftermath, FRESH_REPORTS, Result, Service, now, viewable};
use crate::store::console::NodeLogin;

const DAY_MS: i64 = 86_400_000;

pub struct Activity {
    pub logins: Part<NodeLogin>,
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

    /// With the ids of those whose keys some node may still let in.
    pub async fn newest_revocations(
        &self,
        actor: &Actor,
        before: Option<&Place>,
    ) -> Result<(Part<Revocation>, Vec<Name>)> {
        actor.require_any(Role::Viewer)?;
        self.sightings_saved(FRESH_REPORTS).await;
        let mut db = self.store.read().await?;
        let among = viewable(&mut db, actor, None).await?;
        let part = db.newest_revocations(actor.scope(Role::Viewer)?.as_deref(), before).await?;
        let mut unconfirmed = Vec::new();
        for cluster in db.all_clusters().await?.iter().filter(|c| among.contains(&c.name)) {
            unconfirmed.extend(db.unconfirmed_revocations(cluster, now()).await?);
        }
        Ok((part, unconfirmed))
    }

    /// What a revocation has left, as it is now: where its keys still get in and, for someone who
    /// could have made it, what its person or key made.
    pub async fn aftermath(&self, actor: &Actor, receipt: &Receipt) -> Result<Aftermath> {
        let (mut db, revocation) = (self.store.read().await?, &receipt.revocation);
        let mut aftermath = Aftermath::of(&mut db, actor, revocation, &receipt.keys, now()).await?;
        let operates = |cluster: &Name| actor.has(Role::Operator, Some(cluster.as_str()));
        if !actor.has(Role::Admin, None)
            && !revocation.scope().is_some_and(|scope| scope.iter().all(operates))
        {
            (aftermath.made, aftermath.bot_tokens) = Default::default();
        }
        Ok(aftermath)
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
