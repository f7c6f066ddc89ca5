//! Search queries. Each returns only a few results.

use keylist::{Fingerprint, PersonName};

use crate::db::prelude::*;

const FEW: usize = 10;

impl Db {
    /// Returns rows whose name contains `text`, shortest first. `sql` must end in a WHERE clause.
    async fn named<T: Row>(&mut self, sql: Sql, text: &str) -> Result<Vec<T>> {
        let sql = sql.and("REPLACE(LOWER(name), LOWER(?), '') <> LOWER(name)", &Some(text));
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
