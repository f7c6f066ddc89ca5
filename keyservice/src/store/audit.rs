//! The audit trail: a hash chain with one record for each write.

use anyhow::Result;
use keylist::{Digest, Name, Time};

use super::Db;

#[derive(Debug, Clone)]
pub struct Entry {
    pub at: Time,
    pub actor: String,
    pub address: Option<String>,
    pub action: String,
    pub cluster: Option<Name>,
    /// JSON, kept as the exact text that is hashed.
    pub detail: String,
}

impl Entry {
    /// Its link of the chain, as record `seq` after the record with the hash `previous`.
    pub fn hash(&self, seq: i64, previous: Digest) -> Digest {
        let Self { at, actor, address, action, cluster, detail } = self;
        let head = serde_json::json!([seq, at, actor, address, action, cluster]);
        previous.then(format!("{head}{detail}"))
    }
}

impl Db {
    /// Returns the new record's hash.
    pub async fn append_audit(&mut self, entry: &Entry) -> Result<Digest> {
        let last =
            self.first(sql!("SELECT seq, hash FROM audit ORDER BY seq DESC LIMIT 1")).await?;
        let (last, previous): (i64, Digest) = last.unwrap_or_default();
        let (seq, hash) = (last + 1, entry.hash(last + 1, previous));
        let Entry { at, actor, address, action, cluster, detail } = entry;
        let row = values![seq, at, actor, address, action, cluster, detail, hash];
        self.run_values("INSERT INTO audit", vec![row], "").await?;
        Ok(hash)
    }
}
