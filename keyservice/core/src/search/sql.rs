//! Search queries. Each returns only a few results.

use keylist::{Fingerprint, PersonName};

use keyvouch_api::search::{FoundComment, FoundGrant};

use crate::db::prelude::*;

const FEW: usize = 10;
const CONTAINS: &str = "REPLACE(LOWER(name), LOWER(?), '') <> LOWER(name)";

row! { FoundComment { fingerprint, note as "name" } }
row! { FoundGrant { cluster, fingerprint } }

impl Db {
    /// Returns rows whose name contains `text`, shortest first. `sql` must end in a WHERE clause.
    async fn named<T: Row>(&mut self, sql: Sql, text: &str) -> Result<Vec<T>> {
        let sql = sql.and(CONTAINS, &Some(text));
        self.all(sql.then(sql!("ORDER BY LENGTH(name), name LIMIT {FEW}"))).await
    }

    /// Finds values of an indexed column that begin with `text`, for tables too large to scan.
    async fn beginning(
        &mut self,
        (table, column): (&str, &str),
        among: Option<&[Name]>,
        text: &str,
    ) -> Result<Vec<String>> {
        // Filter the next 500 rows, since where a prefix's range ends depends on the collation.
        let sql = sql!(
            "SELECT DISTINCT {column} FROM (SELECT * FROM {table} WHERE {column} >= $text ORDER BY {column} LIMIT 500)
             AS nearest WHERE 1 = 1"
        );
        let mut found: Vec<String> =
            self.all(sql.among(among).then(sql!("ORDER BY 1 LIMIT {FEW}"))).await?;
        found.retain(|value| value.starts_with(text));
        Ok(found)
    }

    pub(super) async fn nodes_named(
        &mut self,
        among: &[Name],
        text: &str,
    ) -> Result<Vec<(Name, Name)>> {
        let sql = sql!("SELECT cluster, name FROM nodes WHERE status = 'active'");
        self.named(sql.and_in("cluster", among), text).await
    }

    pub(super) async fn groups_named(&mut self, text: &str) -> Result<Vec<Name>> {
        self.named(sql!("SELECT name FROM person_groups WHERE 1 = 1"), text).await
    }

    /// Finds matching people, followed by names that keys are attributed to but no person has.
    pub(super) async fn people_named(
        &mut self,
        among: &[Name],
        text: &str,
    ) -> Result<Vec<PersonName>> {
        let mut people = self.named(sql!("SELECT name FROM people WHERE 1 = 1"), text).await?;
        for name in self.beginning(("listed_keys", "attributed_to"), Some(among), text).await? {
            let name = name.parse()?;
            if !people.contains(&name) {
                people.push(name);
            }
        }
        Ok(people)
    }

    pub(super) async fn keys_like(
        &mut self,
        among: &[Name],
        text: &str,
    ) -> Result<Vec<Fingerprint>> {
        let mut keys = self.beginning(("listed_keys", "fingerprint"), Some(among), text).await?;
        keys.extend(self.beginning(("person_keys", "fingerprint"), None, text).await?);
        keys.sort_unstable();
        keys.dedup();
        Ok(keys.iter().map(|key| key.parse()).collect::<Result<_, _>>()?)
    }

    pub(super) async fn keys_commented(
        &mut self,
        among: &[Name],
        text: &str,
    ) -> Result<Vec<FoundComment>> {
        let keys = sql!(
            "SELECT * FROM (SELECT DISTINCT fingerprint, name FROM (SELECT fingerprint, note AS name FROM person_keys
             UNION ALL SELECT fingerprint, note FROM key_grants WHERE note IS NOT NULL"
        );
        let keys = keys.and_in("cluster || ''", among).then(sql!(") AS keys WHERE 1 = 1"));
        let keys = keys.and(CONTAINS, &Some(text)).then(sql!(") AS found"));
        self.all(keys.then(sql!("ORDER BY LENGTH(name), name, fingerprint LIMIT {FEW}"))).await
    }

    pub(super) async fn grant_with_id(
        &mut self,
        among: &[Name],
        id: &str,
    ) -> Result<Option<FoundGrant>> {
        let grants = sql!(
            "SELECT * FROM (SELECT cluster, fingerprint FROM key_grants WHERE id = $id
             UNION ALL SELECT cluster, fingerprint FROM short_grants WHERE id = $id
             UNION ALL SELECT cluster, NULL FROM team_grants WHERE id = $id) AS grants WHERE 1 = 1"
        );
        self.first(grants.and_in("cluster", among)).await
    }

    /// The person on whom the key was last registered, or else to whom a cluster last attributed it.
    pub(super) async fn last_owner(
        &mut self,
        among: &[Name],
        key: &Fingerprint,
    ) -> Result<Option<PersonName>> {
        let owners = sql!(
            "SELECT person, 0 FROM registrations WHERE fingerprint = $key AND person IS NOT NULL
             UNION ALL SELECT attributed_to, 1 FROM listed_keys WHERE fingerprint = $key AND attributed_to IS NOT NULL"
        );
        let owner = self
            .first(owners.and_in("cluster || ''", among).then(sql!("ORDER BY 2 LIMIT 1")))
            .await?;
        Ok(owner.map(|(person, _): (PersonName, i64)| person))
    }

    /// Returns the clusters, from `among`, that have a grant for the account `text`.
    pub(super) async fn having_account(&mut self, among: &[Name], text: &str) -> Result<Vec<Name>> {
        let sql = sql!("SELECT name FROM clusters WHERE 1 = 1").and_in("name", among).and(
            "EXISTS (SELECT 1 FROM key_grants WHERE cluster = name AND account || '' = ?)
                OR EXISTS (SELECT 1 FROM team_grants WHERE cluster = name AND account = ?)",
            &Some(text),
        );
        self.all(sql.then(sql!("ORDER BY seq LIMIT {FEW}"))).await
    }

    /// Whether any key in the clusters `among` is, or last was, attributed to this name.
    pub(super) async fn is_attributed(
        &mut self,
        among: &[Name],
        name: &PersonName,
    ) -> Result<bool> {
        let by = |table, column| {
            sql!("SELECT 1 FROM {table} WHERE {column} = $name").and_in("cluster || ''", among)
        };
        let listed = by("listed_keys", "attributed_to");
        self.exists(listed.then(sql!("UNION ALL")).then(by("key_grants", "person"))).await
    }
}
