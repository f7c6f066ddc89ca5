//! Finding a person's name or login whatever its case.

use std::collections::BTreeSet;

use keylist::{Account, PersonName};

use crate::db::prelude::*;

pub fn fold(name: &str) -> String {
    name.to_lowercase()
}

pub(crate) fn fold_all(names: &[PersonName]) -> Vec<String> {
    BTreeSet::from_iter(names.iter().map(|name| fold(name.as_str()))).into_iter().collect()
}

impl Db {
    pub(crate) async fn record_spellings(&mut self, names: BTreeSet<&str>) -> Result<()> {
        let rows = names.into_iter().map(|spelling| columns! { spelling, folded: fold(spelling) });
        self.insert_all("spellings", rows.collect(), "ON CONFLICT DO NOTHING").await
    }

    /// Fills the `spellings` table, by which names and logins are looked up regardless of case.
    pub(crate) async fn record_all_spellings(&mut self) -> Result<()> {
        let names: Vec<String> = self
            .all(sql!(
                "SELECT name FROM (SELECT name FROM people UNION SELECT login FROM people
                    UNION SELECT person FROM key_grants UNION SELECT attributed_to FROM listed_keys
                    UNION SELECT person FROM registrations UNION SELECT person FROM revocations
                 ) AS names WHERE name IS NOT NULL"
            ))
            .await?;
        self.record_spellings(names.iter().map(String::as_str).collect()).await
    }

    /// Returns every stored spelling of `name` that differs from it at most in case.
    pub(super) async fn spellings(&mut self, name: &str) -> Result<Vec<PersonName>> {
        self.all(sql!("SELECT spelling FROM spellings WHERE folded = ${fold(name)} ORDER BY 1"))
            .await
    }

    /// The people who have any of these names, ignoring case.
    pub(super) async fn people_in_any_case(
        &mut self,
        names: &[PersonName],
    ) -> Result<Vec<PersonName>> {
        let sql = sql!("SELECT name FROM spellings JOIN people ON name = spelling WHERE 1 = 1");
        self.all_in(sql, "folded", &fold_all(names)).await
    }

    /// The people whose name has also been written in another case.
    pub(crate) async fn people_with_other_spellings(&mut self) -> Result<Vec<PersonName>> {
        self.all(sql!(
            "SELECT name FROM people JOIN spellings own ON own.spelling = name WHERE EXISTS (
                SELECT 1 FROM spellings other WHERE other.folded = own.folded AND other.spelling <> name)"
        ))
        .await
    }

    /// The people who have this login name, ignoring case.
    pub(crate) async fn login_holders(&mut self, login: &Account) -> Result<Vec<PersonName>> {
        self.all(sql!(
            "SELECT name FROM spellings JOIN people ON login = spelling WHERE folded = ${fold(login.as_str())}"
        ))
        .await
    }

    /// Reattributes to `name` the grants, keys and logins that carry one of its `others` spellings.
    pub(crate) async fn merge_spellings(
        &mut self,
        others: &[PersonName],
        name: &PersonName,
    ) -> Result<()> {
        for (table, column) in
            [("key_grants", "person"), ("listed_keys", "attributed_to"), ("logins", "person")]
        {
            self.run_in(sql!("UPDATE {table} SET {column} = $name WHERE 1 = 1"), column, others)
                .await?;
        }
        Ok(())
    }
}
