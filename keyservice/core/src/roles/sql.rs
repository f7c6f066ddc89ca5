//! The roles of people, groups and bots.

use keylist::{PersonName, Time};
use keyvouch_api::roles::{HeldRole, RoleBinding};

use crate::db::prelude::*;

row!(HeldRole { role, cluster, expires_at });
row! { RoleBinding {
    id, person, group as "group_name", bot, role, cluster, expires_at, owner, created_at, created_by
} }

impl Db {
    pub(crate) async fn role_binding(&mut self, id: &str) -> Result<Option<RoleBinding>> {
        self.first(sql!("SELECT * FROM role_bindings WHERE id = $id")).await
    }

    pub(super) async fn role_bindings(
        &mut self,
        among: Option<&[Name]>,
        window: Window,
    ) -> Result<Listing<RoleBinding>> {
        self.listing(sql!("SELECT * FROM role_bindings WHERE 1 = 1").among(among), window).await
    }

    pub(crate) async fn same_role_binding(
        &mut self,
        b: &RoleBinding,
    ) -> Result<Option<RoleBinding>> {
        let cluster = b.cluster.as_ref().map_or("", Name::as_str);
        let sql = sql!(
            "SELECT * FROM role_bindings WHERE role = $b.role AND COALESCE(cluster, '') = $cluster"
        );
        let sql = sql.and("person = ?", &b.person).and("group_name = ?", &b.group);
        self.first(sql.and("bot = ?", &b.bot)).await
    }

    pub(crate) async fn insert_role_binding(&mut self, b: &RoleBinding, by: &Origin) -> Result<()> {
        let seq = self.next_seq(1).await?;
        let row =
            columns! { seq, group_name: b.group; b { id, person, bot, role, cluster, expires_at } };
        self.insert("role_bindings", by.added_to(row)).await
    }

    pub(crate) async fn set_role_expiry(&mut self, b: &RoleBinding) -> Result<()> {
        self.update("role_bindings", columns! { ; b { expires_at } }, sql!("id = $b.id")).await
    }

    pub(crate) async fn roles_expired_by(&mut self, time: Time) -> Result<Vec<RoleBinding>> {
        self.all(sql!("SELECT * FROM role_bindings WHERE expires_at < $time ORDER BY seq")).await
    }

    pub(crate) async fn delete_role_binding(&mut self, id: &Name) -> Result<()> {
        self.run(sql!("DELETE FROM role_bindings WHERE id = $id")).await
    }

    /// Returns the person's own roles and those of their groups.
    pub(crate) async fn roles_of(&mut self, person: &PersonName) -> Result<Vec<HeldRole>> {
        self.all(sql!("SELECT DISTINCT role, cluster, expires_at FROM held_roles WHERE person = $person AND COALESCE(expires_at > $self.now, TRUE)")).await
    }

    pub(crate) async fn roles_of_bot(&mut self, bot: &Name) -> Result<Vec<HeldRole>> {
        self.all(sql!("SELECT * FROM role_bindings WHERE bot = $bot AND COALESCE(expires_at > $self.now, TRUE) ORDER BY seq"))
            .await
    }

    /// Whether any admin who is not suspended has a registered key to sign in with.
    pub(crate) async fn has_admin_with_a_key(&mut self) -> Result<bool> {
        self.exists(sql!(
            "SELECT 1 FROM held_roles r JOIN people p ON p.name = r.person JOIN person_keys k ON k.person = r.person
             WHERE r.role = 'admin' AND r.expires_at IS NULL AND p.suspended_at IS NULL AND p.expires_at IS NULL AND p.held_back IS NULL"
        ))
        .await
    }
}
