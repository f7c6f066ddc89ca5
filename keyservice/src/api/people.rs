//! People, their registered keys, and groups.

use keylist::{Account, Fingerprint, Name, Note, PersonName, PublicKey, Time};

use super::sign_ins::Proof;

requests! {
    pub struct CreatePerson {
        pub name: PersonName,
        /// The account that is their own on nodes. By default their name, if that is a login name.
        pub login: Option<Account>,
    }

    pub struct ChangePerson {
        pub login: Option<Account>,
        /// A suspended person cannot sign in, and grants to them or their groups do not hold.
        pub suspended: Option<bool>,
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
        pub after: Option<super::Cursor>,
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
