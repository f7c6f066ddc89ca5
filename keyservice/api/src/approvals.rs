//! Requests that other people must approve.

use std::fmt;

use keylist::{Account, Fingerprint, Name, Note, PersonName, Selector, Span, Time};
use serde_json::{Map, Value};

use crate::Cursor;
use crate::csv::one_line;
use crate::workloads::Workload;

requests! {
    /// Asks for approval to log in. Repeating it while it is open returns the same request.
    pub struct CreateRequest {
        pub cluster: Name,
        pub account: Account,
        /// By default, all that the caller's on-request grant selects.
        pub nodes: Option<Selector>,
        /// How long the approval lasts, from when it is given. Default 1h, or the grant's `max_ttl` if less.
        pub ttl: Option<Span>,
        pub reason: Note,
        /// Also asks for the sudo that the on-request grant allows.
        pub sudo: Option<bool>,
    }

    #[derive(Default)]
    pub struct Decide {
        /// A note for the requester and the audit trail.
        pub reason: Option<Note>,
    }
}

queries! {
    pub struct RequestFilter {
        pub cluster: Option<Name>,
        pub state: Option<RequestState>,
        /// Only the requests that wait for the caller's decision.
        pub to_decide: Option<bool>,
        pub limit: Option<u32>,
        pub after: Option<Cursor>,
    }
}

replies! {
    /// A request to log in, which has an `account`, or else to make a `change`.
    pub struct AccessRequest {
        pub id: Name,
        pub cluster: Name,
        pub state: RequestState,
        pub person: Option<PersonName>,
        pub bot: Option<Name>,
        /// The token that asked. Only that token, or the same job, can use the approval.
        pub token: Option<Name>,
        pub workload: Option<Workload>,
        pub account: Option<Account>,
        pub nodes: Option<Selector>,
        pub sudo: bool,
        pub ttl: Span,
        pub reason: Option<Note>,
        /// The on-request grant that allows asking. Null if the operator role does.
        pub grant: Option<Name>,
        /// The standing access that an operator's change would give, in the words of its audit records.
        #[schema(value_type = Vec<Object>)]
        pub change: Vec<ChangeStep>,
        /// The group whose members decide. Null if the cluster's operators do.
        pub approvers: Option<Name>,
        /// How many of them must approve.
        pub approvals: u32,
        pub decisions: Vec<Decision>,
        /// When it expires while pending, and then when the approved time ends.
        pub expires_at: Time,
        pub created_at: Time,
        pub created_by: String,
    }

    pub struct Decision {
        pub person: PersonName,
        pub approves: bool,
        pub reason: Option<Note>,
        /// The key with which they signed in.
        pub key: Option<Fingerprint>,
        pub at: Time,
    }

    #[derive(Copy, PartialEq, Eq)]
    #[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
    #[serde(rename_all = "snake_case")]
    pub enum RequestState {
        Pending,
        Approved,
        Denied,
        Cancelled,
        /// Nobody decided in time
        Expired,
        /// The approved time is over, or what allowed the request is gone
        Ended,
        /// The approved change has been made
        Used,
    }
}

/// One part of a change: its `action`, and what it gives.
pub type ChangeStep = Map<String, Value>;

impl RequestState {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::Approved)
    }
}

impl fmt::Display for RequestState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(
            ["pending", "approved", "denied", "cancelled", "expired", "ended", "used"]
                [*self as usize],
        )
    }
}

impl AccessRequest {
    pub fn requester(&self) -> String {
        let name = match (&self.person, &self.bot, &self.token) {
            (Some(person), _, Some(token)) => format!("{person}'s token {token}"),
            (Some(person), ..) => person.to_string(),
            (_, Some(bot), _) => format!("the bot {bot}"),
            _ => self.created_by.clone(),
        };
        self.workload.iter().fold(name, |name, job| format!("{name} ({job})"))
    }

    /// What is asked for, such as `root on role=db for 30m`.
    pub fn subject(&self) -> String {
        let Some(account) = &self.account else {
            return match &self.change[..] {
                [only] => describe_step(only),
                all => format!("{} changes that give access", all.len()),
            };
        };
        let sudo = if self.sudo { " with sudo" } else { "" };
        let nodes = self.nodes.as_ref().map_or("all nodes", Selector::as_str);
        format!("{account}{sudo} on {nodes} for {}", self.ttl)
    }

    pub fn approved_by(&self) -> impl Iterator<Item = &PersonName> {
        self.decisions.iter().filter(|made| made.approves).map(|made| &made.person)
    }

    /// Says who denied it and why, if somebody did.
    pub fn denial(&self) -> Option<String> {
        let denial = self.decisions.iter().find(|made| !made.approves)?;
        let reason = denial.reason.as_ref().map(|reason| format!(": {reason}"));
        Some(format!(
            "{} denied the request {}{}",
            denial.person,
            self.id,
            reason.unwrap_or_default()
        ))
    }

    pub fn needs(&self) -> String {
        describe_approvers(&self.approvers, self.approvals)
    }
}

pub fn describe_step(step: &ChangeStep) -> String {
    let fields = step.iter().filter(|(name, _)| !["action", "before"].contains(&name.as_str()));
    let fields = Vec::from_iter(fields.filter_map(|(name, value)| {
        Some(format!("{} {}", name.replace('_', " "), one_line(value)?))
    }));
    let before = step.get("before").and_then(one_line).map(|before| format!(" (before: {before})"));
    format!(
        "{}: {}{}",
        step.get("action").and_then(one_line).unwrap_or_default(),
        fields.join("; "),
        before.unwrap_or_default()
    )
}

/// Says who must approve, such as `2 of group sre`.
pub fn describe_approvers(approvers: &Option<Name>, approvals: u32) -> String {
    match (approvers, approvals) {
        (Some(group), count) => format!("{count} of group {group}"),
        (None, 1) => "another operator".into(),
        (None, count) => format!("{count} other operators"),
    }
}

/// The same as a remark on a grant or a way in, if that needs approval.
pub fn approval_remark(approvers: &Option<Name>, approvals: &Option<u32>) -> Option<String> {
    approvals.map(|count| format!("needs approval by {}", describe_approvers(approvers, count)))
}
