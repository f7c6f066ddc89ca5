//! Following and showing a revocation's receipt.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use keylist::Span;
use keylist::head::NodeStatus;

use super::client::Client;
use super::output::{count, instant, joined, relative, say, table, word};
use crate::api::revocations::{PendingNode, Receipt};

/// Nodes confirm a list before they report the connections that it ended.
const CONNECTIONS_LAG: Duration = Duration::from_secs(3);

/// The receipt once it is complete, or as it is at the timeout. An outage in between is waited out.
pub fn wait(client: &Client, id: &str, timeout: Span) -> Result<Receipt> {
    let mut deadline = Instant::now() + Duration::from(timeout);
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{bar:30} {pos} of {len} nodes confirmed")?);
    let (mut receipt, mut pause): (Receipt, _) =
        (client.get(&["revocations", id])?, Duration::from_millis(20));
    while receipt.revocation.lifted_at.is_none() && Instant::now() < deadline {
        match (complete(&receipt), receipt.connections_open) {
            (Ok(()), 0) => break,
            (Ok(()), _) => deadline = deadline.min(Instant::now() + CONNECTIONS_LAG),
            (Err(_), _) => {}
        }
        bar.set_length(receipt.nodes_total);
        bar.set_position(receipt.nodes_confirmed);
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(250));
        let request = client
            .request(reqwest::Method::GET, &["revocations", id])
            .timeout(Duration::from_secs(5));
        receipt = client.send(request).unwrap_or(receipt);
    }
    bar.finish_and_clear();
    Ok(receipt)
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
    Ok(())
}

pub fn print(receipt: &Receipt) {
    let Receipt { revocation, nodes_confirmed, nodes_total, pending, .. } = receipt;
    if let Some(at) = revocation.lifted_at {
        say(format!(
            "Revocation {} was lifted at {}, and is no longer enforced.",
            revocation.id,
            instant(at)
        ));
        return;
    }
    say(format!(
        "Revocation {}: confirmed by {nodes_confirmed} of {}.",
        revocation.id,
        count(*nodes_total, "node")
    ));
    if !pending.is_empty() {
        table(&["PENDING", "CLUSTER", "LAST SEEN", "STOPS BY"], pending.iter().map(row));
    }
    let unlisted = (nodes_total - nodes_confirmed).saturating_sub(pending.len() as u64);
    if unlisted > 0 {
        say(format!("And {unlisted} more; see `keyvouch node list`."));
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
