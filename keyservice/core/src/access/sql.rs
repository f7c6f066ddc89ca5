//! A cluster's grants, a page at a time.

use anyhow::Result;
use keylist::{Account, Fingerprint, Name, Note, PersonName, Time};
use keyvouch_api::keys::KeyGrant;
use keyvouch_api::{Cursor, Listing, Tie};

use crate::db::Db;
use crate::db::sql::Sql;
use crate::lists::sql::{Cover, VIEWS};
use crate::page::{MOST_COUNTED, ROWS};

const LAST_USE: &str = "COALESCE(last_used_at, created_at)";

#[derive(Default)]
pub struct CoverFilter {
    /// Leaves out most that are for other nodes. The caller decides on the rest.
    pub node: Option<Name>,
    pub person: Option<PersonName>,
    /// Keys that count as the person's too.
    pub also: Vec<Fingerprint>,
    pub fingerprint: Option<Fingerprint>,
    pub account: Option<Account>,
    pub grant: Option<Name>,
}

/// Which of a cluster's key grants, and in what order.
#[derive(Clone, Copy)]
pub enum KeyOrder {
    Newest,
    /// Live ones with no login since then, the longest unused first. A break-glass key should be.
    UnusedSince(Time),
    /// Live ones that end by then, the soonest first.
    EndingBy(Time),
}

impl KeyOrder {
    fn select(self, columns: &str, cluster: &Name, now: Time) -> Sql {
        let all = sql!("SELECT {columns} FROM key_grants WHERE cluster = ?", cluster);
        all.then(match self {
            Self::Newest => sql!(""),
            Self::UnusedSince(at) => sql!(
                "AND {LAST_USE} <= ? AND break_glass = 0 AND COALESCE(expires_at > ?, TRUE)",
                at,
                now
            ),
            Self::EndingBy(at) => sql!("AND expires_at > ? AND expires_at <= ?", now, at),
        })
    }
}

impl Db {
    /// Up to `most` live covers. Unlike the API's pages, these end within a group's grant.
    pub(super) async fn covers_after(
        &mut self,
        among: &[Name],
        f: &CoverFilter,
        (after, most): (Option<Cursor>, usize),
        now: Time,
    ) -> Result<Listing<Cover>> {
        // Each of these is rarer than the cluster, whose index must not be chosen over theirs.
        let is_narrow = f.person.is_some() || f.fingerprint.is_some() || f.grant.is_some();
        let of_person = |name: &PersonName| {
            let also = if f.also.is_empty() {
                sql!("")
            } else {
                sql!("OR TRUE").and_in("fingerprint", &f.also)
            };
            let own = "SELECT fingerprint FROM person_keys WHERE person = ?";
            sql!("AND (person = ? OR fingerprint IN ({own})", name, name).then(also).then(sql!(")"))
        };
        let mut covers = Vec::<Cover>::new();
        for view in VIEWS {
            let sql = sql!("SELECT * FROM {view} WHERE COALESCE(expires_at > ?, TRUE)", now)
                .and_in(if is_narrow { "cluster || ''" } else { "cluster" }, among)
                .then(f.person.as_ref().map_or(sql!(""), of_person))
                .and("fingerprint = ?", &f.fingerprint)
                .and("account || '' = ?", &f.account)
                .and("id = ?", &f.grant)
                .and("nodes IS NULL OR SUBSTR(nodes, 1, 5) <> 'name=' OR REPLACE(nodes, ?, '') <> nodes", &f.node)
                .then(after.map_or(sql!(""), |Cursor { number, tie }| {
let tie = if let Some(Tie::Key(key)) = tie { key.to_string() } else { String::new() };
                    sql!("AND seq >= ? AND (seq > ? OR fingerprint > ?)", number, number, tie)
                }));
            covers.extend(
                self.all(sql.then(sql!("ORDER BY seq, fingerprint LIMIT {most} + 1"))).await?,
            );
        }
        // Stable, so that the keys of one grant stay in the database's order.
        covers.sort_by_key(|cover| cover.seq);
        Ok(Listing::cut(covers, most, Cover::cursor))
    }

