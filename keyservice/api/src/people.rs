//! People, their registered keys, and groups.

use keylist::{Account, Fingerprint, Name, Note, PersonName, PublicKey, Time};

use crate::sign_ins::Proof;

requests! {
    pub struct CreatePerson {
        pub name: PersonName,
        /// The account that is their own on nodes. By default their name, if that is a login name.
        pub login: Option<Account>,
        /// Needed for the login `root`.
        pub force: Option<bool>,
    }

    #[derive(Default)]
    pub struct ChangePerson {
        pub login: Option<Account>,
        /// A suspension stops all that is theirs. `POST .../suspend` does the same, and says what it stopped.
        pub suspended: Option<bool>,
        /// Needed for the login `root`.
        pub force: Option<bool>,
    }

    #[derive(Default)]
    pub struct StopPerson {
        pub reason: Option<Note>,
        /// Answers what would happen, but stores nothing.
        pub dry_run: Option<bool>,
    }

    /// An admin gives `public_key`. People give `proof`, for a key of their own.
    pub struct RegisterKey {
        pub public_key: Option<String>,
        pub proof: Option<Proof>,
        pub note: Option<Note>,
    }

    pub struct CreateGroup {
        pub name: Name,
    }

    pub struct ChangeMembers {
        #[serde(default)]
        pub add: Vec<PersonName>,
        #[serde(default)]
        pub remove: Vec<PersonName>,
    }
}

queries! {
    pub struct PersonFilter {
        /// Only the members of this group.
        pub group: Option<Name>,
        pub limit: Option<u32>,
        pub after: Option<crate::Cursor>,
    }
}

replies! {
    pub struct Person {
        pub name: PersonName,
        pub login: Option<Account>,
        pub suspended_at: Option<Time>,
        pub groups: Vec<Name>,
        pub keys: Vec<PersonKey>,
        pub created_at: Time,
        pub created_by: String,
    }

    pub struct Suspended {
        pub person: Person,
        /// Its `id` leads to the receipt.
        pub revocation: crate::revocations::Revoked,
    }

    pub struct PersonKey {
        pub fingerprint: Fingerprint,
        pub person: PersonName,
        pub public_key: PublicKey,
        pub note: Option<Note>,
        pub created_at: Time,
        pub created_by: String,
    }

    pub struct Group {
        pub name: Name,
        /// How many there are. `GET /v1/people?group=` lists them.
        pub members: u64,
        pub created_at: Time,
        pub created_by: String,
    }
}
