//! Importing many grants or people at once.

use keylist::{Account, Name, PersonName, Time};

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

    /// Adds what is missing. It takes nothing away, except that it may bring an expiry forward.
    pub struct ImportPeople {
        pub people: Vec<NewPerson>,
        /// The names or logins of people who have left. They are only looked up.
        #[serde(default)]
        pub leavers: Vec<PersonName>,
        /// Their keys, by which they are looked up too.
        #[serde(default)]
        pub leavers_keys: Vec<keylist::Fingerprint>,
        /// Returns what would happen, but stores nothing.
        #[serde(default)]
        pub dry_run: bool,
        /// Stores the rest even if some people or keys are refused.
        #[serde(default)]
        pub skip_invalid: bool,
    }

    pub struct NewPerson {
        pub name: PersonName,
        pub login: Option<Account>,
        /// Groups that do not exist, in any letter case, are created.
        #[serde(default)]
        pub groups: Vec<Name>,
        /// Public keys to register, without options.
        #[serde(default)]
        pub keys: Vec<String>,
        pub expires_at: Option<Time>,
    }
}

replies! {
    /// The result of an import. Keys are identified by their index in the request's `keys`.
    pub struct Imported {
        /// The keys that got a new grant.
        pub created: Vec<usize>,
        /// How many grants to people and groups were created or renewed.
        pub grants_created: usize,
        /// Which those are, by their index in the request's `grants`.
        #[serde(default)]
        pub grants: Vec<usize>,
        /// How many keys had the same grant already.
        pub existing: usize,
        /// The keys that `skip_invalid` skipped, each with the reason.
        pub refused: Vec<ItemProblem>,
        pub warnings: Vec<ItemProblem>,
    }

    /// A problem's `index` is in the request's `people`, and its `field` is `keys[N]` for a key.
    pub struct ImportedPeople {
        /// What was done for each person who was not refused or skipped.
        pub people: Vec<ImportedPerson>,
        pub groups_created: Vec<Name>,
        /// The people and keys that `skip_invalid` left out.
        pub refused: Vec<ItemProblem>,
        /// The people and keys that were left out, since they were stopped or removed here.
        pub skipped: Vec<ItemProblem>,
        pub warnings: Vec<ItemProblem>,
        /// The `leavers` who are known here, and whose access has not ended.
        pub to_suspend: Vec<PersonName>,
        /// Where people sign in.
        pub urls: Vec<String>,
    }

    pub struct ImportedPerson {
        pub name: PersonName,
        pub login: Option<Account>,
        pub created: bool,
        pub groups_joined: Vec<Name>,
        pub keys_added: Vec<keylist::Fingerprint>,
        /// How many registered keys they have now.
        pub keys: usize,
        pub expires_at: Option<Time>,
        pub expiry_changed: bool,
    }
}
