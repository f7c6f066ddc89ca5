//! A private copy of the database, on which changes can be tried without the write lock.

use anyhow::Result;
use sqlx::sqlite::SqliteConnectOptions;

use super::connections::Db;
use super::{migrate, pools};

/// History, and the lists' pages. No change is decided by them.
const LEFT_EMPTY: [&str; 14] = [
    "audit",
    "audit_clusters",
    "audit_summaries",
    "changes",
    "console_sign_ins",
    "ended_grants",
    "grant_uses",
    "merged_records",
    "observations",
    "pages",
    "role_uses",
    "sent_forms",
    "sign_ins",
    "used_challenges",
];

/// Of the logins, only those that show which keys a CA has certified.
const CERTIFIED: &str = "seq IN (SELECT MAX(seq) FROM logins WHERE authority IS NOT NULL
    GROUP BY fingerprint, authority, account, cluster)";

impl Db {
    /// Copies this snapshot into memory. No list can be built there, and the copy ends with its `Db`.
    pub(crate) async fn scratch_copy(&mut self) -> Result<Self> {
        let memory = pools::sqlite(1, &SqliteConnectOptions::new().filename(":memory:"));
        let mut copy = Self::apart(memory, self.now).await?;
        copy.migrate(None).await?;
        let version = copy.version().await?;
        for table in migrate::tables(version).filter(|table| !LEFT_EMPTY.contains(table)) {
            let mut chunks = Vec::new();
            let condition = if table == "logins" { CERTIFIED } else { "TRUE" };
            self.dump_table(table, condition, |chunk| {
                chunks.push(chunk);
                Ok(())
            })
            .await?;
            for chunk in chunks {
                copy.load(version, chunk).await?;
            }
        }
        Ok(copy)
    }
}
