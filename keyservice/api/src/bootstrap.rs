//! The join token and bootstrap list for a new machine.

use keylist::bootstrap::SignedBootstrap;
use keylist::{Digest, Time};

use crate::join_tokens::NewJoinToken;

queries! {
    pub struct BootstrapQuery {
        /// Whether the caller installs `keyvouch-node` too. If not, no helper that needs it is named.
        pub with_node: Option<bool>,
    }
}

replies! {
    pub struct NewBootstrap {
        #[serde(flatten)]
        pub joining: NewJoinToken,
        /// The break-glass keys that work until the node has its first real list.
        pub list: SignedBootstrap,
        pub list_expires_at: Time,
        /// How many keys the bootstrap list holds.
        pub break_glass_keys: usize,
        /// The programs for each architecture, served at `/v1/helpers/{sha256}`.
        pub helpers: Vec<Helper>,
        pub warnings: Vec<String>,
    }

    /// A `keyvouch-helper` binary, and the `keyvouch-node` that goes beside it.
    pub struct Helper {
        /// The CPU architecture, as `uname -m` prints it.
        pub architecture: String,
        pub sha256: Digest,
        /// The hash of `keyvouch-node`. Null for a helper that is a single file.
        #[serde(default)]
        pub node_sha256: Option<Digest>,
    }
}
