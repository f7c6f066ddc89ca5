//! The people and groups that SCIM owns.

use std::collections::HashSet;

use keylist::{Note, PersonName, Time};
use serde::{Deserialize, Serialize};

use super::values::Object;
use crate::db::prelude::*;

row! {
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    pub struct ScimUser {
        pub id: Name,
        pub person: PersonName,
        pub external_id: Option<Note>,
        /// Whether the account with that id may sign on as the person. It may not if the id came after
        /// an admin gave them access, or else a provisioner could take that access for any account.
        pub may_link: bool,
        /// What the service only stores, such as `name` and `emails`.
        pub attributes: Object,
        /// What the provider last said.
        pub active: Option<bool>,
        /// The suspension that SCIM made, and so may end.
        pub suspension: Option<Name>,
        pub is_deleted: bool,
        pub modified_at: Time,
    }
}

row! {
    pub(super) struct ListedUser {
        pub user as _: ScimUser,
        pub suspended_at: Option<Time>,
        pub created_at: Time,
    }
}

row! {
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    pub struct ScimGroup {
        pub id: Name,
        pub group as "group_name": Name,
        pub display_name: Note,
        pub external_id: Option<Note>,
    }
}

const USERS: &str = "scim_users u JOIN people p ON p.name = u.person WHERE u.is_deleted = 0";
const GROUPS: &str = "scim_groups g JOIN person_groups p ON p.name = g.group_name WHERE 1 = 1";

/// A part of a listing.
#[derive(Clone, Copy)]
pub(super) struct Slice {
    pub skip: u64,
    pub most: u64,
}

impl Slice {
    pub const FIRST: Self = Self { skip: 0, most: 1 };
}

impl Db {
    /// `conditions` is empty, or starts with AND.
    pub(super) async fn scim_users(
        &mut self,
        conditions: Sql,
        Slice { skip, most }: Slice,
    ) -> Result<Vec<ListedUser>> {
        let sql = sql!("SELECT u.*, p.suspended_at, p.created_at FROM {USERS}").then(conditions);
        self.all(sql.then(sql!("ORDER BY p.seq LIMIT $most OFFSET $skip"))).await
    }

    pub(super) async fn count_scim_users(&mut self, conditions: Sql) -> Result<u64> {
        self.one(sql!("SELECT COUNT(*) FROM {USERS}").then(conditions)).await
    }

    pub(super) async fn scim_groups(
        &mut self,
        conditions: Sql,
        Slice { skip, most }: Slice,
    ) -> Result<Vec<ScimGroup>> {
        let sql = sql!("SELECT g.* FROM {GROUPS}").then(conditions);
        self.all(sql.then(sql!("ORDER BY p.seq LIMIT $most OFFSET $skip"))).await
    }

    pub(super) async fn count_scim_groups(&mut self, conditions: Sql) -> Result<u64> {
        self.one(sql!("SELECT COUNT(*) FROM {GROUPS}").then(conditions)).await
    }

    /// Also finds a user who was deleted.
    pub(super) async fn scim_user_of(&mut self, person: &PersonName) -> Result<Option<ScimUser>> {
        self.first(sql!("SELECT * FROM scim_users WHERE person = $person")).await
    }

    pub(crate) async fn scim_people_among(
        &mut self,
        people: &[PersonName],
    ) -> Result<HashSet<PersonName>> {
        let found = self
            .all_in(sql!("SELECT person FROM scim_users WHERE 1 = 1"), "person", people)
            .await?;
        Ok(found.into_iter().collect())
    }

    /// The users who have one of these external ids. Deleted ones count if there is no other, so that
    /// they cannot come back as strangers.
    pub(crate) async fn scim_users_with(&mut self, external_ids: &[Note]) -> Result<Vec<ScimUser>> {
        let sql = sql!("SELECT * FROM scim_users WHERE 1 = 1");
        let mut found: Vec<ScimUser> = self.all_in(sql, "external_id", external_ids).await?;
        if found.iter().any(|user| !user.is_deleted) {
            found.retain(|user| !user.is_deleted);
        }
        Ok(found)
    }

    /// Whether the person has a key, a grant, a role or a group that SCIM did not give them.
    pub(super) async fn has_access_beyond_scim(&mut self, person: &PersonName) -> Result<bool> {
        self.exists(sql!(
            "SELECT 1 FROM person_keys WHERE person = $person UNION ALL SELECT 1 FROM team_grants WHERE person = $person
             UNION ALL SELECT 1 FROM role_bindings WHERE person = $person
             UNION ALL SELECT 1 FROM members WHERE person = $person AND group_name NOT IN (SELECT group_name FROM scim_groups)"
        ))
        .await
    }

    /// Whether a key of the person has a break-glass grant, or is a CA.
    pub(super) async fn has_vital_key(&mut self, person: &PersonName) -> Result<bool> {
        self.exists(sql!(
            "SELECT 1 FROM key_grants WHERE person = $person AND (break_glass = 1 OR LOWER(options) LIKE '%cert-authority%')"
        ))
        .await
    }

    /// Returns the id and the person of each of these users that exists.
    pub(super) async fn scim_people_by_id(
        &mut self,
        ids: &[Name],
    ) -> Result<Vec<(Name, PersonName)>> {
        self.all_in(sql!("SELECT id, person FROM scim_users WHERE is_deleted = 0"), "id", ids).await
    }

    pub(super) async fn scim_members(&mut self, group: &Name) -> Result<Vec<(Name, PersonName)>> {
        self.all(sql!(
            "SELECT u.id, u.person FROM members m JOIN scim_users u ON u.person = m.person WHERE m.group_name = $group ORDER BY 2"
        ))
        .await
    }

    pub(super) async fn scim_groups_of(&mut self, person: &PersonName) -> Result<Vec<Name>> {
        self.all(sql!("SELECT m.group_name FROM members m JOIN scim_groups g ON g.group_name = m.group_name WHERE m.person = $person")).await
    }

    pub(crate) async fn put_scim_user(&mut self, u: &ScimUser) -> Result<()> {
        self.run(sql!("DELETE FROM scim_users WHERE id = $u.id OR person = $u.person")).await?;
        let row = columns! { ; u { id, person, external_id, may_link, attributes, active, suspension, is_deleted, modified_at } };
        self.insert("scim_users", row).await
    }

    pub(crate) async fn delete_scim_user(&mut self, person: &PersonName) -> Result<()> {
        self.run(sql!("DELETE FROM scim_users WHERE person = $person")).await
    }

    pub(crate) async fn put_scim_group(&mut self, g: &ScimGroup) -> Result<()> {
        self.run(sql!("DELETE FROM scim_groups WHERE id = $g.id OR group_name = $g.group")).await?;
        self.insert(
            "scim_groups",
            columns! { group_name: g.group; g { id, display_name, external_id } },
        )
        .await
    }

    /// Whether a group other than `except` has this name, in any letter case.
    pub(super) async fn has_group_like(
        &mut self,
        name: &Name,
        except: Option<&Name>,
    ) -> Result<bool> {
        self.exists(
            sql!("SELECT 1 FROM person_groups WHERE LOWER(name) = LOWER($name)")
                .and("name <> ?", &except),
        )
        .await
    }
}
