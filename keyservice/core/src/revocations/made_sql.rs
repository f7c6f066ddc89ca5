//! Finding the grants, roles, keys and credentials that a person, bot, token or key created.

use std::collections::BTreeSet;

use keylist::{Fingerprint, PersonName, Time};
use keyvouch_api::made::{Made, MadeKind};

use crate::db::prelude::*;

row!(Made { kind, id, cluster, holder, expires_at, created_at });

/// For each `MadeKind`: its name, its table, and the SQL for its id, cluster, holder and expiry.
const KINDS: [(&str, &str, [&str; 4]); 12] = [
    ("key", "person_keys", ["fingerprint", NONE, "person", NEVER]),
    ("token", "tokens", ["id", "cluster", "name", "expires_at"]),
    (
        "join_token",
        "join_tokens",
        ["id", "cluster", NONE, "CASE WHEN used >= uses THEN 0 ELSE expires_at END"],
    ),
    ("key_grant", "key_grants", ["id", "cluster", "fingerprint", "expires_at"]),
    ("grant", "team_grants", ["id", "cluster", "COALESCE(person, group_name, bot)", "expires_at"]),
    ("role", "role_bindings", ["id", "cluster", "COALESCE(person, group_name, bot)", "expires_at"]),
    ("membership", "members", ["group_name", NONE, "person", "expires_at"]),
    ("invitation", "invitations", ["id", NONE, "person", "expires_at"]),
    ("issuer", "issuers", ["name", NONE, "url", NEVER]),
    ("trust", "trusts", ["id", NONE, "bot", NEVER]),
    ("join_rule", "join_rules", ["id", "cluster", "issuer", NEVER]),
    ("webhook", "webhooks", ["id", NONE, "origin", NEVER]),
];
const NONE: &str = "CAST(NULL AS TEXT)";
const NEVER: &str = "CAST(NULL AS BIGINT)";

/// The kinds that are bearer secrets, which stop working when their creator does.
const CREDENTIALS: [&str; 3] = ["token", "join_token", "invitation"];

/// For each wanted kind, returns a query that ends in a WHERE clause, and the SQL for its expiry.
fn kinds(wanted: fn(&str) -> bool) -> impl Iterator<Item = (Sql, &'static str)> {
    KINDS.into_iter().filter(move |kind| wanted(kind.0)).map(
        |(kind, table, [id, cluster, holder, expiry])| {
            // Rotating a token counts as creating it, since the secret is new.
            let made_at =
                if kind == "token" { "COALESCE(rotated_at, created_at)" } else { "created_at" };
            let sql = sql!(
                "SELECT '{kind}' AS kind, {id} AS id, {cluster} AS cluster, {holder} AS holder,
                {expiry} AS expires_at, {made_at} AS created_at
             FROM {table} WHERE 1 = 1"
            );
            (sql, expiry)
        },
    )
}

fn live(now: Time) -> impl Iterator<Item = Sql> {
    kinds(|_| true).map(move |(sql, expiry)| sql.then(sql!("AND COALESCE({expiry} > $now, TRUE)")))
}

fn credentials() -> impl Iterator<Item = Sql> {
    kinds(|kind| CREDENTIALS.contains(&kind)).map(|(sql, _)| sql)
}

pub fn token_ids(made: &[Made]) -> Vec<Name> {
    let tokens = made.iter().filter(|made| made.kind == MadeKind::Token);
    tokens.filter_map(|token| token.id.parse().ok()).collect()
}

impl Db {
    /// The credentials, expired or not, that these tokens created, directly or indirectly.
    pub(crate) async fn credentials_under(&mut self, tokens: &[Name]) -> Result<Vec<Made>> {
        let mut found = Vec::new();
        let mut makers = tokens.to_vec();
        while !makers.is_empty() {
            let start = found.len();
            for sql in credentials() {
                found.extend(self.all_in(sql, "by_token", &makers).await?);
            }
            makers = token_ids(&found[start..]);
        }
        Ok(found)
    }

    /// The credentials, expired or not, that the person or their tokens created, except bots'.
    pub(super) async fn credentials_of_person(&mut self, person: &PersonName) -> Result<Vec<Made>> {
        self.credentials_where(sql!("AND by_person = $person AND bot IS NULL")).await
    }

    pub(crate) async fn credentials_of_bot(&mut self, bot: &Name) -> Result<Vec<Made>> {
        self.credentials_where(sql!("AND bot = $bot")).await
    }

    /// Finds the matching credentials that no existing token created, and their descendants.
    async fn credentials_where(&mut self, condition: Sql) -> Result<Vec<Made>> {
        let mut found = Vec::new();
        for sql in credentials() {
            let is_topmost =
                sql!("AND (by_token IS NULL OR by_token NOT IN (SELECT id FROM tokens))");
            found.extend(self.all(sql.then(condition.clone()).then(is_topmost)).await?);
        }
        found.extend(self.credentials_under(&token_ids(&found)).await?);
        Ok(found)
    }

    /// Deletes whichever tokens, join tokens and invitations have these ids.
    pub(crate) async fn delete_credentials(&mut self, ids: &[Name]) -> Result<()> {
        for (_, table, _) in KINDS.iter().filter(|kind| CREDENTIALS.contains(&kind.0)) {
            self.run_in(sql!("DELETE FROM {table} WHERE 1 = 1"), "id", ids).await?;
        }
        Ok(())
    }

    pub(super) async fn made_by_person(&mut self, person: &PersonName) -> Result<Vec<Made>> {
        let mut made = Vec::new();
        for sql in live(self.now) {
            made.extend(self.all(sql.and("by_person = ?", &Some(person))).await?);
        }
        Ok(made)
    }

    /// Returns the unexpired items that were created while signed in with `key`, or with a key that
    /// such a sign-in registered, and so on.
    pub(super) async fn made_by_key(&mut self, key: Fingerprint) -> Result<Vec<Made>> {
        let mut family = BTreeSet::from([key]);
        let mut newest = vec![key];
        while !newest.is_empty() {
            let registered = sql!("SELECT fingerprint FROM registrations WHERE 1 = 1");
            newest = self.all_in(registered, "by_key", &newest).await?;
            newest.retain(|key| family.insert(*key));
        }
        let family = Vec::from_iter(family);
        let mut made = Vec::new();
        for sql in live(self.now) {
            made.extend(self.all_in(sql, "by_key", &family).await?);
        }
        Ok(made)
    }
}
