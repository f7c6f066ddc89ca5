//! The SQL that sets up connections and transactions, which differs between SQLite and PostgreSQL.

use keyvouch_data_dir::Location;

use super::precedence::Priority;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Engine {
    Sqlite,
    Postgres,
}

/// Makes PostgreSQL plan each query for its actual values. A cached plan, from before an import or
/// for the average cluster and account, would scan all grants.
pub(super) const PLAN_EACH_QUERY: &str = "SET plan_cache_mode = force_custom_plan";

impl Engine {
    pub fn of(location: &Location) -> Self {
        match location {
            Location::Sqlite(_) => Self::Sqlite,
            Location::Postgres(_) => Self::Postgres,
        }
    }

    /// Returns the SQL that configures each new connection. It makes commits durable whatever the
    /// server's default, stops a frozen replica from holding the write lock forever, and shrinks
    /// SQLite's log after a large import.
    pub fn settings(self) -> &'static str {
        match self {
            Self::Sqlite => {
                "PRAGMA busy_timeout = 10000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
                 PRAGMA foreign_keys = ON; PRAGMA cache_size = -32768;
                 PRAGMA journal_size_limit = 16777216"
            }
            Self::Postgres => {
                "SET idle_in_transaction_session_timeout = '120s'; SET client_min_messages = warning;
                 SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
            }
        }
    }

    /// Returns the SQL that takes the write lock, which replicas share since all writes extend one
    /// audit chain. A removal of access first takes lock 7423 or 7424 to show others its priority.
    pub fn begin_write(self, priority: Priority) -> &'static str {
        match (self, priority) {
            (Self::Sqlite, _) => "PRAGMA wal_autocheckpoint = 1000; BEGIN IMMEDIATE",
            (Self::Postgres, Priority::Ordinary) => {
                "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(7422)"
            }
            (Self::Postgres, Priority::BulkRemoval) => {
                "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock_shared(7424);
                 SELECT pg_advisory_xact_lock(7422)"
            }
            (Self::Postgres, Priority::Urgent) => {
                "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock_shared(7423);
                 SELECT pg_advisory_xact_lock(7422)"
            }
        }
    }

    pub fn begin_write_beside(self) -> Option<&'static str> {
        (self == Self::Postgres)
            .then_some("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '100ms'")
    }

    /// Returns a query that finds a row while a higher-priority write waits on any replica.
    pub fn waiting_elsewhere(self, priority: Priority) -> Option<String> {
        let locks = match (self, priority) {
            (Self::Sqlite, _) | (_, Priority::Urgent) => return None,
            (Self::Postgres, Priority::BulkRemoval) => "7423",
            (Self::Postgres, Priority::Ordinary) => "7423, 7424",
        };
        Some(format!(
            "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND classid = 0 AND objid IN ({locks})
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        ))
    }

    pub fn begin_snapshot(self) -> &'static str {
        match self {
            Self::Sqlite => "BEGIN",
            Self::Postgres => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        }
    }

    /// Replaces each `?` with this engine's placeholder.
    pub fn statement(self, text: String) -> String {
        if self == Self::Sqlite {
            return text;
        }
        let mut parts = text.split('?');
        let first = parts.next().unwrap_or_default().to_owned();
        (1..).zip(parts).fold(first, |all, (number, part)| all + &format!("${number}{part}"))
    }

    pub fn script(self, text: &str) -> String {
        if self == Self::Sqlite { text.to_owned() } else { text.replace(" BLOB", " BYTEA") }
    }
}
