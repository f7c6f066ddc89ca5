//! Access as code: a configuration as its files hold it, and the plan that brings a service to it.

use std::collections::BTreeMap;

use keylist::accounts::Shell;
use keylist::head::EndConnections;
use keylist::{Account, Digest, Fingerprint, Name, Note, PersonName, Span, Time};
use serde::de::Error as _;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ItemProblem;
use crate::effects::Effects;
use crate::grants::AddGrant;
use crate::keys::AddKey;
use crate::roles::Role;
use crate::sso::SetSso;

pub const DEFAULT_SOURCE: &str = "default";

pub type Fields = serde_json::Map<String, Value>;

requests! {
    /// Who gets in, and the service's settings. A field that is left out has its default.
    #[derive(Default)]
    #[serde(default)]
    pub struct Config {
        #[schema(value_type = BTreeMap<String, PersonConfig>)]
        pub people: BTreeMap<PersonName, PersonConfig>,
        #[schema(value_type = BTreeMap<String, GroupConfig>)]
        pub groups: BTreeMap<Name, GroupConfig>,
        #[schema(value_type = BTreeMap<String, BotConfig>)]
        pub bots: BTreeMap<Name, BotConfig>,
        pub roles: Vec<RoleConfig>,
        #[schema(value_type = BTreeMap<String, ClusterConfig>)]
        pub clusters: BTreeMap<Name, ClusterConfig>,
        /// The settings of single sign-on, once `keyvouch sso set` has given the client's secret.
        pub sso: Option<SetSso>,
        /// What must be true after an apply.
        pub checks: Vec<Check>,
    }

    #[derive(Default)]
    pub struct PersonConfig {
        /// The person's own account on nodes. By default their name, if it is a valid account.
        pub login: Option<Account>,
        /// When all of the person's access ends.
        pub expires_at: Option<Time>,
        /// If `uid`, `gid` or `shell` is left out, it stays as it is.
        pub uid: Option<u32>,
        pub gid: Option<u32>,
        pub shell: Option<Shell>,
        /// All of their public keys. If this is left out, they register their own.
        pub keys: Option<Vec<String>>,
    }

    #[derive(Default)]
    pub struct GroupConfig {
        /// All of its members.
        pub members: Option<Vec<Member>>,
        /// The value of the identity provider's groups claim that makes a person a member.
        pub from_provider: Option<Note>,
    }

    pub struct Membership {
        pub person: PersonName,
        pub expires_at: Option<Time>,
    }

    #[derive(Default)]
    pub struct BotConfig {}

    /// A role of one `person`, `group` or `bot`.
    pub struct RoleConfig {
        pub role: Role,
        pub person: Option<PersonName>,
        pub group: Option<Name>,
        pub bot: Option<Name>,
        /// The cluster in which the role applies. By default, all clusters.
        pub cluster: Option<Name>,
        pub expires_at: Option<Time>,
    }

    #[derive(Default)]
    pub struct ClusterConfig {
        /// How long nodes may use a list that they cannot refresh. Default 7d.
        pub max_offline: Option<Span>,
        /// How old a node's cache may be before a lookup syncs first. Default 30s.
        pub refresh_after: Option<Span>,
        /// The smallest RSA key that may log in. Default 2048.
        pub min_rsa_bits: Option<u32>,
        /// Which open connections nodes end. Default `revoked`.
        #[serde(default, deserialize_with = "crate::clusters::known_value")]
        pub end_connections: Option<EndConnections>,
        /// How long login records are kept. Default 90d.
        pub login_retention: Option<Span>,
        /// Makes operators get approval for short grants and for new standing access. Only admins change it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub require_approval: Option<bool>,
        /// The group whose members approve that. By default, the cluster's other operators do.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub approvers: Option<Name>,
        /// How many of them must approve. Default 1.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub approvals: Option<u32>,
        pub ssh: Option<SshConfig>,
        /// Grants to people, groups and bots.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub grants: Vec<AddGrant>,
        /// Grants to single keys.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub keys: Vec<AddKey>,
    }

    /// How `keyvouch ssh` reaches the cluster's nodes.
    #[derive(Default, PartialEq, Eq)]
    pub struct SshConfig {
        pub account: Option<Account>,
        pub jump: Option<Name>,
        pub jump_account: Option<Account>,
        pub attach: Option<Note>,
    }

    /// Whether one `person`, `bot` or `fingerprint`, or each member of a `group`, has a way in. Roles,
    /// on-request grants and key files count, and for root so does sudo.
    pub struct Check {
        pub person: Option<PersonName>,
        pub group: Option<Name>,
        pub bot: Option<Name>,
        pub fingerprint: Option<Fingerprint>,
        pub cluster: Name,
        /// By default, any account.
        pub account: Option<Account>,
        /// By default, any node.
        pub node: Option<Name>,
        pub gets_in: bool,
    }

    pub struct Apply {
        pub config: Config,
        /// Who owns what this makes. It removes only what the same source owns. Default `default`.
        pub source: Option<Name>,
        /// Takes over what the configuration names and was made by hand or by another source.
        #[serde(default)]
        pub adopt: bool,
        /// Goes ahead despite all that the plan lists in `needs_force`.
        #[serde(default)]
        pub force: bool,
        /// For the audit trail.
        pub reason: Option<Note>,
        /// The `digest` of a plan. The apply is refused if it would now do anything else.
        pub digest: Option<Digest>,
    }
}

