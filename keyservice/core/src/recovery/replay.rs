//! Replaying lost audit records. Enrolments and removals of access are applied again. Records that
//! gave access are only counted, since replaying one by mistake would let someone in.

use std::collections::BTreeMap;

use super::records::{Replayed, replay};
use crate::audit::sql::Entry;
use crate::prelude::*;

/// The prefix of a replayed record's actor. The lost record's hash follows it.
pub(super) const ACTOR: &str = "replayed:";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trail {
    /// After a restore: the lost records have been put back in the audit trail.
    Reinstated,
    /// After a rollback: the trail went on without the lost records, so replayed ones are appended.
    Forked,
}

/// Replays the lost records, and returns notes for the operator.
pub(super) async fn apply(
    write: &mut Write<'_>,
    lost: &[Entry],
    trail: Trail,
) -> Result<Vec<String>> {
    let mut applied = 0;
    let mut left = BTreeMap::<&str, usize>::new();
    let mut notes = Vec::new();
    for entry in lost {
        let event = match Event::read(&entry.action, &entry.detail) {
            Ok(event) => event,
            Err(_) if is_never_replayed(&entry.action) => None,
            Err(error) => {
                let cause = format!("record {} cannot be read: {error}", entry.seq);
                return Err(Error::invalid("replay", cause).hint("use a newer keyvouch"));
            }
        };
        let replayed = match event {
            Some(event) => replay(write, entry, event, &mut notes).await?,
            None => Replayed::No,
        };
        if trail == Trail::Reinstated {
            write.show_to_clusters(entry).await?;
        } else if matches!(replayed, Replayed::Wholly | Replayed::InPart) {
            let actor = format!("{ACTOR}{}/{}", entry.hash, entry.actor);
            write.append(Entry { at: write.origin.at, actor, ..entry.clone() }).await?;
        }
        match replayed {
            Replayed::Wholly => applied += 1,
            Replayed::InPart | Replayed::No => *left.entry(&entry.action).or_default() += 1,
            Replayed::Needless => {}
        }
    }
    write.cancel_admin_check();

    let summary = lost.last().map_or("The export holds no later record.".into(), |last| {
        let count = lost.len();
        format!(
            "Applied {applied} of {count} later records again. Whatever happened after {} is lost.",
            last.at
        )
    });
    notes.insert(0, summary);
    if !left.is_empty() {
        let counts: Vec<_> =
            left.iter().map(|(action, count)| format!("{count} {action}")).collect();
        notes.push(format!(
            "warning: these were not applied; do them again if they are still wanted: {}.",
            counts.join(", ")
        ));
    }
    Ok(notes)
}

/// Whether an unreadable record may be skipped, instead of stopping the replay. These actions are
/// never replayed, and their records embed API replies, which a later release may change.
fn is_never_replayed(action: &str) -> bool {
    let giving = [
        "grant.add",
        "join-token.create",
        "key.add",
        "key.import",
        "role.add",
        "short_grant.add",
        "token.create",
    ];
    giving.contains(&action) || action.starts_with("sign-in.") || action.starts_with("invitation.")
}
