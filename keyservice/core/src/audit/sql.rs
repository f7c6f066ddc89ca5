//! The audit trail: a hash chain with one record for each write.

use std::collections::BTreeSet;

use keylist::head::Record;
use keylist::{Digest, Time};
use keyvouch_api::audit::AuditFilter;

use crate::db::prelude::*;

row! {
    /// An audit record. Fields are not parsed, so a tampered record can still be read and reported.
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
}

impl Entry {
    pub fn record(&self) -> Record {
        Record { seq: self.seq, hash: self.hash.parse().unwrap_or_default() }
    }

    /// Computes this record's hash from the hash of the previous record.
    pub fn link(&self, previous: Digest) -> Digest {
        let Self { seq, at, actor, address, action, cluster, detail, hash: _ } = self;
        let head = serde_json::json!([seq, at, actor, address, action, cluster]);
        previous.then(format!("{head}{detail}"))
    }
}

/// Selects the records that match a filter. `detail` is the SQL that reads the detail column.
pub(crate) fn matching(detail: &str, among: Option<&[Name]>, f: &AuditFilter) -> Sql {
    let records = match among {
        Some(_) => {
            "(SELECT a.seq, at, actor, address, action, cluster, COALESCE(s.detail, a.detail) AS detail, hash
              FROM audit a LEFT JOIN audit_summaries s ON s.seq = a.seq)"
        }
        None => "audit",
    };
    // SQLite allows any type in any column. Cast, so a tampered row is reported, not unreadable.
    let mut sql = sql!(
        "SELECT seq, CAST(at AS BIGINT) AS at, CAST(actor AS TEXT) AS actor,
            CAST(address AS TEXT) AS address, CAST(action AS TEXT) AS action,
            CAST(cluster AS TEXT) AS cluster, {detail} AS detail, CAST(hash AS TEXT) AS hash
         FROM {records} AS r WHERE 1 = 1"
    );
    if let Some(clusters) = f.cluster.as_ref().map(std::slice::from_ref).or(among) {
        // A role in a cluster must not reveal records of an earlier cluster with the same name.
        let is_recent = "seq >= COALESCE((SELECT MAX(made.seq) FROM audit made
            WHERE made.cluster = r.cluster AND made.action = 'cluster.create'), 0)";
        sql = sql
            .then(sql!("AND (1 = 1").and_in("cluster", clusters).and_if(among.is_some(), is_recent))
            .then(
                sql!("OR seq IN (SELECT c.seq FROM audit_clusters c WHERE 1 = 1")
                    .and_in("c.cluster", clusters),
            )
            .then(sql!("))"));
    }
    if let Some(name) = &f.person {
        let (actor, in_detail) = (format!("person:{name}/"), serde_json::json!(name).to_string());
        sql = sql.then(sql!("AND (SUBSTR(actor, 1, LENGTH($actor)) = $actor OR REPLACE(detail, $in_detail, '') <> detail)"));
    }
    let is_actor = "SUBSTR(actor, 1, LENGTH(?)) = ? OR SUBSTR(actor, 1, LENGTH(?) + 8) = 'person:' || ? || '/'";
    sql.and(is_actor, &f.actor)
        .and("SUBSTR(action, 1, LENGTH(?)) = ?", &f.action)
        .and("REPLACE(detail, ?, '') <> detail", &f.about)
        .and("at >= ?", &f.since)
        .and("at <= ?", &f.until)
}

impl Db {
    /// Appends the entries, filling in each `seq` and `hash`.
    pub(crate) async fn append_audit(&mut self, entries: &mut [Entry]) -> Result<()> {
        let last =
            self.first(sql!("SELECT seq, hash FROM audit ORDER BY seq DESC LIMIT 1")).await?;
        let (last, previous): (i64, String) = last.unwrap_or_default();
        // A damaged hash must not block a revocation. `audit verify` reports the damage.
        let mut link = previous.parse().unwrap_or_default();
        for (seq, entry) in (last + 1..).zip(entries.iter_mut()) {
            entry.seq = seq;
            link = entry.link(link);
            entry.hash = link.to_string();
        }
        self.insert_audit(entries).await
    }

    /// Shows a record in these clusters' trails, with `summary` as its detail for their own viewers.
    pub(super) async fn link_audit(
        &mut self,
        seq: i64,
        clusters: &BTreeSet<Name>,
        summary: &str,
    ) -> Result<()> {
        let links = clusters.iter().map(|cluster| columns! { cluster, seq });
        self.insert_all("audit_clusters", links.collect(), "").await?;
        self.insert("audit_summaries", columns! { seq, detail: summary }).await
    }

    /// Lists the records of these clusters, or all records for `None`.
    pub(crate) async fn audit(
        &mut self,
        among: Option<&[Name]>,
        f: &AuditFilter,
        window: Window,
    ) -> Result<Listing<Entry>> {
        self.listing(matching("CAST(detail AS TEXT)", among, f), window).await
    }

