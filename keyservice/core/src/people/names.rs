//! A person's name or login name belongs to that person alone, in upper or lower case.

use std::collections::{BTreeSet, HashMap};

use keylist::{Account, PersonName};
use keyvouch_api::revocations::{Revocation, RevocationKind};

use super::names_sql::fold;
use crate::db::Db;
use crate::error::{Error, Result};

/// The people and revocations that match the names given to `load`, ignoring case.
#[derive(Default)]
pub(crate) struct Names {
    /// Keyed by lowercase name. Older releases allowed people whose names differ only in case.
    people: HashMap<String, Vec<PersonName>>,
    revocations: HashMap<String, Vec<Revocation>>,
}

impl Names {
    pub async fn load(db: &mut Db, names: &[PersonName]) -> Result<Self> {
        let mut found = Self { people: HashMap::new(), revocations: HashMap::new() };
        for person in db.people_in_any_case(names).await? {
            found.people.entry(fold(person.as_str())).or_default().push(person);
        }
        for revocation in db.revocations_binding(names).await? {
            let name = fold(revocation.person.as_ref().map_or("", PersonName::as_str));
            found.revocations.entry(name).or_default().push(revocation);
        }
        Ok(found)
    }

    fn people(&self, name: &PersonName) -> &[PersonName] {
        self.people.get(&fold(name.as_str())).map_or(&[], Vec::as_slice)
    }

    /// Returns the stored spelling of the person's name.
    pub fn person(&self, name: &PersonName) -> Result<Option<&PersonName>> {
        match self.people(name) {
            people @ [first, second, ..] => {
                let cause =
                    || format!("both {first} and {second} exist; write one of them exactly");
                let exact = people.iter().find(|person| *person == name);
                exact.map(Some).ok_or_else(|| Error::invalid("person", cause()))
            }
            people => Ok(people.first()),
        }
    }

    /// Whether `other` is another person, whose name differs from `name` only in case.
    fn is_twin(&self, name: &PersonName, other: &PersonName) -> bool {
        other != name && self.people(name).contains(other)
    }

    pub fn revocations<'a>(&'a self, name: &'a PersonName) -> impl Iterator<Item = &'a Revocation> {
        let all = self.revocations.get(&fold(name.as_str())).into_iter().flatten();
        all.filter(|revocation| {
            !revocation.person.as_ref().is_some_and(|other| self.is_twin(name, other))
        })
    }
}

/// Returns the stored spelling of the person's name, ignoring case.
pub(crate) async fn person(db: &mut Db, name: &PersonName) -> Result<Option<PersonName>> {
    Ok(Names::load(db, std::slice::from_ref(name)).await?.person(name)?.cloned())
}

/// Like [`person`], but also finds a name to which keys have only been attributed.
pub(crate) async fn stored(db: &mut Db, name: &PersonName) -> Result<Option<PersonName>> {
    let mut spellings = db.spellings(name.as_str()).await?;
    let exact = spellings.contains(name).then(|| name.clone());
    Ok(person(db, name).await?.or(exact).or(spellings.pop()))
}

/// Returns the revocations and suspensions in force against this name.
pub(crate) async fn revocations_of(db: &mut Db, name: &PersonName) -> Result<Vec<Revocation>> {
    Ok(Names::load(db, std::slice::from_ref(name)).await?.revocations(name).cloned().collect())
}

/// Returns `name` in each letter case that has been used, except any that is another person's name.
pub(crate) async fn spellings(db: &mut Db, name: &PersonName) -> Result<Vec<PersonName>> {
    let names = Names::load(db, std::slice::from_ref(name)).await?;
    let mut all = BTreeSet::from_iter(db.spellings(name.as_str()).await?);
    all.insert(name.clone());
    Ok(all.into_iter().filter(|other| !names.is_twin(name, other)).collect())
}

/// Says that the person is revoked or suspended, and which command ends that.
pub(crate) fn why_revoked(name: &PersonName, revocation: &Revocation) -> String {
    match revocation.kind {
        RevocationKind::Suspension => {
            format!("{name} is suspended; an admin ends that with `keyvouch person resume`")
        }
        RevocationKind::Revocation | RevocationKind::Removal => {
            format!(
                "{name} is revoked; an admin ends that with `keyvouch revocation lift {} --reason WHY`",
                revocation.id
            )
        }
    }
}

/// Refuses a name that is revoked in all clusters.
pub(crate) async fn check_not_revoked(db: &mut Db, field: &str, name: &PersonName) -> Result<()> {
    let is_everywhere =
        |r: &Revocation| r.kind == RevocationKind::Revocation && r.scope().is_none();
    match revocations_of(db, name).await?.into_iter().find(is_everywhere) {
        Some(revocation) => Err(Error::conflict(format!(
            "{}, where --keep-keys leaves the old keys banned",
            why_revoked(name, &revocation)
        ))
        .field(field)),
        None => Ok(()),
    }
}

/// Refuses a login name that another person has, and `root` unless `force` is set.
pub(crate) async fn check_login(
    db: &mut Db,
    person: &PersonName,
    login: &Account,
    force: bool,
) -> Result<()> {
    if let Some(holder) = db.login_holders(login).await?.into_iter().find(|holder| holder != person)
    {
        return Err(Error::conflict(format!("{login} is the login of {holder}"))
            .field("login")
            .hint(format!("give {person} another login name")));
    }
    if !force && fold(login.as_str()) == "root" {
        return Err(Error::needs_force(format!(
            "with the login {login}, every --own-account grant makes {person} root"
        )));
    }
    Ok(())
}
