//! Which source owns an object. Each table that a configuration can fill has a column for that.

use serde::{Deserialize, Serialize};

use crate::prelude::*;

/// Something that a source can own. Its `id` is a name, if the object has one.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Object {
    pub kind: Owned,
    pub id: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owned {
    Person,
    PersonKeys,
    /// The removal of a person who was not suspended. Files may bring back someone whom files have removed, and nobody else.
    Removal,
    Group,
    Bot,
    Role,
    Cluster,
    Grant,
    KeyGrant,
    Sso,
}

impl Owned {
    pub(super) fn named(self, id: impl ToString) -> Object {
        Object { kind: self, id: id.to_string() }
    }
}

impl Db {
    pub(crate) async fn set_owner_of(
        &mut self,
        objects: &[Object],
        owner: Option<&Name>,
    ) -> Result<()> {
        for (kind, table, column, id) in [
            (Owned::Person, "people", "owner", "name"),
            (Owned::PersonKeys, "people", "keys_owner", "name"),
            (Owned::Removal, "revocations", "owner", "id"),
            (Owned::Group, "person_groups", "owner", "name"),
            (Owned::Bot, "bots", "owner", "name"),
            (Owned::Role, "role_bindings", "owner", "id"),
            (Owned::Cluster, "clusters", "owner", "name"),
            (Owned::Grant, "team_grants", "owner", "id"),
            (Owned::KeyGrant, "key_grants", "owner", "id"),
            (Owned::Sso, "sso", "owner", "'sso'"),
        ] {
            let ids = objects.iter().filter(|object| object.kind == kind).map(|object| &object.id);
            self.run_in(
                sql!("UPDATE {table} SET {column} = $owner WHERE 1 = 1"),
                id,
                &Vec::from_iter(ids),
            )
            .await?;
        }
        Ok(())
    }
}
