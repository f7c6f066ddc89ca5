//! People, and the keys registered on them.

pub mod names;
pub mod names_sql;
pub mod offboarding;
pub mod sql;

use keylist::{Account, Fingerprint, Line, Name, Note, PersonName, PublicKey};
use keyvouch_api::people::{
    ChangePerson, CreatePerson, Person, PersonFilter, PersonKey, RegisterKey, StopPerson,
};
use keyvouch_api::revocations::{Ban, RevocationKind};
use keyvouch_api::sign_ins::REGISTER;
use keyvouch_api::{Listing, limits};

use crate::audit::event::Event;
use crate::auth::action::Action;
use crate::auth::actor::Actor;
use crate::change::{Change, Urgency};
use crate::db::{Db, Origin};
use crate::error::{Code, Error, Result};
use crate::page::window;
use crate::service::Service;
use crate::write::Write;
use crate::{bots, groups};

impl Service {
    pub async fn people(&self, actor: &Actor, filter: PersonFilter) -> Result<Listing<Person>> {
        actor.authorize(Action::ViewAnyCluster)?;
        Ok(self
            .store
            .read()
            .await?
            .people(&filter.group, window(filter.limit, filter.after)?)
            .await?)
    }

    pub async fn person(&self, actor: &Actor, name: &str) -> Result<Person> {
        actor.authorize(Action::ViewPerson(name))?;
        find(&mut self.store.read().await?, name).await
    }
}

impl Change for CreatePerson {
    type Outcome = Person;

    fn action(&self) -> Action<'_> {
        Action::ManagePeople
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Person> {
        let Self { name, login, force } = self;
        if let Some(name) = write.db.people_in_any_case(std::slice::from_ref(&name)).await?.pop() {
            return Err(Error::new(Code::Exists, format!("{name} exists"))
                .field("name")
                .hint("see `keyvouch person show`"));
        }
        let person = write.add_person("name", &name, login, force == Some(true)).await?;
        let event = Event::PersonCreated { person: name, login: person.login.clone() };
        write.record(None, event).await?;
        Ok(person)
    }
}

#[derive(Clone)]
pub struct EditPerson<'a>(pub &'a str, pub ChangePerson);

impl Change for EditPerson<'_> {
    type Outcome = Person;

    fn action(&self) -> Action<'_> {
        Action::ManagePeople
    }

    async fn prepare(&self, _: &Service, _: &Actor) -> Result<Urgency> {
        // Changing the login name removes access to the old account.
        let takes_away = self.1.suspended == Some(true) || self.1.login.is_some();
        Ok(if takes_away { Urgency::Urgent } else { Urgency::Ordinary })
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Person> {
        let Self(name, ChangePerson { login, suspended, force }) = self;

        let mut person = find(&mut write.db, name).await?;
        let has_new_login = write.set_login(&mut person, login, force == Some(true)).await?;

        match suspended {
            Some(true) => {
                return Ok(write
                    .suspend(person, StopPerson::default(), has_new_login)
                    .await?
                    .person);
            }
            Some(false) if person.suspended_at.is_some() => {
                let lifted = write.resume(&mut person).await?;
                let event = Event::PersonResumed {
                    person: person.name.clone(),
                    login: person.login.clone(),
                    lifted,
                };
                write.record(None, event).await?;
            }
            _ if has_new_login => write.record(None, changed(&person)).await?,
            _ => {}
        }
        Ok(person)
    }
}

/// Registers a key to a person. Returns the key, and whether it is new.
#[derive(Clone)]
pub struct AddPersonKey<'a>(pub &'a str, pub RegisterKey);

impl Change for AddPersonKey<'_> {
    type Outcome = (PersonKey, bool);

    fn action(&self) -> Action<'_> {
        Action::ActFor(self.0)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<(PersonKey, bool)> {
        let Self(name, request) = self;
        let person = find(&mut write.db, name).await?;
        let (key, comment) = match (&request.public_key, &request.proof) {
            (None, Some(proof)) => {
                let verified = write
                    .service
                    .check_proof(proof, REGISTER)
                    .map_err(|error| Error { code: Code::Invalid, ..error })?;
                (
                    verified
                        .spend(write)
                        .await
                        .map_err(|error| Error { code: Code::Invalid, ..error })?,
                    None,
                )
            }
            (Some(line), None) if write.actor.may(Action::ManagePeople) => plain_key(line)?,
            (Some(_), None) => {
                let cause = "prove that you hold the key, as `keyvouch person key add` does";
                return Err(Error::new(Code::Forbidden, cause).field("proof"));
            }
            _ => {
                let cause = "give exactly one of `public_key` and `proof`";
                return Err(Error::invalid("public_key", cause));
            }
        };
        if let Some(known) = person.keys.iter().find(|known| known.public_key == key) {
            return Ok((known.clone(), false));
        }
        write.refuse_revoked_signer(&person.name).await?;
        let origin = write.origin.clone();
        let key = write.register(&person, key, request.note.or(comment), &origin).await?;
        let event = Event::KeyRegistered { person: person.name, fingerprint: key.fingerprint };
        write.record(None, event).await?;
        Ok((key, true))
    }
}

