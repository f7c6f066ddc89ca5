//! Clusters and their settings.

use keylist::head::{EndConnections, Generation};
use keylist::{Name, Span, Time};

requests! {
    #[derive(Default)]
    pub struct ClusterSettings {
        /// Required to create a cluster. It cannot be changed.
        pub name: Option<Name>,
        /// How long nodes may use a list that they cannot refresh. Default 7d.
        pub max_offline: Option<Span>,
        /// The age at which a lookup refreshes first; `0s` always asks. Default 30s.
        pub refresh_after: Option<Span>,
        /// From 1024. Default 2048.
        pub min_rsa_bits: Option<u32>,
        /// Default `revoked`.
        #[serde(default, deserialize_with = "known_value")]
        pub end_connections: Option<EndConnections>,
        /// How long login records are kept. Default 90d.
        pub login_retention: Option<Span>,
    }

    /// Give `replay` or `accept_loss`.
    pub struct Resume {
        /// An export of the audit trail from before the rollback. The enrolments that were lost
        /// are applied again, and whatever took access away.
        pub replay: Option<Vec<crate::audit::AuditRecord>>,
        /// Acknowledges that changes since the database's snapshot, revocations too, are gone.
        #[serde(default)]
        pub accept_loss: bool,
    }
}

replies! {
    pub struct Cluster {
        pub name: Name,
        pub max_offline: Span,
        pub refresh_after: Span,
        pub min_rsa_bits: u32,
        pub end_connections: EndConnections,
        pub login_retention: Span,
        pub generation: Generation,
        /// When a node proved that the database was rolled back. Nothing is signed until it is resumed.
        pub halted_at: Option<Time>,
        pub created_at: Time,
    }

    pub struct Resumed {
        #[serde(flatten)]
        pub cluster: Cluster,
        /// What was applied again, and what is lost.
        pub notes: Vec<String>,
    }
}

/// Nodes read any unknown value as `revoked`; an operator's misspelling must be refused instead.
fn known_value<'de, D: serde::Deserializer<'de>>(
    from: D,
) -> Result<Option<EndConnections>, D::Error> {
    let text: Option<String> = serde::Deserialize::deserialize(from)?;
    text.map(|text| end_connections(&text)).transpose().map_err(serde::de::Error::custom)
}

pub fn end_connections(text: &str) -> Result<EndConnections, &'static str> {
    match text {
        "never" => Ok(EndConnections::Never),
        "revoked" => Ok(EndConnections::Revoked),
        "ungranted" => Ok(EndConnections::Ungranted),
        _ => Err("must be `never`, `revoked` or `ungranted`"),
    }
}
