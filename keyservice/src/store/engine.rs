//! All that differs between SQLite and PostgreSQL.

use std::path::PathBuf;

use anyhow::{Context, Result};

#[derive(Clone, PartialEq, Eq)]
pub enum Location {
    Sqlite(PathBuf),
    /// A URL, which may hold a password.
    Postgres(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Engine {
    Sqlite,
    Postgres,
}

impl Location {
    pub(super) fn engine(&self) -> Engine {
        match self {
            Self::Sqlite(_) => Engine::Sqlite,
            Self::Postgres(_) => Engine::Postgres,
        }
    }

    pub(super) fn url(&self) -> Result<String> {
        match self {
            Self::Postgres(url) => Ok(url.clone()),
            Self::Sqlite(file) => {
                let url = url::Url::from_file_path(std::path::absolute(file)?).ok();
                Ok(format!("sqlite://{}?mode=rwc", url.context("not a file's path")?.path()))
            }
        }
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Sqlite(file) => file.display().fmt(f),
            Self::Postgres(_) => f.write_str("the PostgreSQL database"),
        }
    }
}

impl Engine {
    /// For each new connection. A commit must be durable whatever the server's default is, and a
    /// replica that froze in a write must not keep the others out for good. SQLite's log would
    /// otherwise stay as large as the largest import made it.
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

    /// Writes take turns, also across replicas: each extends the one audit chain.
    pub fn begin_write(self) -> &'static str {
        match self {
            Self::Sqlite => "BEGIN IMMEDIATE",
            Self::Postgres => {
                "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(7422)"
            }
        }
    }

    /// The same for an urgent write, which on PostgreSQL first takes a lock that all can see.
    pub fn begin_urgent_write(self) -> &'static str {
        match self {
            Self::Sqlite => self.begin_write(),
            Self::Postgres => {
                "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock_shared(7423);
                 SELECT pg_advisory_xact_lock(7422)"
            }
        }
    }

    /// A query that has a row while another replica's urgent write waits.
    pub fn urgent_elsewhere(self) -> Option<&'static str> {
        (self == Self::Postgres).then_some(
            "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND classid = 0 AND objid = 7423
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
        )
    }

    pub fn begin_snapshot(self) -> &'static str {
        match self {
            Self::Sqlite => "BEGIN",
            Self::Postgres => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        }
    }

    /// A statement with this engine's placeholders for its `?`.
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
