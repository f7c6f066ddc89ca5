//! SQL for personal accounts.

use keylist::accounts::PersonId;
use keylist::{Account, Digest, Fingerprint, PersonName};

use super::{AccountGrant, AccountHolder};
use crate::db::prelude::*;

impl Db {
    pub(super) async fn holders_by_id(&mut self, ids: &[PersonId]) -> Result<Vec<AccountHolder>> {
        self.all_in(sql!("SELECT * FROM people WHERE 1 = 1"), "person_id", ids).await
    }

    pub(crate) async fn holders_by_login(
        &mut self,
        logins: &[Account],
    ) -> Result<Vec<AccountHolder>> {
        self.all_in(sql!("SELECT * FROM people WHERE 1 = 1"), "login", logins).await
    }

    pub(crate) async fn person_ids(&mut self, people: &[PersonName]) -> Result<Vec<PersonId>> {
        self.all_in(sql!("SELECT person_id FROM people WHERE 1 = 1"), "name", people).await
    }

    /// The people whose accounts depend on these keys' bans or short grants.
    pub(super) async fn person_ids_of_keys(
        &mut self,
        keys: &[Fingerprint],
    ) -> Result<Vec<PersonId>> {
        let owners =
            sql!("SELECT person_id FROM registrations JOIN people ON name = person WHERE 1 = 1");
        let askers = sql!("SELECT person_id FROM short_grants WHERE privileges || '' IS NOT NULL");
        let owners = self.all_in(owners, "fingerprint", keys).await?;
        Ok([owners, self.all_in(askers, "fingerprint", keys).await?].concat())
    }

    pub(super) async fn holders_of_grant(&mut self, grant: &Name) -> Result<Vec<PersonName>> {
        self.all(sql!("SELECT holder FROM own_account_grants WHERE id = $grant")).await
    }

    pub(super) async fn own_account_grants(
        &mut self,
        cluster: &Name,
        people: &[PersonName],
    ) -> Result<Vec<AccountGrant>> {
        let sql = sql!(
            "SELECT *, CAST(CASE WHEN max_ttl IS NULL THEN 0 ELSE 1 END AS BIGINT) AS is_on_request, CAST(0 AS BIGINT) AS is_short
             FROM own_account_grants WHERE cluster || '' = $cluster"
        );
        self.all_in(sql, "holder", people).await
    }

    pub(super) async fn privileged_short_grants(
        &mut self,
        cluster: &Name,
        people: &[&PersonId],
    ) -> Result<Vec<AccountGrant>> {
        let sql = sql!(
            "SELECT person AS holder, seq, id, nodes, expires_at, privileges, CAST(0 AS BIGINT) AS break_glass,
                CAST(0 AS BIGINT) AS is_on_request, CAST(1 AS BIGINT) AS is_short
             FROM short_grants WHERE privileges IS NOT NULL AND listed + 0 = 1 AND revocation IS NULL AND cluster || '' = $cluster"
        );
        self.all_in(sql, "person_id", people).await
    }

    /// Those who have a key that is banned in the cluster, no other key, and no single sign-on.
    pub(crate) async fn left_keyless_by_bans(
        &mut self,
        cluster: &Name,
        people: &[PersonName],
    ) -> Result<Vec<PersonName>> {
        let is_banned = || {
            sql!(
                "EXISTS (SELECT 1 FROM bans b WHERE b.fingerprint = k.fingerprint AND b.lifted + 0 = 0 AND COALESCE(b.cluster, $cluster) = $cluster)"
            )
        };
        let sql = sql!("SELECT name FROM people p WHERE EXISTS (SELECT 1 FROM registrations k WHERE k.person = p.name AND k.is_outlived = 0 AND")
            .then(is_banned())
            .then(sql!(") AND NOT EXISTS (SELECT 1 FROM person_keys k WHERE k.person = p.name AND NOT"))
            .then(is_banned())
            .then(sql!(") AND NOT EXISTS (SELECT 1 FROM identities i WHERE i.person = p.name)"));
        self.all_in(sql, "name", people).await
    }

    /// Call this when a person gives up the key `last`, so that their earlier bans do not count as
    /// having left them with none.
    pub(crate) async fn outlive_bans(
        &mut self,
        person: &PersonName,
        last: Fingerprint,
    ) -> Result<()> {
        self.run(sql!(
            "UPDATE registrations SET is_outlived = 1 WHERE person = $person AND fingerprint != $last
                AND fingerprint NOT IN (SELECT fingerprint FROM person_keys WHERE person = $person)
                AND EXISTS (SELECT 1 FROM bans b WHERE b.fingerprint = registrations.fingerprint AND b.lifted + 0 = 0)"
        )).await.map(drop)
    }

    /// The clusters whose lists have or had a personal account, or are about to.
    pub(super) async fn clusters_with_accounts(&mut self) -> Result<Vec<Name>> {
        self.all(sql!(
            "SELECT name FROM clusters c WHERE EXISTS (SELECT 1 FROM team_grants WHERE cluster = c.name AND account IS NULL)
                OR EXISTS (SELECT 1 FROM listed_accounts WHERE cluster = c.name)"
        ))
        .await
    }

    pub(super) async fn clusters_with_accounts_of_group(
        &mut self,
        group: &Name,
    ) -> Result<Vec<Name>> {
        self.all(sql!(
            "SELECT DISTINCT cluster FROM team_grants WHERE group_name = $group AND account IS NULL"
        ))
        .await
    }

    /// Each of these people whom the cluster has ever listed, with the digest of their present record.
    pub(crate) async fn listed_accounts(
        &mut self,
        cluster: &Name,
        people: &[PersonId],
    ) -> Result<Vec<(PersonId, Option<Digest>)>> {
        self.all_in(
            sql!("SELECT person_id, digest FROM listed_accounts WHERE cluster = $cluster"),
            "person_id",
            people,
        )
        .await
    }

    pub(super) async fn put_listed_accounts(&mut self, rows: Vec<Columns>) -> Result<()> {
        let renew = "ON CONFLICT (cluster, person_id) DO UPDATE SET digest = excluded.digest";
        self.insert_all("listed_accounts", rows, renew).await
    }
}
