//! The provider's settings, the accounts that are linked to people, and people's leases.

use std::collections::HashMap;
use std::time::Duration;

use keylist::{Digest, Fingerprint, Note, PersonName, Span, Time};
use keyvouch_api::limits::SSO_GRACE;
use keyvouch_api::people::{HoldReason, Identity};
use keyvouch_api::sso::SsoSettings;
use serde::{Deserialize, Serialize};

use crate::db::prelude::*;

row! {
    #[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
    pub struct StoredSso {
        pub settings: SsoSettings,
        /// Encrypted with the keyring.
        pub client_secret: String,
    }
}

impl StoredSso {
    /// Identifies the issuer and the client, to which a refresh token belongs.
    pub fn client(&self) -> Digest {
        Digest::of(&self.settings.issuer).then(&self.settings.client_id)
    }

    pub fn grace(&self) -> Duration {
        SSO_GRACE.min(self.settings.lease.into())
    }
}

row!(Identity { issuer, subject });

row! {
    pub struct Link {
        pub identity as _: Identity,
        /// `None` if the person was removed.
        pub person: Option<PersonName>,
        pub by_key: Option<Fingerprint>,
    }
}

/// An SQL condition: the person `p` can sign in at the provider, now or once SCIM's record is matched.
pub(crate) const CAN_SIGN_ON: &str = "EXISTS (SELECT 1 FROM sso) AND (
    EXISTS (SELECT 1 FROM identities i WHERE i.person = p.name)
    OR EXISTS (SELECT 1 FROM scim_users u WHERE u.person = p.name AND u.external_id IS NOT NULL AND u.may_link = 1))";

impl Db {
    pub(crate) async fn sso(&mut self) -> Result<Option<StoredSso>> {
        self.first(sql!("SELECT * FROM sso")).await
    }

    pub(crate) async fn sso_owner(&mut self) -> Result<Option<Name>> {
        Ok(self.first::<Option<Name>>(sql!("SELECT owner FROM sso")).await?.flatten())
    }

    /// Also makes a round of questions due, so that wrong settings show at once.
    pub(crate) async fn put_sso(&mut self, sso: &StoredSso) -> Result<()> {
        let row = columns! { ; sso { settings, client_secret } };
        if self.sso().await?.is_some() {
            self.update("sso", row, sql!("TRUE")).await?;
        } else {
            self.lease_all_without_tokens(sso.settings.lease).await?;
            self.insert("sso", row).await?;
        }
        let end = self.now + sso.settings.lease;
        self.run(sql!("UPDATE people SET sign_in_by = $end WHERE sign_in_by > $end")).await?;
        self.run(sql!("UPDATE service SET sso_due_at = 0")).await
    }

    /// Links stay, and so does being held back.
    pub(crate) async fn delete_sso(&mut self) -> Result<()> {
        self.forget_tokens(sql!("TRUE")).await?;
        for statement in [
            "DELETE FROM sso",
            "DELETE FROM sso_requests",
            "DELETE FROM sign_ins WHERE method = 'sso'",
            "UPDATE people SET sign_in_by = NULL WHERE sign_in_by IS NOT NULL",
            "UPDATE service SET sso_checked_at = NULL, sso_failure = NULL",
        ] {
            self.run(sql!("{statement}")).await?;
        }
        Ok(())
    }

    pub(super) async fn link(&mut self, account: &Identity) -> Result<Option<Link>> {
        self.first(sql!(
            "SELECT * FROM identities WHERE issuer = $account.issuer AND subject = $account.subject"
        ))
        .await
    }

    pub(crate) async fn identities_of(
        &mut self,
        people: &[PersonName],
    ) -> Result<HashMap<PersonName, Identity>> {
        let links: Vec<Link> =
            self.all_in(sql!("SELECT * FROM identities WHERE 1 = 1"), "person", people).await?;
        Ok(links.into_iter().filter_map(|link| Some((link.person?, link.identity))).collect())
    }

    /// Replaces any other link of the person or of the account.
    pub(super) async fn put_link(
        &mut self,
        person: &PersonName,
        account: &Identity,
        by_key: Option<Fingerprint>,
    ) -> Result<()> {
        self.delete_link(person).await?;
        self.run(sql!(
            "DELETE FROM identities WHERE issuer = $account.issuer AND subject = $account.subject"
        ))
        .await?;
        self.insert("identities", columns! { person, by_key; account { issuer, subject } }).await
    }

    pub(super) async fn delete_link(&mut self, person: &PersonName) -> Result<()> {
        self.run(sql!("DELETE FROM identities WHERE person = $person")).await?;
        self.run(sql!("DELETE FROM sign_ins WHERE person = $person AND method = 'sso'")).await?;
        self.set_sign_in_by(person, None).await
    }