    pub(super) async fn key_grants_in(
        &mut self,
        cluster: &Name,
        order: KeyOrder,
        after: Option<Cursor>,
        now: Time,
    ) -> Result<Listing<KeyGrant>> {
        let from = |column: &str| {
            let beyond = after.map_or(sql!(""), |Cursor { number, tie }| {
                let seq = if let Some(Tie::Seq(seq)) = tie { seq } else { 0 };
                sql!("AND {column} >= ? AND ({column} > ? OR seq > ?)", number, number, seq)
            });
            beyond.then(sql!("ORDER BY {column}, seq"))
        };
        let sql = order.select("*", cluster, now);
        let sql = match order {
            KeyOrder::Newest => {
                sql.and("seq < ?", &after.map(|at| at.number)).then(sql!("ORDER BY seq DESC"))
            }
            KeyOrder::UnusedSince(_) => sql.then(from(LAST_USE)),
            KeyOrder::EndingBy(_) => sql.then(from("expires_at")),
        };
        let grants = self.all(sql.then(sql!("LIMIT {ROWS} + 1"))).await?;
        Ok(Listing::cut(grants, ROWS, |grant: &KeyGrant| {
            let time = match order {
                KeyOrder::Newest => return grant.seq.into(),
                KeyOrder::UnusedSince(_) => grant.last_used_at,
                KeyOrder::EndingBy(_) => grant.expires_at,
            };
            Cursor {
                number: time.unwrap_or(grant.created_at).unix_ms(),
                tie: Some(Tie::Seq(grant.seq)),
            }
        }))
    }

    /// One more than [`MOST_COUNTED`] stands for any more.
    pub(crate) async fn count_some_key_grants(
        &mut self,
        cluster: &Name,
        which: KeyOrder,
        now: Time,
    ) -> Result<u64> {
        let sql = sql!("SELECT COUNT(*) FROM (").then(which.select("1", cluster, now));
        self.one(sql.then(sql!("LIMIT {MOST_COUNTED} + 1) AS counted"))).await
    }

    pub(crate) async fn count_key_grants(&mut self, cluster: &Name) -> Result<u64> {
        self.one(KeyOrder::Newest.select("COUNT(*)", cluster, Time::from_unix_ms(0))).await
    }

    /// The grants to people and groups, and those of them that end between two times.
    pub(crate) async fn count_team_grants(
        &mut self,
        cluster: &Name,
        (now, soon): (Time, Time),
    ) -> Result<(u64, u64)> {
        self.one(sql!(
            "SELECT COUNT(*), COUNT(*) FILTER (WHERE expires_at > ? AND expires_at <= ?)
             FROM team_grants WHERE cluster = ?",
            now,
            soon,
            cluster
        ))
        .await
    }

    /// The people whose keys a grant to a person or a group covers, and those keys.
    pub(super) async fn count_covered(&mut self, grant: &Name) -> Result<(u64, u64)> {
        self.one(sql!(
            "SELECT COUNT(DISTINCT person), COUNT(*) FROM team_covers WHERE id = ?",
            grant
        ))
        .await
    }

    /// Each after its grant's id.
    pub(super) async fn key_notes(&mut self, grants: &[&Name]) -> Result<Vec<(Name, Note)>> {
        self.all_in(sql!("SELECT id, note FROM key_grants WHERE note IS NOT NULL"), "id", grants)
            .await
    }

    /// The key's oldest grant in any of the clusters.
    pub(crate) async fn any_key_grant(
        &mut self,
        key: &Fingerprint,
        among: &[Name],
    ) -> Result<Option<KeyGrant>> {
        let sql = sql!("SELECT * FROM key_grants WHERE fingerprint = ?", key);
        self.first(sql.and_in("cluster || ''", among).then(sql!("ORDER BY seq LIMIT 1"))).await
    }
}

impl Cover {
    pub fn cursor(&self) -> Cursor {
        Cursor { number: self.seq, tie: Some(Tie::Key(self.fingerprint)) }
    }
}
