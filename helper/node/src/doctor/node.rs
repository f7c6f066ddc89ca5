//! The checks of the helper's side: its list, the service, the clock, and a real lookup.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use keylist::head::NodeStatus;
use keylist::list::Grant;
use keylist::{PublicKey, Span};
use keyvouch_lookup::cache::Cache;
use keyvouch_lookup::clock::wall_clock;
use keyvouch_lookup::state::throttle::{Cause, RefreshFailure};

use super::report::Findings;
use crate::install::edit::SystemRoot;
use crate::install::selinux::Mode;
use crate::install::{access, selinux, services};
use crate::local_node::LocalNode;
use crate::refresh::NO_ROOM_FIX;
use crate::service::ErrorResponse;
use crate::sshd::EffectiveConfig;
use crate::sshd::accepted::KEY_ALONE;
use crate::sshd::settings::{COMMAND, COMMAND_USER, SshdSettings};
use crate::state::machine;
use crate::{bootstrap, users};

/// A list older than this gets a warning. The sync timer runs several times in this period.
const STALE: Duration = Duration::from_secs(3600);
const SKEW: Duration = Duration::from_secs(300);
const SYNC: &str = "run `keyvouch-helper sync`, and keep the agent or the sync timer running";

pub fn examine(local: &LocalNode, effective: Option<&EffectiveConfig>, report: &mut Findings) {
    if let Err(error) = local.check_enrolled() {
        let message = match bootstrap::describe(&local.config_path) {
            Some(status) => format!("this node is not enrolled yet; {status}"),
            None => format!("{error:#}"),
        };
        return report.problem("enrolment", message, "run `keyvouch-helper enroll`");
    }
    if local.is_clone() {
        report.problem("clone", machine::CLONE, machine::CLONE_FIX);
    }
    fetching(local, report);
    // Check the cache first, since the sync below refreshes it.
    match local.cache() {
        Ok(mut cache) => list(&mut cache, report),
        Err(error) => report.problem("cache", format!("{error:#}"), SYNC),
    }
    match local.sync() {
        Ok(()) => report.ok("service", "it is reachable, and sent a valid list"),
        Err(error) => {
            let failure = local.with_node(|node| Ok(RefreshFailure::last(&node.state)));
            let fix = match failure.ok().flatten().map(|failure| failure.cause) {
                Some(Cause::Install) => NO_ROOM_FIX,
                _ if ErrorResponse::is_halt(&error) => {
                    "have an admin run `keyvouch cluster resume`, and keep the agent running"
                }
                _ => "check the service, and `urls` and `proxy` in helper.toml",
            };
            report.warning("service", format!("{error:#}"), fix);
        }
    }
    let Ok(mut cache) = local.cache() else { return };
    clock(&cache, report);
    if cache.head.node.status != NodeStatus::Active {
        let message = "this node was removed or replaced, so only break-glass keys work";
        report.problem("enrolment", message, "run `keyvouch-helper enroll` with a new token");
    }
    let Ok(grants) = access::grants(&mut cache) else { return };

    let granted: BTreeSet<_> = grants.iter().map(|(_, grant)| grant.account.as_str()).collect();
    let missing: Vec<_> = granted.into_iter().filter(|name| users::named(name).is_none()).collect();
    if missing.is_empty() {
        report.ok("accounts", "every granted account exists");
    } else {
        let message =
            format!("keys are granted to accounts that do not exist: {}", missing.join(", "));
        report.warning("accounts", message, "create them, or limit the grants with --nodes");
    }
    let Some(effective) = effective else { return };
    unusable_grants(&grants, effective, report);
    match access::break_glass(&grants, effective) {
        Ok(KEY_ALONE) => report.ok("break-glass", "a break-glass key works here"),
        Ok(methods) => {
            report.ok("break-glass", format!("sshd takes a break-glass key, and demands {methods}"))
        }
        Err(why) => report.warning(
            "break-glass",
            format!("no key would work here once the list has expired{why}"),
            "grant one with `keyvouch key add --break-glass`",
        ),
    }
    if let Some((_, settings)) = effective.find(SshdSettings::asks_helper) {
        let user = settings.first(COMMAND_USER).unwrap_or_default();
        match access::try_lookup(local, settings.list(COMMAND), user, &grants) {
            Ok(()) => report.ok("lookup", format!("sshd's command works as {user}")),
            Err(error) => report.problem(
                "lookup",
                format!("sshd's command fails as {user}: {error:#}"),
                "let that user read helper.toml and run keyvouch-node, and run `keyvouch-helper install`",
            ),
        }
    }
}

