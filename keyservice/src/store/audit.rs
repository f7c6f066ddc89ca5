//! The audit trail: a hash chain with one record for each write.

use anyhow::Result;
use keylist::{Digest, Name, Time};

use super::sql::Sql;
use super::{Db, Window};
use crate::api::Listing;
use crate::api::audit::AuditFilter;

/// All text, so that a record which was tampered with can still be read and named.
#[derive(Debug, Clone)]
pub struct Entry {
    pub seq: i64,
    pub at: Time,
    pub actor: String,
    pub address: Option<String>,
    pub action: String,
    pub cluster: Option<String>,
    /// JSON, kept as the exact text that is hashed.
    pub detail: String,
    pub hash: String,
}

row!(Entry { seq, at, actor, address, action, cluster, detail, hash });

impl Entry {
    /// What its hash must be, after a record with the hash `previous`.
    pub fn link(&self, previous: Digest) -> Digest {
        let Self { seq, at, actor, address, action, cluster, detail, hash: _ } = self;
        let head = serde_json::json!([seq, at, actor, address, action, cluster]);
        previous.then(format!("{head}{detail}"))
    }
}

/// The records that pass a filter, with this expression as their detail.
pub(super) fn matching(detail: &str, among: Option<&[Name]>, f: &AuditFilter) -> Sql {
    // SQLite keeps a value of any type in any column, and such an edit must be named too.
    let all = sql!(
        "SELECT seq, CAST(at AS BIGINT) AS at, CAST(actor AS TEXT) AS actor,
            CAST(address AS TEXT) AS address, CAST(action AS TEXT) AS action,
            CAST(cluster AS TEXT) AS cluster, {detail} AS detail, CAST(hash AS TEXT) AS hash
         FROM audit WHERE 1 = 1"
    );
    let sql = match among {
        // A role in a cluster shows nothing of an earlier one of the same name.
        Some(clusters) => all.and_in("cluster", clusters).then(sql!(
            "AND seq >= COALESCE((SELECT MAX(made.seq) FROM audit made
                WHERE made.cluster = audit.cluster AND made.action = 'cluster.create'), 0)"
        )),
        None => all,
    };
    sql.and("cluster = ?", &f.cluster)
        .and("SUBSTR(actor, 1, LENGTH(?)) = ?", &f.actor)
        .and("SUBSTR(action, 1, LENGTH(?)) = ?", &f.action)
        .and("REPLACE(detail, ?, '') <> detail", &f.about)
        .and("at >= ?", &f.since)
        .and("at <= ?", &f.until)
}

impl Db {
    /// Gives the entry its `seq` and `hash`, and returns the hash.
    pub async fn append_audit(&mut self, entry: &mut Entry) -> Result<Digest> {
        self.append_audits(std::slice::from_mut(entry)).await
    }

    /// The same for several in turn. Returns the hash of the trail's last record.
    pub async fn append_audits(&mut self, entries: &mut [Entry]) -> Result<Digest> {
        let last =
            self.first(sql!("SELECT seq, hash FROM audit ORDER BY seq DESC LIMIT 1")).await?;
        let (last, previous): (i64, String) = last.unwrap_or_default();
        // A damaged trail is for `verify` to name; it must not stop a revocation.
        let (mut link, mut rows) = (previous.parse().unwrap_or_default(), Vec::new());
        for (seq, entry) in (last + 1..).zip(entries) {
            entry.seq = seq;
            link = entry.link(link);
            entry.hash = link.to_string();
            let Entry { seq, at, actor, address, action, cluster, detail, hash } = &*entry;
            rows.push(values![seq, at, actor, address, action, cluster, detail, hash]);
        }
        self.run_values(
            "INSERT INTO audit (seq, at, actor, address, action, cluster, detail, hash)",
            rows,
            "",
        )
        .await?;
        Ok(link)
    }

    /// The records of these clusters; for `None`, all records.
    pub async fn audit(
        &mut self,
        among: Option<&[Name]>,
        f: &AuditFilter,
        window: Window,
    ) -> Result<Listing<Entry>> {
        self.listing(matching("CAST(detail AS TEXT)", among, f), window).await
    }
}
