//! Every kind of audit record. Names and fields are stored and exported, so never rename or remove
//! any. A field that an earlier release did not write needs a default.

use keylist::head::{Generation, Settings};
use keylist::{
    Account, Digest, Fingerprint, Labels, Name, Note, Options, PersonName, PublicKey, Selector,
    Span, Time,
};
use keyvouch_api::grants::TeamGrant;
use keyvouch_api::join_tokens::JoinToken;
use keyvouch_api::keys::KeyGrant;
use keyvouch_api::made::Made;
use keyvouch_api::revocations::{Ban, Revocation};
use keyvouch_api::roles::{RoleBinding, Token};
use keyvouch_api::sign_ins::{Invitation, SignedIn};
use keyvouch_api::ssh::{Address, ShortGrant, SshSettings};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::nodes::sql::NewNode;

macro_rules! events {
    ($($action:literal => $variant:ident $fields:tt,)*) => {
        /// What an audit record says happened: an action's name, and the details of that action.
        #[derive(Debug, Serialize, Deserialize)]
        #[serde(tag = "action", content = "detail")]
        pub enum Event {
            $(#[serde(rename = $action)] $variant $fields,)*
        }

        impl Event {
            pub const ACTIONS: &[&str] = &[$($action),*];

            pub fn action(&self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $action,)*
                }
            }
        }
    };
}

