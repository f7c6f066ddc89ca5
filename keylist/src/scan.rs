//! The result of a node's search for keys that sshd would accept without the helper. It is both the
//! JSON that `keyvouch-helper scan` prints for `keyvouch import`, and a node's drift report.

use serde::{Deserialize, Serialize};

use crate::names::Name;
use crate::time::Time;

/// The maximum number of stray keys in a report to the service.
pub const MOST_REPORTED: usize = 500;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Scan {
    /// The version of this document, 1. Its name also says what the document is.
    pub keyvouch_scan: u32,
    /// The name that the node is enrolled under, or else its host name.
    pub node: Name,
    pub scanned_at: Time,
    /// Whether sshd asks the helper.
    pub wired: bool,
    /// Whether sshd names the node's KRL as `RevokedKeys`.
    pub reads_krl: bool,
    pub strays: Vec<Stray>,
    /// What could not be read or was left out, so that no strays is not taken for none.
    #[serde(default)]
    pub gaps: Vec<String>,
}

/// One key line. It is a user's text, so nothing in it has been checked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Stray {
    pub account: String,
    /// As in authorized_keys. A trusted CA is given as a `cert-authority` line.
    pub line: String,
    /// The file and line number, or the command, that it came from.
    pub source: String,
    /// False if sshd, as it is now set up, does not read it.
    pub live: bool,
}
