//! People and their registered keys.

use std::collections::HashMap;

use keylist::{Account, Fingerprint, PersonName, Time};
use keyvouch_api::people::{Person, PersonKey, Source};

use crate::db::prelude::*;

row!(PersonKey { fingerprint, person, public_key, note, created_at, created_by });
row!(Person { name, login, uid, gid, shell, suspended_at, expires_at, held_back, sign_in_by, owner, keys_owner, created_at, created_by; source, identity, groups, groups_until, keys });

row! {
    pub(crate) struct MemberRow {
        pub group as "group_name": Name,
        pub person: PersonName,
        pub expires_at: Option<Time>,
    }
}

impl Db {
    pub(crate) async fn person(&mut self, name: &str) -> Result<Option<Person>> {
        let mut found = self.first(sql!("SELECT * FROM people WHERE name = $name")).await?;
        self.add_details(found.as_mut_slice()).await?;
        Ok(found)
    }

    pub(super) async fn people(
        &mut self,
        group: &Option<Name>,
        window: Window,
    ) -> Result<Listing<Person>> {
        let mut sql = sql!("SELECT * FROM people WHERE 1 = 1");
        if let Some(group) = group {
            sql = sql.then(sql!("AND name IN (SELECT person FROM members WHERE group_name = $group AND COALESCE(expires_at > $self.now, TRUE))"));
        }
        let mut listing = self.listing(sql, window).await?;
        self.add_details(&mut listing.items).await?;
        Ok(listing)
    }

    async fn add_details(&mut self, people: &mut [Person]) -> Result<()> {
        let names: Vec<_> = people.iter().map(|person| person.name.clone()).collect();
        let members = sql!("SELECT * FROM members WHERE COALESCE(expires_at > $self.now, TRUE)");
        let mut members: Vec<MemberRow> = self.all_in(members, "person", &names).await?;
        let mut keys = self.keys_of(&names).await?;
        members.sort_by(|a, b| a.group.cmp(&b.group));
        keys.sort_by_key(|key| key.created_at);
        let mut identities = self.identities_of(&names).await?;
        let provisioned = self.scim_people_among(&names).await?;
        for person in people {
            person.identity = identities.remove(&person.name);
            person.source = match &person.identity {
                _ if provisioned.contains(&person.name) => Source::Scim,
                Some(_) => Source::Sso,
                None => Source::Local,
            };
            for member in members.extract_if(.., |member| member.person == person.name) {
                person.groups_until.extend(member.expires_at.map(|at| (member.group.clone(), at)));
                person.groups.push(member.group);
            }
            person.keys.extend(keys.extract_if(.., |key| key.person == person.name));
        }
        Ok(())
    }

    pub(crate) async fn keys_of(&mut self, people: &[PersonName]) -> Result<Vec<PersonKey>> {
        self.all_in(sql!("SELECT * FROM person_keys WHERE 1 = 1"), "person", people).await
    }

    pub(crate) async fn groups_of(&mut self, person: &PersonName) -> Result<Vec<Name>> {
        self.all(sql!("SELECT group_name FROM members WHERE person = $person")).await
    }

    pub(super) async fn insert_person(
        &mut self,
        name: &PersonName,
        login: Option<&Account>,
        by: &Origin,
    ) -> Result<()> {
        let spellings = login.map(Account::as_str).into_iter().chain([name.as_str()]);
        self.record_spellings(spellings.collect()).await?;
        let seq = self.next_seq(1).await?;
        let row = columns! { name, seq, login, created_at: by.at, created_by: by.by };
        self.insert("people", row).await
    }

    /// Updates a person. If they are suspended, it also deletes their sign-ins and invitations.
    pub(crate) async fn update_person(&mut self, p: &Person) -> Result<()> {
        self.record_spellings(p.login.iter().map(Account::as_str).collect()).await?;
        self.update("people", columns! { ; p { login, suspended_at } }, sql!("name = $p.name"))
            .await?;
        if p.suspended_at.is_some() {
            self.run(sql!("DELETE FROM sign_ins WHERE person = $p.name")).await?;
            self.run(sql!("DELETE FROM invitations WHERE person = $p.name")).await?;
        }
        Ok(())
    }

    /// Deletes the person's grants and roles in `cluster`. With `None`, deletes them in all
    /// clusters, and deletes the person's group memberships too.
    pub(crate) async fn delete_grants_and_roles_of(
        &mut self,
        name: &PersonName,
        cluster: Option<&Name>,
    ) -> Result<()> {
        for table in ["team_grants", "role_bindings"] {
            self.run(sql!("DELETE FROM {table} WHERE person = $name").and("cluster = ?", &cluster))
                .await?;
        }
        if cluster.is_none() {
            self.run(sql!("DELETE FROM members WHERE person = $name")).await?;
        }
        Ok(())
    }

    pub(crate) async fn delete_person(&mut self, name: &PersonName) -> Result<()> {
        self.run(sql!("DELETE FROM people WHERE name = $name")).await
    }

