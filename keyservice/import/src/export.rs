//! The JSON that `keyvouch export` writes, and reading it back.

use keylist::{Name, Time};
use keyvouch_api::grants::TeamGrant;
use keyvouch_api::import::PlacedGrant;
use keyvouch_api::keys::{AddKey, KeyGrant};
use serde::Serialize;

use crate::collector::Collector;
use crate::found::{Entry, Origin};
use crate::tree::Element;
use crate::unreadable::Unreadable;

pub(super) const VERSION_FIELD: &str = "keyvouch_export";
const VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Export {
    /// The format's version. The field's name also identifies the document as an export.
    keyvouch_export: u32,
    cluster: Name,
    exported_at: Time,
    /// The keys are listed oldest first, which is the order in which sshd tries them.
    keys: Vec<AddKey>,
    grants: Vec<PlacedGrant>,
}

impl Export {
    const FIELDS: &[&str] = &[VERSION_FIELD, "cluster", "exported_at", "keys", "grants"];

    pub fn new(
        cluster: Name,
        exported_at: Time,
        keys: Vec<KeyGrant>,
        teams: Vec<TeamGrant>,
    ) -> Self {
        let place = |team: TeamGrant| PlacedGrant {
            after_keys: keys.partition_point(|key| key.seq < team.seq),
            grant: team.into(),
        };
        let grants = teams.into_iter().map(place).collect();
        Self {
            keyvouch_export: VERSION,
            cluster,
            exported_at,
            keys: keys.into_iter().map(AddKey::from).collect(),
            grants,
        }
    }
}

pub(super) fn read(out: &mut Collector<'_>, document: &Element) -> Result<(), Unreadable> {
    check_version(document, VERSION_FIELD)?;
    if let Some((name, element)) =
        document.fields().find(|(name, _)| !Export::FIELDS.contains(name))
    {
        let cause =
            format!("an export has no field `{name:.32}`; remove it, or use a newer keyvouch");
        return Err(Unreadable::at(element.line, cause));
    }
    let keys = document.items_at(&["keys"]);
    let mut teams = Vec::new();
    for item in document.items_at(&["grants"]) {
        match item.parse::<PlacedGrant>() {
            Ok(placed) => teams.push((item.line, placed)),
            Err(cause) => out.report.error(item.line, cause),
        }
    }
    if keys.is_empty() && teams.is_empty() {
        out.report.note(document.line, "the export holds no grant");
    }
    let mut teams = teams.into_iter().peekable();
    for (index, item) in keys.iter().enumerate() {
        while let Some((line, placed)) = teams.next_if(|(_, placed)| placed.after_keys <= index) {
            out.team_grant(line, placed.grant);
        }
        match item.parse() {
            Ok(key) => out.grant(Entry { line: item.line, key, origin: Origin::Other }, None),
            Err(cause) => out.report.error(item.line, cause),
        }
    }
    teams.for_each(|(line, placed)| out.team_grant(line, placed.grant));
    Ok(())
}

/// Checks the format version of an export or a scan.
pub(super) fn check_version(document: &Element, field: &str) -> Result<(), Unreadable> {
    if document.at(&[field]).is_some_and(|version| version.parse() == Ok(VERSION)) {
        return Ok(());
    }
    Err(Unreadable::at(document.line, format!("`{field}` is not {VERSION}; use a newer keyvouch")))
}
