//! `keyvouch request`: asking for approval, and giving it.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Result, bail};
use keylist::{Account, Name, Note, Selector, Span};
use keyvouch_api::approvals::{
    AccessRequest, CreateRequest, Decide, RequestFilter, RequestState, describe_step,
};

use crate::client::{ApiClient, is_outage};
use crate::output::{Tabular, joined, note, or_dash, say, table};
use crate::session::Session;
use crate::time::{now, relative, timestamp};

const POLL_EVERY: Duration = Duration::from_millis(500);

/// Ask for access that needs approval, and decide others' requests
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch request create prod --account root --nodes role=db --ttl 30m --reason 'replica is stuck'
  keyvouch request list --to-decide
  keyvouch request approve q_5f0c2a7d91b3e846")]
pub enum RequestCommand {
    /// Ask for approval to log in. `keyvouch ssh` then uses it, for as long as it lasts
    Create {
        cluster: Name,
        #[arg(long)]
        account: Account,
        /// The nodes, such as role=db or name=db-1 [default: all that your on-request grant selects]
        #[arg(long, value_name = "SELECTOR")]
        nodes: Option<Selector>,
        /// How long the approval lasts, from when it is given [default: 1h, or your grant's longest]
        #[arg(long, value_name = "DURATION")]
        ttl: Option<Span>,
        /// Why you need it, for the approvers
        #[arg(long, env = "KEYVOUCH_REASON")]
        reason: Note,
        /// Also ask for the sudo that your on-request grant allows
        #[arg(long)]
        sudo: bool,
        /// Wait for the decision, and fail unless it is approved
        #[arg(long)]
        wait: bool,
    },
    /// List requests, newest first: yours, those that you may decide, and those of clusters that you may view
    List {
        cluster: Option<Name>,
        #[arg(long, value_enum)]
        state: Option<RequestState>,
        /// Only those that wait for your decision
        #[arg(long)]
        to_decide: bool,
        #[arg(long, default_value = "100", value_name = "N")]
        limit: NonZeroU32,
    },
    /// Show a request
    Show {
        id: String,
        /// Wait for the decision, and fail unless it is approved
        #[arg(long)]
        wait: bool,
    },
    /// Approve somebody else's request
    Approve(DecisionArgs),
    /// Deny a request. If it was approved already, its connections end
    Deny(DecisionArgs),
    /// Withdraw a request. If it was approved already, its connections end
    Cancel { id: String },
}

#[derive(clap::Args)]
pub struct DecisionArgs {
    id: String,
    /// A note for whoever asked, and for the audit trail
    #[arg(long)]
    reason: Option<Note>,
}

impl RequestCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let post = |id: &str, step, reason| {
            session.client()?.post(&["requests", id, step], &Decide { reason })
        };
        let (mut request, wait): (AccessRequest, _) = match self {
            Self::Create { cluster, account, nodes, ttl, reason, sudo, wait } => {
                let request =
                    CreateRequest { cluster, account, nodes, ttl, reason, sudo: Some(sudo) };
                (session.client()?.post(&["requests"], &request)?, wait)
            }
            Self::List { cluster, state, to_decide, limit } => {
                let filter = RequestFilter {
                    cluster,
                    state,
                    to_decide: Some(to_decide),
                    limit: Some(limit.get()),
                    after: None,
                };
                return session.list::<AccessRequest>(&["requests"], &filter, "No such requests.");
            }
            Self::Show { id, wait } => (session.client()?.get(&["requests", &id])?, wait),
            Self::Approve(DecisionArgs { id, reason }) => (post(&id, "approve", reason)?, false),
            Self::Deny(DecisionArgs { id, reason }) => (post(&id, "deny", reason)?, false),
            Self::Cancel { id } => (post(&id, "cancel", None)?, false),
        };
        if wait {
            request = wait_for_approval(session.client()?, request.id.as_str())?;
        }
        session.print(&request, describe)
    }
}

fn describe(request: &AccessRequest) {
    let AccessRequest { id, state, cluster, expires_at, .. } = request;
    say(match state {
        RequestState::Pending => {
            format!("Request {id} is pending, and expires {}.", relative(*expires_at))
        }
        RequestState::Approved => {
            format!("Request {id} is approved until {}.", timestamp(*expires_at))
        }
        _ => format!("Request {id}: {state}."),
    });
    let asked = match request.account {
        Some(_) => vec![request.subject()],
        None => request.change.iter().map(describe_step).collect(),
    };
    let mut rows = vec![cells!["who", request.requester()], cells!["cluster", cluster]];
    rows.extend(asked.into_iter().map(|part| cells!["asks for", part]));
    rows.extend([
        cells!["reason", or_dash(&request.reason)],
        cells!["approval by", request.needs()],
    ]);
    rows.extend(request.decisions.iter().map(|made| {
        let reason = made.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        cells![
            if made.approves { "approved by" } else { "denied by" },
            format!("{}, {}{reason}", made.person, relative(made.at))
        ]
    }));
    table(&[], rows);
}

/// Waits until the request is decided, through any outage, and fails unless it is approved.
pub fn wait_for_approval(client: &ApiClient, id: &str) -> Result<AccessRequest> {
    let get = || client.within(Duration::from_secs(10)).get::<AccessRequest>(&["requests", id]);
    let mut request = get()?;
    if request.state == RequestState::Pending {
        note(format!(
            "Waiting for approval by {}: {}",
            request.needs(),
            client.page_url(&format!("/console/requests/{id}"))?
        ));
        note(format!(
            "Ctrl-C leaves the request open. `keyvouch request cancel {id}` withdraws it."
        ));
    }
    while request.state == RequestState::Pending {
        std::thread::sleep(POLL_EVERY);
        match get() {
            Err(error) if is_outage(&error) && now() < request.expires_at => {}
            reply => request = reply?,
        }
    }
    if let Some(why) = why_over(&request) {
        bail!(why);
    }
    note(format!(
        "Approved by {}, until {}.",
        joined(request.approved_by()),
        timestamp(request.expires_at)
    ));
    Ok(request)
}

fn why_over(request: &AccessRequest) -> Option<String> {
    let id = &request.id;
    match request.state {
        RequestState::Pending | RequestState::Approved | RequestState::Used => None,
        RequestState::Denied => request.denial(),
        RequestState::Cancelled => Some(format!("the request {id} was cancelled")),
        RequestState::Expired => {
            Some(format!("nobody decided the request {id} in time; ask again"))
        }
        RequestState::Ended => {
            Some(format!("the request {id} ended at {}", timestamp(request.expires_at)))
        }
    }
}

/// Says why a connection was cut, if that is because its request is over.
pub fn note_if_over(client: &ApiClient, id: &Name) {
    let request = client.within(Duration::from_secs(2)).get(&["requests", id.as_str()]);
    request
        .ok()
        .as_ref()
        .and_then(why_over)
        .into_iter()
        .for_each(|why| note(format!("The approval is over: {why}.")));
}

impl Tabular for AccessRequest {
    const HEADER: &[&str] =
        &["ID", "STATE", "CLUSTER", "WHO", "ASKS FOR", "APPROVED BY", "ASKED", "REASON"];

    fn row(&self) -> Vec<String> {
        cells![
            self.id,
            self.state,
            self.cluster,
            self.requester(),
            crate::output::ellipsized(&self.subject(), 60),
            joined(self.approved_by()),
            relative(self.created_at),
            crate::output::ellipsized(&or_dash(&self.reason), 40),
        ]
    }
}