/// Unregisters a person's key, and removes its key grants in every cluster.
#[derive(Clone)]
pub struct RemovePersonKey<'a>(pub &'a str, pub &'a str, pub bool);

impl Change for RemovePersonKey<'_> {
    type Outcome = ();
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::ActFor(self.0)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let Self(name, key, force) = self;
        let person = find(&mut write.db, name).await?;
        let key: Fingerprint = key
            .parse()
            .map_err(|error| Error::new(Code::Invalid, format!("the fingerprint: {error}")))?;
        if person.keys.iter().all(|known| known.fingerprint != key) {
            return Err(Error::not_found("registered key", &key.to_string(), "person show"));
        }
        if write.actor.sign_in().is_some_and(|sign_in| sign_in.fingerprint != key) {
            write.refuse_revoked_signer(&person.name).await?;
        }
        let break_glass = write.break_glass_keys().await?;
        let grants = write.unregister(key).await?;
        if let Some(harm) = write
            .lost_break_glass(break_glass)
            .await?
            .first()
            .filter(|_| !force && !grants.is_empty())
        {
            let cause = format!("{harm}, and its grant would go too");
            return Err(Error::new(Code::NeedsForce, cause)
                .field("force")
                .hint("if you mean it, add --force"));
        }
        let event = Event::KeyUnregistered { person: person.name, fingerprint: key, grants };
        write.record(None, event).await
    }
}

impl Write<'_> {
    /// Creates a person. The caller must check that the name is free. `field` names it in errors.
    pub(crate) async fn add_person(
        &mut self,
        field: &str,
        name: &PersonName,
        login: Option<Account>,
        force: bool,
    ) -> Result<Person> {
        names::check_not_revoked(&mut self.db, field, name).await?;
        let login = login.or_else(|| name.as_str().parse().ok());
        if let Some(login) = &login {
            names::check_login(&mut self.db, name, login, force).await?;
        }
        let spellings = self.db.spellings(name.as_str()).await?;
        self.db.respell(&spellings, name).await?;
        self.db.insert_person(name, login.as_ref(), &self.origin).await?;
        find(&mut self.db, name.as_str()).await
    }

    /// Sets the person's login name. Returns whether it changed.
    pub(crate) async fn set_login(
        &mut self,
        person: &mut Person,
        login: Option<Account>,
        force: bool,
    ) -> Result<bool> {
        let Some(login) = login.filter(|login| person.login.as_ref() != Some(login)) else {
            return Ok(false);
        };
        names::check_login(&mut self.db, &person.name, &login, force).await?;
        self.changing(std::slice::from_ref(&person.name)).await?;
        person.login = Some(login);
        self.db.update_person(person).await?;
        Ok(true)
    }

    /// Unregisters the key and removes its key grants. Returns their ids.
    pub(crate) async fn unregister(&mut self, key: Fingerprint) -> Result<Vec<Name>> {
        if let Some(registered) = self.db.person_key(&key).await? {
            self.changing(&[registered.person]).await?;
        }
        self.db.delete_person_keys(&[key]).await?;
        let mut removed = Vec::new();
        for (cluster, id) in self.db.key_grants_anywhere(&key).await? {
            self.remove_key_grants(&cluster, std::slice::from_ref(&id)).await?;
            removed.push(id);
        }
        Ok(removed)
    }

    /// Fails if `person` is signed in with a revoked key, so a thief cannot change their other keys.
    pub(crate) async fn refuse_revoked_signer(&mut self, person: &PersonName) -> Result<()> {
        if let Some(sign_in) = self.actor.sign_in().filter(|own| own.person == *person)
            && is_suspect(&mut self.db, &sign_in.fingerprint).await?
        {
            let cause = "the key that you signed in with is revoked in a cluster";
            return Err(Error::new(Code::Forbidden, cause)
                .hint("sign in with another, or ask an admin for an invitation"));
        }
        Ok(())
    }

    pub(crate) async fn register(
        &mut self,
        person: &Person,
        key: PublicKey,
        note: Option<Note>,
        by: &Origin,
    ) -> Result<PersonKey> {
        let fingerprint = key.fingerprint();
        let refuse = |why: &str, hint| {
            Err(Error::new(Code::Conflict, format!("{fingerprint} {why}"))
                .field("public_key")
                .hint(hint))
        };
        if key.rsa_bits().is_some_and(|bits| bits < 2048) {
            return Err(Error::invalid("public_key", "a person's RSA key needs 2048 bits")
                .hint("make an Ed25519 key"));
        }
        names::check_not_revoked(&mut self.db, "person", &person.name).await?;
        for revocation in self.db.revocations_banning(&fingerprint).await? {
            let bans = self.db.bans(&revocation.id).await?;
            // Removing a person does not mean that their key is compromised, so an admin may reuse it.
            if revocation.kind == RevocationKind::Removal && self.actor.may(Action::ManagePeople) {
                let own =
                    Vec::from_iter(bans.into_iter().filter(|ban| ban.fingerprint == fingerprint));
                self.db.delete_bans_of_key(&revocation.id, &fingerprint).await?;
                self.touch_banned(&own).await?;
                if self.db.bans(&revocation.id).await?.is_empty() {
                    self.lift(
                        &revocation.id,
                        "its keys were registered again".parse().ok().as_ref(),
                    )
                    .await?;
                }
                self.note(
                    None,
                    Event::RevocationLifted { id: revocation.id, keys: own, reason: None },
                )
                .await?;
            } else if bans.contains(&Ban { fingerprint, cluster: None }) {
                return refuse("is revoked", "use a new key");
            }
        }
        // Otherwise someone could claim another's key, and get it banned or give it access.
        if !self.actor.may(Action::ManagePeople) && self.db.knows_key(&fingerprint).await? {
            return refuse(
                "is known to the service already",
                "use a new key, or ask an admin to register it",
            );
        }
        if let Some(PersonKey { person, .. }) = self.db.person_key(&fingerprint).await? {
            return refuse(&format!("is registered on {person}"), "remove it there first");
        }
        if person.keys.len() >= limits::KEYS_PER_PERSON {
            return refuse(
                &format!("would be one more than a person's {}", limits::KEYS_PER_PERSON),
                "remove one",
            );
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
        self.ban_new_keys(&person.name).await?;
        Ok(key)
    }
}

