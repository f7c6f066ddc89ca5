//! Background tasks: reloading clusters, serving nodes' queued requests, asking the identity
//! provider, ending requests, delivering events, and pruning old data.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use keylist::Time;
use tokio::time::{MissedTickBehavior, interval};

use crate::fleet::Fleet;
use crate::grants::rules::Expiry;
use crate::logins;
use crate::nodes::enrolment;
use crate::prelude::*;

const PRUNE_EVERY: Duration = Duration::from_secs(60);
const SAVE_TIME_EVERY: Duration = Duration::from_secs(5);

impl Service {
    /// Runs the background tasks forever. A task that fails logs the error and runs again later.
    pub async fn run_background_tasks(&self) {
        let Fleet { nodes, history, pages, reports, queues, .. } = &self.fleet;
        let logged_warnings = AtomicUsize::new(0);
        tokio::join!(
            every(Duration::from_millis(200), || self.catch_up()),
            every(PRUNE_EVERY, || self.prune()),
            every(SAVE_TIME_EVERY, || self.probe(&logged_warnings)),
            every(Duration::from_millis(500), || self.check_with_provider()),
            every(Duration::from_secs(1), || self.end_overdue_requests()),
            self.watch_receipts(),
            self.deliver_events(),
            self.follow_clusters(),
            nodes.serve(),
            history.serve(),
            pages.serve(),
            reports.keep_saving(),
            queues.signers.serve(|()| 0, |signers| self.catch_up_for(signers)),
            queues.join_tokens.serve(|_| 1, |secrets| self.find_join_tokens(secrets)),
            queues.enrolments.serve(enrolment::weight, |batch| self.enroll_together(batch)),
            queues.logins.serve(logins::weight, |sent| self.save_logins(sent)),
        );
    }

    /// Tries a write, so that a fault shows before a revocation meets it, and logs what is wrong.
    async fn probe(&self, logged: &AtomicUsize) -> Result<()> {
        if self.store.has_room() {
            self.save_time().await?;
        }
        let warnings = self.warnings().await?;
        if logged.swap(warnings.len(), Ordering::Relaxed) != warnings.len() {
            warnings.iter().for_each(|warning| tracing::error!("{warning}"));
        }
        Ok(())
    }

    pub async fn prune(&self) -> Result<()> {
        let mut db = self.store.write().await?;
        // Let removals of access interrupt pruning. The next round will do the work.
        db.allow_interruption();
        db.prune_pages(db.now - limits::SUPERSEDED_PAGES).await?;
        // Use a time that advances only in small steps, so that a clock jump cannot prune history.
        let steady = db.advance_steady_time(2 * PRUNE_EVERY).await?;
        db.prune_job_tokens(steady - limits::EXPIRED_GRANTS).await?;
        db.prune_requests(steady - limits::HISTORY).await?;
        db.prune_observations(steady - limits::OBSERVATION_TIME).await?;
        db.prune_sent_forms().await?;
        db.delete_archived_audit().await?;
        if db.is_checkpoint_due().await? {
            db.observe_checkpoint().await?;
        }
        let mut clusters = db.all_clusters().await?;
        for cluster in &mut clusters {
            db.prune_logins(&cluster.name, steady - cluster.login_retention).await?;
            db.prune_ended_grants(cluster, steady).await?;
            db.prune_history(cluster, steady - limits::HISTORY).await?;
        }
        db.commit().await?;
        for cluster in clusters {
            self.fleet.clusters.publish(cluster.clone());
            self.drop_expired_grants(cluster.name.as_str(), steady - limits::EXPIRED_GRANTS)
                .await?;
        }
        self.drop_expired_rights(steady - limits::EXPIRED_GRANTS).await
    }

    /// Expired memberships and roles allow nothing, so this only tidies up. After a rollback, a lost
    /// record may yet extend one.
    async fn drop_expired_rights(&self, before: Time) -> Result<()> {
        let mut write = self.begin(&Actor::named("service", None)).await?;
        write.db.allow_interruption();
        if !write.db.halted_clusters().await?.is_empty() {
            return Ok(());
        }
        let members = write.db.members_expired_by(before).await?;
        for of_group in members.chunk_by(|a, b| a.0 == b.0) {
            let people = Vec::from_iter(of_group.iter().map(|(_, person)| person.clone()));
            if let Some(event) =
                write.store_members(&of_group[0].0, (&[], Expiry::Unchanged), &people).await?
            {
                write.record(None, event).await?;
            }
        }
        for binding in write.db.roles_expired_by(before).await? {
            write.db.delete_role_binding(&binding.id).await?;
            write.record(binding.cluster.as_ref(), Event::RoleRemoved(binding.clone())).await?;
        }
        write.finish().await
    }

    async fn drop_expired_grants(&self, cluster: &str, before: Time) -> Result<()> {
        let mut write = self.begin(&Actor::named("service", None)).await?;
        write.db.allow_interruption();
        let Some(cluster) = write.db.cluster(cluster).await? else { return Ok(()) };
        let expired = write.db.expired_key_grants(&cluster.name, before).await?;
        let short = write.prune_short_grants(&cluster, before).await?;
        if expired.is_empty() && short.is_empty() {
            // Pruning may still have deleted short grants that were in no list, so commit.
            return Ok(write.db.commit().await?);
        }
        let (ids, keys): (Vec<_>, Vec<_>) = expired.into_iter().unzip();
        write.db.delete_key_grants(&ids).await?;
        write.touch(&cluster).keys.extend(keys);
        let event = Event::KeysExpired { ids, short_grants: short };
        write.commit(Some(&cluster.name), event).await
    }
}

async fn every<F: Future<Output = Result<()>>>(period: Duration, task: impl Fn() -> F) {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let _ = task().await;
    }
}