    pub(crate) async fn person_key(&mut self, key: &Fingerprint) -> Result<Option<PersonKey>> {
        self.first(sql!("SELECT * FROM person_keys WHERE fingerprint = $key")).await
    }

    /// Returns each of `keys` that is registered, with its owner.
    pub(crate) async fn key_owners(
        &mut self,
        keys: &[Fingerprint],
    ) -> Result<Vec<(Fingerprint, PersonName)>> {
        let sql = sql!("SELECT fingerprint, person FROM person_keys WHERE 1 = 1");
        self.all_in(sql, "fingerprint", keys).await
    }

    /// The person, without their source, groups and keys.
    pub(crate) async fn bare_person(&mut self, name: &PersonName) -> Result<Option<Person>> {
        self.first(sql!("SELECT * FROM people WHERE name = $name")).await
    }

    /// Those of these people who have an expiry.
    pub(crate) async fn expiries(
        &mut self,
        names: &[PersonName],
    ) -> Result<HashMap<PersonName, Time>> {
        let sql = sql!("SELECT name, expires_at FROM people WHERE expires_at IS NOT NULL");
        Ok(self.all_in(sql, "name", names).await?.into_iter().collect())
    }

    /// The people who exist, and to whom a grant of the key is attributed.
    pub(crate) async fn attributed_to(&mut self, key: &Fingerprint) -> Result<Vec<PersonName>> {
        self.all(sql!("SELECT p.name FROM key_grants g JOIN people p ON p.name = g.person WHERE g.fingerprint = $key")).await
    }

    pub(super) async fn update_expiry(
        &mut self,
        name: &PersonName,
        expires_at: Option<Time>,
    ) -> Result<()> {
        self.update("people", columns! { expires_at }, sql!("name = $name")).await
    }

    /// The name of a person who was removed, and who had this name or login in any letter case.
    pub(crate) async fn removed_person(&mut self, name: &str) -> Result<Option<PersonName>> {
        let spellings = self.spellings(name).await?;
        let removed = || sql!("SELECT person FROM revocations WHERE kind = 'removal'");
        self.first(
            removed()
                .and_in("person", &spellings)
                .then(sql!("UNION ALL"))
                .then(removed().and_in("own_account", &spellings)),
        )
        .await
    }

    pub(super) async fn was_registered(&mut self, key: &Fingerprint) -> Result<bool> {
        self.exists(sql!("SELECT 1 FROM registrations WHERE fingerprint = $key")).await
    }

    pub(crate) async fn suspended_people(&mut self) -> Result<Vec<PersonName>> {
        self.all(sql!("SELECT name FROM people WHERE suspended_at IS NOT NULL ORDER BY seq")).await
    }

    /// Attributes the grants and logins of `key`, or of every registered key for `None`, to the
    /// key's owner. A login through a short grant stays attributed to whoever requested the grant.
    pub(crate) async fn attribute_to_owner(&mut self, key: Option<Fingerprint>) -> Result<()> {
        for (table, column, condition) in [
            ("key_grants", "person", "TRUE"),
            ("listed_keys", "attributed_to", "attributed_to IS NOT NULL"),
            (
                "logins",
                "person",
                "authority IS NULL AND SUBSTR(COALESCE(grant_id, ''), 1, 2) <> 's_'",
            ),
        ] {
            let update = sql!(
                "UPDATE {table} SET {column} = (SELECT k.person FROM person_keys k WHERE k.fingerprint = {table}.fingerprint)
                 WHERE ({condition}) AND fingerprint IN (SELECT fingerprint FROM person_keys WHERE 1 = 1"
            );
            self.run(update.and("fingerprint = ?", &key).then(sql!(")"))).await?;
        }
        Ok(())
    }

    /// The person's current and former keys, except any that someone else has registered since.
    pub(crate) async fn keys_owned_by(&mut self, person: &PersonName) -> Result<Vec<Fingerprint>> {
        self.all(sql!("SELECT DISTINCT fingerprint FROM registrations WHERE person = $person"))
            .await
    }

    pub(super) async fn insert_person_key(&mut self, k: &PersonKey, by: &Origin) -> Result<()> {
        let PersonKey { fingerprint, person, public_key, note, .. } = k;
        // Detach the key from any previous owner.
        self.run(sql!("UPDATE registrations SET person = NULL WHERE fingerprint = $fingerprint"))
            .await?;
        let seq = self.next_seq(1).await?;
        let row = columns! { fingerprint, seq, person, public_key, note };
        self.insert("person_keys", by.added_to(row)).await?;
        self.insert("registrations", columns! { fingerprint, person, by_key: by.key }).await?;
        self.attribute_to_owner(Some(*fingerprint)).await
    }

    /// Deletes registered keys. The database then deletes the sign-ins that were made with them.
    pub(crate) async fn delete_person_keys(&mut self, keys: &[Fingerprint]) -> Result<()> {
        self.run_in(sql!("DELETE FROM person_keys WHERE 1 = 1"), "fingerprint", keys).await
    }
}
