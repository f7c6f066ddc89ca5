//! The JSON that `keyvouch export` writes, and reading it back.

use keylist::{Name, Time};
use serde::Serialize;

use super::Unreadable;
use super::found::{Level, Reader};
use super::tree::Node;
use crate::api::keys::{AddKey, KeyGrant};

pub(super) const MARK: &str = "keyvouch_export";
const VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Export {
    /// The version of this document. Its name also says what the document is.
    keyvouch_export: u32,
    cluster: Name,
    exported_at: Time,
    /// Oldest first, which is the order in which sshd tries them.
    keys: Vec<AddKey>,
}

impl Export {
    const FIELDS: &[&str] = &[MARK, "cluster", "exported_at", "keys"];

    pub fn new(cluster: Name, exported_at: Time, grants: Vec<KeyGrant>) -> Self {
        let request = |grant: KeyGrant| AddKey {
            account: grant.account,
            public_key: grant.public_key.to_string(),
            person: grant.person,
            options: grant.options.map(|options| options.to_string()),
            nodes: grant.nodes,
            ttl: None,
            expires_at: grant.expires_at,
            break_glass: Some(grant.break_glass),
            reason: grant.reason,
            note: grant.note,
        };
        let keys = grants.into_iter().map(request).collect();
        Self { keyvouch_export: VERSION, cluster, exported_at, keys }
    }
}

pub(super) fn read(reader: &mut Reader<'_>, document: &Node) -> Result<(), Unreadable> {
    check_version(document, MARK)?;
    let mut fields = document.fields().into_iter().flatten();
    if let Some((name, node)) = fields.find(|(name, _)| !Export::FIELDS.contains(&name.as_str())) {
        let cause =
            format!("an export has no field `{name:.32}`; remove it, or use a newer keyvouch");
        return Err(Unreadable::at(node.line, cause));
    }
    let keys = document.items_at(&["keys"]);
    for item in keys {
        match item.parse() {
            Ok(key) => reader.grant(item.line, key, None),
            Err(cause) => reader.error(item.line, cause),
        }
    }
    if keys.is_empty() {
        reader.remark(document.line, Level::Note, "the export holds no key grant");
    }
    Ok(())
}

/// Of one of keyvouch's own documents.
pub(super) fn check_version(document: &Node, mark: &str) -> Result<(), Unreadable> {
    if document.at(&[mark]).is_some_and(|version| version.parse() == Ok(VERSION)) {
        return Ok(());
    }
    Err(Unreadable::at(document.line, format!("`{mark}` is not {VERSION}; use a newer keyvouch")))
}
