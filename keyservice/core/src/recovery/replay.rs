//! Applying lost audit records again: enrolments, and whatever took access away. What gave access
//! is only counted, since a mistake in that direction lets someone in.

use std::collections::BTreeMap;

use super::records::{Record, anywhere, in_cluster, make_halted, note_rotation};
use crate::audit::sql::Entry;
use crate::error::Result;
use crate::write::Write;

/// How the actor of a record that was applied again begins. The lost record's hash follows.
pub(super) const ACTOR: &str = "replayed:";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trail {
    /// The lost records are back in it.
    Reinstated,
    /// It has gone on without them, so each is recorded anew for a later replay to find.
    Forked,
}

/// Returns what the operator should know.
pub(super) async fn apply(
    write: &mut Write<'_>,
    lost: &[Entry],
    trail: Trail,
) -> Result<Vec<String>> {
    let (mut applied, mut left) = (0, BTreeMap::<&str, usize>::new());
    let mut notes = Vec::new();
    for entry in lost {
        let record = Record::of(entry);
        if entry.action == "keys.rotate" {
            notes.extend(note_rotation(write, &record).await?);
        }
        let done = match &entry.cluster {
            Some(name) => match write.db.cluster(name).await? {
                Some(cluster) => {
                    in_cluster(write, &cluster, &record).await? || anywhere(write, &record).await?
                }
                None if entry.action == "cluster.create" => {
                    notes.push(make_halted(write, name, &record).await?);
                    true
                }
                None => false,
            },
            None => anywhere(write, &record).await?,
        };
        let is_done_in_part = matches!(entry.action.as_str(), "group.members" | "person.resume");
        if trail == Trail::Forked && (done || is_done_in_part) {
            let actor = format!("{ACTOR}{}/{}", entry.hash, entry.actor);
            write
                .db
                .append_audit(&mut Entry { at: write.origin.at, actor, ..entry.clone() })
                .await?;
        }
        if done {
            applied += 1;
        } else if !matches!(
            entry.action.split('.').next(),
            Some("sign-in" | "invitation" | "keys" | "audit" | "service")
        ) {
            *left.entry(&entry.action).or_default() += 1;
        }
    }
    write.forgo_admin();

    notes.insert(
        0,
        match lost.last() {
            Some(last) => format!(
                "Applied {applied} of {} later records again. Whatever happened after {} is lost.",
                lost.len(),
                last.at
            ),
            None => "The export holds no later record.".into(),
        },
    );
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
