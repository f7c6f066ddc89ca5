//! Versioned schema migrations. Never edit a released migration; add a new one.

use anyhow::{Result, ensure};

use super::connections::Db;
use super::engine::Engine;

const MIGRATIONS: &[&str] = &[
    include_str!("migrations/1-clusters.sql"),
    include_str!("migrations/2-teams.sql"),
    include_str!("migrations/3-drift.sql"),
    include_str!("migrations/4-ssh.sql"),
    include_str!("migrations/5-operations.sql"),
    include_str!("migrations/6-console.sql"),
    include_str!("migrations/7-ownership.sql"),
    include_str!("migrations/8-sign-in-methods.sql"),
    include_str!("migrations/9-nodes.sql"),
    include_str!("migrations/10-ways-in.sql"),
    include_str!("migrations/11-recovery.sql"),
    include_str!("migrations/12-people.sql"),
    include_str!("migrations/13-identity-provider.sql"),
    include_str!("migrations/14-accounts.sql"),
    include_str!("migrations/15-config.sql"),
    include_str!("migrations/16-workloads.sql"),
    include_str!("migrations/17-approvals.sql"),
    include_str!("migrations/18-events.sql"),
    include_str!("migrations/19-notices.sql"),
    include_str!("migrations/20-sent-forms.sql"),
];

/// Lists the tables of this schema version, in creation order.
pub(crate) fn tables(version: u64) -> impl Iterator<Item = &'static str> {
    let lines = MIGRATIONS.iter().take(version as usize).flat_map(|script| script.lines());
    lines.filter_map(|line| line.strip_prefix("CREATE TABLE ")?.split(' ').next())
}

impl Db {
    /// Returns the schema version, or 0 for an empty database. Fails if the version is too new.
    pub async fn version(&mut self) -> Result<u64> {
        let has_any = match self.engine {
            Engine::Sqlite => sql!("SELECT 1 FROM sqlite_master WHERE name = 'migrations'"),
            Engine::Postgres => sql!(
                "SELECT 1 FROM pg_tables WHERE tablename = 'migrations' AND schemaname = current_schema()"
            ),
        };
        if !self.exists(has_any).await? {
            return Ok(0);
        }
        known(self.one(sql!("SELECT COALESCE(MAX(version), 0) FROM migrations")).await?)
    }

    pub async fn is_latest_version(&mut self) -> Result<bool> {
        Ok(self.version().await? == MIGRATIONS.len() as u64)
    }

    /// Clears `upgrade_due`, which a migration sets when Rust code must finish its work. Returns
    /// whether the flag was set.
    pub async fn take_upgrade(&mut self) -> Result<bool> {
        Ok(self
            .count_changed(sql!("UPDATE service SET upgrade_due = 0 WHERE upgrade_due = 1"))
            .await?
            > 0)
    }

    /// Applies pending migrations in this transaction, up to `up_to` or else the latest.
    pub async fn migrate(&mut self, up_to: Option<u64>) -> Result<()> {
        let found = self.version().await?;
        let wanted = known(up_to.unwrap_or(MIGRATIONS.len() as u64))?;
        if found == 0 {
            self.run(sql!("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)"))
                .await?;
        }
        for (version, script) in
            (1..=wanted).zip(MIGRATIONS).filter(|(version, _)| *version > found)
        {
            self.script(self.engine.script(script)).await?;
            self.insert("migrations", columns! { version }).await?;
        }
        // Cached prepared statements still describe the old columns.
        if wanted > found {
            self.connection.forget_statements().await?;
        }
        Ok(())
    }
}

fn known(version: u64) -> Result<u64> {
    let latest = MIGRATIONS.len() as u64;
    ensure!(
        version <= latest,
        "the database has version {version}, and this keyvouch knows {latest}; run a newer keyvouch"
    );
    Ok(version)
}
