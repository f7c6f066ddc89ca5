//! The access review: one row for each person or bot and way in.

use keylist::{Account, Fingerprint, Name, Note, Options, PersonName, Selector, Time};

use crate::Cursor;
use crate::access::{HeldPrivileges, Via};
use crate::roles::Role;

queries! {
    pub struct ReviewFilter {
        pub cluster: Option<Name>,
        pub account: Option<Account>,
        pub person: Option<PersonName>,
        pub limit: Option<u32>,
        pub after: Option<Cursor>,
    }
}

replies! {
    /// With no `person`, `bot` or `token`, the key is attributed to nobody.
    pub struct ReviewRow {
        pub person: Option<PersonName>,
        pub bot: Option<Name>,
        pub token: Option<Name>,
        pub cluster: Name,
        /// Null for a role, which opens every account, unless the request named an account.
        pub account: Option<String>,
        pub via: Via,
        pub group: Option<Name>,
        pub role: Option<Role>,
        /// The id of the grant, or of the role's binding.
        pub grant: Option<Name>,
        pub nodes: Option<Selector>,
        pub nodes_matched: u64,
        /// The one node of a key file, an old list or a connection.
        pub node: Option<Name>,
        pub source: Option<String>,
        pub keys: Vec<Fingerprint>,
        pub note: Option<Note>,
        pub options: Option<Options>,
        pub break_glass: bool,
        /// For an on-request grant, whether it allows only attaching to containers.
        pub tasks_only: bool,
        /// Null for a key file, and for a grant that has been removed since.
        pub granted_by: Option<String>,
        pub granted_at: Option<Time>,
        pub reason: Option<Note>,
        /// Who added the person to `group`. Null if that was not recorded.
        pub member_added_by: Option<String>,
        pub member_added_at: Option<Time>,
        pub expires_at: Option<Time>,
        /// The holder's own latest recorded use of this way in.
        pub last_used_at: Option<Time>,
        /// False if some of its nodes have not recorded all logins since, so there may be a later use.
        pub use_recorded: bool,
        /// Whether sudo or a group leads on from the account to root. `privileges` says how, and where.
        #[serde(default)]
        pub to_root: bool,
        /// What the account may do on nodes that manage accounts, whichever key opens it.
        #[serde(default)]
        pub privileges: Vec<HeldPrivileges>,
        /// What nodes have reported of this personal account, such as that it is missing or clashes.
        #[serde(default)]
        pub account_problems: Vec<String>,
        /// Why this way does not work at the moment, although it may at any time.
        pub dormant: Option<String>,
        /// If each request needs approval: the group that gives it, or null for the other operators.
        pub approvers: Option<Name>,
        /// How many must approve. Null if nobody must.
        pub approvals: Option<u32>,
        /// Who may approve now. For a short grant, who did.
        #[serde(default)]
        pub approver_names: Vec<PersonName>,
    }
}

impl ReviewRow {
    /// Says who must approve, or who did.
    pub fn approval(&self) -> Option<String> {
        let names = Vec::from_iter(self.approver_names.iter().map(PersonName::as_str)).join(", ");
        match (
            crate::approvals::approval_remark(&self.approvers, &self.approvals),
            names.is_empty(),
        ) {
            (Some(needs), true) => Some(format!("{needs}, which nobody can give")),
            (Some(needs), false) => Some(format!("{needs} ({names})")),
            (None, is_nobody) => (!is_nobody).then(|| format!("approved by {names}")),
        }
    }
}
