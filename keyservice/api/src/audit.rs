//! The audit trail.

use keylist::{Name, Note, Time};
use serde_json::value::RawValue;

use crate::Cursor;

queries! {
    pub struct AuditFilter {
        pub cluster: Option<Name>,
        /// The start of the actor, such as `person:ann` or `token:`.
        pub actor: Option<Note>,
        /// The start of the action, such as `key.add` or `revocation`.
        pub action: Option<Note>,
        /// Text that the detail holds, such as a fingerprint or an id.
        pub about: Option<Note>,
        pub since: Option<Time>,
        pub until: Option<Time>,
        pub limit: Option<u32>,
        /// A record's `seq` will do.
        pub after: Option<Cursor>,
    }

    pub struct Verify {
        /// What an earlier verification returned. The trail must still hold that record.
        pub checkpoint: Option<String>,
    }
}

requests! {
    /// The last record to drop, which the caller has exported with all before it.
    pub struct Archive {
        pub seq: i64,
        pub hash: keylist::Digest,
    }
}

replies! {
    pub struct AuditRecord {
        pub seq: i64,
        pub at: Time,
        pub actor: String,
        pub address: Option<String>,
        pub action: String,
        pub cluster: Option<String>,
        /// What changed.
        #[schema(value_type = serde_json::Value)]
        pub detail: Box<RawValue>,
        pub hash: String,
    }

    pub struct Verification {
        /// How many records hold, from the first on.
        pub records: i64,
        /// Keep it elsewhere, and give it to a later verification. Null if the trail is broken.
        pub checkpoint: Option<String>,
        pub broken: Option<Break>,
    }

    pub struct Break {
        pub seq: i64,
        pub cause: String,
    }
}

/// Reads what `keyvouch audit list -o jsonl` wrote.
pub fn read_export(path: &std::path::Path) -> anyhow::Result<Vec<AuditRecord>> {
    use anyhow::Context;
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let lines = (1..)
        .zip(text.trim_start_matches('\u{feff}').lines())
        .filter(|(_, line)| !line.trim().is_empty());
    let read = |(number, line)| {
        let hint = || {
            format!(
                "{}:{number} is not a whole audit record; export with `keyvouch audit list -o jsonl`",
                path.display()
            )
        };
        serde_json::from_str(line).ok().with_context(hint)
    };
    lines.map(read).collect()
}
