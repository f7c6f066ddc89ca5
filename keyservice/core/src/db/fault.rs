//! The ways in which a database that answers can still be unable to store a revocation.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use keyvouch_api::Code;

use crate::lock::lock;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DatabaseFault {
    #[error("the database's disk is full")]
    DiskFull,
    #[error("the database's disk fails")]
    DiskFails,
    #[error("the database is read-only")]
    ReadOnly,
    #[error("the database is a standby, which may lag")]
    Standby,
    #[error("this replica's connections have reached two different database servers")]
    OtherServer,
    #[error("the database's user lacks a privilege")]
    NotOwner,
}

impl DatabaseFault {
    pub(super) fn of(error: &sqlx::Error) -> Option<Self> {
        let error = error.as_database_error()?;
        let code = error.code()?;
        if error.try_downcast_ref::<sqlx::sqlite::SqliteError>().is_some() {
            // The low byte is the primary result code.
            return match code.parse::<u32>().ok()? & 0xff {
                8 => Some(Self::ReadOnly),
                10 => Some(Self::DiskFails),
                13 => Some(Self::DiskFull),
                _ => None,
            };
        }
        match &*code {
            "25006" => Some(Self::ReadOnly),
            "42501" => Some(Self::NotOwner),
            "53100" => Some(Self::DiskFull),
            "58030" => Some(Self::DiskFails),
            _ => None,
        }
    }

    /// Whether the connections must be made anew, to find the server that takes writes.
    pub(super) fn needs_other_server(self) -> bool {
        matches!(self, Self::ReadOnly | Self::Standby | Self::OtherServer)
    }

    pub fn code(self) -> Code {
        match self {
            Self::DiskFull => Code::DiskFull,
            Self::ReadOnly | Self::Standby => Code::ReadOnly,
            Self::DiskFails | Self::OtherServer | Self::NotOwner => Code::Unavailable,
        }
    }

    pub fn fix(self) -> &'static str {
        match self {
            Self::DiskFull => "free some space on it",
            Self::DiskFails => "check that it is not full, and is mounted for writing",
            Self::ReadOnly => "make it writable, or connect to the primary",
            Self::Standby => "connect to the primary, or promote this one",
            Self::OtherServer => "stop the old primary, and try again",
            Self::NotOwner => {
                "as a superuser, run `ALTER DATABASE name OWNER TO user` with the name and user in its URL"
            }
        }
    }
}

/// The latest fault, and when it was met.
#[derive(Clone, Default)]
pub(super) struct LastFault(Arc<Mutex<Option<(DatabaseFault, Instant)>>>);

impl LastFault {
    pub fn note(&self, fault: DatabaseFault) -> DatabaseFault {
        *lock(&self.0) = Some((fault, Instant::now()));
        fault
    }

    pub fn since(&self, start: Instant) -> Option<DatabaseFault> {
        lock(&self.0).filter(|(_, at)| *at >= start).map(|(fault, _)| fault)
    }

    pub fn clear(&self) {
        *lock(&self.0) = None;
    }
}
