//! Keeping the time that [`crate::clock`] has believed in the database, and setting it back.

use std::time::Duration;

use anyhow::Result;
use keylist::Time;

use crate::audit::event::Event;
use crate::auth::Actor;
use crate::clock::{Believed, Clock};
use crate::db::Db;
use crate::error;
use crate::service::Service;

impl Service {
    /// Stores the time. A failure of this write also shows that a revocation would fail.
    pub(crate) async fn save_time(&self) -> error::Result<()> {
        let mut db = self.store.write().await?;
        db.save_time(self.clock()).await?;
        Ok(db.commit().await?)
    }

    /// How far the system's clock is behind the service's time, or behind the last audit record.
    pub(crate) async fn clock_behind(&self, db: &mut Db) -> Result<Duration> {
        let last = sql!("SELECT CAST(at AS BIGINT) FROM audit ORDER BY seq DESC LIMIT 1");
        let last: Option<Time> = db.first(last).await?;
        let latest = last.into_iter().fold(self.now(), Time::max);
        Ok(latest.since(self.clock().system()).unwrap_or_default())
    }

    /// Makes every replica go by its system's clock again. Returns how far that sets the time back.
    pub async fn reset_clock(&self) -> error::Result<Duration> {
        let mut write = self.begin(&Actor::host()).await?;
        write.check_is_upgraded().await?;
        let (before, now) = (write.db.believed_time().await?.time, self.clock().system());
        write.db.reset_time(now).await?;
        write.commit(None, Event::ClockReset { before }).await?;
        Ok(before.since(now).unwrap_or_default())
    }
}

impl Db {
    pub(crate) async fn believed_time(&mut self) -> Result<Believed> {
        let stored = self.first(sql!("SELECT latest_time, clock_resets FROM service")).await?;
        let (time, resets) = stored.unwrap_or((Time::from_unix_ms(0), 0));
        Ok(Believed { time, resets })
    }

    pub(crate) async fn save_time(&mut self, clock: &Clock) -> Result<()> {
        let Some(Believed { time, resets }) = clock.believed() else { return Ok(()) };
        self.run(sql!(
            "UPDATE service SET latest_time = $time WHERE latest_time < $time AND clock_resets = $resets"
        ))
        .await
    }

    pub(crate) async fn reset_time(&mut self, to: Time) -> Result<()> {
        self.run(sql!("UPDATE service SET latest_time = $to, clock_resets = clock_resets + 1"))
            .await
    }

    /// Returns the time, capped at `step` past the latest result, so a clock jump moves it little.
    pub(crate) async fn advance_steady_time(&mut self, step: Duration) -> Result<Time> {
        let before: Option<Time> = self.one(sql!("SELECT steady_time FROM service")).await?;
        let steady = before.map_or(self.now, |before| self.now.min(before + step));
        self.run(sql!("UPDATE service SET steady_time = ${before.max(Some(steady))}"))
            .await
            .map(|_| steady)
    }
}
