//! The console's listings of key grants: all of them, the unused ones, and those that end soon.

use keylist::{Selector, Span, Time};
use keyvouch_api::PartialListing;
use keyvouch_api::keys::KeyGrant;

use crate::db::sql::Sql;
use crate::db::{MOST_COUNTED, ROWS};
use crate::grants::sql::has_no_successor;
use crate::nodes::census::{Census, Detail};
use crate::prelude::*;

const LAST_USE: &str = "COALESCE(last_used_at, created_at)";

/// Selects and orders a cluster's key grants.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyGrantFilter {
    /// Newest first.
    All,
    /// Unexpired grants with no login for [`Self::UNUSED`], stalest first. Omits break-glass ones.
    Unused,
    /// Grants that will expire within [`Self::ENDING`] and have no successor, soonest first.
    Ending,
}

impl KeyGrantFilter {
    pub const UNUSED: Span = Span::from_secs(90 * 86_400);
    pub const ENDING: Span = Span::from_secs(7 * 86_400);

    fn select(self, columns: &str, cluster: &Name, now: Time) -> Sql {
        sql!("SELECT {columns} FROM key_grants g WHERE cluster = $cluster").then(match self {
            Self::All => sql!(""),
            Self::Unused => sql!(
                "AND {LAST_USE} <= ${now - Self::UNUSED} AND break_glass = 0
                 AND COALESCE(expires_at > $now, TRUE)"
            ),
            Self::Ending => sql!("AND expires_at > $now AND expires_at <= ${now + Self::ENDING}")
                .and_if(
                    true,
                    &has_no_successor(
                        "key_grants",
                        &["account", "options", "nodes"],
                        "later.fingerprint = g.fingerprint",
                    ),
                ),
        })
    }
}

impl Service {
    pub async fn keys_page(
        &self,
        actor: &Actor,
        cluster: &str,
        which: KeyGrantFilter,
        after: Option<Cursor>,
    ) -> Result<PartialListing<KeyGrant>> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        let listing = db.key_grants_in(&cluster.name, which, after).await?;
        let unused_for = (which == KeyGrantFilter::Unused).then_some(KeyGrantFilter::UNUSED);
        super::describe_listing(&mut db, &cluster, listing, unused_for).await
    }
}

/// Counts the grants that are known to be unused, among the first [`MOST_COUNTED`] + 1 that may be.
pub(crate) async fn count_unused(db: &mut Db, cluster: &Name) -> Result<u64> {
    let selectors = db.first_selectors(cluster, KeyGrantFilter::Unused).await?;
    let since = db.now - KeyGrantFilter::UNUSED;
    let counts = Census::counts(db, cluster, &selectors, Detail::Logins).await?;
    Ok(counts.iter().filter(|(_, unrecorded_at)| *unrecorded_at < Some(since)).count() as u64)
}

impl Db {
    async fn key_grants_in(
        &mut self,
        cluster: &Name,
        order: KeyGrantFilter,
        after: Option<Cursor>,
    ) -> Result<Listing<KeyGrant>> {
        let from = |column: &str| {
            let beyond = after.map_or(sql!(""), |Cursor { number, tie, .. }| {
                let seq = tie.unwrap_or(0);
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
                tie: Some(grant.seq),
                part: None,
            }
        }))
    }

    /// The selectors of the first [`MOST_COUNTED`] + 1 matching key grants.
    pub(crate) async fn first_selectors(
        &mut self,
        cluster: &Name,
        which: KeyGrantFilter,
    ) -> Result<Vec<Option<Selector>>> {
        Ok(self
            .all(which.select("nodes", cluster, self.now).then(sql!("LIMIT {MOST_COUNTED} + 1")))
            .await?)
    }

    pub(crate) async fn count_key_grants(&mut self, cluster: &Name) -> Result<u64> {
        let all = KeyGrantFilter::All.select("COUNT(*)", cluster, self.now);
        Ok(self.one(all.then(sql!("AND (expires_at IS NULL OR expires_at > $self.now)"))).await?)
    }
}
