//! Grants to people and groups, which cover the keys registered on each person.

use keylist::accounts::{Privileges, SudoCommand, UnixGroup};
use keylist::{Account, Name, Note, Options, PersonName, Selector, Span, Time};

use crate::Cursor;

requests! {
    /// A new grant. Give one of `person`, `group` and `bot`, and `account` or `own_account`.
    pub struct AddGrant {
        pub person: Option<PersonName>,
        pub group: Option<Name>,
        /// A grant to a bot needs `on_request`, since a bot has no registered key.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub bot: Option<Name>,
        pub account: Option<Account>,
        /// Lets each person into the account that bears their login name.
        pub own_account: Option<bool>,
        /// With `own_account`: any command through sudo. On request, it takes `keyvouch ssh --sudo`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub sudo: Option<bool>,
        /// With `own_account`: these commands through sudo. One with no arguments may have any.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub sudo_commands: Vec<SudoCommand>,
        /// With `own_account`: membership of these groups, on the nodes that have them.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub unix_groups: Vec<UnixGroup>,
        pub options: Option<String>,
        pub nodes: Option<Selector>,
        pub ttl: Option<Span>,
        pub expires_at: Option<Time>,
        pub break_glass: Option<bool>,
        pub reason: Option<Note>,
        /// Makes a grant that admits no key itself, but lets its holders request short grants.
        pub on_request: Option<bool>,
        /// With `on_request`: how long a short grant may last. Default 1h.
        pub max_ttl: Option<Span>,
        pub needs_reason: Option<bool>,
        /// With `on_request`: allows only attaching to containers (`keyvouch ssh --task`).
        pub tasks_only: Option<bool>,
        /// With `on_request`: the group whose members must approve each request.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub approvers: Option<Name>,
        /// How many of `approvers` must approve. Default 1.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub approvals: Option<u32>,
        /// Needed if a `!=` term of `nodes` keeps no node out, or an older grant outlasts this one.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub force: Option<bool>,
    }

    /// New terms for a grant of either kind. What is not named stays.
    #[derive(Default)]
    pub struct ChangeGrant {
        /// How long the grant lasts from now.
        pub ttl: Option<Span>,
        pub expires_at: Option<Time>,
        pub never_expires: Option<bool>,
        pub nodes: Option<Selector>,
        pub all_nodes: Option<bool>,
        /// Replaces all of its options. An empty string leaves none.
        pub options: Option<String>,
        pub reason: Option<Note>,
        /// Needed if a `!=` term of `nodes` keeps no node out, or nodes lose their last break-glass key.
        pub force: Option<bool>,
        /// Returns what would happen, but stores nothing.
        pub dry_run: Option<bool>,
    }
}

queries! {
    pub struct GrantFilter {
        pub person: Option<PersonName>,
        pub group: Option<Name>,
        pub bot: Option<Name>,
        pub limit: Option<u32>,
        pub after: Option<Cursor>,
    }
}

replies! {
    pub struct TeamGrant {
        pub id: Name,
        /// The order of creation. sshd tries a key's grants, of any kind, lowest `seq` first.
        pub seq: i64,
        pub person: Option<PersonName>,
        pub group: Option<Name>,
        pub bot: Option<Name>,
        /// Null if each person logs in to the account with their own login name.
        pub account: Option<Account>,
        #[serde(flatten)]
        pub privileges: Privileges,
        pub options: Option<Options>,
        pub nodes: Option<Selector>,
        /// How many of the cluster's nodes the grant matches now. Audit records leave this out.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub nodes_matched: Option<u64>,
        /// The requested duration, if the expiry was given as `ttl`.
        pub ttl: Option<Span>,
        pub expires_at: Option<Time>,
        pub break_glass: bool,
        pub reason: Option<Note>,
        /// How long a short grant may last. Null unless this is an on-request grant.
        pub max_ttl: Option<Span>,
        pub needs_reason: bool,
        pub tasks_only: bool,
        /// The group whose members must approve each request, and how many of them.
        pub approvers: Option<Name>,
        pub approvals: Option<u32>,
        pub last_used_at: Option<Time>,
        /// The source whose files manage it, if any.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub owner: Option<Name>,
        pub created_at: Time,
        pub created_by: String,
    }

    pub struct AddedGrant {
        #[serde(flatten)]
        pub grant: TeamGrant,
        /// False if the same grant already existed.
        pub created: bool,
        /// If this renewed the grant, its earlier expiry.
        pub renewed_from: Option<Time>,
        /// How many keys the grant covers now.
        pub keys: usize,
        pub warnings: Vec<String>,
    }
}

/// The request that makes such a grant.
impl From<TeamGrant> for AddGrant {
    fn from(grant: TeamGrant) -> Self {
        Self {
            own_account: Some(grant.account.is_none()),
            sudo: grant.privileges.sudo.then_some(true),
            sudo_commands: grant.privileges.sudo_commands,
            unix_groups: grant.privileges.unix_groups,
            on_request: Some(grant.max_ttl.is_some()),
            person: grant.person,
            group: grant.group,
            bot: grant.bot,
            account: grant.account,
            options: grant.options.map(|options| options.to_string()),
            nodes: grant.nodes,
            ttl: None,
            expires_at: grant.expires_at,
            break_glass: Some(grant.break_glass),
            reason: grant.reason,
            max_ttl: grant.max_ttl,
            needs_reason: Some(grant.needs_reason),
            tasks_only: Some(grant.tasks_only),
            approvers: grant.approvers,
            approvals: grant.approvals,
            force: None,
        }
    }
}
