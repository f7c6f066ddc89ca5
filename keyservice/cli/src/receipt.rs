//! Waits for and prints a revocation's receipt.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use keylist::head::NodeStatus;
use keylist::{Name, Span};
use keyvouch_api::revocations::{Cause, OtherKey, PendingNode, Receipt, Revocation, Standing};

use crate::client::{ApiClient, ServiceError};
use crate::output::{count, enum_name, joined, or_dash, say, table, titled_table, warn};
use crate::time::{relative, timestamp};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to keep polling once all nodes have confirmed, and only a person can clear the rest.
const LAST_CHANCE: Duration = Duration::from_secs(3);

/// Polls the receipt until it is complete or `timeout` passes, and keeps polling through an outage.
pub fn wait(client: &ApiClient, id: &str, timeout: Span) -> Result<Receipt> {
    let start = Instant::now();
    let mut deadline = start + Duration::from(timeout);
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{bar:30} {pos} of {len} nodes confirmed")?);
    let mut latest = None;
    let mut has_warned = false;
    loop {
        match client.within(REQUEST_TIMEOUT).get::<Receipt>(&["revocations", id]) {
            Ok(receipt) => {
                bar.update(|state| {
                    state.set_len(receipt.nodes_total);
                    state.set_pos(receipt.nodes_confirmed);
                });
                if let Some(time) = time_left(&receipt) {
                    deadline = deadline.min(Instant::now() + time);
                }
                latest = Some(receipt);
                has_warned = false;
            }
            Err(error) if latest.is_none() && error.is::<ServiceError>() => return Err(error),
            Err(error) if !has_warned => {
                bar.suspend(|| warn(error));
                has_warned = true;
            }
            Err(_) => {}
        }
        if Instant::now() >= deadline {
            bar.finish_and_clear();
            return latest.with_context(|| format!("no receipt within {timeout}"));
        }
        let pause = start.elapsed() / 8;
        std::thread::sleep(pause.clamp(Duration::from_millis(20), Duration::from_millis(250)));
    }
}

/// How much longer to poll the receipt, or `None` while nodes may yet complete it.
fn time_left(receipt: &Receipt) -> Option<Duration> {
    let needs_a_person =
        receipt.obstacles.iter().any(|obstacle| obstacle.cause != Cause::Connection);
    match receipt.standing {
        Standing::Complete | Standing::Lifted => Some(Duration::ZERO),
        _ => (receipt.nodes_confirmed == receipt.nodes_total && needs_a_person)
            .then_some(LAST_CHANCE),
    }
}

pub fn ensure_complete(receipt: &Receipt) -> Result<()> {
    let follow = format!("follow with `keyvouch revocation show {} --wait`", receipt.revocation.id);
    let pending = receipt.nodes_total - receipt.nodes_confirmed;
    match receipt.standing {
        Standing::Complete => Ok(()),
        Standing::Lifted => bail!("the revocation was lifted; to ban the key, revoke it again"),
        _ if pending > 0 => bail!("{} still pending; {follow}", count(pending, "node")),
        _ if !receipt.other_keys.is_empty()
            && receipt.obstacles.iter().all(|obstacle| obstacle.cause == Cause::OtherKey) =>
        {
            bail!(
                "other keys still open the account {}; revoke each that is theirs, and remove the others' grants",
                or_dash(&receipt.revocation.own_account)
            )
        }
        _ => bail!(
            "the key may still get in, or be connected; fix what the receipt lists, and {follow}"
        ),
    }
}

pub fn print_other_keys(revocation: &Revocation, keys: &[OtherKey]) {
    let row = |key: &OtherKey| {
        let in_file = key.node.as_ref().map(|node| format!("{} on {node}", or_dash(&key.source)));
        let through = in_file.unwrap_or_else(|| or_dash(&key.grant));
        cells![key.cluster, key.fingerprint, or_dash(&key.person), through]
    };
    let account = or_dash(&revocation.own_account);
    let person = or_dash(&revocation.person);
    let title = format!("These keys also open the account {account}, and may be {person}'s:");
    titled_table(&title, &["CLUSTER", "KEY", "PERSON", "THROUGH"], keys.iter().map(row));
}

