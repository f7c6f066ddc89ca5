//! After a revocation: where its keys still work, and taking back what was made under them.

use std::collections::HashSet;
use std::io::{IsTerminal, Write};

use anyhow::{Context, Result, ensure};
use keylist::{Name, PersonName, printable};

use super::client::{Client, Refused};
use super::output::{Tabular, count, joined, note, or_dash, relative, say, table, word};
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

/// Lists what a person who can no longer sign in has left behind.
pub fn warn_of_leftovers(client: &Client, person: &PersonName) {
    let trial = Revoke {
        person: Some(person.clone()),
        dry_run: Some(true),
        force: Some(true),
        ..Revoke::default()
    };
    let made = client
        .post::<Revoked>(&["revocations"], &trial)
        .map(|trial| trial.made)
        .unwrap_or_default();
    let tokens: Vec<_> =
        made.iter().filter(|made| made.kind == MadeKind::Token).map(|made| &made.id).collect();
    if !tokens.is_empty() {
        note(format!(
            "warning: API tokens that {person} made still work: {}; see `keyvouch token remove`",
            joined(tokens)
        ));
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
    let (mut made, mut seen, mut failures) = (made.clone(), HashSet::new(), 0);
    let name = |made: &Made| format!("{} {} ({})", word(made.kind), made.id, or_dash(&made.holder));
    loop {
        made.retain(|made| seen.insert(name(made)));
        if made.is_empty() {
            break;
        }
        // Credentials first, since they can go on making things meanwhile.
        made.sort_by_key(|made| !matches!(made.kind, MadeKind::Key | MadeKind::Token));
        for made in &made {
            let what = name(made);
            // Whoever a leaver once invited is no suspect.
            if made.kind == MadeKind::Key && revocation.person.is_some() {
                note(format!("Left {what}: it is another person's. If you doubt it, revoke it."));
            } else if all || ask(&format!("Take back {what}?"))? {
                let taken = take_back(client, made, revocation, force);
                failures += usize::from(taken.is_err());
                note(taken.map_or_else(
                    |error| format!("error: {what}: {error:#}"),
                    |()| format!("Took back {what}."),
                ));
            }
        }
        let (fingerprint, person) = (revocation.fingerprint, revocation.person.clone());
        let again = Revoke {
            fingerprint,
            person,
            dry_run: Some(true),
            force: Some(true),
            ..Revoke::default()
        };
        made = match client.post::<Revoked>(&super::revocations::route(&revocation.cluster), &again)
        {
            Err(error)
                if error
                    .downcast_ref::<Refused>()
                    .is_some_and(|refused| refused.0.status == 404) =>
            {
                break;
            }
            other => other?.made,
        };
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