/// Counts the grants that the helper admits, but that sshd refuses or never asks about.
fn unusable_grants(
    grants: &[(PublicKey, Grant)],
    effective: &EffectiveConfig,
    report: &mut Findings,
) {
    let cases = BTreeMap::from_iter(effective.0.iter().map(|(user, cases)| (&*user.name, cases)));
    let mut counts = BTreeMap::<_, usize>::new();
    for (key, grant) in grants {
        let refusal = |settings: &SshdSettings| match settings.has_own_command {
            true => Some(format!("{} keeps its own key command", grant.account)),
            false => settings.refusal_of(&key.clone().into(), grant.is_authority()),
        };
        let Some(cases) = cases.get(grant.account.as_str()) else { continue };
        if let Some(mut refusals) = cases.iter().map(refusal).collect::<Option<Vec<_>>>() {
            *counts.entry(refusals.swap_remove(0)).or_default() += 1;
        }
    }
    for (refusal, count) in counts {
        let message = format!("{refusal}, so {count} of the grants cannot work here");
        report.warning(
            "grants",
            message,
            "grant keys that sshd accepts, or limit these with --nodes",
        );
    }
}

/// Checks that the agent does the fetching where SELinux keeps lookups off the network.
fn fetching(local: &LocalNode, report: &mut Findings) {
    let root = SystemRoot("/".into());
    match local.config.as_ref().and_then(|config| config.agent_only) {
        None if selinux::mode(&root) == Mode::Enforcing => report.warning(
            "agent-only",
            "lookups try the network, which SELinux denies them",
            "run `keyvouch-helper install`",
        ),
        Some(true) => match services::is_running(&root, services::AGENT) {
            Some(true) => report.ok("agent-only", "the agent fetches, and lookups do not"),
            Some(false) => report.problem(
                "agent-only",
                "lookups do not fetch, and the agent is not running, so revocations come late",
                "run `systemctl start keyvouch-agent`",
            ),
            None => report.ok("agent-only", "lookups do not fetch; keep the agent running"),
        },
        _ => {}
    }
}

fn list(cache: &mut Cache, report: &mut Findings) {
    let age = cache.age().unwrap_or(Duration::MAX);
    let fetched = format!("the list was fetched {} ago", Span::roughly(age));
    if !cache.is_intact() {
        report.problem("cache", "the cache is damaged", SYNC);
    } else if cache.head.situation(cache.age()).list_expired {
        report.problem("cache", "the list has expired: offline, only break-glass keys work", SYNC);
    } else if age > STALE {
        report.warning("cache", fetched, SYNC);
    } else {
        report.ok("cache", fetched);
    }
}

fn clock(cache: &Cache, report: &mut Findings) {
    let Some(theirs) = cache.age().map(|age| cache.head.issued_at + age) else { return };
    let skew = Duration::from_millis(wall_clock().unix_ms().abs_diff(theirs.unix_ms()));
    if skew < SKEW {
        report.ok("clock", "it agrees with the service's");
    } else {
        let message = format!(
            "it is {} off the service's, which can expire the list at a reboot during an outage",
            Span::roughly(skew)
        );
        report.warning("clock", message, "keep both clocks set by NTP");
    }
}
