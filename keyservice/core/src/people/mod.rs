//! Listing, creating and editing people.

mod expiry;
pub mod import;
pub mod keys;
pub mod names;
pub mod names_sql;
pub mod offboarding;
pub mod renaming;
pub mod sql;

use keylist::{Account, PersonName};
use keyvouch_api::people::{ChangePerson, CreatePerson, Person, PersonFilter, StopPerson};

use crate::access::effects::{Subjects, Watched};
use crate::accounts::ids::AccountChange;
use crate::grants::rules::Expiry;
use crate::near_miss::{Kind, missing};
use crate::prelude::*;
use crate::{bots, groups};

impl Service {
    pub async fn people(&self, actor: &Actor, filter: PersonFilter) -> Result<Listing<Person>> {
        actor.authorize(Action::ViewAnyCluster)?;
        let mut db = self.store.read().await?;
        Ok(db.people(&filter.group, Window::new(filter.limit, filter.after)?).await?)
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
            return Err(Error::exists(name, "person show"));
        }
        let person = write.add_person("name", &name, login, force == Some(true)).await?;
        write.record(None, created(&person)).await?;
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
        // A new login name ends the person's access to the account with the old name.
        let takes_away = self.1.suspended == Some(true)
            || self.1.login.is_some()
            || self.1.expires_at.is_some()
            || self.1.ttl.is_some();
        Ok(if takes_away { Urgency::Urgent } else { Urgency::Ordinary })
    }

    fn is_dry_run(&self) -> bool {
        self.1.dry_run == Some(true)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Person> {
        let Self(name, request) = self;
        let ChangePerson {
            login,
            suspended,
            ttl,
            expires_at,
            never_expires,
            uid,
            gid,
            shell,
            force,
            ..
        } = request;
        let mut person = find(&mut write.db, name).await?;
        let expiry = Expiry::read(ttl, expires_at, never_expires, write.origin.at);
        let expiry =
            expiry.map_err(|error| match expires_at.is_some_and(|at| at <= write.origin.at) {
                true => error.hint("to end the person's access now, run `keyvouch person suspend`"),
                false => error,
            })?;
        let expires_at = expiry.or(person.expires_at);
        if let Some(event) = write.set_expiry(&mut person, expires_at).await? {
            write.record(None, event).await?;
        }
        let change = AccountChange { uid, gid, shell };
        if let Some(event) = write.change_account(&mut person, change, force == Some(true)).await? {
            write.warnings.extend(person.owner.iter().map(|source| {
                format!("the source `{source}` owns {}, so its next apply will undo whatever of this its files set otherwise", person.name)
            }));
            write.record(None, event).await?;
        }
        let has_new_login = write.set_login(&mut person, login, force == Some(true)).await?;

        match suspended {
            Some(true) => {
                person = write.suspend(person, StopPerson::default(), has_new_login).await?.person;
            }
            Some(false) if person.suspended_at.is_some() => {
                write.check_scim_allows_resuming(&person.name, force == Some(true)).await?;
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

impl Watched for EditPerson<'_> {
    fn wants_effects(&self) -> bool {
        let ChangePerson { ttl, expires_at, never_expires, suspended, .. } = self.1;
        suspended.is_none() && (ttl.is_some() || expires_at.is_some() || never_expires.is_some())
    }

    async fn subjects(&self, db: &mut Db) -> Result<Subjects> {
        Ok(Subjects::of_people(vec![find(db, self.0).await?.name]))
    }
}

impl Write<'_> {
    /// Creates a person, whose name the caller has checked is free. Errors blame `field`.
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
        self.store_person(name, login.as_ref(), None).await
    }

    /// Creates a person without any check. A replay gives the `uid` that they had.
    pub(crate) async fn store_person(
        &mut self,
        name: &PersonName,
        login: Option<&Account>,
        uid: Option<u32>,
    ) -> Result<Person> {
        let spellings = self.db.spellings(name.as_str()).await?;
        self.db.merge_spellings(&spellings, name).await?;
        self.db.insert_person(name, login, &self.origin).await?;
        self.assign_ids(name, self.origin.at, uid).await?;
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
        self.before_changing(&person.name).await?;
        self.warn_if_owned(&person.owner, &person.name);
        person.login = Some(login);
        self.db.update_person(person).await?;
        Ok(true)
    }
}

/// Finds a person by name, ignoring case.
pub(crate) async fn find(db: &mut Db, name: &str) -> Result<Person> {
    let mut found = db.person(name).await?;
    if let (None, Ok(name)) = (&found, name.parse())
        && let Some(spelt) = names::person(db, &name).await?
    {
        found = db.person(spelt.as_str()).await?;
    }
    match found {
        Some(found) => Ok(found),
        None => Err(missing(db, Kind::Person, name).await),
    }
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
        _ => Err(Error::exactly_one(&["person", "group", "bot"])),
    }
}

pub(crate) fn created(person: &Person) -> Event {
    Event::PersonCreated {
        person: person.name.clone(),
        login: person.login.clone(),
        uid: person.uid,
    }
}

pub(crate) fn changed(person: &Person) -> Event {
    Event::PersonChanged { person: person.name.clone(), login: person.login.clone() }
}