    pub(crate) async fn linking_key(&mut self, person: &PersonName) -> Result<Option<Fingerprint>> {
        self.first(sql!(
            "SELECT by_key FROM identities WHERE person = $person AND by_key IS NOT NULL"
        ))
        .await
    }

    /// The person who is linked to the account that SCIM calls by this id.
    pub(crate) async fn person_of_account(
        &mut self,
        external_id: &Note,
    ) -> Result<Option<PersonName>> {
        let Some(sso) = self.sso().await? else { return Ok(None) };
        self.first(sql!(
            "SELECT person FROM identities WHERE issuer = $sso.settings.issuer AND subject = $external_id AND person IS NOT NULL
             UNION ALL SELECT person FROM identities WHERE object_id = $external_id AND person IS NOT NULL"
        ))
        .await
    }

    /// Call this before removing a person, so that the account which SCIM named stays out.
    pub(crate) async fn remember_external_id(&mut self, person: &PersonName) -> Result<()> {
        self.run(sql!(
            "INSERT INTO identities (issuer, subject) SELECT '', external_id FROM scim_users
             WHERE person = $person AND external_id IS NOT NULL ON CONFLICT DO NOTHING"
        ))
        .await
    }

    pub(super) async fn was_removed(&mut self, external_ids: &[Note]) -> Result<bool> {
        self.exists(
            sql!("SELECT 1 FROM identities WHERE issuer = ''").and_in("subject", external_ids),
        )
        .await
    }

    /// Ends the sign-ins and the tokens of the accounts that this key linked. Returns their people.
    pub(crate) async fn end_sign_ons_linked_by(
        &mut self,
        key: &Fingerprint,
    ) -> Result<Vec<PersonName>> {
        let people = self
            .all(sql!("SELECT person FROM identities WHERE by_key = $key AND person IS NOT NULL"))
            .await?;
        self.run_in(sql!("DELETE FROM sign_ins WHERE method = 'sso'"), "person", &people).await?;
        if !people.is_empty()
            && let Some(sso) = self.sso().await?
        {
            let own = sql!("by_key = $key AND refresh_token IS NOT NULL");
            self.replace_tokens_with_lease(own, sso.settings.lease.into()).await?;
        }
        Ok(people)
    }

    /// Those of these people who need no key to sign in.
    pub(crate) async fn able_to_sign_on(
        &mut self,
        people: &[PersonName],
    ) -> Result<Vec<PersonName>> {
        self.all_in(sql!("SELECT name FROM people p WHERE {CAN_SIGN_ON}"), "name", people).await
    }

    /// Whether someone with no key yet has one of the cluster's standing grants, and can register a
    /// key without an admin's help.
    pub(crate) async fn has_keyless_holders(
        &mut self,
        cluster: &Name,
        person: &Option<PersonName>,
    ) -> Result<bool> {
        let sql = sql!(
            "SELECT 1 FROM team_grants g LEFT JOIN members m ON m.group_name = g.group_name
                JOIN people p ON p.name = COALESCE(g.person, m.person)
             WHERE g.cluster = $cluster AND g.max_ttl IS NULL AND p.suspended_at IS NULL AND p.held_back IS NULL
                AND NOT EXISTS (SELECT 1 FROM person_keys k WHERE k.person = p.name) AND {CAN_SIGN_ON}"
        );
        self.exists(sql.and("p.name = ?", person)).await
    }

    /// Stores the refresh token of a sign-in, which settles all that was open about the old one.
    pub(super) async fn put_token(
        &mut self,
        person: &PersonName,
        refresh_token: Option<String>,
        client: Digest,
        object_id: Option<Note>,
    ) -> Result<()> {
        self.forget_tokens(sql!("person = $person")).await?;
        self.update(
            "identities",
            columns! { refresh_token, client, object_id },
            sql!("person = $person"),
        )
        .await
    }

    pub(super) async fn forget_tokens(&mut self, condition: Sql) -> Result<()> {
        let forget = sql!(
            "UPDATE identities SET refresh_token = NULL, client = NULL, taken_until = 0, in_doubt = 0,
                objection = NULL, is_waiting = 0 WHERE"
        );
        self.run(forget.then(condition)).await
    }

    /// Gives up these accounts' tokens. Their people must sign in within `time`, even if SCIM owns them.
    pub(super) async fn replace_tokens_with_lease(
        &mut self,
        condition: Sql,
        time: Duration,
    ) -> Result<()> {
        let lease = sql!(
            "UPDATE people SET sign_in_by = ${self.now + time} WHERE name IN (SELECT person FROM identities WHERE"
        );
        self.run(lease.then(condition.clone()).then(sql!(")"))).await?;
        self.forget_tokens(condition).await
    }