events! {
    "audit.archive" => AuditArchived { seq: i64, hash: Digest },
    "bot.create" => BotCreated { bot: Name },
    "bot.remove" => BotRemoved { bot: Name, ended: Vec<Made> },
    "cluster.create" => ClusterCreated { login_retention: Span, settings: Settings },
    "cluster.change" => ClusterChanged { login_retention: Span, settings: Settings },
    "cluster.ssh" => SshSettingsChanged { before: SshSettings, settings: SshSettings },
    "cluster.halt" => ClusterHalted { database: Generation, held: Generation },
    "cluster.resume" => ClusterResumed { replayed: Option<usize> },
    "cluster.remove" => ClusterRemoved { force: bool },
    "grant.add" => GrantAdded {
        #[serde(flatten)] grant: TeamGrant,
        #[serde(default, skip_serializing_if = "Option::is_none")] renewed_from: Option<Time>,
    },
    "grant.remove" => GrantRemoved(TeamGrant),
    "group.create" => GroupCreated { group: Name },
    "group.members" => MembersChanged { added: Vec<PersonName>, group: Name, removed: Vec<PersonName> },
    "group.remove" => GroupRemoved { group: Name, members: Vec<PersonName> },
    "invitation.create" => Invited { invitation: Invitation, login: Option<Account>, new_person: bool },
    "invitation.remove" => InvitationRemoved(Invitation),
    "join-token.create" => JoinTokenCreated(JoinToken),
    "join-token.set" => JoinTokenGivenToBot { bot: Name, id: Name },
    "join-token.remove" => JoinTokenRemoved { id: Name },
    "key.add" => KeysAdded(KeyBatch),
    "key.import" => KeysImported(KeyBatch),
    "key.change" => KeyExpiryChanged { before: Option<Time>, #[serde(flatten)] grant: KeySummary },
    "key.remove" => KeyRemoved(KeySummary),
    "key.expire" => KeysExpired { ids: Vec<Name>, short_grants: Vec<ShortGrantSummary> },
    "keys.rotate" => SigningKeysRotated { root_version: u64, serial: u64 },
    "node.enroll" => NodeEnrolled { node: NewNode, replaced: Option<Name> },
    "node.label" => NodeRelabelled { before: Labels, id: Name, labels: Labels, name: Name },
    "node.route" => RouteChanged {
        before: Route, id: Name, jump: Option<Name>, name: Name, ssh_address: Address,
    },
    "node.host_keys" => HostKeysChanged {
        before: Vec<PublicKey>, host_keys: Vec<PublicKey>, id: Name, name: Name,
        vouched_by: Option<Fingerprint>,
    },
    "node.credential" => NodeCredentialReplaced { credential: Digest, id: Name },
    "node.remove" => NodeRemoved { id: Name, name: Name },
    "node.destroy" => NodeDestroyed { id: Name, name: Name },
    "person.create" => PersonCreated { login: Option<Account>, person: PersonName },
    "person.change" => PersonChanged { login: Option<Account>, person: PersonName },
    "person.suspend" => PersonSuspended(Offboarding<Ban>),
    "person.resume" => PersonResumed {
        #[serde(default)] lifted: Vec<Name>, login: Option<Account>, person: PersonName,
    },
    "person.remove" => PersonRemoved(Offboarding<Fingerprint>),
    "person.key.add" => KeyRegistered { fingerprint: Fingerprint, person: PersonName },
    "person.key.remove" => KeyUnregistered {
        fingerprint: Fingerprint, #[serde(default)] grants: Vec<Name>, person: PersonName,
    },
    "revocation.create" => Revoked(RevocationDetail),
    "revocation.extend" => RevocationExtended { id: Name, keys: Vec<Ban>, person: PersonName },
    "revocation.take_back" => TakenBack { id: Name, made: Vec<Made> },
    "revocation.lift" => RevocationLifted {
        id: Name, keys: Vec<Ban>, #[serde(skip_serializing_if = "Option::is_none")] reason: Option<Note>,
    },
    "role.add" => RoleAdded(RoleBinding),
    "role.remove" => RoleRemoved(RoleBinding),
    "service.create" => ServiceCreated { token: Name },
    "service.upgrade" => ServiceUpgraded {},
    "service.restore" => ServiceRestored { replayed: Option<usize> },
    "short_grant.add" => ShortGrantsAdded { grants: Vec<ShortGrant>, reason: Option<Note>, task: Option<Name> },
    "short_grant.release" => ShortGrantsReleased { grants: Vec<ShortGrantSummary> },
    "short_grant.end" => ShortGrantsEnded { grants: Vec<ShortGrantSummary> },
    "short_grant.remove" => ShortGrantRemoved(ShortGrant),
    "sign-in.create" => SignedIn { invitation: Option<Name>, sign_in: SignedIn },
    "sign-in.remove" => SignedOut(SignedIn),
    "sign-in.console.link" => ConsoleLinkMade { expires_at: Time },
    "sign-in.console" => ConsoleOpened { expires_at: Time },
    "sign-in.console.end" => ConsolesClosed { ended: u64 },
    "token.create" => TokenCreated(Token),
    "token.set" => TokenGivenToBot { before: Token, bot: Name, id: Name },
    "token.rotate" => TokenRotated { digest: Digest, ended: Vec<Made>, id: Name, keep_made: bool },
    "token.remove" => TokenRemoved { #[serde(flatten)] token: Token, #[serde(default)] made: Vec<Made> },
    "token.reset" => AdminTokenReset { ended: Vec<Name>, #[serde(default)] made: Vec<Made>, token: Name },
}

/// An event as JSON, with its `detail` left unparsed.
#[derive(Serialize, Deserialize)]
struct Tagged<'a> {
    action: &'a str,
    #[serde(borrow)]
    detail: &'a RawValue,
}

impl Event {
    /// Returns the JSON for the audit record's `detail` column.
    pub fn detail(&self) -> anyhow::Result<String> {
        let json = serde_json::to_string(self)?;
        Ok(serde_json::from_str::<Tagged>(&json)?.detail.get().into())
    }

    /// Parses a stored record. Returns `None` for an action that only a later release knows.
    pub fn read(action: &str, detail: &str) -> serde_json::Result<Option<Self>> {
        if !Self::ACTIONS.contains(&action) {
            return Ok(None);
        }
        let tagged = Tagged { action, detail: serde_json::from_str(detail)? };
        serde_json::from_str(&serde_json::to_string(&tagged)?).map(Some)
    }

    /// Whether short grants must be rechecked, since the event may remove what allowed them.
    #[rustfmt::skip]
    pub fn can_end_short_grants(&self) -> bool {
        use Event::*;
        match self {
            // These events are the most frequent, and no short grant depends on a sign-in.
            ShortGrantsAdded { .. } | ShortGrantsReleased { .. } | ShortGrantsEnded { .. }
            | ShortGrantRemoved(_) | SignedIn { .. } | SignedOut(_) | ConsoleLinkMade { .. }
            | ConsoleOpened { .. } | ConsolesClosed { .. } => false,
            AuditArchived { .. } | BotCreated { .. } | BotRemoved { .. }
            | ClusterCreated { .. } | ClusterChanged { .. } | SshSettingsChanged { .. }
            | ClusterHalted { .. } | ClusterResumed { .. } | ClusterRemoved { .. }
            | KeyExpiryChanged { .. } | NodeDestroyed { .. }
            | GrantAdded { .. } | GrantRemoved(_) | GroupCreated { .. } | MembersChanged { .. }
            | GroupRemoved { .. } | Invited { .. } | InvitationRemoved(_) | JoinTokenCreated(_)
            | JoinTokenGivenToBot { .. } | JoinTokenRemoved { .. } | KeysAdded(_)
            | KeysImported(_) | KeyRemoved(_) | KeysExpired { .. } | SigningKeysRotated { .. }
            | NodeEnrolled { .. } | NodeRelabelled { .. } | RouteChanged { .. }
            | HostKeysChanged { .. } | NodeCredentialReplaced { .. } | NodeRemoved { .. }
            | PersonCreated { .. } | PersonChanged { .. } | PersonSuspended(_)
            | PersonResumed { .. } | PersonRemoved(_) | KeyRegistered { .. }
            | KeyUnregistered { .. } | Revoked(_) | RevocationExtended { .. }
            | TakenBack { .. } | RevocationLifted { .. } | RoleAdded(_) | RoleRemoved(_)
            | ServiceCreated { .. } | ServiceUpgraded { .. } | ServiceRestored { .. }
            | TokenCreated(_) | TokenGivenToBot { .. } | TokenRotated { .. }
            | TokenRemoved { .. } | AdminTokenReset { .. } => true,
        }
    }
}

/// The grants that one batch of keys added or renewed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct KeyBatch {
    /// Each item is a [`KeySummary`], already serialized to save memory in a large import.
    pub added: Vec<Box<RawValue>>,
    pub renewed: Vec<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<TeamGrant>,
}

/// A key grant as the audit trail records it: with the fingerprint, but not the public key.
#[derive(Debug, Serialize, Deserialize)]
pub struct KeySummary {
    account: Account,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    break_glass: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    fingerprint: Fingerprint,
    pub id: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    nodes: Option<Selector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    options: Option<Options>,
    #[serde(skip_serializing_if = "Option::is_none")]
    person: Option<PersonName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Note>,
}

impl From<&KeyGrant> for KeySummary {
    fn from(grant: &KeyGrant) -> Self {
        let &KeyGrant { fingerprint, expires_at, break_glass, .. } = grant;
        let KeyGrant { id, account, options, nodes, person, reason, .. } = grant.clone();
        Self { account, break_glass, expires_at, fingerprint, id, nodes, options, person, reason }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ShortGrantSummary {
    pub fingerprint: Fingerprint,
    pub id: Name,
    pub node: Name,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Route {
    pub jump: Option<Name>,
    pub ssh_address: Address,
}

/// A revocation's audit detail, with all that is needed to reapply it after a rollback.
#[derive(Debug, Serialize, Deserialize)]
pub struct RevocationDetail {
    #[serde(default)]
    pub ended: Vec<Made>,
    pub fresh_keys: Vec<Ban>,
    pub grants: Vec<Name>,
    pub keys: Vec<Ban>,
    pub revocation: Revocation,
    pub short_grants: Vec<ShortGrantSummary>,
}

/// The audit detail of suspending or removing a person. Old records have no `revocation`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Offboarding<Key> {
    /// The bans that removing the person created. `None` for a suspension.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bans: Option<Vec<Ban>>,
    #[serde(default)]
    pub ended: Vec<Made>,
    #[serde(default)]
    pub fresh_keys: Vec<Ban>,
    #[serde(default)]
    pub grants: Vec<Name>,
    /// A suspension's bans, or the keys that were registered on a removed person.
    #[serde(default = "Vec::new")]
    pub keys: Vec<Key>,
    pub login: Option<Account>,
    pub person: PersonName,
    pub revocation: Option<Revocation>,
    #[serde(default)]
    pub short_grants: Vec<ShortGrantSummary>,
    #[serde(default)]
    pub warnings: Vec<String>,
}
