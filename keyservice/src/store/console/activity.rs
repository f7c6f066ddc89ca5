//! What has happened, newest first: logins, revocations and audit records.

use anyhow::Result;
use keylist::{Fingerprint, Name, PersonName, Time};

use super::{Part, Place, ROWS};
use crate::api::audit::AuditFilter;
use crate::api::logins::Login;
use crate::api::revocations::Revocation;
use crate::store::Db;
use crate::store::audit::{Entry, matching};
use crate::store::column::get;
use crate::store::revocations::visible;
use crate::store::sql::{Row, Sql};

/// Audit records that one page looks through, however few of them match.
const AUDIT_STRETCH: i64 = 20_000;

pub enum LoginsOf {
    /// Of the clusters that are asked.
    Cluster,
    /// By its id.
    Node(Name),
    Person(PersonName),
    /// With the key, or with a certificate that it signed.
    Key(Fingerprint),
}

impl LoginsOf {
    /// The `seq` of the newest `most` before a place. For a key, as many again as a CA.
    fn newest(&self, among: &[Name], before: Option<&Place>, most: usize) -> Sql {
        let by = |condition: Sql, cluster| {
            sql!("SELECT seq FROM (SELECT seq FROM logins WHERE")
                .then(condition.and_in(cluster, among))
                .and("seq < ?", &before.map(|place| place.number))
                .then(sql!("ORDER BY seq DESC LIMIT {most}) AS newest"))
        };
        let narrow = |condition| by(condition, "cluster || ''");
        match self {
            Self::Cluster => by(sql!("1 = 1"), "cluster"),
            Self::Node(id) => narrow(sql!("node = ?", id)),
            Self::Person(name) => narrow(sql!("person = ?", name)),
            Self::Key(key) => narrow(sql!("fingerprint = ?", key))
                .then(sql!("UNION ALL"))
                .then(narrow(sql!("authority = ?", key))),
        }
    }
}

/// With its node's id, since the name may be another node's by now.
pub struct NodeLogin {
    pub login: Login,
    pub node_id: Name,
}

impl Row for NodeLogin {
    fn read(row: &sqlx::any::AnyRow) -> Result<Self> {
        Ok(Self { login: Login::read(row)?, node_id: get(row, "node")? })
    }
}

/// An audit record with the start of its detail, since that of an import may have megabytes.
pub struct Clipped(pub Entry);

impl Clipped {
    /// In characters. A detail that has this many goes on.
    pub const DETAIL: usize = 2000;
}

impl Db {
    pub async fn newest_logins(
        &mut self,
        among: &[Name],
        of: &LoginsOf,
        (before, most): (Option<&Place>, usize),
    ) -> Result<Part<NodeLogin>> {
        let sql = sql!(
            "SELECT l.*, n.name AS node_name FROM logins l JOIN nodes n ON n.id = l.node WHERE l.seq IN ("
        );
        let sql = sql.then(of.newest(among, before, most + 1)).then(sql!(") ORDER BY l.seq DESC"));
        Ok(self.page(sql, crate::store::Window { limit: most as u32, after: None }).await?.into())
    }

    /// The newest `most` logins, counted by their day since 1970.
    pub async fn logins_by_day(
        &mut self,
        among: &[Name],
        of: &LoginsOf,
        (since, most): (Time, usize),
    ) -> Result<Vec<(i64, u64)>> {
        let sql = sql!(
            "SELECT started_at / 86400000, COUNT(*) FROM logins WHERE started_at + 0 >= ? AND seq IN (",
            since
        );
        self.all(sql.then(of.newest(among, None, most)).then(sql!(") GROUP BY 1"))).await
    }

    pub async fn newest_revocations(
        &mut self,
        among: Option<&[Name]>,
        before: Option<&Place>,
    ) -> Result<Part<Revocation>> {
        let sql = visible(among).and("seq < ?", &before.map(|place| place.number));
        let mut page = self.page(sql.then(sql!("ORDER BY seq DESC")), Place::window(None)).await?;
        self.add_clusters(&mut page.items, among).await?;
        Ok(page.into())
    }

    /// A page may be short, or empty, and yet not the last.
    pub async fn newest_audit(
        &mut self,
        among: Option<&[Name]>,
        filter: &AuditFilter,
        before: Option<&Place>,
    ) -> Result<Part<Clipped>> {
        let end = self.last_audit_seq().await? + 1;
        let end = before.map_or(end, |place| place.number.min(end));
        let start = end - AUDIT_STRETCH;
        let detail = format!("SUBSTR(CAST(detail AS TEXT), 1, {})", Clipped::DETAIL);
        let sql = matching(&detail, among, filter).then(sql!(
            "AND seq < ? AND seq >= ? ORDER BY seq DESC LIMIT {ROWS} + 1",
            end,
            start
        ));
        let records = self.all(sql).await?.into_iter().map(Clipped).collect();
        let mut part = Part::cut(records, ROWS, |record| record.0.seq.into());
        let oldest = self
            .first::<Time>(sql!("SELECT CAST(at AS BIGINT) FROM audit WHERE seq = ?", start))
            .await?;
        let may_match =
            oldest.is_some_and(|oldest| filter.since.is_none_or(|since| oldest >= since));
        part.next = part.next.or(may_match.then(|| start.into()));
        Ok(part)
    }
}
