//! People, and the keys registered on them.

use keylist::{Fingerprint, Line, Note, PersonName, PublicKey};
use serde_json::json;

use super::actor::Actor;
use super::write::Write;
use super::{Error, Kind, Result, Service, window};
use crate::api::Listing;
use crate::api::people::{
    ChangePerson, CreatePerson, Person, PersonFilter, PersonKey, RegisterKey,
};
use crate::api::roles::Role;
use crate::api::sign_ins::REGISTER;
use crate::limits;
use crate::store::{Db, Origin};

impl Service {
    pub async fn people(&self, actor: &Actor, filter: PersonFilter) -> Result<Listing<Person>> {
        actor.require_any(Role::Viewer)?;
        Ok(self
            .store
            .read()
            .await?
            .people(&filter.group, window(filter.limit, filter.after)?)
            .await?)
    }

    pub async fn person(&self, actor: &Actor, name: &str) -> Result<Person> {
        if !actor.is(name) {
            actor.require_any(Role::Viewer)?;
        }
        find(&mut self.store.read().await?, name).await
    }

    pub async fn create_person(
        &self,
        actor: &Actor,
        CreatePerson { name, login }: CreatePerson,
    ) -> Result<Person> {
        let mut write = self.begin_as_admin(actor).await?;
        if write.db.person(name.as_str()).await?.is_some() {
            return Err(
                Kind::Conflict.because(format!("name: {name} exists; see `keyvouch person show`"))
            );
        }
        let login = login.or_else(|| name.as_str().parse().ok());
        write.db.insert_person(&name, login.as_ref(), &write.origin).await?;
        let person = find(&mut write.db, name.as_str()).await?;
        write.commit("person.create", None, &json!({ "person": name, "login": login })).await?;
        Ok(person)
    }

    pub async fn change_person(
        &self,
        actor: &Actor,
        name: &str,
        request: ChangePerson,
    ) -> Result<Person> {
        let mut write = self.begin_as_admin(actor).await?;
        let mut person = find(&mut write.db, name).await?;
        person.login = request.login.or(person.login);
        let (action, suspended_at) = match request.suspended {
            Some(true) => ("person.suspend", person.suspended_at.or(Some(write.origin.at))),
            Some(false) => ("person.resume", None),
            None => ("person.change", person.suspended_at),
        };
        person.suspended_at = suspended_at;
        write.changing(std::slice::from_ref(&person.name)).await?;
        write.db.update_person(&person).await?;
        write
            .commit(action, None, &json!({ "person": person.name, "login": person.login }))
            .await?;
        Ok(person)
    }

    /// Their keys, grants, roles and sign-ins go too. No key is banned.
    pub async fn remove_person(&self, actor: &Actor, name: &str) -> Result<()> {
        let mut write = self.begin_as_admin(actor).await?;
        let person = find(&mut write.db, name).await?;
        write.changing(std::slice::from_ref(&person.name)).await?;
        write.db.delete_person(&person.name).await?;
        let keys: Vec<_> = person.keys.iter().map(|key| key.fingerprint).collect();
        write
            .commit("person.remove", None, &json!({ "person": person.name, "keys": keys }))
            .await
            .map(drop)
    }

    /// Returns the key, and whether it is new on the person.
    pub async fn register_key(
        &self,
        actor: &Actor,
        name: &str,
        request: RegisterKey,
    ) -> Result<(PersonKey, bool)> {
        let mut write = self.begin_for_person(actor, name).await?;
        let person = find(&mut write.db, name).await?;
        let (key, comment) = match (&request.public_key, &request.proof) {
            (None, Some(proof)) => {
                let proven = self
                    .check_proof(proof, REGISTER)
                    .map_err(|error| Kind::Invalid.because(error.detail))?;
                (
                    proven
                        .spend(&mut write)
                        .await
                        .map_err(|error| Kind::Invalid.because(error.detail))?,
                    None,
                )
            }
            (Some(line), None) if write.actor.has(Role::Admin, None) => plain_key(line)?,
            (Some(_), None) => {
                return Err(Kind::Forbidden.because(
                    "proof: prove that you hold the key, as `keyvouch person key add` does",
                ));
            }
            _ => {
                return Err(Error::invalid(
                    "public_key",
                    "give exactly one of `public_key` and `proof`",
                ));
            }
        };
        if let Some(known) = person.keys.iter().find(|known| known.public_key == key) {
            return Ok((known.clone(), false));
        }
        write.refuse_revoked_signer().await?;
        let origin = write.origin.clone();
        let key = write.register(&person, key, request.note.or(comment), &origin).await?;
        write
            .commit(
                "person.key.add",
                None,
                &json!({ "person": key.person, "fingerprint": key.fingerprint }),
            )
            .await?;
        Ok((key, true))
    }