/// A person's name, or the name with an expiry.
#[derive(Debug, Clone, Serialize, utoipa::ToSchema)]
#[serde(untagged)]
pub enum Member {
    Name(PersonName),
    Until(Membership),
}

// serde's own reading of an untagged enum would not say what is wrong.
impl<'de> Deserialize<'de> for Member {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from)? {
            map @ Value::Object(_) => serde_json::from_value(map).map(Self::Until),
            name => serde_json::from_value(name).map(Self::Name),
        }
        .map_err(D::Error::custom)
    }
}

impl Member {
    pub fn new(person: PersonName, expires_at: Option<Time>) -> Self {
        match expires_at {
            Some(_) => Self::Until(Membership { person, expires_at }),
            None => Self::Name(person),
        }
    }

    pub fn parts(&self) -> (&PersonName, Option<Time>) {
        match self {
            Self::Name(person) => (person, None),
            Self::Until(Membership { person, expires_at }) => (person, *expires_at),
        }
    }
}

/// A value's fields as a file has them: without those that are null or false.
pub fn fields(value: &impl Serialize) -> Fields {
    let Ok(Value::Object(all)) = serde_json::to_value(value) else { return Fields::new() };
    let tidy = |value| match value {
        Value::Object(_) => fields(&value).into(),
        Value::Array(items) if items.iter().any(Value::is_object) => items
            .into_iter()
            .map(|item| if item.is_object() { fields(&item).into() } else { item })
            .collect(),
        other => other,
    };
    let given =
        all.into_iter().filter(|(_, value)| !matches!(value, Value::Null | Value::Bool(false)));
    given.map(|(name, value)| (name, tidy(value))).collect()
}

queries! {
    pub struct ConfigFilter {
        /// Only what this source owns.
        pub source: Option<Name>,
    }
}

replies! {
    pub struct ExportedConfig {
        pub config: Config,
        pub left_out: Option<String>,
    }

    /// What an apply will do, or has done. Each `field` of a remark is a place in the configuration.
    #[derive(Default)]
    pub struct Plan {
        pub changes: Vec<PlannedChange>,
        #[serde(flatten)]
        pub effects: Effects,
        /// What the configuration has and an apply leaves out, such as a revoked key.
        pub skipped: Vec<ItemProblem>,
        pub warnings: Vec<ItemProblem>,
        /// Any of these stops an apply.
        pub failed_checks: Vec<ItemProblem>,
        /// Why an apply needs `force`.
        pub needs_force: Vec<String>,
        /// Covers the changes, and all gains and losses.
        pub digest: Digest,
        /// After an apply: the revocation that enforces each removal of a person.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub revocations: Vec<Name>,
    }

    pub struct PlannedChange {
        pub action: PlannedAction,
        pub kind: ObjectKind,
        pub cluster: Option<Name>,
        /// The object's name, or for a grant or a role its holder.
        pub name: String,
        /// The object's fields. For the action `change`, only those that differ.
        #[schema(value_type = BTreeMap<String, Value>)]
        pub before: Fields,
        #[schema(value_type = BTreeMap<String, Value>)]
        pub after: Fields,
    }

    #[derive(Copy, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum PlannedAction {
        Add,
        Change,
        Remove,
        /// The source takes it over.
        Adopt,
        /// It stays, and the source gives it up.
        Release,
    }

    #[derive(Copy, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum ObjectKind {
        Person,
        /// A person's registered key, or for `adopt` and `release` the list of them.
        PersonKey,
        Group,
        Member,
        Bot,
        Role,
        Cluster,
        Grant,
        KeyGrant,
        Sso,
    }
}
