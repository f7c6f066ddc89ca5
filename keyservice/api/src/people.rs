//! People, their registered keys, and groups.

use std::collections::BTreeMap;

use keylist::accounts::Shell;
use keylist::{Account, Fingerprint, Name, Note, PersonName, PublicKey, Span, Time};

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
        /// How long the person's access lasts from now.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub ttl: Option<Span>,
        /// The UID of their own account. A GID that equals the old UID follows it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub uid: Option<u32>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub gid: Option<u32>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub shell: Option<Shell>,
        /// Must be true to set `login` to `root`, to give a UID that someone else had, or to resume
        /// someone whom SCIM has deactivated while they were suspended.
        pub force: Option<bool>,
        /// Returns what would happen, but stores nothing.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub dry_run: Option<bool>,
    }

    pub struct RenamePerson {
        pub name: PersonName,
        /// Returns what would happen, but stores nothing.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub dry_run: Option<bool>,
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

    pub struct DropGroup {
        /// Returns what would happen, but stores nothing.
        pub dry_run: Option<bool>,
    }

    pub struct CreateGroup {
        pub name: Name,
    }

    #[derive(Default)]
    pub struct ChangeMembers {
        #[serde(default)]
        pub add: Vec<PersonName>,
        #[serde(default)]
        pub remove: Vec<PersonName>,
        /// How long those in `add` stay members, whether or not they are already. With none of `ttl`,
        /// `expires_at` and `never_expires`, a present member's expiry stays.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub ttl: Option<Span>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub expires_at: Option<Time>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub never_expires: Option<bool>,
        /// Returns what would happen, but stores nothing.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub dry_run: Option<bool>,
        /// From now on, the members are those whose groups claim has this value. An empty string
        /// gives the group back to the admins, with the members that it has.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub from_provider: Option<Note>,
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
    /// Until they sign in at the identity provider. Their break-glass grants go on working.
    HeldBack(HoldReason),
}

impl Standing {
    /// Says why the person has no access, unless they have.
    pub fn why_not(self, name: &PersonName) -> Option<String> {
        match self {
            Self::Active => None,
            Self::Suspended => Some(format!("{name} is suspended")),
            Self::Expired(at) => Some(format!("the access of {name} expired at {at}")),
            Self::HeldBack(reason) => Some(format!(
                "the access of {name} is held back until they run `keyvouch login --sso` or an admin unlinks them, since {reason}"
            )),
        }
    }
}

impl Person {
    pub fn standing(&self, now: Time) -> Standing {
        match (self.suspended_at, self.expires_at, self.held_back) {
            (Some(_), ..) => Standing::Suspended,
            (_, Some(at), _) if at <= now => Standing::Expired(at),
            (.., Some(reason)) => Standing::HeldBack(reason),
            _ => Standing::Active,
        }
    }
}

impl std::fmt::Display for HoldReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Refused => "the identity provider has refused them",
            Self::Lease => "they did not sign in at the identity provider in time",
        })
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Local => "local",
            Self::Sso => "sso",
            Self::Scim => "scim",
        })
    }
}

replies! {
    pub struct Person {
        pub name: PersonName,
        pub login: Option<Account>,
        /// The UID, GID and shell of their own account, on the nodes that manage accounts.
        pub uid: Option<u32>,
        pub gid: Option<u32>,
        pub shell: Option<Shell>,
        pub suspended_at: Option<Time>,
        /// When all of the person's access ends, or has ended.
        pub expires_at: Option<Time>,
        /// Why the person's access is held back until they sign in at the identity provider.
        pub held_back: Option<HoldReason>,
        /// When the person must next have signed in at the identity provider.
        pub sign_in_by: Option<Time>,
        #[serde(default)]
        pub source: Source,
        /// The person's account at the identity provider.
        pub identity: Option<Identity>,
        pub groups: Vec<Name>,
        /// When those of their memberships end that have an expiry.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        #[schema(value_type = BTreeMap<String, Time>)]
        pub groups_until: BTreeMap<Name, Time>,
        pub keys: Vec<PersonKey>,
        /// The source whose files manage the person, if any.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub owner: Option<Name>,
        /// The source whose files list their keys, if any.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub keys_owner: Option<Name>,
        pub created_at: Time,
        pub created_by: String,
    }

    #[derive(Copy, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum HoldReason {
        /// The provider refused to renew their sign-in.
        Refused,
        /// Their lease ended.
        Lease,
    }

    /// Who decides that a person has left.
    #[derive(Copy, Default, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum Source {
        /// The admins alone.
        #[default]
        Local,
        /// Also the identity provider, when the service asks it.
        Sso,
        /// Also the identity provider, through SCIM.
        Scim,
    }

    #[derive(PartialEq, Eq)]
    pub struct Identity {
        pub issuer: String,
        pub subject: Note,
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
        /// The value of the groups claim that makes a person a member.
        pub from_provider: Option<Note>,
        /// The group's id in SCIM, if SCIM made it and decides its members.
        pub scim_id: Option<Name>,
        /// The source whose files manage it, if any.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub owner: Option<Name>,
        pub created_at: Time,
        pub created_by: String,
    }
}