    /// Lists records newest first. A short or empty page is not necessarily the last.
    pub(super) async fn newest_audit(
        &mut self,
        among: Option<&[Name]>,
        filter: &AuditFilter,
        before: Option<Cursor>,
    ) -> Result<Listing<Entry>> {
        let end = self.last_audit_seq().await? + 1;
        let end = before.map_or(end, |cursor| cursor.number.min(end));
        let start = end - AUDIT_SCAN_LIMIT;
        let detail = format!("SUBSTR(CAST(detail AS TEXT), 1, {})", SHOWN_DETAIL);
        let sql = matching(&detail, among, filter)
            .then(sql!("AND seq < $end AND seq >= $start ORDER BY seq DESC LIMIT {ROWS} + 1"));
        let records = self.all(sql).await?;
        let mut part = Listing::cut(records, ROWS, |record: &Entry| record.seq.into());
        let oldest = self
            .first::<Time>(sql!("SELECT CAST(at AS BIGINT) FROM audit WHERE seq = $start"))
            .await?;
        let may_match =
            oldest.is_some_and(|oldest| filter.since.is_none_or(|since| oldest >= since));
        part.next = part.next.or(may_match.then(|| start.into()));
        Ok(part)
    }

    pub(crate) async fn audit_after(&mut self, seq: i64) -> Result<Vec<Entry>> {
        let all = matching("CAST(detail AS TEXT)", None, &AuditFilter::default());
        self.all(all.then(sql!("AND seq > $seq ORDER BY seq"))).await
    }

    /// The next records. A detail that is too long for an event is cut just past the limit.
    pub(crate) async fn audit_for_events(&mut self, seq: i64, most: u32) -> Result<Vec<Entry>> {
        let detail =
            format!("SUBSTR(CAST(detail AS TEXT), 1, {})", keyvouch_api::limits::EVENT_DETAIL + 1);
        let all = matching(&detail, None, &AuditFilter::default());
        self.all(all.then(sql!("AND seq > $seq ORDER BY seq LIMIT {most}"))).await
    }

    pub(crate) async fn last_audit_before(&mut self, time: Time) -> Result<i64> {
        let last = self
            .first(sql!("SELECT seq FROM audit WHERE at < $time ORDER BY seq DESC LIMIT 1"))
            .await?;
        Ok(last.unwrap_or_default())
    }

    /// Whether the trail has the record. `None` if it is archived, so that nobody can tell.
    pub(crate) async fn is_in_trail(&mut self, record: Record) -> Result<Option<bool>> {
        Ok(match self.audit_hash(record.seq).await? {
            Some(hash) => Some(hash == record.hash.to_string()),
            None => (record.seq > self.audit_base().await?.0).then_some(false),
        })
    }

    /// Returns a record's hash. This also works for the last archived record.
    pub async fn audit_hash(&mut self, seq: i64) -> Result<Option<String>> {
        self.first(sql!(
            "SELECT hash FROM audit WHERE seq = $seq UNION ALL SELECT archived_hash FROM service
                WHERE archived_seq = $seq"
        ))
        .await
    }

    pub(crate) async fn audit_hashes_from(&mut self, seq: i64) -> Result<Vec<String>> {
        self.all(sql!("SELECT hash FROM audit WHERE seq >= $seq")).await
    }

    /// Returns the `seq` and hash of the last archived record, from which the chain continues.
    pub(crate) async fn audit_base(&mut self) -> Result<(i64, Digest)> {
        let (seq, hash): (i64, String) =
            self.one(sql!("SELECT archived_seq, archived_hash FROM service")).await?;
        Ok((seq, hash.parse().unwrap_or_default()))
    }

    pub(super) async fn archive_audit(&mut self, seq: i64, hash: Digest) -> Result<()> {
        self.run(sql!("UPDATE service SET archived_seq = $seq, archived_hash = $hash")).await?;
        self.delete_archived_audit().await
    }

    /// Deletes the archived records. It keeps those that a webhook has yet to get, and the trail's
    /// newest, which the next record links to.
    pub(crate) async fn delete_archived_audit(&mut self) -> Result<()> {
        let seq: i64 = self.one(sql!("SELECT MIN(seq) FROM (SELECT archived_seq AS seq FROM service UNION ALL SELECT record FROM webhooks) AS ends")).await?;
        if !self.exists(sql!("SELECT 1 FROM audit WHERE seq <= $seq")).await? {
            return Ok(());
        }
        for (table, key) in [("audit_clusters", "cluster, seq"), ("audit_summaries", "seq")] {
            self.delete_in_batches(table, key, sql!("seq <= $seq")).await?;
        }
        let archived = sql!("seq <= $seq AND seq < (SELECT MAX(seq) FROM audit)");
        self.delete_in_batches("audit", "seq", archived).await.map(drop)
    }

    pub async fn last_audit_seq(&mut self) -> Result<i64> {
        self.one(sql!("SELECT COALESCE(MAX(seq), 0) FROM audit")).await
    }

    /// Inserts records with the `seq` and `hash` that they already have.
    pub(crate) async fn insert_audit(&mut self, entries: &[Entry]) -> Result<()> {
        let row =
            |e: &Entry| columns! { ; e { seq, at, actor, address, action, cluster, detail, hash } };
        self.insert_all("audit", entries.iter().map(row).collect(), "").await
    }
}

/// How many audit records one page scans, however few of them match.
const AUDIT_SCAN_LIMIT: i64 = 20_000;

/// The console's listing cuts each detail to this many characters. An import's can be megabytes.
const SHOWN_DETAIL: usize = 2000;