pub fn print(receipt: &Receipt) {
    let Receipt { revocation, nodes_confirmed, nodes_total, pending, .. } = receipt;
    let id = &revocation.id;
    if let Some(at) = revocation.lifted_at.map(timestamp) {
        let why =
            revocation.lift_reason.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
        return say(format!("Revocation {id} was lifted at {at}{why}, and is no longer enforced."));
    }
    say(format!(
        "Revocation {id}: confirmed by {nodes_confirmed} of {}.",
        count(*nodes_total, "node")
    ));
    if receipt.standing == Standing::Unproven {
        say(
            "It is unproven: the pending nodes' lists have expired, but none of them has confirmed.",
        );
    }
    if receipt.partial {
        say("That leaves out clusters that you may not view.");
    }
    if !pending.is_empty() {
        table(&["PENDING", "ID", "CLUSTER", "LAST SEEN", "STOPS BY"], pending.iter().map(row));
    }
    let unlisted = (nodes_total - nodes_confirmed).saturating_sub(pending.len() as u64);
    if unlisted > 0 {
        let more = if pending.is_empty() {
            count(unlisted, "node") + " in clusters that you may not view"
        } else {
            format!("{unlisted} more; see `keyvouch node list`")
        };
        say(format!("Still pending: {more}."));
    }
    for reason in BTreeSet::from_iter(pending.iter().filter_map(|node| node.no_deadline.as_ref())) {
        say(format!("No deadline can be promised: {reason}."));
    }
    if let Some(PendingNode { cluster, id, .. }) = pending.iter().min_by_key(|node| node.last_seen)
    {
        say(format!(
            "If a machine is gone, say so, as in `keyvouch node remove {cluster} {id} --destroyed`."
        ));
    }
    if receipt.connections_ended + receipt.connections_open > 0 {
        say(format!(
            "Connections: {} ended, {} still open.",
            receipt.connections_ended, receipt.connections_open
        ));
    }
    let stray = "so a copy of the key in a key file there would still work";
    if receipt.krl_unread > 0 {
        let nodes = count(receipt.krl_unread, "node");
        say(format!("On {nodes}, sshd does not read the KRL, {stray}."));
    }
    if receipt.krl_unknown > 0 {
        let nodes = count(receipt.krl_unknown, "node");
        say(format!("{nodes} cannot tell whether sshd reads the KRL."));
    }
    if !receipt.krl_not_covered.is_empty() {
        let clusters = joined(&receipt.krl_not_covered);
        say(format!("The full KRL of {clusters} does not cover it, {stray}."));
    }
    print_other_keys(revocation, &receipt.other_keys);
    print_obstacles(receipt);
}

fn print_obstacles(receipt: &Receipt) {
    let obstacles = Vec::from_iter(
        receipt.obstacles.iter().filter(|obstacle| obstacle.cause != Cause::OtherKey),
    );
    for same in obstacles.chunk_by(|a, b| a.fix == b.fix) {
        for obstacle in same {
            let place =
                Vec::from_iter(obstacle.node.iter().chain(&obstacle.cluster).map(Name::as_str))
                    .join(" in ");
            say(format!(
                "Not complete{}{place}: {}.",
                if place.is_empty() { "" } else { " on " },
                obstacle.detail
            ));
        }
        say(format!("  Fix: {}.", same[0].fix));
    }
}

fn row(node: &PendingNode) -> Vec<String> {
    let name = match node.status {
        NodeStatus::Active => node.node.to_string(),
        other => format!("{} ({})", node.node, enum_name(other)),
    };
    // Round up to the second, so that the key has stopped working by the time that is shown.
    let stops_by = node.stops_by.map(|at| at + Duration::from_millis(999));
    let stops_by =
        stops_by.map_or("no deadline".into(), |at| format!("{} ({})", timestamp(at), relative(at)));
    cells![name, node.id, node.cluster, relative(node.last_seen), stops_by]
}
