//! The rounds of questions to the provider: whose turn it is, and what the provider has answered.

use std::time::Duration;

use keylist::{Digest, Note, PersonName, Time};

use crate::db::prelude::*;

/// What the provider has said against a person.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Objection {
    Refused,
    /// Their groups claim has none of its earlier values.
    NoGroups,
}

impl Objection {
    fn name(self) -> &'static str {
        match self {
            Self::Refused => "refused",
            Self::NoGroups => "no_groups",
        }
    }
}

row! {
    /// A refresh token that this replica alone may use.
    pub(super) struct Taken {
        pub person: PersonName,
        pub issuer: String,
        pub subject: Note,
        pub refresh_token: String,
        /// Whether it may have been used before it was taken.
        pub in_doubt: bool,
        pub claimed_groups: Vec<String>,
    }
}

row! {
    pub(crate) struct SsoStatus {
        pub checked_at as "sso_checked_at": Option<Time>,
        pub failure as "sso_failure": Option<String>,
        pub linked: u64,
        pub on_lease: u64,
        pub held_back: u64,
    }
}

/// The accounts that the provider is asked about.
const ASKED: &str = "identities i JOIN people p ON p.name = i.person
    WHERE i.refresh_token IS NOT NULL AND p.suspended_at IS NULL";

impl Db {
    pub(super) async fn is_round_due(&mut self) -> Result<bool> {
        self.exists(sql!("SELECT 1 FROM service, sso WHERE sso_due_at <= $self.now AND sso_busy_until <= $self.now")).await
    }

    pub(super) async fn set_round_due(&mut self, after: Duration) -> Result<()> {
        self.run(sql!("UPDATE service SET sso_due_at = ${self.now + after}")).await
    }

    pub(super) async fn set_busy_with_round(&mut self, time: Duration) -> Result<()> {
        self.run(sql!("UPDATE service SET sso_busy_until = ${self.now + time}")).await
    }

    /// With `retry`, the next round is due that soon.
    pub(super) async fn end_round(
        &mut self,
        sso_failure: Option<&str>,
        retry: Option<Duration>,
    ) -> Result<()> {
        let set = columns! { sso_failure, sso_checked_at: self.now, sso_busy_until: 0_i64 };
        self.update("service", set, sql!("EXISTS (SELECT 1 FROM sso)")).await?;
        let Some(soon) = retry.map(|retry| self.now + retry) else { return Ok(()) };
        self.run(sql!("UPDATE service SET sso_due_at = $soon WHERE sso_due_at > $soon")).await
    }

    /// Takes the tokens that were used longest ago, and not since `before`. They count as in doubt
    /// until [`Self::give_back`], in case this replica dies.
    pub(super) async fn take_tokens(
        &mut self,
        client: Digest,
        before: Time,
        most: usize,
        time: Duration,
    ) -> Result<Vec<Taken>> {
        let taken: Vec<Taken> = self
            .all(sql!(
                "SELECT i.* FROM {ASKED} AND i.client = $client AND i.asked_at < $before AND i.taken_until <= $self.now
                 ORDER BY i.asked_at LIMIT {most}"
            ))
            .await?;
        let take = sql!(
            "UPDATE identities SET in_doubt = 1, asked_at = $self.now, taken_until = ${self.now + time} WHERE 1 = 1"
        );
        self.run_in(take, "person", &Vec::from_iter(taken.iter().map(|taken| &taken.person)))
            .await?;
        Ok(taken)
    }

    /// Stores the token to use next. Returns the account's person, unless a sign-in or a removal has
    /// replaced the token meanwhile.
    pub(super) async fn give_back(
        &mut self,
        taken: &Taken,
        next: &str,
        in_doubt: bool,
    ) -> Result<Option<PersonName>> {
        self.first(sql!(
            "UPDATE identities SET refresh_token = $next, in_doubt = $in_doubt, taken_until = 0
             WHERE issuer = $taken.issuer AND subject = $taken.subject AND refresh_token = $taken.refresh_token
                AND person IS NOT NULL RETURNING person"
        ))
        .await
    }

    /// An objection that is repeated goes on waiting for an admin, if it did.
    pub(super) async fn set_objection(
        &mut self,
        person: &PersonName,
        objection: Option<Objection>,
    ) -> Result<()> {
        let objection = objection.map(Objection::name);
        self.run(sql!(
            "UPDATE identities SET is_waiting = CASE WHEN objection = $objection THEN is_waiting ELSE 0 END,
                objection = $objection WHERE person = $person"
        ))
        .await
    }

    pub(super) async fn set_new_groups(
        &mut self,
        person: &PersonName,
        new_groups: &Vec<String>,
    ) -> Result<()> {
        self.update("identities", columns! { new_groups }, sql!("person = $person")).await
    }

    pub(super) async fn new_groups(&mut self, person: &PersonName) -> Result<Vec<String>> {
        self.one(sql!("SELECT new_groups FROM identities WHERE person = $person")).await
    }

    /// Whether the token that was refused may have been used before.
    pub(super) async fn is_in_doubt(&mut self, person: &PersonName) -> Result<bool> {
        self.exists(sql!("SELECT 1 FROM identities WHERE person = $person AND in_doubt = 1")).await
    }

    pub(super) async fn objected_to(
        &mut self,
        objection: Objection,
        is_waiting: bool,
    ) -> Result<Vec<PersonName>> {
        self.all(sql!("SELECT p.name FROM {ASKED} AND i.objection = ${objection.name()} AND i.is_waiting = $is_waiting ORDER BY 1")).await
    }

    pub(super) async fn make_objections_wait(&mut self, objection: Objection) -> Result<()> {
        self.run(sql!("UPDATE identities SET is_waiting = 1 WHERE objection = ${objection.name()}"))
            .await
    }

    pub(super) async fn count_asked(&mut self) -> Result<u64> {
        self.one(sql!("SELECT COUNT(*) FROM {ASKED}")).await
    }

    /// The people whose groups the provider withholds, if any group goes by them.
    pub(super) async fn with_unknown_groups(&mut self) -> Result<Vec<PersonName>> {
        self.all(sql!(
            "SELECT name FROM identities JOIN people ON name = person WHERE groups_unknown = 1
                AND suspended_at IS NULL AND held_back IS NULL
                AND EXISTS (SELECT 1 FROM person_groups WHERE from_provider IS NOT NULL) ORDER BY 1"
        ))
        .await
    }

    pub(super) async fn sso_status(&mut self) -> Result<SsoStatus> {
        self.one(sql!(
            "SELECT sso_checked_at, sso_failure, (SELECT COUNT(person) FROM identities) AS linked,
                (SELECT COUNT(sign_in_by) FROM people) AS on_lease, (SELECT COUNT(held_back) FROM people) AS held_back
             FROM service"
        ))
        .await
    }
}
