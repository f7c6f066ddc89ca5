//! Importing many key grants at once.

use crate::ItemProblem;
use crate::keys::AddKey;

requests! {
    pub struct Import {
        pub keys: Vec<AddKey>,
        /// Grants to people and groups. The people and groups must already exist.
        #[serde(default)]
        pub grants: Vec<PlacedGrant>,
        /// Returns what would happen, but stores nothing.
        #[serde(default)]
        pub dry_run: bool,
        /// Stores the valid keys even if other keys are refused.
        #[serde(default)]
        pub skip_invalid: bool,
    }

    pub struct PlacedGrant {
        /// How many of `keys` come before this grant. sshd tries a key's grants in that order.
        pub after_keys: usize,
        pub grant: crate::grants::AddGrant,
    }
}

replies! {
    /// The result of an import. Keys are identified by their index in the request's `keys`.
    pub struct Imported {
        /// The keys that got a new grant.
        pub created: Vec<usize>,
        /// How many grants to people and groups were created or renewed.
        pub grants_created: usize,
        /// How many keys had the same grant already.
        pub existing: usize,
        /// The keys that `skip_invalid` skipped, each with the reason.
        pub refused: Vec<ItemProblem>,
        pub warnings: Vec<ItemProblem>,
    }
}
