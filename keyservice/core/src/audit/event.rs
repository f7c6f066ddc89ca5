//! Every kind of audit record. A record holds all that a replay needs to make its change again.
//!
//! Names and fields are stored and exported, so never rename or remove any. A field that an earlier
//! release did not write needs a default.

use keylist::accounts::Shell;
use keylist::head::{Generation, Record, Settings};
use keylist::{
    Account, Digest, Fingerprint, Labels, Name, Note, Options, PersonName, PublicKey, Selector,
    Span, Time,
};
use keyvouch_api::approvals::AccessRequest;
use keyvouch_api::grants::TeamGrant;
use keyvouch_api::join_tokens::JoinToken;
use keyvouch_api::keys::KeyGrant;
use keyvouch_api::made::Made;
use keyvouch_api::people::{HoldReason, Identity};
use keyvouch_api::revocations::{Ban, Revocation};
use keyvouch_api::roles::{RoleBinding, Token};
use keyvouch_api::sign_ins::{Invitation, SignedIn};
use keyvouch_api::ssh::{Address, ShortGrant, SshSettings};
use keyvouch_api::workloads::{Issuer, JoinRule, Trust, Workload};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::approvals::rule::ApprovalRule;
use crate::config::owners::Object;
use crate::db::{Author, Origin};
use crate::events::webhooks_sql::StoredWebhook;
use crate::grants::terms::GrantTerms;
use crate::keys::sql::KeyRow;
use crate::nodes::sql::NewNode;
use crate::scim::sql::{ScimGroup, ScimUser};
use crate::ssh::sql::NewShortGrant;
use crate::sso::sql::StoredSso;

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
    "bot.sign-in" => BotSignedIn(NewCredential<Token>),
    "bot.trust" => TrustAdded { #[serde(flatten)] trust: Trust, by: Author },
    "bot.distrust" => TrustRemoved(Trust),
    "clock.reset" => ClockReset { before: Time },
    "cluster.create" => ClusterCreated { login_retention: Span, settings: Settings },
    "cluster.change" => ClusterChanged { login_retention: Span, settings: Settings },
    "cluster.ssh" => SshSettingsChanged { before: SshSettings, settings: SshSettings },
    "cluster.approval" => ApprovalRuleChanged { before: Option<ApprovalRule>, rule: Option<ApprovalRule> },
    "cluster.halt" => ClusterHalted {
        database: Generation, held: Generation, record: Option<Record>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")] to_review: Vec<i64>,
    },
    "cluster.resume" => ClusterResumed(Recovery),
    "cluster.remove" => ClusterRemoved { force: bool },
    "config.apply" => ConfigApplied {
        changes: usize, owned: Vec<Object>, reason: Option<Note>, released: Vec<Object>, source: Name,
    },
    "grant.add" => GrantAdded {
        #[serde(flatten)] grant: TeamGrant,
        #[serde(default, skip_serializing_if = "Option::is_none")] renewed_from: Option<Time>,
        #[serde(default, skip_serializing_if = "Author::is_nobody")] by: Author,
    },
    "grant.change" => GrantChanged { before: GrantTerms, #[serde(flatten)] grant: TeamGrant },
    "grant.remove" => GrantRemoved(TeamGrant),
    "group.create" => GroupCreated { group: Name },
    "group.members" => MembersChanged {
        added: Vec<PersonName>, group: Name, removed: Vec<PersonName>,
        /// Members whose expiry has moved.
        #[serde(default, skip_serializing_if = "Vec::is_empty")] renewed: Vec<PersonName>,
        /// When `added` and `renewed` stop being members.
        #[serde(default, skip_serializing_if = "Option::is_none")] expires_at: Option<Time>,
        #[serde(default, skip_serializing_if = "Author::is_nobody")] by: Author,
    },
    "group.set" => GroupSet { from_provider: Option<Note>, group: Name },
    "group.rename" => GroupRenamed { before: Name, group: Name },
    "group.remove" => GroupRemoved { group: Name, members: Vec<PersonName> },
    "invitation.create" => Invited { invitation: Invitation, login: Option<Account>, new_person: bool, uid: Option<u32> },
    "invitation.remove" => InvitationRemoved(Invitation),
    "issuer.add" => IssuerAdded { #[serde(flatten)] issuer: Issuer, by: Author },
    "issuer.set" => IssuerKeysSet { #[serde(flatten)] issuer: Issuer, by: Author },
    "issuer.remove" => IssuerRemoved { name: Name },
    "join-rule.add" => JoinRuleAdded { #[serde(flatten)] rule: JoinRule, by: Author },
    "join-rule.remove" => JoinRuleRemoved { id: Name },
    "join-token.create" => JoinTokenCreated(NewCredential<JoinToken>),
    "join-token.set" => JoinTokenGivenToBot { bot: Name, id: Name },
    "join-token.remove" => JoinTokenRemoved { id: Name },
    "key.add" => KeysAdded(KeyBatch),
    "key.import" => KeysImported(KeyBatch),
    "key.change" => KeyChanged { before: GrantTerms, #[serde(flatten)] grant: KeySummary },
    "key.remove" => KeyRemoved(KeySummary),
    "key.expire" => KeysExpired { ids: Vec<Name>, short_grants: Vec<ShortGrantSummary> },
    "keys.rotate" => SigningKeysRotated { root_version: u64, serial: u64 },
    "node.enroll" => NodeEnrolled { node: NewNode, replaced: Option<Name> },
    "node.label" => NodeRelabelled { before: Labels, id: Name, labels: Labels, name: Name },
    "node.rename" => NodeRenamed { before: Name, id: Name, name: Name },
    "node.route" => RouteChanged {
        before: Route, id: Name, jump: Option<Name>, name: Name, ssh_address: Address,
        own: Option<OwnRoute>,
    },
    "node.host_keys" => HostKeysChanged {
        before: Vec<PublicKey>, host_keys: Vec<PublicKey>, id: Name, name: Name,
        vouched_by: Option<Fingerprint>,
    },
    "node.credential" => NodeCredentialReplaced { credential: Digest, id: Name },
    "node.remove" => NodeRemoved { id: Name, name: Name },
    "node.destroy" => NodeDestroyed { id: Name, name: Name },
    "person.create" => PersonCreated { login: Option<Account>, person: PersonName, uid: Option<u32> },
    "person.account" => PersonAccountChanged { gid: Option<u32>, person: PersonName, shell: Option<Shell>, uid: Option<u32> },
    "person.change" => PersonChanged { login: Option<Account>, person: PersonName },
    "person.expiry" => PersonExpiryChanged { before: Option<Time>, expires_at: Option<Time>, person: PersonName },
    "person.rename" => PersonRenamed { before: PersonName, person: PersonName },
    "person.link" => PersonLinked { identity: Identity, key: Option<Fingerprint>, person: PersonName },
    "person.unlink" => PersonUnlinked { person: PersonName },
    "person.hold" => PersonHeldBack { person: PersonName, reason: HoldReason },
    "person.release" => PersonReleased { person: PersonName },
    "person.suspend" => PersonSuspended(Offboarding<Ban>),
    "person.resume" => PersonResumed {
        #[serde(default)] lifted: Vec<Name>, login: Option<Account>, person: PersonName,
    },
    "person.remove" => PersonRemoved(Offboarding<Fingerprint>),
    "person.key.add" => KeyRegistered {
        fingerprint: Fingerprint, person: PersonName, #[serde(flatten)] key: Option<Registration>,
    },
    "person.key.remove" => KeyUnregistered {
        fingerprint: Fingerprint, #[serde(default)] grants: Vec<Name>, person: PersonName,
    },
    "request.create" => RequestFiled { #[serde(flatten)] request: AccessRequest, by: Author },
    "request.approve" => RequestApproved(AccessRequest),
    "request.deny" => RequestDenied(AccessRequest),
    "request.cancel" => RequestCancelled(AccessRequest),
    "request.end" => RequestEnded(AccessRequest),
    "request.use" => RequestUsed(AccessRequest),
    "revocation.create" => Revoked(RevocationDetail),
    "revocation.extend" => RevocationExtended { id: Name, keys: Vec<Ban>, person: PersonName },
    "revocation.take_back" => TakenBack { id: Name, made: Vec<Made> },
    "revocation.lift" => RevocationLifted {
        id: Name, keys: Vec<Ban>, #[serde(skip_serializing_if = "Option::is_none")] reason: Option<Note>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")] keep_keys: bool,
    },
    "role.add" => RoleAdded {
        #[serde(flatten)] binding: RoleBinding,
        #[serde(default, skip_serializing_if = "Author::is_nobody")] by: Author,
    },
    "role.change" => RoleExpiryChanged { before: Option<Time>, #[serde(flatten)] binding: RoleBinding },
    "role.remove" => RoleRemoved(RoleBinding),
    "scim.group" => ScimGroupSet(ScimGroup),
    "scim.user" => ScimUserSet(ScimUser),
    "service.create" => ServiceCreated { token: Name },
    "service.upgrade" => ServiceUpgraded {},
    "service.restore" => ServiceRestored(Recovery),
    "short_grant.add" => ShortGrantsAdded {
        grants: Vec<RecordedShortGrant>, reason: Option<Note>, task: Option<Name>,
        #[serde(default, skip_serializing_if = "Author::is_nobody")] by: Author,
    },
    "short_grant.release" => ShortGrantsReleased { grants: Vec<ShortGrantSummary> },
    "short_grant.end" => ShortGrantsEnded { grants: Vec<ShortGrantSummary> },
    "short_grant.remove" => ShortGrantRemoved(ShortGrant),
    "sign-in.create" => SignedIn {
        invitation: Option<Name>, sign_in: SignedIn,
        #[serde(skip_serializing_if = "Option::is_none")] registered: Option<Registration>,
    },
    "sign-in.remove" => SignedOut(SignedIn),
    "sign-in.console.link" => ConsoleLinkMade { expires_at: Time },
    "sign-in.console" => ConsoleOpened { expires_at: Time },
    "sign-in.console.end" => ConsolesClosed { ended: u64 },
    "sso.set" => SsoSet(StoredSso),
    "sso.remove" => SsoRemoved { issuer: String },
    "sso.confirm" => RefusalsConfirmed { people: Vec<PersonName> },
    "sso.dismiss" => RefusalsDismissed { people: Vec<PersonName> },
    "token.create" => TokenCreated(NewCredential<Token>),
    "token.set" => TokenGivenToBot { before: Token, bot: Name, id: Name },
    "token.rotate" => TokenRotated {
        digest: Digest, ended: Vec<Made>, id: Name, keep_made: bool,
        #[serde(default, skip_serializing_if = "Author::is_nobody")] by: Author,
    },
    "token.remove" => TokenRemoved { #[serde(flatten)] token: Token, #[serde(default)] made: Vec<Made> },
    "token.reset" => AdminTokenReset {
        digest: Option<Digest>, ended: Vec<Name>, #[serde(default)] made: Vec<Made>, token: Name,
    },
    "webhook.add" => WebhookAdded { #[serde(flatten)] webhook: StoredWebhook, by: Author },
    "webhook.remove" => WebhookRemoved { id: Name },
}

/// An event as JSON, with its `detail` left unparsed.
#[derive(Serialize, Deserialize)]
struct Tagged<'a> {
    action: &'a str,
    #[serde(borrow)]
    detail: &'a RawValue,
}

impl Event {
    /// Returns the JSON for the audit record's `detail` column. It names the job that made the change.
    pub fn detail(&self, job: Option<&Workload>) -> anyhow::Result<String> {
        let json = serde_json::to_string(self)?;
        let detail = serde_json::from_str::<Tagged>(&json)?.detail.get();
        let Some(job) = job else { return Ok(detail.into()) };
        // Joined as text, since an import's detail is too large to parse again.
        let fields = detail.strip_suffix('}').unwrap_or(detail);
        let comma = if fields == "{" { "" } else { "," };
        Ok(format!("{fields}{comma}\"by_workload\":{}}}", serde_json::to_string(job)?))
    }

    /// Parses a stored record. Returns `None` for an action that only a later release knows.
    pub fn read(action: &str, detail: &str) -> serde_json::Result<Option<Self>> {
        if !Self::ACTIONS.contains(&action) {
            return Ok(None);
        }
        let tagged = Tagged { action, detail: serde_json::from_str(detail)? };
        serde_json::from_str(&serde_json::to_string(&tagged)?).map(Some)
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
    #[serde(default, skip_serializing_if = "Author::is_nobody")]
    pub by: Author,
}

/// A key grant as the audit trail records it. Only a new grant has `public_key`, `seq` and `note`.
#[derive(Debug, Serialize, Deserialize)]
pub struct KeySummary {
    pub account: Account,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub break_glass: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    pub fingerprint: Fingerprint,
    pub id: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<Selector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub options: Option<Options>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub person: Option<PersonName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Note>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<Note>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seq: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public_key: Option<PublicKey>,
}

impl KeySummary {
    pub fn of(grant: &KeyGrant, ttl: Option<Span>) -> Self {
        let KeyGrant { id, account, options, nodes, person, reason, .. } = grant.clone();
        let &KeyGrant { fingerprint, expires_at, break_glass, .. } = grant;
        Self {
            account,
            break_glass,
            expires_at,
            fingerprint,
            id,
            nodes,
            options,
            person,
            reason,
            ttl,
            note: None,
            seq: None,
            public_key: None,
        }
    }

    pub fn terms(&self) -> GrantTerms {
        let Self { nodes, options, expires_at, reason, .. } = self;
        GrantTerms {
            nodes: nodes.clone(),
            options: options.clone(),
            expires_at: *expires_at,
            reason: reason.clone(),
        }
    }

    pub fn of_new(KeyRow { grant, ttl }: &KeyRow) -> Self {
        Self {
            note: grant.note.clone(),
            seq: Some(grant.seq),
            public_key: Some(grant.public_key.clone()),
            ..Self::of(grant, *ttl)
        }
    }
}

/// A new token or join token.
#[derive(Debug, Serialize, Deserialize)]
pub struct NewCredential<Token> {
    #[serde(flatten)]
    pub token: Token,
    /// The digest of its secret. Old records have none.
    pub digest: Option<Digest>,
    #[serde(default, skip_serializing_if = "Author::is_nobody")]
    pub by: Author,
    /// The token with which it stops.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by_token: Option<Name>,
}

impl<Token> NewCredential<Token> {
    pub fn new(token: Token, digest: Digest, origin: &Origin) -> Self {
        Self { token, digest: Some(digest), by: origin.author(), by_token: origin.token.clone() }
    }
}

/// A key that was registered on a person.
#[derive(Debug, Serialize, Deserialize)]
pub struct Registration {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<Note>,
    #[serde(default, skip_serializing_if = "Author::is_nobody")]
    pub by: Author,
    pub public_key: PublicKey,
}

/// A restore, or the end of a halt.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Recovery {
    /// How many lost records were replayed, or `None` if their loss was accepted.
    pub replayed: Option<usize>,
    /// The epoch that it began. Old records have none.
    pub epoch: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum RecordedShortGrant {
    Whole(NewShortGrant),
    /// An old record's, which lacks the public key.
    Old(ShortGrant),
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

/// A node's own route settings, without the cluster's defaults.
#[derive(Debug, Serialize, Deserialize)]
pub struct OwnRoute {
    pub direct: bool,
    pub jump: Option<Name>,
    pub ssh_address: Option<String>,
    /// Whether an operator has confirmed the address.
    pub vetted: bool,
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
