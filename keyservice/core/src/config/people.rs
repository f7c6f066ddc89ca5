//! Planning people. Files bring back nobody who was suspended, revoked or removed by other means.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use keylist::PersonName;
use keyvouch_api::config::{
    Config, Fields, Member, ObjectKind, PersonConfig, PlannedAction, fields,
};
use keyvouch_api::people::{ChangePerson, CreatePerson, Person, Source};

use super::owners::Owned;
use super::planner::{Existing, Label, Planner, disagree};
use super::steps::{Scope, Step};
use crate::accounts::ids;
use crate::people::import::quoted;
use crate::people::names::{Names, why_revoked};
use crate::people::names_sql::fold;
use crate::prelude::*;

/// A person's own fields, without their keys.
pub(super) fn describe(person: &Person) -> PersonConfig {
    let Person { login, expires_at, uid, gid, shell, .. } = person.clone();
    PersonConfig { login, expires_at, uid, gid, shell, keys: None }
}

fn label(name: &PersonName) -> Label {
    Label::new(ObjectKind::Person, None, name)
}

/// Every name of a person in the configuration.
fn named(config: &Config) -> Vec<PersonName> {
    let members = config.groups.values().flat_map(|group| group.members.iter().flatten());
    let mut names = BTreeSet::from_iter(config.people.keys());
    names.extend(members.map(Member::parts).map(|(name, _)| name));
    names.extend(config.roles.iter().filter_map(|role| role.person.as_ref()));
    for cluster in config.clusters.values() {
        names.extend(cluster.grants.iter().filter_map(|grant| grant.person.as_ref()));
        names.extend(cluster.keys.iter().filter_map(|key| key.person.as_ref()));
    }
    names.into_iter().cloned().collect()
}

