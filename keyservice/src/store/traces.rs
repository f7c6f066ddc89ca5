//! What a person, or the sign-ins of a key, made that still works.

use std::collections::BTreeSet;

use anyhow::Result;
use keylist::{Fingerprint, PersonName, Time};

use super::Db;
use super::sql::Sql;
use crate::api::revocations::Made;

row!(Made { kind, id, cluster, holder, created_at });

/// Each kind of thing: its table, then its id, cluster, holder and expiry there.
const KINDS: [(&str, &str, [&str; 4]); 8] = [
    ("key", "person_keys", ["fingerprint", NONE, "person", NEVER]),
    ("token", "tokens", ["id", "cluster", "name", "expires_at"]),
    (
        "join_token",
        "join_tokens",
        ["id", "cluster", NONE, "CASE WHEN used >= uses THEN 0 ELSE expires_at END"],
    ),
    ("key_grant", "key_grants", ["id", "cluster", "fingerprint", "expires_at"]),
    ("grant", "team_grants", ["id", "cluster", "COALESCE(person, group_name)", "expires_at"]),
    ("role", "role_bindings", ["id", "cluster", "COALESCE(person, group_name)", NEVER]),
    ("membership", "members", ["group_name", NONE, "person", NEVER]),
    ("invitation", "invitations", ["id", NONE, "person", "expires_at"]),
];
const NONE: &str = "CAST(NULL AS TEXT)";
const NEVER: &str = "CAST(NULL AS BIGINT)";

fn live(now: Time) -> impl Iterator<Item = Sql> {
    KINDS.into_iter().map(move |(kind, table, [id, cluster, holder, expiry])| {
        sql!(
            "SELECT '{kind}' AS kind, {id} AS id, {cluster} AS cluster, {holder} AS holder, created_at
             FROM {table} WHERE ({expiry} IS NULL OR {expiry} > ?)",
            now
        )
    })
}

impl Db {
    pub async fn made_by_person(&mut self, person: &PersonName, now: Time) -> Result<Vec<Made>> {
        let mut made = Vec::new();
        for sql in live(now) {
            made.extend(self.all(sql.and("by_person = ?", &Some(person))).await?);
        }
        Ok(made)
    }

    /// By the key's sign-ins, by those of the keys that they registered, and so on.
    pub async fn made_by_key(&mut self, key: Fingerprint, now: Time) -> Result<Vec<Made>> {
        let (mut family, mut newest) = (BTreeSet::from([key]), vec![key]);
        while !newest.is_empty() {
            newest = self
                .all_in(
                    sql!("SELECT fingerprint FROM registrations WHERE 1 = 1"),
                    "by_key",
                    &newest,
                )
                .await?;
            newest.retain(|key| family.insert(*key));
        }
        let (family, mut made) = (Vec::from_iter(family), Vec::new());
        for sql in live(now) {
            made.extend(self.all_in(sql, "by_key", &family).await?);
        }
        Ok(made)
    }
}
