//! What the service does by itself: following the database, saving nodes' reports, and pruning what is no longer needed.

use std::time::Duration;

use tokio::time::{MissedTickBehavior, interval};

use super::actor::Actor;
use super::{Result, Service, ago};
use crate::limits;

impl Service {
    /// Never returns. Failures are logged where they arise, and tried again in the next round.
    pub async fn keep_house(&self) {
        let pulse = every(Duration::from_millis(200), || self.catch_up());
        let often = every(Duration::from_millis(500), || self.save_sightings());
        let seldom = every(Duration::from_secs(60), || self.prune());
        tokio::join!(pulse, often, seldom);
    }

    async fn prune(&self) -> Result<()> {
        let mut db = self.store.write().await?;
        db.prune_pages(ago(limits::SUPERSEDED_PAGES)).await?;
        let mut clusters = db.all_clusters().await?;
        for cluster in &mut clusters {
            db.prune_logins(&cluster.name, ago(cluster.login_retention)).await?;
            db.prune_history(cluster, ago(limits::HISTORY)).await?;
        }
        db.commit().await?;
        for cluster in clusters {
            self.fleet.publish(cluster.clone());
            self.drop_expired_grants(cluster.name.as_str()).await?;
        }
        Ok(())
    }

    async fn drop_expired_grants(&self, cluster: &str) -> Result<()> {
        let mut write = self.begin(&Actor::named("service", None)).await?;
        let Some(cluster) = write.db.cluster(cluster).await? else { return Ok(()) };
        let expired =
            write.db.expired_key_grants(&cluster.name, ago(limits::EXPIRED_GRANTS)).await?;
        if expired.is_empty() {
            return Ok(());
        }
        let (ids, keys): (Vec<_>, Vec<_>) = expired.into_iter().unzip();
        write.db.delete_key_grants(&ids).await?;
        write.touch(&cluster).keys.extend(keys);
        write
            .commit("key.expire", Some(&cluster.name), &serde_json::json!({ "ids": ids }))
            .await
            .map(drop)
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
