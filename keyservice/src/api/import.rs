//! Importing many key grants at once.

use super::ItemProblem;
use super::keys::AddKey;

requests! {
    pub struct Import {
        pub keys: Vec<AddKey>,
        /// Checks and answers, but stores nothing.
        #[serde(default)]
        pub dry_run: bool,
        /// Stores the keys that are sound even if others are refused.
        #[serde(default)]
        pub skip_invalid: bool,
    }
}

replies! {
    /// Keys are named by their index in the request.
    pub struct Imported {
        /// The keys that got a new grant.
        pub created: Vec<usize>,
        /// How many had the same grant already.
        pub existing: usize,
        /// Empty without `skip_invalid`.
        pub refused: Vec<ItemProblem>,
        pub warnings: Vec<ItemProblem>,
    }
}
