//! The join token and bootstrap list for a new machine.

use keylist::bootstrap::SignedBootstrap;
use keylist::{Digest, Time};

use crate::join_tokens::NewJoinToken;

replies! {
    pub struct NewBootstrap {
        #[serde(flatten)]
        pub joining: NewJoinToken,
        /// The break-glass keys that work until the node has its first real list.
        pub list: SignedBootstrap,
        pub list_expires_at: Time,
        /// How many keys the bootstrap list holds.
        pub break_glass_keys: usize,
        /// One helper binary for each architecture, served at `/v1/helpers/{sha256}`.
        pub helpers: Vec<Helper>,
        pub warnings: Vec<String>,
    }

    /// A `keyvouch-helper` binary.
    pub struct Helper {
        /// The CPU architecture, as `uname -m` prints it.
        pub architecture: String,
        pub sha256: Digest,
    }
}
