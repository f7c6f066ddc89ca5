//! `status`: shows this node's local state, without using the network.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use keylist::head::{Generation, NodeStatus, Settings};
use keylist::protocol::AccountsReport;
use keylist::{Labels, Name, Span, Time, limits};
use keyvouch_lookup::cache::Cache;
use keyvouch_lookup::config::Config;
use keyvouch_lookup::node::Node;
use keyvouch_lookup::node_program;
use keyvouch_lookup::state::throttle::{Cause, RefreshFailure};
use rustix::fs::{Access, access};
use rustix::io::Errno;
use serde::Serialize;

use crate::logins::spool;
use crate::output::{Output, exit_code, say, say_json};
use crate::refresh::NO_ROOM_FIX;
use crate::state::krl::Condition;
use crate::state::machine::{MachineIds, MachineRecord};
use crate::state::{krl, machine};
use crate::{accounts, bootstrap, refresh};

/// Show the enrolment, the cached list, the KRL and unsent logins. Exits 1 if logins are at risk
#[derive(clap::Args)]
pub struct Status {
    #[arg(short, long, value_enum, default_value = "text")]
    output: Output,
}

#[derive(Serialize)]
struct Summary {
    node: Name,
    id: String,
    cluster: Name,
    urls: Vec<String>,
    list: Option<ListSummary>,
    krl: KrlSummary,
    login_events: SpoolSummary,
    ends_connections: Option<bool>,
    accounts: Option<AccountsReport>,
    last_error: Option<String>,
    problems: Vec<String>,
}

#[derive(Serialize)]
struct ListSummary {
    generation: Generation,
    status: NodeStatus,
    labels: Labels,
    keys: u32,
    /// With those that came after the list.
    revocations: u32,
    /// The newer list whose bans a notice has brought.
    noticed: Option<Generation>,
    age_seconds: Option<u64>,
    expires_at: Time,
    expired: bool,
    settings: Settings,
}

#[derive(Serialize)]
struct KrlSummary {
    condition: Condition,
    /// Old revocations that do not fit in the KRL. Their keys still work from a key file.
    not_covered: usize,
    read_by_sshd: Option<bool>,
}

#[derive(Serialize)]
struct SpoolSummary {
    waiting: usize,
    dropped: u64,
}

impl Status {
    pub fn run(self, config: &Path) -> Result<ExitCode> {
        let here = MachineIds::this();
        let node = Node::open(config).map_err(|error| match bootstrap::describe(config) {
            Some(status) => anyhow::anyhow!("this node is not enrolled yet; {status}"),
            None => error,
        })?;
        let mut summary = summarise(&node);
        if summary.krl.condition == Condition::Outdated {
            // A refresh may have been between writing the list and the KRL.
            let _refreshed = node.state.lock()?;
            summary = summarise(&node);
        }
        // Root has become the state's owner by now, and so sees what a lookup would.
        let unread = Config::read(config).err().filter(|_| node.config.fault.is_none());
        summary.problems.extend(unread.map(|error| format!("{error:#}; let lookups read it")));
        if access(node_program::own_path()?, Access::EXEC_OK).is_err() {
            summary.problems.push("lookups cannot run keyvouch-node; give it the mode 755".into());
        }
        if MachineRecord::load(&node.state).is_clone(&here) {
            summary.problems.push(format!("{}; {}", machine::CLONE, machine::CLONE_FIX));
        }
        match self.output {
            Output::Json => say_json(&summary)?,
            Output::Text => print(&summary),
        }
        Ok(exit_code(summary.problems.is_empty()))
    }
}

