//! The [`Change`] trait, and [`Service::run`], which runs a change in a transaction. Changes nested
//! with [`Write::apply`] share that transaction, so all or none of them are stored.

use std::time::{Duration, Instant};

use keyvouch_api::limits;

use crate::auth::{Action, Actor};
use crate::db::{DatabaseFault, Priority};
use crate::error::{Code, Error, Result};
use crate::service::Service;
use crate::write::Write;

/// A request that changes what is stored.
pub trait Change: Clone + Send + Sync {
    type Outcome: Send;

    const URGENCY: Urgency = Urgency::Ordinary;
    /// Whether it goes on when the disk is full, as every removal of access does.
    const MAY_USE_RESERVE: bool = false;
    /// Whether it deals with halted clusters itself, instead of by the rules in [`crate::halts`].
    const ENDS_HALTS: bool = false;

    /// The permission that the actor needs, checked both before and after taking the write lock.
    fn action(&self) -> Action<'_>;

    /// Makes the change. It must end with [`Write::record`], unless there was nothing to change.
    fn apply(self, write: &mut Write<'_>) -> impl Future<Output = Result<Self::Outcome>> + Send;

    /// Returns the urgency. It runs before the write lock is taken, and may refuse the actor early.
    fn prepare(&self, _: &Service, _: &Actor) -> impl Future<Output = Result<Urgency>> + Send {
        async { Ok(Self::URGENCY) }
    }

    /// Validates the request without reading the database, before the write lock is taken.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// A dry run does everything that the change does, and is then rolled back.
    fn is_dry_run(&self) -> bool {
        false
    }
}

/// A change's priority for the write lock. The `&str` names the change in the log if interrupted.
#[derive(Debug, Clone, Copy)]
pub enum Urgency {
    Ordinary,
    /// A slow change, which any removal of access interrupts.
    Long(&'static str),
    /// A large import. It is interrupted like `Long`, but pauses longer before it restarts.
    Import(&'static str),
    /// Removes access in bulk. `Urgent` changes can interrupt it, but only for this long.
    BulkRemoval(&'static str, Duration),
    /// Removes access, and goes before all other changes.
    Urgent,
}

/// Runs the wrapped change as a dry run, for requests that have no `dry_run` field.
#[derive(Clone)]
pub struct DryRun<C>(pub C);

impl<C: Change> Change for DryRun<C> {
    type Outcome = C::Outcome;

    fn action(&self) -> Action<'_> {
        self.0.action()
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<C::Outcome> {
        write.apply(self.0).await
    }

    async fn prepare(&self, service: &Service, actor: &Actor) -> Result<Urgency> {
        self.0.prepare(service, actor).await
    }

    fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn is_dry_run(&self) -> bool {
        true
    }
}

impl Service {
    pub async fn run<C: Change>(&self, actor: &Actor, change: C) -> Result<C::Outcome> {
        actor.authorize(change.action())?;
        let urgency = match change.prepare(self, actor).await? {
            // A dry run must not delay a real removal of access, nor wait for an import.
            Urgency::Urgent if change.is_dry_run() => {
                Urgency::BulkRemoval("a dry run", limits::BULK_REMOVAL_GIVES_WAY)
            }
            urgency => urgency,
        };
        change.check()?;
        let is_removal = matches!(urgency, Urgency::BulkRemoval(..) | Urgency::Urgent);
        if !is_removal && !C::MAY_USE_RESERVE && !self.store.has_room() {
            return Err(DatabaseFault::DiskFull.into());
        }
        let start = Instant::now();
        loop {
            let (priority, name) = match urgency {
                Urgency::Ordinary => (Priority::Ordinary, None),
                Urgency::Long(name) | Urgency::Import(name) => (Priority::Ordinary, Some(name)),
                Urgency::BulkRemoval(name, timeout) if start.elapsed() < timeout => {
                    (Priority::BulkRemoval, Some(name))
                }
                Urgency::BulkRemoval(..) | Urgency::Urgent => (Priority::Urgent, None),
            };
            let attempt = async {
                let mut write = self.begin_at(priority, actor).await?;
                if let Some(form) = actor.form {
                    write.db.note_form(form).await?;
                }
                if name.is_some() {
                    write.db.allow_interruption();
                }
                let outcome = match write.apply(change.clone()).await {
                    Err(error) if is_removal => return Err(write.blame_rollback(error).await),
                    outcome => outcome?,
                };
                Box::pin(self.conclude(write, actor, is_removal, C::ENDS_HALTS))
                    .await
                    .map(|()| outcome)
            };
            match attempt.await {
                Err(error)
                    if (is_removal || C::MAY_USE_RESERVE) && self.makes_room_after(&error) =>
                {
                    continue;
                }
                Err(error)
                    if error.code == Code::Interrupted && start.elapsed() < limits::GIVING_WAY =>
                {
                    let name = name.unwrap_or_default();
                    tracing::info!("{name} gives way to a revocation or a removal");
                }
                outcome => return outcome,
            }
            let pause = match urgency {
                Urgency::Import(_) => limits::AFTER_INTERRUPTED_IMPORT,
                _ => limits::AFTER_INTERRUPTION,
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// Commits a change, unless it lacks an approval or a halt forbids it.
    async fn conclude(
        &self,
        mut write: Write<'_>,
        actor: &Actor,
        is_removal: bool,
        ends_halts: bool,
    ) -> Result<()> {
        let unapproved = write.use_approvals().await?;
        let unheard = if ends_halts { None } else { write.check_halts(is_removal).await? };
        if !unapproved.is_empty() {
            drop(write);
            return Err(Box::pin(self.request_change(actor, unapproved)).await?);
        }
        let warnings = std::mem::take(&mut write.warnings);
        write.finish().await?;
        actor.warnings.extend(warnings);
        unheard.map_or(Ok(()), Err)
    }

    /// If the error is a full disk, gives up some of the reserve. Returns whether to try again.
    pub(crate) fn makes_room_after(&self, error: &Error) -> bool {
        error.code == Code::DiskFull && self.store.use_reserve()
    }
}

impl Write<'_> {
    /// Authorizes, checks and applies a change within this write, whose urgency does not change. If
    /// the change is a dry run, the whole write becomes a dry run.
    pub async fn apply<C: Change>(&mut self, change: C) -> Result<C::Outcome> {
        self.actor.authorize(change.action())?;
        change.check()?;
        self.is_dry_run |= change.is_dry_run();
        change.apply(self).await
    }
}
