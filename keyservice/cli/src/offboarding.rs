//! Reports what a revocation, suspension or removal has stopped, and what still works.

use std::io::{IsTerminal, Write};

use anyhow::Result;
use keylist::{Name, printable};
use keyvouch_api::access::{Access, AccessFilter};
use keyvouch_api::made::Made;
use keyvouch_api::revocations::{Receipt, RevocationKind, Revoked};
use serde_json::Value;

use crate::client::ApiClient;
use crate::output::{Tabular, count, enum_name, note, or_dash, say, titled_table, warn};
use crate::receipt;
use crate::time::relative;

/// Prints the keys and access that were taken away. Call this before waiting for nodes to confirm.
pub fn print_changes(revoked: &Revoked, is_dry_run: bool) {
    let Revoked { revocation, created, keys, ended, taken_back, warnings, .. } = revoked;
    let tense = |done, would| if is_dry_run { would } else { done };
    let verb = match (revocation.kind, is_dry_run, created) {
        (RevocationKind::Suspension, ..) => tense("Blocked", "Would block"),
        (_, true, _) => "Would revoke",
        (_, false, true) => "Revoked",
        (_, false, false) => "Already revoked:",
    };
    for same_key in keys.chunk_by(|a, b| a.fingerprint == b.fingerprint) {
        let clusters = Vec::from_iter(
            same_key.iter().filter_map(|ban| ban.cluster.as_ref().map(Name::as_str)),
        );
        let scope = match &clusters[..] {
            [only] if same_key.len() == 1 => format!("cluster {only}"),
            _ if clusters.len() == same_key.len() => format!("clusters {}", clusters.join(", ")),
            _ => "all clusters".into(),
        };
        say(format!("{verb} {} in {scope}.", same_key[0].fingerprint));
    }
    if let Some(person) = &revocation.person {
        let took = tense("Took", "Would take");
        say(match (revocation.kind, revocation.scope()) {
            (RevocationKind::Suspension, _) => format!(
                "{} {person}: none of their keys, tokens or grants works until `keyvouch person resume`.",
                tense("Suspended", "Would suspend")
            ),
            (RevocationKind::Removal, _) => format!(
                "{} {person}, with their sign-ins, tokens, grants, roles and memberships.",
                tense("Removed", "Would remove")
            ),
            (RevocationKind::Revocation, Some(_)) => format!(
                "{took} away any grants and roles of {person} in {}.",
                revocation.scope_in_words()
            ),
            (RevocationKind::Revocation, None) => format!(
                "{took} away any sign-ins, tokens, invitations, grants, roles and memberships of {person}."
            ),
        });
    }
    let id = if is_dry_run { String::new() } else { format!(" (revocation {})", revocation.id) };
    say(format!("It matched {}{id}.", count(revocation.grants_matched, "grant")));
    print_made(tense("These have stopped with them:", "These would stop with them:"), ended);
    print_made(tense("Took back:", "Would take back:"), taken_back);
    warnings.iter().for_each(warn);
}

/// For a dry run, prints the ways in that the key or the person has now.
pub fn print_ways_in(client: &ApiClient, Revoked { revocation, .. }: &Revoked) {
    let (person, fingerprint) = (revocation.person.clone(), revocation.fingerprint);
    match client.list::<Access>(
        &["access"],
        &AccessFilter { person, fingerprint, ..AccessFilter::default() },
    ) {
        Ok(ways) => {
            let mut ways = ways.items;
            ways.retain(|way| revocation.holds_in(&way.cluster));
            titled_table(
                "It is aimed at these ways in:",
                Access::HEADER,
                ways.iter().map(Access::row),
            );
        }
        Err(error) => warn(format!("cannot list the ways in that would end: {error}")),
    }
}

/// Prints the receipt, if there is one, and the access that remains for someone to review.
pub fn print_remaining_access(revoked: &Revoked, receipt: Option<&Receipt>, is_dry_run: bool) {
    let Revoked { revocation, still_works, made, bot_tokens, other_keys, .. } = revoked;
    match receipt {
        Some(receipt) => receipt::print(receipt),
        None => receipt::print_other_keys(revocation, other_keys),
    }
    titled_table(
        "These keys still work elsewhere:",
        Access::HEADER,
        still_works.iter().map(Access::row),
    );
    let maker =
        revocation.person.as_ref().map_or("Sign-ins with this key", |person| person.as_str());
    print_made(&format!("{maker} made these, which still work:"), made);
    print_made(
        &format!("{maker} has seen the secrets of these, which are not theirs and still work:"),
        bot_tokens,
    );
    if !bot_tokens.is_empty() {
        note("Replace each token with `keyvouch token rotate ID`, and create new join tokens.");
    }
    if receipt.is_none() && !is_dry_run {
        note(format!("See which nodes enforce it: keyvouch revocation show {}", revocation.id));
    }
}

/// Prints a heading and a table of what a person or token created, unless the list is empty.
pub fn print_made(heading: &str, made: &[Made]) {
    let row = |Made { kind, id, cluster, holder, created_at, .. }: &Made| {
        cells![enum_name(kind), id, or_dash(cluster), or_dash(holder), relative(*created_at)]
    };
    titled_table(heading, &["KIND", "ID", "CLUSTER", "FOR", "MADE"], made.iter().map(row));
}

pub fn format_made(made: &Made) -> String {
    format!("{} {} ({})", enum_name(made.kind), made.id, or_dash(&made.holder))
}

/// Merges JSON objects into one. If several have the same field, the last one wins.
pub fn merged(replies: &[Value]) -> Value {
    Value::Object(replies.iter().filter_map(Value::as_object).flat_map(Clone::clone).collect())
}

/// Asks which of the grants and credentials in `made` to undo. Returns `None` with no terminal.
pub fn pick(made: &[Made]) -> Result<Option<Vec<Made>>> {
    if !std::io::stdin().is_terminal() || !std::io::stdout().is_terminal() {
        return Ok(None);
    }
    let mut picked = Vec::new();
    for made in made {
        write!(std::io::stderr(), "Take back {}? [y/N] ", printable(&format_made(made)))?;
        let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
        if matches!(answer.trim(), "y" | "Y" | "yes") {
            picked.push(made.clone());
        }
    }
    Ok(Some(picked))
}
