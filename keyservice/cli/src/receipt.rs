//! Following and showing a revocation's receipt.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use keylist::Span;
use keylist::head::NodeStatus;
use keyvouch_api::revocations::{OtherKey, PendingNode, Receipt, Revocation};

use crate::client::{Client, Refused};
use crate::output::{count, instant, joined, note, or_dash, relative, say, table, word};

const REQUEST_TIME: Duration = Duration::from_secs(10);
/// Nodes confirm a list before they report the connections that it ended.
const CONNECTIONS_LAG: Duration = Duration::from_secs(3);

/// The receipt once it is complete, or as it is at the timeout. An outage in between is waited out.
pub fn wait(client: &Client, id: &str, timeout: Span) -> Result<Receipt> {
    let start = Instant::now();
    let mut deadline = start + Duration::from(timeout);
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{bar:30} {pos} of {len} nodes confirmed")?);
    let (mut latest, mut is_out) = (None, false);
    loop {
        let request = client.request(reqwest::Method::GET, &["revocations", id]);
        match client.send::<Receipt>(request.timeout(REQUEST_TIME)) {
            Ok(receipt) => {
                bar.update(|state| {
                    state.set_len(receipt.nodes_total);
                    state.set_pos(receipt.nodes_confirmed);
                });
                if let Some(time) = time_left(&receipt) {
                    deadline = deadline.min(Instant::now() + time);
                }
                (latest, is_out) = (Some(receipt), false);
            }
            Err(error) if latest.is_none() && error.is::<Refused>() => return Err(error),
            Err(error) if !is_out => {
                bar.suspend(|| note(format!("warning: {error:#}")));
                is_out = true;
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

/// How much longer the receipt is worth following; `None` while nodes are pending.
fn time_left(receipt: &Receipt) -> Option<Duration> {
    match receipt.nodes_total - receipt.nodes_confirmed {
        _ if receipt.revocation.lifted_at.is_some() => Some(Duration::ZERO),
        0 if receipt.connections_open > 0 => Some(CONNECTIONS_LAG),
        0 => Some(Duration::ZERO),
        _ => None,
    }
}

pub fn complete(receipt: &Receipt) -> Result<()> {
    ensure!(
        receipt.revocation.lifted_at.is_none(),
        "the revocation was lifted; to ban the key, revoke it again"
    );
    let pending = receipt.nodes_total - receipt.nodes_confirmed;
    ensure!(
        pending == 0,
        "{} still pending; follow with `keyvouch revocation show {} --wait`",
        count(pending, "node"),
        receipt.revocation.id
    );
    ensure!(
        receipt.other_keys.is_empty(),
        "other keys still open the account {}; revoke each that is theirs, and remove the others' grants",
        or_dash(&receipt.revocation.own_account)
    );
    Ok(())
}

pub fn print_other_keys(revocation: &Revocation, keys: &[OtherKey]) {
    let row = |key: &OtherKey| {
        let in_file = key.node.as_ref().map(|node| format!("{} on {node}", or_dash(&key.source)));
        cells![
            key.cluster,
            key.fingerprint,
            or_dash(&key.person),
            in_file.unwrap_or_else(|| or_dash(&key.grant))
        ]
    };
    if !keys.is_empty() {
        let (account, person) = (or_dash(&revocation.own_account), or_dash(&revocation.person));
        say(format!("These keys also open the account {account}, and may be {person}'s:"));
        table(&["CLUSTER", "KEY", "PERSON", "THROUGH"], keys.iter().map(row));
    }
}

pub fn print(receipt: &Receipt) {
    let Receipt { revocation, nodes_confirmed, nodes_total, pending, .. } = receipt;
    if let Some(at) = revocation.lifted_at {
        say(format!(
            "Revocation {} was lifted at {}{}, and is no longer enforced.",
            revocation.id,
            instant(at),
            revocation.lift_reason.as_ref().map(|why| format!(" ({why})")).unwrap_or_default()
        ));
        return;
    }
    say(format!(
        "Revocation {}: confirmed by {nodes_confirmed} of {}.",
        revocation.id,
        count(*nodes_total, "node")
    ));
    if receipt.partial {
        say("That leaves out clusters that you may not view.");
    }
    if !pending.is_empty() {
        table(&["PENDING", "CLUSTER", "LAST SEEN", "STOPS BY"], pending.iter().map(row));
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
    if receipt.connections_ended + receipt.connections_open > 0 {
        say(format!(
            "Connections: {} ended, {} still open.",
            receipt.connections_ended, receipt.connections_open
        ));
    }
    let stray = "so a copy of the key in a key file there still works";
    if receipt.krl_unread > 0 {
        say(format!(
            "On {}, sshd does not read the KRL, {stray}.",
            count(receipt.krl_unread, "node")
        ));
    }
    if receipt.krl_unknown > 0 {
        say(format!(
            "{} cannot tell whether sshd reads the KRL.",
            count(receipt.krl_unknown, "node")
        ));
    }
    if !receipt.krl_not_covered.is_empty() {
        say(format!(
            "The full KRL of {} does not cover it, {stray}.",
            joined(&receipt.krl_not_covered)
        ));
    }
    print_other_keys(revocation, &receipt.other_keys);
}

fn row(node: &PendingNode) -> Vec<String> {
    let name = match node.status {
        NodeStatus::Active => node.node.to_string(),
        other => format!("{} ({})", node.node, word(other)),
    };
    // Rounded up, since it is a promise.
    let stops_by = node.stops_by.map(|at| at + Duration::from_millis(999));
    let stops_by = stops_by.map(|at| format!("{} ({})", instant(at), relative(Some(at))));
    cells![
        name,
        node.cluster,
        relative(node.last_seen),
        stops_by.as_deref().unwrap_or("no deadline")
    ]
}