    pub async fn unregister_key(&self, actor: &Actor, name: &str, key: &str) -> Result<()> {
        let mut write = self.begin_for_person(actor, name).await?;
        let person = find(&mut write.db, name).await?;
        let key: Fingerprint =
            key.parse().map_err(|error| Error::invalid("the fingerprint", error))?;
        if person.keys.iter().all(|known| known.fingerprint != key) {
            return Err(Error::not_found("registered key", &key.to_string(), "person show"));
        }
        if actor.sign_in().is_some_and(|sign_in| sign_in.fingerprint != key) {
            write.refuse_revoked_signer().await?;
        }
        write.changing(std::slice::from_ref(&person.name)).await?;
        write.db.delete_person_keys(&[key]).await?;
        if !actor.is(name) {
            write.db.disown_key(&key).await?;
        }
        write
            .commit(
                "person.key.remove",
                None,
                &json!({ "person": person.name, "fingerprint": key }),
            )
            .await
            .map(drop)
    }

    /// Begins a write that takes this very person, or an admin.
    pub(super) async fn begin_for_person(&self, actor: &Actor, person: &str) -> Result<Write<'_>> {
        if actor.is(person) { self.begin(actor).await } else { self.begin_as_admin(actor).await }
    }
}

impl Write<'_> {
    /// A key that is revoked anywhere may be a thief's, who must not choose the person's other keys.
    async fn refuse_revoked_signer(&mut self) -> Result<()> {
        if let Some(sign_in) = self.actor.sign_in()
            && !self.db.bans_of_key(&sign_in.fingerprint).await?.is_empty()
        {
            return Err(Kind::Forbidden.because(
                "the key that you signed in with is revoked in a cluster; \
                 sign in with another, or ask an admin for an invitation",
            ));
        }
        Ok(())
    }

    pub(super) async fn register(
        &mut self,
        person: &Person,
        key: PublicKey,
        note: Option<Note>,
        by: &Origin,
    ) -> Result<PersonKey> {
        let fingerprint = key.fingerprint();
        let refuse =
            |why: &str| Err(Kind::Conflict.because(format!("public_key: {fingerprint} {why}")));
        if key.rsa_bits().is_some_and(|bits| bits < 2048) {
            return Err(Error::invalid(
                "public_key",
                "a person's RSA key needs 2048 bits; make an Ed25519 key",
            ));
        }
        if self.db.bans_of_key(&fingerprint).await?.contains(&None) {
            return refuse("is revoked; use a new key");
        }
        // It could otherwise be banned, or take on access, under another's name.
        if !self.actor.has(Role::Admin, None) && self.db.knows_key(&fingerprint).await? {
            return refuse(
                "is known to the service already; use a new key, or ask an admin to register it",
            );
        }
        if let Some(PersonKey { person, .. }) = self.db.person_key(&fingerprint).await? {
            return refuse(&format!("is registered on {person}; remove it there first"));
        }
        if person.keys.len() >= limits::KEYS_PER_PERSON {
            return refuse(&format!(
                "would be one more than a person's {}; remove one",
                limits::KEYS_PER_PERSON
            ));
        }
        let key = PersonKey {
            fingerprint,
            person: person.name.clone(),
            public_key: key,
            note,
            created_at: by.at,
            created_by: by.by.clone(),
        };
        self.changing(std::slice::from_ref(&person.name)).await?;
        self.db.insert_person_key(&key, by).await?;
        Ok(key)
    }
}

/// A line without options, as its key and its comment.
pub(crate) fn plain_key(line: &str) -> Result<(PublicKey, Option<Note>)> {
    let invalid = |error| Error::invalid("public_key", error);
    let line = Line::parse(line).map_err(invalid)?;
    if line.options.is_some() {
        return Err(Error::invalid("public_key", "options belong to a grant; give the key alone"));
    }
    Ok((
        line.key().map_err(invalid)?,
        line.comment.parse().ok().filter(|_| !line.comment.is_empty()),
    ))
}

pub(super) async fn find(db: &mut Db, name: &str) -> Result<Person> {
    db.person(name).await?.ok_or_else(|| Error::not_found("person", name, "person list"))
}

/// Checks that exactly one of a person and a group is named, and that it exists.
pub(super) async fn check_holder(
    db: &mut Db,
    person: &Option<PersonName>,
    group: &Option<keylist::Name>,
) -> Result<()> {
    match (person, group) {
        (Some(person), None) => find(db, person.as_str()).await.map(drop),
        (None, Some(group)) => super::groups::find(db, group.as_str()).await.map(drop),
        _ => Err(Error::invalid("person", "give exactly one of `person` and `group`")),
    }
}
