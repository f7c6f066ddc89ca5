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
        /// How old a node's cache may be before a lookup syncs first. Default 30s; `0s` always.
        pub refresh_after: Option<Span>,
        /// The smallest RSA key that may log in, from 1024 to 16384 bits. Default 2048.
        pub min_rsa_bits: Option<u32>,
        /// Which open connections nodes end. Default `revoked`.
        #[serde(default, deserialize_with = "known_value")]
        pub end_connections: Option<EndConnections>,
        /// How long login records are kept. Default 90d.
        pub login_retention: Option<Span>,
        /// Makes operators get approval for short grants and for new standing access. Only admins change it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub require_approval: Option<bool>,
        /// The group whose members approve that. By default, the cluster's other operators do.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub approvers: Option<Name>,
        /// How many of them must approve. Default 1.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub approvals: Option<u32>,
    }

    /// Resumes a cluster that was halted after a rollback. Give `replay` or `accept_loss`.
    pub struct Resume {
        /// An audit export from before the rollback. The service makes its lost changes again.
        pub replay: Option<Vec<crate::audit::AuditRecord>>,
        /// Believes records that have no valid `seal`, which whoever can write the export could forge.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub trust_unsealed: bool,
        /// Also replays the export's histories whose loss was accepted, additions too.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub even_given_up: bool,
        /// Accepts that the changes lost in the rollback, including revocations, stay lost.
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
        #[serde(default)]
        pub require_approval: bool,
        /// Who approves operators' requests: a group, or else the other operators. And how many must.
        pub approvers: Option<Name>,
        pub approvals: Option<u32>,
        pub generation: Generation,
        /// When a rollback halted the cluster. Nothing is signed for it until it is resumed.
        pub halted_at: Option<Time>,
        /// The source whose files manage its settings, if any.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub owner: Option<Name>,
        pub created_at: Time,
    }

    /// `halted_at` is still set if the replay was not enough to end the halt.
    pub struct Resumed {
        #[serde(flatten)]
        pub cluster: Cluster,
        /// Messages that say which changes were reapplied and which are lost.
        pub notes: Vec<String>,
    }
}

/// Parses `end_connections` strictly. The type's own parser would read a misspelling as `revoked`.
pub(crate) fn known_value<'de, D: serde::Deserializer<'de>>(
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