/// Whether the key itself is revoked anywhere, and so may be stolen. Revoking its owner does not count:
/// that is no sign of theft, and bans their other keys anyway.
pub(crate) async fn is_suspect(db: &mut Db, key: &Fingerprint) -> Result<bool> {
    Ok(db.revocations_banning(key).await?.iter().any(|revocation| !revocation.binds_person))
}

/// Parses a key line that has no options into its key and comment.
pub fn plain_key(line: &str) -> Result<(PublicKey, Option<Note>)> {
    let invalid = |error| Error::invalid("public_key", error);
    let line = Line::parse(line).map_err(invalid)?;
    if line.options.is_some() {
        return Err(
            Error::invalid("public_key", "options belong to a grant").hint("give the key alone")
        );
    }
    Ok((
        line.key().map_err(invalid)?,
        line.comment.parse().ok().filter(|_| !line.comment.is_empty()),
    ))
}

/// Finds a person by name, ignoring case.
pub(crate) async fn find(db: &mut Db, name: &str) -> Result<Person> {
    let mut found = db.person(name).await?;
    if let (None, Ok(name)) = (&found, name.parse())
        && let Some(spelt) = names::person(db, &name).await?
    {
        found = db.person(spelt.as_str()).await?;
    }
    found.ok_or_else(|| Error::not_found("person", name, "person list"))
}

/// Checks that exactly one of a person, a group and a bot is named, and that it exists. Returns the
/// stored spelling of the person's name.
pub(crate) async fn check_holder(
    db: &mut Db,
    person: &Option<PersonName>,
    group: &Option<Name>,
    bot: &Option<Name>,
) -> Result<Option<PersonName>> {
    match (person, group, bot) {
        (Some(person), None, None) => Ok(Some(find(db, person.as_str()).await?.name)),
        (None, Some(group), None) => groups::find(db, group.as_str()).await.map(|_| None),
        (None, None, Some(bot)) => bots::find(db, bot.as_str()).await.map(|_| None),
        _ => Err(Error::invalid("person", "give exactly one of `person`, `group` and `bot`")),
    }
}

pub(crate) fn changed(person: &Person) -> Event {
    Event::PersonChanged { person: person.name.clone(), login: person.login.clone() }
}
