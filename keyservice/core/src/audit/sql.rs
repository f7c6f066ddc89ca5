//! The audit trail: a hash chain with one record for each write.

use anyhow::Result;
use keylist::{Digest, Name, Time};
use keyvouch_api::audit::AuditFilter;
use keyvouch_api::{Cursor, Listing};

use crate::db::sql::Sql;
use crate::db::{Db, Window};
use crate::page::ROWS;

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
pub(crate) fn matching(detail: &str, among: Option<&[Name]>, f: &AuditFilter) -> Sql {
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
    pub(crate) async fn append_audit(&mut self, entry: &mut Entry) -> Result<Digest> {
        self.append_audits(std::slice::from_mut(entry)).await
    }

    /// The same for several in turn. Returns the hash of the trail's last record.
    pub(crate) async fn append_audits(&mut self, entries: &mut [Entry]) -> Result<Digest> {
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
    pub(super) async fn audit(
        &mut self,
        among: Option<&[Name]>,
        f: &AuditFilter,
        window: Window,
    ) -> Result<Listing<Entry>> {
        self.listing(matching("CAST(detail AS TEXT)", among, f), window).await
    }

    /// A page may be short, or empty, and yet not the last.
    pub(super) async fn newest_audit(
        &mut self,
        among: Option<&[Name]>,
        filter: &AuditFilter,
        before: Option<Cursor>,
    ) -> Result<Listing<Clipped>> {
        let end = self.last_audit_seq().await? + 1;
        let end = before.map_or(end, |cursor| cursor.number.min(end));
        let start = end - AUDIT_STRETCH;
        let detail = format!("SUBSTR(CAST(detail AS TEXT), 1, {})", Clipped::DETAIL);
        let sql = matching(&detail, among, filter).then(sql!(
            "AND seq < ? AND seq >= ? ORDER BY seq DESC LIMIT {ROWS} + 1",
            end,
            start
        ));
        let records = self.all(sql).await?.into_iter().map(Clipped).collect();
        let mut part = Listing::cut(records, ROWS, |record| record.0.seq.into());
        let oldest = self
            .first::<Time>(sql!("SELECT CAST(at AS BIGINT) FROM audit WHERE seq = ?", start))
            .await?;
        let may_match =
            oldest.is_some_and(|oldest| filter.since.is_none_or(|since| oldest >= since));
        part.next = part.next.or(may_match.then(|| start.into()));
        Ok(part)
    }

    /// The actors of the audit records after `seq` whose actor begins with `start`, with how many each has.
    pub(crate) async fn actors_after(
        &mut self,
        seq: i64,
        start: &str,
    ) -> Result<Vec<(String, i64)>> {
        self.all(sql!("SELECT actor, COUNT(*) FROM audit WHERE seq > ? AND SUBSTR(actor, 1, LENGTH(?)) = ? GROUP BY actor ORDER BY 1", seq, start, start)).await
    }

    /// The hash of an audit record, also of the last one that was archived.
    pub(crate) async fn audit_hash(&mut self, seq: i64) -> Result<Option<String>> {
        self.first(sql!("SELECT hash FROM audit WHERE seq = ? UNION ALL SELECT archived_hash FROM service WHERE archived_seq = ?", seq, seq)).await
    }

    pub(crate) async fn audit_hashes_from(&mut self, seq: i64) -> Result<Vec<String>> {
        self.all(sql!("SELECT hash FROM audit WHERE seq >= ?", seq)).await
    }

    /// The number and hash of the last record that was archived, from which the chain goes on.
    pub(crate) async fn audit_base(&mut self) -> Result<(i64, Digest)> {
        let (seq, hash): (i64, String) =
            self.one(sql!("SELECT archived_seq, archived_hash FROM service")).await?;
        Ok((seq, hash.parse().unwrap_or_default()))
    }

    /// Deletes the records up to this one. The newest stays for now, for the next to hang from.
    pub(super) async fn archive_audit(&mut self, seq: i64, hash: Digest) -> Result<()> {
        self.run(sql!("UPDATE service SET archived_seq = ?, archived_hash = ?", seq, hash)).await?;
        let archived = sql!("seq <= ? AND seq < (SELECT MAX(seq) FROM audit)", seq);
        self.delete_in_parts("audit", "seq", archived).await.map(drop)
    }

    pub async fn last_audit_seq(&mut self) -> Result<i64> {
        self.one(sql!("SELECT COALESCE(MAX(seq), 0) FROM audit")).await
    }

    /// Puts back records exactly as they were.
    pub(crate) async fn reinstate_audit(&mut self, entries: &[Entry]) -> Result<()> {
        let row = |e: &Entry| {
            values![e.seq, e.at, e.actor, e.address, e.action, e.cluster, e.detail, e.hash]
        };
        self.run_values(
            "INSERT INTO audit (seq, at, actor, address, action, cluster, detail, hash)",
            entries.iter().map(row).collect(),
            "",
        )
        .await
    }
}

/// Audit records that one page looks through, however few of them match.
const AUDIT_STRETCH: i64 = 20_000;

/// An audit record with the start of its detail, since that of an import may have megabytes.
pub struct Clipped(pub Entry);

impl Clipped {
    /// In characters. A detail that has this many goes on.
    pub const DETAIL: usize = 2000;
}
