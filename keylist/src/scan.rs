//! The result of a node's search for keys that sshd would accept without the helper. It is both the
//! JSON that `keyvouch-helper scan` prints for `keyvouch import`, and a node's drift report.

use serde::{Deserialize, Serialize};

use crate::names::Name;
use crate::time::Time;

/// The maximum number of stray keys in a report to the service.
pub const MOST_REPORTED: usize = 500;
pub const MOST_ACCOUNTS: usize = 1000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Scan {
    /// The format version, which is 1. `keyvouch import` recognises a scan by this field.
    pub keyvouch_scan: u32,
    /// The name that the node is enrolled under, or else its host name.
    pub node: Name,
    pub scanned_at: Time,
    /// Whether sshd asks the helper.
    pub wired: bool,
    /// Whether sshd names the node's KRL as `RevokedKeys`.
    pub reads_krl: bool,
    /// The types of key that sshd refuses for every account.
    #[serde(default)]
    pub refused_key_types: Vec<String>,
    /// Whether sshd runs the PAM hook. Null from a helper that does not look.
    #[serde(default)]
    pub records_logins: Option<bool>,
    /// Every account of the node. Null if it may have others, as with a directory service or personal
    /// accounts, or has more than [`MOST_ACCOUNTS`].
    #[serde(default)]
    pub accounts: Option<Vec<String>>,
    pub strays: Vec<Stray>,
    /// What the scan could not read or left out. If there are gaps, `strays` may be incomplete.
    #[serde(default)]
    pub gaps: Vec<String>,
}

impl Scan {
    /// The gap by which a scan says that an account's keys work for only some connections. Stored
    /// scans have this text, so it must not change.
    pub fn match_gap(account: &str) -> String {
        format!(
            "{account}: a Match block limits where keys work from, and their lines do not say so"
        )
    }
}

/// A key that a scan found outside keyvouch. Users control the text, and it is not validated.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Stray {
    pub account: String,
    /// The key's authorized_keys line. A trusted CA is given as a `cert-authority` line.
    pub line: String,
    /// Where the key was found: a file and line number, or a command.
    pub source: String,
    /// Whether sshd, as it is configured now, would accept the key from that source.
    pub live: bool,
}
