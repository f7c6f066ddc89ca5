//! A cluster's grants, a page at a time.

use keylist::{Account, Fingerprint, Note, PersonName, Span, Time};
use keyvouch_api::Tie;
use keyvouch_api::keys::KeyGrant;

use crate::db::prelude::*;
use crate::lists::sql::{EffectiveGrant, VIEWS};

const LAST_USE: &str = "COALESCE(last_used_at, created_at)";

#[derive(Default)]
pub struct EffectiveGrantFilter {
    /// The query only roughly filters by this node, so the caller must still check selectors.
    pub node: Option<Name>,
    pub person: Option<PersonName>,
    /// Extra keys to match along with the keys of `person`.
    pub also: Vec<Fingerprint>,
    pub fingerprint: Option<Fingerprint>,
    pub account: Option<Account>,
    pub grant: Option<Name>,
}

/// Selects and orders a cluster's key grants.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyGrantFilter {
    /// Newest first.
    All,
    /// Unexpired grants with no login for [`Self::UNUSED`], stalest first. Omits break-glass ones.
    Unused,
    /// Grants that will expire within [`Self::ENDING`], soonest first.
    Ending,
}

impl KeyGrantFilter {
    pub const UNUSED: Span = Span::from_secs(90 * 86_400);
    pub const ENDING: Span = Span::from_secs(7 * 86_400);

    fn select(self, columns: &str, cluster: &Name, now: Time) -> Sql {
        sql!("SELECT {columns} FROM key_grants WHERE cluster = $cluster").then(match self {
            Self::All => sql!(""),
            Self::Unused => sql!(
                "AND {LAST_USE} <= ${now - Self::UNUSED} AND break_glass = 0
                 AND COALESCE(expires_at > $now, TRUE)"
            ),
            Self::Ending => sql!("AND expires_at > $now AND expires_at <= ${now + Self::ENDING}"),
        })
    }
}

impl Db {
    /// Returns up to `most` unexpired grants, one row per key. A page may split a group's grant.
    pub(super) async fn effective_grants_after(
        &mut self,
        among: &[Name],
        f: &EffectiveGrantFilter,
        (after, most): (Option<Cursor>, usize),
    ) -> Result<Listing<EffectiveGrant>> {
        // These filters are more selective than the cluster. With any of them, compare
        // `cluster || ''` below, which stops the planner from choosing the cluster's index.
        let is_narrow = f.person.is_some() || f.fingerprint.is_some() || f.grant.is_some();
        let of_person = |name: &PersonName| {
            let also = if f.also.is_empty() {
                sql!("")
            } else {
                sql!("OR TRUE").and_in("fingerprint", &f.also)
            };
            let own =
                sql!("fingerprint IN (SELECT fingerprint FROM person_keys WHERE person = $name)");
            sql!("AND (person = $name OR").then(own).then(also).then(sql!(")"))
        };
        let mut grants = Vec::<EffectiveGrant>::new();
        for view in VIEWS {
            let sql = sql!("SELECT * FROM {view} WHERE COALESCE(expires_at > $self.now, TRUE)")
                .and_in(if is_narrow { "cluster || ''" } else { "cluster" }, among)
                .then(f.person.as_ref().map_or(sql!(""), of_person))
                .and("fingerprint = ?", &f.fingerprint)
                .and("account || '' = ?", &f.account)
                .and("id = ?", &f.grant)
                .and("nodes IS NULL OR SUBSTR(nodes, 1, 5) <> 'name=' OR REPLACE(nodes, ?, '') <> nodes", &f.node)
                .then(after.map_or(sql!(""), |Cursor { number, tie }| {
let tie = if let Some(Tie::Key(key)) = tie { key.to_string() } else { String::new() };
                    sql!("AND seq >= $number AND (seq > $number OR fingerprint > $tie)")
                }));
            grants.extend(
                self.all(sql.then(sql!("ORDER BY seq, fingerprint LIMIT {most} + 1"))).await?,
            );
        }
        // The sort is stable, so the keys of one grant stay in the database's order.
        grants.sort_by_key(|effective| effective.seq);
        Ok(Listing::cut(grants, most, EffectiveGrant::cursor))
    }

    pub(super) async fn key_grants_in(
        &mut self,
        cluster: &Name,
        order: KeyGrantFilter,
        after: Option<Cursor>,
    ) -> Result<Listing<KeyGrant>> {
        let from = |column: &str| {
            let beyond = after.map_or(sql!(""), |Cursor { number, tie }| {
                let seq = if let Some(Tie::Seq(seq)) = tie { seq } else { 0 };
                sql!("AND {column} >= $number AND ({column} > $number OR seq > $seq)")
            });
            beyond.then(sql!("ORDER BY {column}, seq"))
        };
        let sql = order.select("*", cluster, self.now);
        let sql = match order {
            KeyGrantFilter::All => {
                sql.and("seq < ?", &after.map(|at| at.number)).then(sql!("ORDER BY seq DESC"))
            }
            KeyGrantFilter::Unused => sql.then(from(LAST_USE)),
            KeyGrantFilter::Ending => sql.then(from("expires_at")),
        };
        let grants = self.all(sql.then(sql!("LIMIT {ROWS} + 1"))).await?;
        Ok(Listing::cut(grants, ROWS, |grant: &KeyGrant| {
            let time = match order {
                KeyGrantFilter::All => return grant.seq.into(),
                KeyGrantFilter::Unused => grant.last_used_at,
                KeyGrantFilter::Ending => grant.expires_at,
            };
            Cursor {
                number: time.unwrap_or(grant.created_at).unix_ms(),
                tie: Some(Tie::Seq(grant.seq)),
            }
        }))
    }

    /// Counts matching key grants, but stops at [`MOST_COUNTED`] + 1.
    pub(crate) async fn count_keys_capped(
        &mut self,
        cluster: &Name,
        which: KeyGrantFilter,
    ) -> Result<u64> {
        let sql = sql!("SELECT COUNT(*) FROM (").then(which.select("1", cluster, self.now));
        self.one(sql.then(sql!("LIMIT {MOST_COUNTED} + 1) AS counted"))).await
    }

    pub(crate) async fn count_key_grants(&mut self, cluster: &Name) -> Result<u64> {
        self.one(KeyGrantFilter::All.select("COUNT(*)", cluster, self.now)).await
    }

    /// Counts the grants to people, groups and bots: all of them, and those that expire soon.
    pub(crate) async fn count_team_grants(&mut self, cluster: &Name) -> Result<(u64, u64)> {
        let soon = self.now + KeyGrantFilter::ENDING;
        self.one(sql!(
            "SELECT COUNT(*), COUNT(*) FILTER (WHERE expires_at > $self.now AND expires_at <= $soon)
             FROM team_grants WHERE cluster = $cluster"
        ))
        .await
    }

    /// Counts the people and the keys that a grant to a person or group covers.
    pub(super) async fn count_covered(&mut self, grant: &Name) -> Result<(u64, u64)> {
        self.one(sql!("SELECT COUNT(DISTINCT person), COUNT(*) FROM team_covers WHERE id = $grant"))
            .await
    }

    /// Returns the id and note of each given key grant that has a note.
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
        let sql = sql!("SELECT * FROM key_grants WHERE fingerprint = $key");
        self.first(sql.and_in("cluster || ''", among).then(sql!("ORDER BY seq LIMIT 1"))).await
    }
}

impl EffectiveGrant {
    pub fn cursor(&self) -> Cursor {
        Cursor { number: self.seq, tie: Some(Tie::Key(self.fingerprint)) }
    }
}
