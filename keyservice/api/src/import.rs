//! Importing many key grants at once.

use crate::ItemProblem;
use crate::keys::AddKey;

requests! {
    pub struct Import {
        pub keys: Vec<AddKey>,
        /// Grants to people and groups, which must exist.
        #[serde(default)]
        pub grants: Vec<PlacedGrant>,
        /// Checks and answers, but stores nothing.
        #[serde(default)]
        pub dry_run: bool,
        /// Stores the keys that are sound even if others are refused.
        #[serde(default)]
        pub skip_invalid: bool,
    }

    pub struct PlacedGrant {
        /// How many of the keys are older. Of two lines for one key, sshd takes the older.
        pub after_keys: usize,
        pub grant: crate::grants::AddGrant,
    }
}

replies! {
    /// Keys are named by their index in the request.
    pub struct Imported {
        /// The keys that got a new grant.
        pub created: Vec<usize>,
        /// How many grants to people and groups are new.
        pub grants_created: usize,
        /// How many keys had the same grant already.
        pub existing: usize,
        /// Empty without `skip_invalid`.
        pub refused: Vec<ItemProblem>,
        pub warnings: Vec<ItemProblem>,
    }
}
