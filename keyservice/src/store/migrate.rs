//! Versioned migrations. A released one is never edited: add another.

use anyhow::{Result, ensure};
use sqlx::Executor;

use super::Store;

const MIGRATIONS: &[&str] = &[
    include_str!("migrations/1-clusters.sql"),
    include_str!("migrations/2-teams.sql"),
    include_str!("migrations/3-drift.sql"),
    include_str!("migrations/4-ssh.sql"),
];

/// Applies those that are due, all or none.
pub(super) async fn run(store: &Store) -> Result<()> {
    let mut db = store.write().await?;
    db.run(sql!("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)")).await?;
    let found: u64 = db.one(sql!("SELECT COALESCE(MAX(version), 0) FROM migrations")).await?;
    let known = MIGRATIONS.len() as u64;
    ensure!(
        found <= known,
        "the database has version {found}, and this keyvouch knows {known}; run a newer keyvouch"
    );
    for (version, script) in (1..).zip(MIGRATIONS).filter(|(version, _)| *version > found) {
        db.connection().execute(*script).await?;
        db.run(sql!("INSERT INTO migrations VALUES (?)", version)).await?;
    }
    db.commit().await
}
