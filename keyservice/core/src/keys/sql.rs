use keylist::{Fingerprint, Note, PersonName, Span, Time};
use keyvouch_api::keys::{KeyFilter, KeyGrant};

use crate::db::prelude::*;

row! { KeyGrant {
    id, seq, account, fingerprint, public_key, options, nodes, expires_at, person, break_glass,
    reason, note, created_at, created_by, last_used_at, owner; nodes_matched, refused,
    person_expires_at
} }

row! {
    #[derive(Debug, Clone)]
    pub struct KeyRow {
        pub grant as _: KeyGrant,
        /// The requested duration, if the expiry was given as one.
        pub ttl: Option<Span>,
    }
}

impl Db {
    pub(crate) async fn key_grant(&mut self, cluster: &Name, id: &str) -> Result<Option<KeyGrant>> {
        self.first(sql!("SELECT * FROM key_grants WHERE id = $id AND cluster = $cluster")).await
    }

    pub(super) async fn key_grants(
        &mut self,
        cluster: &Name,
        filter: &KeyFilter,
        window: Window,
    ) -> Result<Listing<KeyGrant>> {
        let unused_since = filter.unused_for.map(|span| self.now - span);
        let sql = sql!("SELECT * FROM key_grants WHERE cluster = $cluster")
            .and("account = ?", &filter.account)
            .and("person = ?", &filter.person)
            .and("fingerprint = ?", &filter.fingerprint)
            .and("COALESCE(last_used_at, created_at) <= ?", &unused_since);
        self.listing(sql, window).await
    }

    pub(crate) async fn key_grants_of(
        &mut self,
        cluster: &Name,
        keys: &[Fingerprint],
    ) -> Result<Vec<KeyRow>> {
        let sql = sql!("SELECT * FROM key_grants WHERE cluster || '' = $cluster");
        self.all_in(sql, "fingerprint", keys).await
    }

    /// Returns the id and note of each given key grant that has a note.
    pub(crate) async fn key_notes(&mut self, grants: &[&Name]) -> Result<Vec<(Name, Note)>> {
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

    pub(crate) async fn has_grants(&mut self, cluster: &Name) -> Result<bool> {
        self.exists(sql!(
            "SELECT 1 FROM key_grants WHERE cluster = $cluster UNION ALL SELECT 1 FROM team_grants
                WHERE cluster = $cluster"
        ))
        .await
    }

    /// Returns the keys attributed to the person, each with its cluster. A key stays attributed
    /// after its grant is removed, until it is attributed to someone else.
    pub(crate) async fn attributed_keys(
        &mut self,
        person: &PersonName,
    ) -> Result<Vec<(Fingerprint, Name)>> {
        self.all(sql!(
            "SELECT fingerprint, cluster FROM key_grants WHERE person = $person
             UNION SELECT fingerprint, cluster FROM listed_keys WHERE attributed_to = $person"
        ))
        .await
    }

    pub(crate) async fn insert_key_grants(
        &mut self,
        cluster: &Name,
        keys: &[KeyRow],
        by: &Origin,
    ) -> Result<()> {
        let row = |KeyRow { grant, ttl }: &KeyRow| {
            by.added_to(columns! { cluster, ttl; grant {
                id, seq, account, fingerprint, public_key, options, nodes, expires_at, person,
                break_glass, reason, note, last_used_at
            } })
        };
        let people = keys.iter().filter_map(|key| key.grant.person.as_ref());
        self.record_spellings(people.map(PersonName::as_str).collect()).await?;
        self.insert_all("key_grants", keys.iter().map(row).collect(), "").await
    }

    pub(super) async fn update_key_grant(
        &mut self,
        grant: &KeyGrant,
        ttl: Option<Span>,
    ) -> Result<()> {
        let KeyGrant { id, nodes, options, expires_at, person, reason, .. } = grant;
        self.record_spellings(person.iter().map(PersonName::as_str).collect()).await?;
        self.update(
            "key_grants",
            columns! { nodes, options, expires_at, ttl, person, reason },
            sql!("id = $id"),
        )
        .await
    }

    /// Returns the cluster and id of each key grant for this key.
    pub(crate) async fn key_grants_anywhere(
        &mut self,
        key: &Fingerprint,
    ) -> Result<Vec<(Name, Name)>> {
        self.all(sql!("SELECT cluster, id FROM key_grants WHERE fingerprint = $key ORDER BY seq"))
            .await
    }

    /// Returns the id and key of each of the cluster's key grants whose id is in `ids`.
    pub(crate) async fn keys_of_grants(
        &mut self,
        cluster: &Name,
        ids: &[Name],
    ) -> Result<Vec<(Name, Fingerprint)>> {
        let sql = sql!("SELECT id, fingerprint FROM key_grants WHERE cluster || '' = $cluster");
        self.all_in(sql, "id", ids).await
    }

    pub(crate) async fn delete_key_grants(&mut self, ids: &[Name]) -> Result<()> {
        self.run_in(sql!("DELETE FROM key_grants WHERE 1 = 1"), "id", ids).await
    }

    pub(crate) async fn expired_key_grants(
        &mut self,
        cluster: &Name,
        before: Time,
    ) -> Result<Vec<(Name, Fingerprint)>> {
        self.all(sql!(
            "SELECT id, fingerprint FROM key_grants WHERE expires_at < $before AND cluster || '' = $cluster LIMIT 10000"
        ))
        .await
    }
}
