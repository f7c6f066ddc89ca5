//! After a revocation: where its keys still work, and taking back what was made under them.

use std::io::{IsTerminal, Write};

use anyhow::{Context, Result, ensure};
use keylist::{Name, printable};

use super::client::Client;
use super::output::{Tabular, count, note, or_dash, relative, say, table, word};
use crate::api::access::Access;
use crate::api::people::ChangeMembers;
use crate::api::revocations::{Made, MadeKind, Revoke, Revoked};

pub fn print(Revoked { revocation, still_works, made, .. }: &Revoked) {
    if !still_works.is_empty() {
        say("These keys still work elsewhere:");
        table(Access::HEADER, still_works.iter().map(Access::row));
    }
    if !made.is_empty() {
        let maker =
            revocation.person.as_ref().map_or("Sign-ins with this key", |person| person.as_str());
        say(format!("{maker} made these, which still work:"));
        let row = |made: &Made| {
            cells![
                word(made.kind),
                made.id,
                or_dash(&made.cluster),
                or_dash(&made.holder),
                relative(Some(made.created_at))
            ]
        };
        table(&["KIND", "ID", "CLUSTER", "FOR", "MADE"], made.iter().map(row));
    }
}

/// Takes back all of what was made, or what the user picks at a terminal.
pub fn offer(
    client: &Client,
    Revoked { revocation, made, .. }: &Revoked,
    all: bool,
    force: bool,
) -> Result<()> {
    let can_ask = std::io::stdin().is_terminal()
        && std::io::stdout().is_terminal()
        && revocation.person.is_none();
    if !made.is_empty() && !all && !can_ask {
        note("To take all of them back, run this again with --with-made.");
        return Ok(());
    }
    let mut failures = 0;
    for made in made {
        let what = format!("{} {} ({})", word(made.kind), made.id, or_dash(&made.holder));
        if !all && !ask(&format!("Take back {what}?"))? {
            continue;
        }
        match take_back(client, made, revocation, force) {
            Ok(()) => note(format!("Took back {what}.")),
            Err(error) => {
                failures += 1;
                note(format!("error: {what}: {error:#}"));
            }
        }
    }
    ensure!(failures == 0, "{} could not be taken back", count(failures, "thing"));
    Ok(())
}

fn ask(question: &str) -> Result<bool> {
    write!(std::io::stderr(), "{} [y/N] ", printable(question))?;
    let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(matches!(answer.trim(), "y" | "Y" | "yes"))
}

/// A registered key is revoked. A key grant is only removed: the key may be a bystander's.
fn take_back(
    client: &Client,
    made: &Made,
    cause: &crate::api::revocations::Revocation,
    force: bool,
) -> Result<()> {
    let (id, cluster) = (made.id.as_str(), made.cluster.as_ref().map_or("", Name::as_str));
    match made.kind {
        MadeKind::Key => {
            let reason = Some(format!("registered under what {} revoked", cause.id).parse()?);
            let request = Revoke {
                fingerprint: Some(id.parse()?),
                reason,
                force: Some(force),
                ..Revoke::default()
            };
            client.post::<Revoked>(&super::revocations::route(&cause.cluster), &request).map(drop)
        }
        MadeKind::Membership => {
            let remove = vec![made.holder.as_deref().context("it names nobody")?.parse()?];
            client
                .patch::<serde_json::Value>(
                    &["groups", id],
                    &ChangeMembers { add: Vec::new(), remove },
                )
                .map(drop)
        }
        MadeKind::Token => client.delete(&["tokens", id]),
        MadeKind::Role => client.delete(&["roles", id]),
        MadeKind::Invitation => client.delete(&["invitations", id]),
        MadeKind::JoinToken => client.delete(&["clusters", cluster, "join-tokens", id]),
        MadeKind::KeyGrant => client.delete(&["clusters", cluster, "keys", id]),
        MadeKind::Grant => client.delete(&["clusters", cluster, "grants", id]),
    }
}