    /// A recovery brings back tokens that may have been used since, and leases that were renewed.
    pub(crate) async fn doubt_sign_ons(&mut self) -> Result<()> {
        self.run(sql!("DELETE FROM sso_requests")).await?;
        self.run(sql!("UPDATE identities SET in_doubt = 1, objection = NULL, is_waiting = 0 WHERE refresh_token IS NOT NULL")).await?;
        let Some(sso) = self.sso().await? else { return Ok(()) };
        self.put_off_leases(sso.grace()).await?;
        self.lease_all_without_tokens(sso.settings.lease).await
    }

    /// For when tokens have been lost. SCIM alone would miss a suspension at Okta.
    async fn lease_all_without_tokens(&mut self, lease: Span) -> Result<()> {
        self.run(sql!(
            "UPDATE people SET sign_in_by = ${self.now + lease} WHERE sign_in_by IS NULL AND held_back IS NULL
                AND name IN (SELECT person FROM identities WHERE refresh_token IS NULL)"
        ))
        .await
    }

    pub(crate) async fn set_sign_in_by(
        &mut self,
        person: &PersonName,
        sign_in_by: Option<Time>,
    ) -> Result<()> {
        self.update("people", columns! { sign_in_by }, sql!("name = $person")).await
    }

    /// Gives a lease to each linked person who has none, and whose leaving nothing else would show.
    pub(super) async fn start_leases(
        &mut self,
        lease: Span,
        only: Option<&PersonName>,
    ) -> Result<()> {
        let sql = sql!(
            "UPDATE people SET sign_in_by = ${self.now + lease} WHERE sign_in_by IS NULL AND held_back IS NULL
                AND EXISTS (SELECT 1 FROM identities i WHERE i.person = name AND i.refresh_token IS NULL)
                AND NOT EXISTS (SELECT 1 FROM scim_users u WHERE u.person = name)"
        );
        self.run(sql.and("name = ?", &only)).await
    }

    /// Leaves everybody at least this long to sign in.
    pub(super) async fn put_off_leases(&mut self, time: Duration) -> Result<()> {
        let end = self.now + time;
        self.run(sql!("UPDATE people SET sign_in_by = $end WHERE sign_in_by < $end")).await
    }

    pub(super) async fn ended_leases(&mut self) -> Result<Vec<PersonName>> {
        self.all(sql!("SELECT name FROM people WHERE sign_in_by <= $self.now")).await
    }

    pub(super) async fn set_held_back(
        &mut self,
        person: &PersonName,
        held_back: Option<HoldReason>,
    ) -> Result<()> {
        self.update(
            "people",
            columns! { held_back, sign_in_by: None::<Time> },
            sql!("name = $person"),
        )
        .await?;
        if held_back.is_some() {
            self.forget_tokens(sql!("person = $person")).await?;
            self.run(sql!("DELETE FROM sign_ins WHERE person = $person")).await?;
        }
        Ok(())
    }

    /// The clusters in which the person's keys have open connections.
    pub(super) async fn open_connections_of(
        &mut self,
        person: &PersonName,
    ) -> Result<Vec<(Name, Fingerprint)>> {
        self.all(sql!("SELECT DISTINCT cluster, fingerprint FROM logins WHERE person = $person AND ended_at IS NULL")).await
    }

    pub(crate) async fn held_back_among(
        &mut self,
        people: &[PersonName],
    ) -> Result<HashMap<PersonName, HoldReason>> {
        let sql = sql!("SELECT name, held_back FROM people WHERE held_back IS NOT NULL");
        Ok(self.all_in(sql, "name", people).await?.into_iter().collect())
    }

    /// The groups whose members the provider's claim decides, each with the claim's value.
    pub(crate) async fn provider_groups(&mut self) -> Result<Vec<(Name, Note)>> {
        self.all(sql!("SELECT name, from_provider FROM person_groups WHERE from_provider IS NOT NULL ORDER BY seq")).await
    }

    pub(crate) async fn set_from_provider(
        &mut self,
        group: &Name,
        from_provider: Option<&Note>,
    ) -> Result<()> {
        self.update("person_groups", columns! { from_provider }, sql!("name = $group")).await
    }

    /// `None` notes that the provider has withheld the claim, and keeps the last one.
    pub(super) async fn set_claimed_groups(
        &mut self,
        person: &PersonName,
        groups: Option<&Vec<String>>,
    ) -> Result<()> {
        let mut set = columns! { groups_unknown: groups.is_none() };
        set.extend(groups.into_iter().flat_map(|claimed_groups| columns! { claimed_groups }));
        self.update("identities", set, sql!("person = $person")).await
    }

    pub(crate) async fn claimed_groups_of(&mut self, person: &PersonName) -> Result<Vec<String>> {
        self.one(sql!("SELECT claimed_groups FROM identities WHERE person = $person")).await
    }

    pub(crate) async fn claimed_groups(&mut self) -> Result<Vec<(PersonName, Vec<String>)>> {
        self.all(sql!("SELECT person, claimed_groups FROM identities WHERE person IS NOT NULL"))
            .await
    }
}
