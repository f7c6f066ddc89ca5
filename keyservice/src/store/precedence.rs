//! Writes take turns, but a revocation must not wait out an import. So a long write looks up before
//! each statement, and fails if an urgent one is in line behind it, on this replica or another.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Db;

/// How often the database is asked about the other replicas.
const PERIOD: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
#[error("the write gave way to a revocation")]
pub struct Interrupted;

/// Tells the owner of a write that failed whether that was why.
#[derive(Clone, Default)]
pub struct Interruption(Arc<AtomicBool>);

impl Interruption {
    pub fn has_come(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Counts the urgent writes of this process that wait for their turn.
#[derive(Clone, Default)]
pub(super) struct Line(Arc<AtomicUsize>);

pub(super) struct Place<'a>(&'a Line);

impl Line {
    pub fn join(&self) -> Place<'_> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Place(self)
    }

    pub fn watch(&self) -> Watch {
        Watch { line: self.clone(), asked: Instant::now(), interruption: Interruption::default() }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(super) struct Watch {
    line: Line,
    asked: Instant,
    pub interruption: Interruption,
}

impl Db {
    pub(super) async fn give_way(&mut self) -> Result<()> {
        let Some(watch) = &mut self.watch else { return Ok(()) };
        let Interruption(has_come) = watch.interruption.clone();
        let mut is_due = watch.line.0.load(Ordering::Relaxed) > 0;
        if let Some(query) = self.engine.urgent_elsewhere()
            && watch.asked.elapsed() >= PERIOD
        {
            watch.asked = Instant::now();
            let found = self.abandoned().or(sqlx::query(query).fetch_optional(self.connection()));
            is_due |= found.await?.is_some();
        }
        has_come.store(is_due, Ordering::Relaxed);
        ensure!(!is_due, Interrupted);
        Ok(())
    }
}
