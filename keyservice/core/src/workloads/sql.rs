//! Issuers, trusts and join rules.

use keylist::{PersonName, Time};
use keyvouch_api::workloads::{Issuer, JoinRule, Trust};

use crate::db::prelude::*;

row!(Issuer { name, url, jwks, ca, created_at, created_by });
row!(Trust { id, bot, issuer, claims, created_at, created_by });
row!(JoinRule { id, cluster, issuer, claims, labels, ephemeral, name_claim, created_at, created_by; pin });

impl Db {
    pub(crate) async fn issuer(&mut self, name: &str) -> Result<Option<Issuer>> {
        self.first(sql!("SELECT * FROM issuers WHERE name = $name")).await
    }

    pub(super) async fn issuers(&mut self, window: Window) -> Result<Listing<Issuer>> {
        self.listing(sql!("SELECT * FROM issuers WHERE 1 = 1"), window).await
    }

    pub(super) async fn issuers_at(&mut self, url: &str) -> Result<Vec<Issuer>> {
        self.all(sql!("SELECT * FROM issuers WHERE url = $url ORDER BY seq")).await
    }

    pub(super) async fn count_issuers(&mut self) -> Result<u64> {
        self.one(sql!("SELECT COUNT(*) FROM issuers")).await
    }

    /// Stores an issuer, or its new keys. Whoever sets those decides who gets in, so counts as its maker.
    pub(crate) async fn put_issuer(&mut self, issuer: &Issuer, by: &Origin) -> Result<()> {
        let seq = self.next_seq(1).await?;
        let row = by.added_to(columns! { seq; issuer { name, url, jwks, ca } });
        let replace = "ON CONFLICT (name) DO UPDATE SET jwks = excluded.jwks, ca = excluded.ca, created_at = excluded.created_at,
            created_by = excluded.created_by, by_person = excluded.by_person, by_key = excluded.by_key";
        self.insert_all("issuers", vec![row], replace).await
    }

    /// Deletes the issuer with its join rules. Its trusts must be gone.
    pub(super) async fn delete_issuer(&mut self, name: &Name) -> Result<()> {
        self.run(sql!("DELETE FROM join_rules WHERE issuer = $name")).await?;
        self.run(sql!("DELETE FROM issuers WHERE name = $name")).await
    }

    pub(crate) async fn trust(&mut self, id: &str) -> Result<Option<Trust>> {
        self.first(sql!("SELECT * FROM trusts WHERE id = $id")).await
    }

    pub(crate) async fn trusts_of_bot(&mut self, bot: &Name) -> Result<Vec<Trust>> {
        self.all(sql!("SELECT * FROM trusts WHERE bot = $bot ORDER BY seq")).await
    }

    pub(super) async fn trusts(&mut self, bot: &Name, window: Window) -> Result<Listing<Trust>> {
        self.listing(sql!("SELECT * FROM trusts WHERE bot = $bot"), window).await
    }

    pub(super) async fn trusts_in(&mut self, issuer: &Name) -> Result<Vec<Trust>> {
        self.all(sql!("SELECT * FROM trusts WHERE issuer = $issuer ORDER BY seq")).await
    }

    pub(crate) async fn maker_of_trust(&mut self, id: &Name) -> Result<Option<PersonName>> {
        Ok(self.first(sql!("SELECT by_person FROM trusts WHERE id = $id")).await?.flatten())
    }

    pub(crate) async fn insert_trust(&mut self, trust: &Trust, by: &Origin) -> Result<()> {
        let seq = self.next_seq(1).await?;
        self.insert("trusts", by.added_to(columns! { seq; trust { id, bot, issuer, claims } }))
            .await
    }

    pub(super) async fn delete_trust(&mut self, id: &Name) -> Result<()> {
        self.run(sql!("DELETE FROM trusts WHERE id = $id")).await
    }

    pub(super) async fn tokens_of_trust(&mut self, id: &Name) -> Result<Vec<Name>> {
        self.all(sql!("SELECT id FROM tokens WHERE trust = $id")).await
    }

    /// Deletes the jobs' tokens that expired before then, unless something still rests on them.
    pub(crate) async fn prune_job_tokens(&mut self, before: Time) -> Result<()> {
        let unused = sql!(
            "trust IS NOT NULL AND expires_at < $before
             AND NOT EXISTS (SELECT 1 FROM short_grants s WHERE s.token = tokens.id AND s.listed + 0 = 1)
             AND NOT EXISTS (SELECT 1 FROM tokens t WHERE t.by_token = tokens.id)
             AND NOT EXISTS (SELECT 1 FROM join_tokens j WHERE j.by_token = tokens.id)
             AND NOT EXISTS (SELECT 1 FROM invitations i WHERE i.by_token = tokens.id)
             AND NOT EXISTS (SELECT 1 FROM requests r WHERE r.state IN ('pending', 'approved') AND r.token = tokens.id)"
        );
        self.delete_in_batches("tokens", "id", unused).await.map(drop)
    }

    /// Makes the jobs' tokens expire, and from now on refuses the issuers' tokens that exist already.
    pub(crate) async fn doubt_workloads(&mut self) -> Result<()> {
        self.run(sql!("UPDATE tokens SET expires_at = $self.now WHERE trust IS NOT NULL AND expires_at > $self.now")).await?;
        self.run(sql!("UPDATE service SET recovered_at = $self.now")).await
    }

    pub(super) async fn recovered_at(&mut self) -> Result<Time> {
        self.one(sql!("SELECT recovered_at FROM service")).await
    }

    pub(crate) async fn join_rule(&mut self, id: &str) -> Result<Option<JoinRule>> {
        self.first(sql!("SELECT * FROM join_rules WHERE id = $id")).await
    }

    pub(super) async fn join_rules(
        &mut self,
        cluster: &Name,
        window: Window,
    ) -> Result<Listing<JoinRule>> {
        self.listing(sql!("SELECT * FROM join_rules WHERE cluster = $cluster"), window).await
    }

    pub(super) async fn join_rules_in(&mut self, issuer: &Name) -> Result<Vec<JoinRule>> {
        self.all(sql!("SELECT * FROM join_rules WHERE issuer = $issuer ORDER BY seq")).await
    }

    pub(crate) async fn insert_join_rule(&mut self, rule: &JoinRule, by: &Origin) -> Result<()> {
        let seq = self.next_seq(1).await?;
        let row =
            columns! { seq; rule { id, cluster, issuer, claims, labels, ephemeral, name_claim } };
        self.insert("join_rules", by.added_to(row)).await
    }

    pub(crate) async fn delete_join_rule(&mut self, id: &Name) -> Result<()> {
        self.run(sql!("DELETE FROM join_rules WHERE id = $id")).await
    }
}
