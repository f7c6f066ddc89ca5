//! Giving a person another name. All that they have and have made goes
//! with them, and so does every revocation of them. Their login name stays.

use keylist::PersonName;
use keyvouch_api::people::{Person, RenamePerson, Source};

use super::names;
use crate::access::effects::{Subjects, Watched};
use crate::prelude::*;

/// Each table, with its columns that hold a person's name.
const NAMED_IN: [(&str, &[&str]); 21] = [
    ("ended_grants", &["person"]),
    ("identities", &["person"]),
    ("invitations", &["person", "by_person"]),
    ("issuers", &["by_person"]),
    ("join_rules", &["by_person"]),
    ("join_tokens", &["by_person"]),
    ("key_grants", &["person", "by_person"]),
    ("listed_keys", &["person", "attributed_to"]),
    ("logins", &["person"]),
    ("members", &["person", "by_person"]),
    ("person_keys", &["person", "by_person"]),
    ("registrations", &["person"]),
    ("requests", &["person", "by_person"]),
    ("role_bindings", &["person", "by_person"]),
    ("scim_users", &["person"]),
    ("short_grants", &["person", "by_person"]),
    ("sign_ins", &["person"]),
    ("team_grants", &["person", "by_person"]),
    ("tokens", &["by_person"]),
    ("trusts", &["by_person"]),
    ("webhooks", &["by_person"]),
];
const KEPT: &str = "login, person_id, uid, gid, shell, suspended_at, expires_at, held_back, sign_in_by, owner, keys_owner, created_at, created_by";

#[derive(Clone)]
pub struct GiveNewName<'a>(pub &'a str, pub RenamePerson);

impl Change for GiveNewName<'_> {
    type Outcome = Person;
    const URGENCY: Urgency = Urgency::Long("person.rename");

    fn action(&self) -> Action<'_> {
        Action::ManagePeople
    }

    fn is_dry_run(&self) -> bool {
        self.1.dry_run == Some(true)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Person> {
        let Self(old, RenamePerson { name, .. }) = self;
        let person = super::find(&mut write.db, old).await?;
        if person.source == Source::Scim {
            return Err(Error::conflict(format!("SCIM decides the name of {}", person.name))
                .hint("change it at the identity provider"));
        }
        if let Some(event) = write.rename_person(&person.name, &name).await? {
            write.warnings.extend(person.owner.or(person.keys_owner).map(|source| {
                format!("the files of the source `{source}` name {}; put {name} there before its next apply", person.name)
            }));
            write.record(None, event).await?;
        }
        super::find(&mut write.db, name.as_str()).await
    }
}

/// Only the keys that were attributed to the new name can gain or lose.
impl Watched for GiveNewName<'_> {
    async fn subjects(&self, db: &mut Db) -> Result<Subjects> {
        let mut keys = Vec::new();
        for name in db.spellings(self.1.name.as_str()).await? {
            keys.extend(db.attributed_keys(&name).await?.into_iter().map(|(key, _)| key));
        }
        Ok(Subjects { keys, ..Subjects::default() })
    }
}

impl Write<'_> {
    /// Returns the audit event, or `None` if the name stays.
    pub(crate) async fn rename_person(
        &mut self,
        old: &PersonName,
        new: &PersonName,
    ) -> Result<Option<Event>> {
        if old == new {
            return Ok(None);
        }
        let holders = self.db.people_in_any_case(std::slice::from_ref(new)).await?;
        if let Some(other) = holders.iter().find(|holder| *holder != old) {
            return Err(Error::exists(other, "person show"));
        }
        if holders.is_empty()
            && let Some(revocation) = names::revocations_of(&mut self.db, new).await?.first()
        {
            return Err(Error::conflict(names::why_revoked(new, revocation)).field("name"));
        }
        let spellings = names::spellings(&mut self.db, old).await?;
        let namesakes = self.db.spellings(new.as_str()).await?;
        self.db.rename_person(old, &spellings, new).await?;
        // Keys that were attributed to the new name are now this person's, and share their standing.
        self.db.merge_spellings(&namesakes, new).await?;
        self.touch_attributed_keys(new).await?;
        self.ban_new_keys(new).await?;
        Ok(Some(Event::PersonRenamed { before: old.clone(), person: new.clone() }))
    }
}

impl Db {
    /// Foreign keys do not follow an update, so this copies the row, and moves the others over to it.
    async fn rename_person(
        &mut self,
        old: &PersonName,
        spellings: &[PersonName],
        new: &PersonName,
    ) -> anyhow::Result<()> {
        self.record_spellings([new.as_str()].into()).await?;
        self.run(sql!("INSERT INTO people (name, seq, {KEPT}) SELECT $new, -seq, {KEPT} FROM people WHERE name = $old")).await?;
        for (table, columns) in NAMED_IN {
            for column in columns {
                self.run(sql!("UPDATE {table} SET {column} = $new WHERE {column} = $old")).await?;
            }
        }
        self.rename_approver(old, new).await?;
        // A removal is of an earlier person of the same name.
        self.run_in(
            sql!("UPDATE revocations SET person = $new WHERE kind <> 'removal'"),
            "person",
            spellings,
        )
        .await?;
        let [old_holder, new_holder] = [old, new].map(|name| format!("person:{name}"));
        for table in ["grant_uses", "role_uses"] {
            self.run(sql!("DELETE FROM {table} WHERE holder = $new_holder")).await?;
            self.run(sql!("UPDATE {table} SET holder = $new_holder WHERE holder = $old_holder"))
                .await?;
        }
        self.delete_person(old).await?;
        self.run(sql!("UPDATE people SET seq = -seq WHERE name = $new")).await
    }
}