impl Planner<'_> {
    pub(super) async fn plan_people(&mut self) -> Result<()> {
        let config = self.config;
        let stored = self.write.db.everybody().await?;
        self.names = Names::load(&mut self.write.db, &named(config)).await?;
        let mut wanted = BTreeMap::new();
        let mut spellings = HashSet::new();
        for (name, person) in &config.people {
            let place = format!("people.{name}");
            let found = self.names.person(name).map(|found| found.cloned());
            let Some(found) = self.unless_refused(&place, found)? else { continue };
            if !spellings
                .insert(found.as_ref().map_or_else(|| fold(name.as_str()), PersonName::to_string))
            {
                let cause = "this name is there twice, in different letter case";
                self.refuse(&place, Error::new(Code::Invalid, cause).hint("keep one"))?;
            }
            wanted.insert(found.unwrap_or(name.clone()), (place, person));
        }
        let keys = self.read_keys(&wanted)?;
        self.stop_at_errors()?;

        let own = Vec::from_iter(stored.values().filter(|person| self.owns(&person.owner)));
        let login_of = |name: &PersonName, config: &PersonConfig| {
            fold(config.login.as_ref().map_or(name.as_str(), |login| login.as_str()))
        };
        let unknown = wanted.iter().filter(|(name, _)| !stored.contains_key(name));
        let new_logins = BTreeMap::from_iter(
            unknown.map(|(name, (place, config))| (login_of(name, config), (name, place))),
        );
        let mut leavers = HashSet::new();
        for person in own {
            if person.source == Source::Scim {
                self.release(
                    &label(&person.name),
                    Scope::Service,
                    Owned::Person.named(&person.name),
                )
                .await?;
            } else if !wanted.contains_key(&person.name) {
                let by_login = person
                    .login
                    .as_ref()
                    .and_then(|login| new_logins.get(&fold(login.as_str())).copied());
                if let Some((other, place)) = by_login.or_else(|| keys.holder_of_any(person)) {
                    self.refuse(place, looks_renamed(&person.name, other))?;
                }
                let step = Step::RemovePerson(person.name.clone());
                self.remove(&label(&person.name), fields(&describe(person)), step).await?;
                leavers.insert(&person.name);
            }
        }
        let mut new = Vec::new();
        for (name, (place, config)) in &wanted {
            match stored.get(name) {
                Some(person) => self.change_person(place, config, person).await?,
                None => new.push((name, place, *config)),
            }
        }
        new.sort_by_key(|(.., config)| ids::order_of_numbering(config.uid));
        for (name, place, config) in new {
            self.add_person(place, name, config).await?;
        }
        self.stop_at_errors()?;
        self.names = Names::load(&mut self.write.db, &named(config)).await?;
        let staying = stored.values().filter(|person| !leavers.contains(&person.name));
        Box::pin(self.plan_keys(keys, staying.collect())).await
    }

    async fn add_person(
        &mut self,
        place: &str,
        name: &PersonName,
        config: &PersonConfig,
    ) -> Result<()> {
        if let Some(why) = self.why_not_to_add(name, config).await? {
            self.skip(place, &why);
            self.absent.insert(fold(name.as_str()), why);
            return Ok(());
        }
        let PersonConfig { login, expires_at, uid, gid, shell, .. } = config.clone();
        let force = Some(self.request.force);
        if !self
            .take(place, Step::AddPerson(CreatePerson { name: name.clone(), login, force }))
            .await?
        {
            return Ok(());
        }
        if expires_at.is_some() || uid.or(gid).is_some() || shell.is_some() {
            let request =
                ChangePerson { expires_at, uid, gid, shell, force, ..ChangePerson::default() };
            self.take(place, Step::EditPerson(name.clone(), request)).await?;
        }
        self.show_added(&label(name), own_fields(config));
        Ok(())
    }

    async fn why_not_to_add(
        &mut self,
        name: &PersonName,
        config: &PersonConfig,
    ) -> Result<Option<String>> {
        if let Some(ban) = self.names.revocations(name).find(|ban| ban.scope().is_none()) {
            return Ok(Some(why_revoked(name, ban)));
        }
        if let Some(at) = config.expires_at.filter(|at| self.has_passed(Some(*at))) {
            return Ok(Some(format!("the access of {name} expired at {at}")));
        }
        let db = &mut self.write.db;
        for word in
            [name.as_str()].into_iter().chain(config.login.iter().map(|login| login.as_str()))
        {
            if let Some(removed) = db.removed_person(word).await?
                && !db.was_removed_by_a_source(&removed).await?
            {
                return Ok(Some(format!(
                    "{removed} was removed; if {name} is to have access, run `keyvouch person add {}`, and apply with --adopt",
                    quoted(name)
                )));
            }
        }
        Ok(None)
    }

    async fn change_person(
        &mut self,
        place: &str,
        config: &PersonConfig,
        person: &Person,
    ) -> Result<()> {
        let name = &person.name;
        let (label, before) = (label(name), fields(&describe(person)));
        let disagrees = disagree(&own_fields(config), &before);
        if person.suspended_at.is_some() {
            let ban = self.names.revocations(name).find(|ban| ban.scope().is_none());
            let why = ban.map_or(format!("{name} is suspended"), |ban| why_revoked(name, ban));
            self.skip(place, format!("files resume nobody, and {why}"));
        }
        if person.source == Source::Scim {
            let error = Error::conflict(format!(
                "{name} belongs to the identity provider, and is not as this says"
            ));
            let error = error.hint("leave out all but `keys` here, and use `keyvouch person set`");
            return if disagrees { self.refuse(place, error) } else { Ok(()) };
        }
        let object = Owned::Person.named(name);
        let existing = Existing {
            label: &label,
            object,
            scope: Scope::Service,
            owner: person.owner.as_ref(),
            fields: &Fields::new(),
        };
        if !self.claim(place, existing, disagrees).await? {
            return Ok(());
        }

        let mut expires_at = config.expires_at;
        if let Some(at) =
            person.expires_at.filter(|at| expires_at.is_none() && self.has_passed(Some(*at)))
        {
            self.skip(
                place,
                format!(
                    "the access of {name} expired at {at}; a later `expires_at` brings it back, and so does `keyvouch person set --never-expires`"
                ),
            );
            expires_at = Some(at);
        }
        let login = config.login.clone().or(name.as_str().parse().ok()).or(person.login.clone());
        let uid = config.uid.or(person.uid);
        let gid = config.gid.or(if person.gid == person.uid { uid } else { person.gid });
        let shell = config.shell.clone().or(person.shell.clone());
        let after = fields(&PersonConfig {
            login: login.clone(),
            expires_at,
            uid,
            gid,
            shell: shell.clone(),
            keys: None,
        });
        if after == before {
            return Ok(());
        }
        let request = ChangePerson {
            login,
            uid,
            gid,
            shell,
            force: Some(self.request.force),
            ..ChangePerson::default()
        };
        self.take(place, Step::EditPerson(name.clone(), request)).await?;
        if expires_at != person.expires_at {
            self.take(place, Step::SetPersonExpiry(name.clone(), expires_at)).await?;
        }
        self.show(PlannedAction::Change, &label, before, after);
        Ok(())
    }
}

fn own_fields(config: &PersonConfig) -> Fields {
    fields(&PersonConfig { keys: None, ..config.clone() })
}

fn looks_renamed(leaver: &PersonName, other: &PersonName) -> Error {
    let (old, new) = (quoted(leaver), quoted(other));
    Error::conflict(format!("this has the login or a key of {leaver}, whom the files lack, and whose removal would ban their keys")).hint(format!(
        "if they are the same person, write {leaver} here or first run `keyvouch person rename {old} {new}`; if not, remove {leaver} in an apply of its own"
    ))
}
