//! People, their registered keys, and groups.

use keylist::{Account, Fingerprint, Name, Note, PersonName, PublicKey, Time};

use crate::sign_ins::Proof;

requests! {
    pub struct CreatePerson {
        pub name: PersonName,
        /// The person's own account on nodes. By default their name, if it is a valid account.
        pub login: Option<Account>,
        /// Must be true to set `login` to `root`.
        pub force: Option<bool>,
    }

    #[derive(Default)]
    pub struct ChangePerson {
        pub login: Option<Account>,
        /// True suspends the person, which stops their keys and credentials; false resumes them.
        /// `POST .../suspend` also suspends, and reports what it stopped.
        pub suspended: Option<bool>,
        /// When all of the person's access ends. Nodes enforce this offline too.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub expires_at: Option<Time>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub never_expires: Option<bool>,
        /// Must be true to set `login` to `root`.
        pub force: Option<bool>,
    }

    #[derive(Default)]
    pub struct StopPerson {
        pub reason: Option<Note>,
        /// Returns what would happen, but stores nothing.
        pub dry_run: Option<bool>,
    }

    /// A key to register. An admin gives `public_key`; a person adding their own gives `proof`.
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

/// Whether a person's keys, sign-ins and tokens work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Active,
    Suspended,
    Expired(Time),
}

impl Standing {
    pub fn of(suspended_at: Option<Time>, expires_at: Option<Time>, now: Time) -> Self {
        match (suspended_at, expires_at) {
            (Some(_), _) => Self::Suspended,
            (_, Some(at)) if at <= now => Self::Expired(at),
            _ => Self::Active,
        }
    }

    /// Says why the person has no access, unless they have.
    pub fn why_not(self, name: &PersonName) -> Option<String> {
        match self {
            Self::Active => None,
            Self::Suspended => Some(format!("{name} is suspended")),
            Self::Expired(at) => Some(format!("the access of {name} expired at {at}")),
        }
    }
}

impl Person {
    pub fn standing(&self, now: Time) -> Standing {
        Standing::of(self.suspended_at, self.expires_at, now)
    }
}

replies! {
    pub struct Person {
        pub name: PersonName,
        pub login: Option<Account>,
        pub suspended_at: Option<Time>,
        /// When all of the person's access ends, or has ended.
        pub expires_at: Option<Time>,
        pub groups: Vec<Name>,
        pub keys: Vec<PersonKey>,
        pub created_at: Time,
        pub created_by: String,
    }

    pub struct Suspended {
        pub person: Person,
        /// The revocation that enforces the suspension. Use its `id` to fetch the receipt.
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
        /// How many members the group has. `GET /v1/people?group=` lists them.
        pub members: u64,
        pub created_at: Time,
        pub created_by: String,
    }
}