fn summarise(node: &Node) -> Summary {
    let mut problems = Vec::from_iter(node.config.fault.clone());
    let failure = RefreshFailure::last(&node.state);
    if failure.as_ref().is_some_and(|failure| failure.cause == Cause::Program) {
        problems.push("keyvouch-node failed a lookup; install it again, and run `sync`".into());
    }
    if failure.as_ref().is_some_and(|failure| failure.is_behind) {
        problems.push(format!("the newest list could not be saved; {NO_ROOM_FIX}"));
    }
    if access(node.state.path(""), Access::WRITE_OK) == Err(Errno::ROFS) {
        problems
            .push("the state directory is read-only, so no list can be saved; remount it".into());
    }
    let mut cache = Cache::open(node)
        .inspect_err(|error| problems.push(format!("{error:#}; run `keyvouch-helper sync`")))
        .ok();
    if cache.as_mut().is_some_and(|cache| !cache.is_intact()) {
        problems.push("the cache is damaged; run `keyvouch-helper sync`".into());
    }
    let report = refresh::report(node, cache.as_mut());
    let noticed = report.noticed.map(|notice| notice.list.generation);
    let list = cache.as_mut().and_then(|cache| summarise_list(cache, noticed));
    if list.as_ref().is_some_and(|list| list.expired) {
        problems.push("the list has expired, so only break-glass keys work offline; sync".into());
    }
    if list.as_ref().is_some_and(|list| list.status != NodeStatus::Active) {
        problems.push("this node was removed, so only break-glass keys work; enrol again".into());
    }
    let revoked = list.as_ref().map_or(0, |list| list.revocations as usize);
    let covered = krl::wanted(&node.state, cache.as_mut()).map_or(limits::KRL, |keys| keys.len());
    let krl = KrlSummary {
        condition: krl::condition(&node.state, cache.as_mut()),
        not_covered: revoked.saturating_sub(covered),
        read_by_sshd: report.krl_read_by_sshd,
    };
    if krl.condition == Condition::Broken {
        problems.push("the KRL is missing or damaged; run `keyvouch-helper repair`".into());
    }
    if krl.condition == Condition::Outdated && list.is_some() {
        problems.push("the KRL is out of date; run `keyvouch-helper repair`".into());
    }
    problems.extend(
        accounts::status::troubles(node, report.installed)
            .into_iter()
            .map(|problem| problem.to_string()),
    );
    Summary {
        node: refresh::own_name(node),
        id: node.enrolment.id.clone(),
        cluster: node.enrolment.cluster.clone(),
        urls: node.config.urls.clone(),
        list,
        krl,
        login_events: SpoolSummary {
            waiting: spool::waiting(&node.state),
            dropped: spool::dropped(&node.state),
        },
        ends_connections: report.ends_connections,
        accounts: report.accounts,
        last_error: failure.map(|failure| failure.error),
        problems,
    }
}

fn summarise_list(cache: &mut Cache, noticed: Option<Generation>) -> Option<ListSummary> {
    let (counts, expired) = cache.ask(|list, at| Ok((list.counts(), at.list_expired))).ok()?;
    let revoked = cache.list().and_then(|mut list| list.revocations()).unwrap_or_default();
    let revoked = std::collections::HashSet::<_>::from_iter(revoked.iter().map(|(key, _)| key));
    Some(ListSummary {
        generation: cache.head.generation,
        status: cache.head.node.status,
        labels: cache.head.node.labels.clone(),
        keys: counts.keys,
        revocations: counts.revocations.max(revoked.len() as u32),
        noticed,
        age_seconds: cache.age().map(|age| age.as_secs()),
        expires_at: cache.head.expires_at,
        expired,
        settings: cache.head.settings,
    })
}

fn print(summary: &Summary) {
    let row = |name: &str, value: String| say(format!("{name:<12}{value}"));
    row("Node", format!("{} in cluster {}", summary.node, summary.cluster));
    row("Service", summary.urls.join(" "));
    if let Some(list) = &summary.list {
        let labels: Vec<_> =
            list.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        row("Labels", if labels.is_empty() { "none".into() } else { labels.join(",") });
        let ListSummary { generation, keys, revocations, .. } = list;
        let bans = list.noticed.map(|at| format!(" with the bans of {at}")).unwrap_or_default();
        row("List", format!("generation {generation}{bans}: {keys} keys, {revocations} revoked"));
        let age = list.age_seconds.map(|secs| Span::roughly(Duration::from_secs(secs)));
        row("Fetched", age.map_or("at a time in the future".into(), |age| format!("{age} ago")));
        row("Expires", list.expires_at.to_string());
    }
    let condition = match summary.krl.condition {
        Condition::Current => "current",
        Condition::Outdated => "valid, but out of date",
        Condition::Broken => "missing or damaged",
    };
    let reader = match summary.krl.read_by_sshd {
        Some(true) => "sshd reads it",
        Some(false) => "sshd does not read it, so a revoked key in a key file still works",
        None => "cannot tell whether sshd reads it",
    };
    row("KRL", format!("{condition}; {reader}"));
    if summary.krl.not_covered > 0 {
        row("", format!("it is full; older revocations not covered: {}", summary.krl.not_covered));
    }
    let SpoolSummary { waiting, dropped } = summary.login_events;
    row("Logins", format!("events waiting to be sent: {waiting}; dropped: {dropped}"));
    if summary.ends_connections == Some(false) {
        row(
            "",
            "a revoked key's connections are not ended; `keyvouch-helper doctor` says why".into(),
        );
    }
    summary.accounts.iter().for_each(|_| row("Accounts", "managed by keyvouch".into()));
    summary.last_error.iter().for_each(|error| row("Last error", error.clone()));
    summary.problems.iter().for_each(|problem| row("Problem", problem.clone()));
}
