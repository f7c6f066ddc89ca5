use keylist::{PersonName, Time};
use keyvouch_api::people::Group;

use crate::db::prelude::*;

row!(Group { name, members, from_provider, scim_id, owner, created_at, created_by });

impl Db {
    pub(crate) fn select_groups(&self) -> Sql {
        sql!("SELECT *, (SELECT COUNT(*) FROM members WHERE group_name = name AND COALESCE(expires_at > $self.now, TRUE)) AS members,
            (SELECT id FROM scim_groups WHERE group_name = name) AS scim_id FROM person_groups")
    }

    pub(crate) async fn group_names(&mut self) -> Result<Vec<Name>> {
        self.all(sql!("SELECT name FROM person_groups")).await
    }

    pub(crate) async fn group(&mut self, name: &str) -> Result<Option<Group>> {
        self.first(self.select_groups().then(sql!("WHERE name = $name"))).await
    }

    pub(super) async fn groups(&mut self, window: Window) -> Result<Listing<Group>> {
        self.listing(self.select_groups().then(sql!("WHERE 1 = 1")), window).await
    }

    pub(crate) async fn insert_group(&mut self, name: &Name, by: &Origin) -> Result<()> {
        let seq = self.next_seq(1).await?;
        let row = columns! { name, seq, created_at: by.at, created_by: by.by };
        self.insert("person_groups", row).await
    }

    pub(super) async fn delete_group(&mut self, name: &Name) -> Result<()> {
        self.run(sql!("DELETE FROM person_groups WHERE name = $name")).await
    }

    /// Foreign keys do not follow an update, so this copies the row, and moves the others over to it.
    pub(crate) async fn rename_group(&mut self, old: &Name, new: &Name) -> Result<()> {
        let kept = "from_provider, owner, created_at, created_by";
        self.run(sql!("INSERT INTO person_groups (name, seq, {kept}) SELECT $new, -seq, {kept} FROM person_groups WHERE name = $old")).await?;
        for table in ["members", "role_bindings", "scim_groups", "team_grants"] {
            self.run(sql!("UPDATE {table} SET group_name = $new WHERE group_name = $old")).await?;
        }
        for table in ["clusters", "requests", "team_grants"] {
            self.run(sql!("UPDATE {table} SET approvers = $new WHERE approvers = $old")).await?;
        }
        self.delete_group(old).await?;
        self.run(sql!("UPDATE person_groups SET seq = -seq WHERE name = $new")).await
    }

    /// The clusters into which a grant or a role of the group is a way, or in which it approves.
    pub(crate) async fn clusters_open_to(&mut self, group: &Name) -> Result<Vec<Name>> {
        let open = self.clusters_open_to_holder("group_name", group).await?;
        Ok([open, self.clusters_approved_by(group).await?].concat())
    }

    pub(crate) async fn clusters_open_to_holder(
        &mut self,
        column: &str,
        holder: &Name,
    ) -> Result<Vec<Name>> {
        self.all(sql!(
            "SELECT cluster FROM team_grants WHERE {column} = $holder
             UNION SELECT c.name FROM clusters c JOIN role_bindings r ON COALESCE(r.cluster, c.name) = c.name
                WHERE r.{column} = $holder AND r.role <> 'viewer'"
        ))
        .await
    }

    pub(crate) async fn members(&mut self, group: &Name) -> Result<Vec<PersonName>> {
        self.all(sql!("SELECT person FROM members WHERE group_name = $group")).await
    }

    /// Those of `people` who are members, and until when.
    pub(super) async fn members_among(
        &mut self,
        group: &Name,
        people: &[PersonName],
    ) -> Result<Vec<(PersonName, Option<Time>)>> {
        let sql = sql!("SELECT person, expires_at FROM members WHERE group_name = $group");
        self.all_in(sql, "person", people).await
    }

    pub(crate) async fn members_expired_by(
        &mut self,
        time: Time,
    ) -> Result<Vec<(Name, PersonName)>> {
        self.all(sql!(
            "SELECT group_name, person FROM members WHERE expires_at < $time ORDER BY 1, 2"
        ))
        .await
    }

    pub(super) async fn put_members(
        &mut self,
        group: &Name,
        people: &[PersonName],
        expires_at: Option<Time>,
        by: &Origin,
    ) -> Result<()> {
        let row = |person| columns! { group_name: group, person, expires_at, created_at: by.at, created_by: by.by, by_person: by.person, by_key: by.key };
        let renew =
            "ON CONFLICT (group_name, person) DO UPDATE SET expires_at = excluded.expires_at";
        self.insert_all("members", people.iter().map(row).collect(), renew).await
    }

    pub(super) async fn delete_members(
        &mut self,
        group: &Name,
        people: &[PersonName],
    ) -> Result<()> {
        self.run_in(sql!("DELETE FROM members WHERE group_name = $group"), "person", people).await
    }
}
