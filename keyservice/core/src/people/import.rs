//! Importing people, with their groups and keys, in one write. An old file must bring nobody back,
//! so whoever and whatever was stopped or removed here is skipped.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use keylist::{Fingerprint, PersonName};
use keyvouch_api::ItemProblem;
use keyvouch_api::import::{ImportPeople, ImportedPeople, ImportedPerson, NewPerson};
use keyvouch_api::people::{CreateGroup, CreatePerson, Person, RegisterKey, Standing};

use super::keys::{AddPersonKey, is_revoked_apart_from, plain_key};
use super::names;
use super::names_sql::fold;
use crate::access::effects::{Subjects, Watched};
use crate::grants::rules::{Expiry, outlasts};
use crate::prelude::*;

impl Change for &ImportPeople {
    type Outcome = ImportedPeople;
    const URGENCY: Urgency = Urgency::Import("person.import");

    fn action(&self) -> Action<'_> {
        Action::ManagePeople
    }

    fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    fn check(&self) -> Result<()> {
        if self.people.len() > limits::IMPORT_PEOPLE {
            let cause = format!("give {} at most", limits::IMPORT_PEOPLE);
            return Err(Error::invalid("people", cause).hint("split the import"));
        }
        Ok(())
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<ImportedPeople> {
        let groups = write.db.group_names().await?;
        let mut import = Importer {
            groups: groups.into_iter().map(|name| (fold(name.as_str()), name)).collect(),
            ..Importer::default()
        };
        for (index, new) in self.people.iter().enumerate() {
            let outcome = import.person(write, index, new).await;
            import.refuse(index, outcome)?;
        }
        let Importer { members, mut people, groups_created, refused, skipped, warnings, .. } =
            import;
        if let Some((_, first)) = refused.first().filter(|_| !self.skip_invalid) {
            let cause =
                format!("{} ({} refused; nothing was stored)", first.explanation(), refused.len());
            return Err(Error { items: refused, ..Error::invalid("people", cause) });
        }
        for (group, indexes) in members {
            let names = Vec::from_iter(indexes.iter().map(|&index| people[index].name.clone()));
            if let Some(event) =
                write.change_members(&group, (&names, Expiry::Unchanged), &[]).await?
            {
                write.record(None, event).await?;
            }
            indexes.into_iter().for_each(|index| people[index].groups_joined.push(group.clone()));
        }
        if people.iter().any(|person| person.expiry_changed) {
            write.end_orphaned_short_grants().await?;
        }
        Ok(ImportedPeople {
            people,
            groups_created,
            refused: refused.iter().map(|(index, error)| error.as_item(*index)).collect(),
            skipped,
            warnings,
            to_suspend: still_active(&mut write.db, self).await?,
            urls: write.service.endpoints.urls.clone(),
        })
    }
}

#[derive(Default)]
struct Importer {
    /// By name in lower case.
    groups: HashMap<String, Name>,
    /// Who joins each group, by their index in `people`.
    members: BTreeMap<Name, Vec<usize>>,
    people: Vec<ImportedPerson>,
    groups_created: Vec<Name>,
    refused: Vec<(usize, Error)>,
    skipped: Vec<ItemProblem>,
    warnings: Vec<ItemProblem>,
}

impl Importer {
    /// Notes a refusal, and returns a failure. A change is refused before it has stored anything.
    fn refuse<T>(&mut self, index: usize, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if error.is_failure() || error.code == Code::LastAdmin => Err(error),
            outcome => Ok(outcome.map_err(|error| self.refused.push((index, error))).ok()),
        }
    }

    async fn person(&mut self, write: &mut Write<'_>, index: usize, new: &NewPerson) -> Result<()> {
        let NewPerson { name, login, groups, keys, expires_at } = new;
        let known = find_known(&mut write.db, new).await?;
        if let Some(why) = why_stopped(&mut write.db, new, known.as_ref()).await? {
            self.skipped.push(ItemProblem::warning(index, why));
            return Ok(());
        }
        if expires_at.is_some_and(|at| at <= write.origin.at) {
            return Err(Error::invalid("expires_at", "it is in the past"));
        }
        let mut person = match &known {
            Some(name) => super::find(&mut write.db, name.as_str()).await?,
            None => {
                write
                    .apply(CreatePerson { name: name.clone(), login: login.clone(), force: None })
                    .await?
            }
        };
        let (name, shown) = (person.name.clone(), quoted(&person.name));
        let mut warn = |text| self.warnings.push(ItemProblem::warning(index, text));
        if let Some(login) = login.as_ref().filter(|login| person.login.as_ref() != Some(login)) {
            warn(format!(
                "{name} keeps their login name; to change it, run `keyvouch person set {shown} --login {login}`"
            ));
        }
        if let Some(at) = expires_at.filter(|_| outlasts(*expires_at, person.expires_at)) {
            warn(format!(
                "{name} keeps their earlier expiry; to put it off, run `keyvouch person set {shown} --expires-at {at}`"
            ));
        }
        let expiry_changed = outlasts(person.expires_at, *expires_at);
        if expiry_changed && let Some(event) = write.set_expiry(&mut person, *expires_at).await? {
            write.check_pending().await?;
            write.record_side_effect(None, event).await?;
        }

        let mut keys_added = Vec::new();
        for (number, line) in keys.iter().enumerate() {
            let field = format!("keys[{number}]");
            match add_key(write, &person, &keys_added, line).await {
                Ok(Err(why)) => self
                    .skipped
                    .push(ItemProblem { field: Some(field), ..ItemProblem::warning(index, why) }),
                outcome => keys_added.extend(
                    self.refuse(index, outcome.map_err(|error| error.field(field)))?
                        .and_then(Result::ok)
                        .flatten(),
                ),
            }
        }
        if known.is_some() && !keys_added.is_empty() && !write.db.roles_of(&name).await?.is_empty()
        {
            let text = format!("{name} exists, and whoever holds the new key gets their roles");
            self.warnings.push(ItemProblem::warning(index, text));
        }
        for group in groups {
            let group = self.group(write, group).await?;
            let members = self.members.entry(group.clone()).or_default();
            if !person.groups.contains(&group) && members.last() != Some(&self.people.len()) {
                members.push(self.people.len());
            }
        }
        self.people.push(ImportedPerson {
            name,
            login: person.login,
            created: known.is_none(),
            groups_joined: Vec::new(),
            keys: person.keys.len() + keys_added.len(),
            keys_added,
            expires_at: person.expires_at,
            expiry_changed,
        });
        Ok(())
    }

    /// Returns the group's stored name, after creating it if need be.
    async fn group(&mut self, write: &mut Write<'_>, name: &Name) -> Result<Name> {
        let folded = fold(name.as_str());
        match self.groups.get(&folded) {
            Some(twin) if twin != name && write.db.group(name.as_str()).await?.is_some() => {
                Ok(name.clone())
            }
            Some(known) => Ok(known.clone()),
            None => {
                write.apply(CreateGroup { name: name.clone() }).await?;
                self.groups_created.push(name.clone());
                Ok(self.groups.entry(folded).or_insert(name.clone()).clone())
            }
        }
    }
}

/// Finds the person by their name, or else by their login name together with one of their keys.
async fn find_known(db: &mut Db, new: &NewPerson) -> Result<Option<PersonName>> {
    if let Some(name) = names::person(db, &new.name).await? {
        return Ok(Some(name));
    }
    let Some(login) = new.login.clone().or(new.name.as_str().parse().ok()) else { return Ok(None) };
    let holders = db.login_holders(&login).await?;
    let keys =
        new.keys.iter().filter(|_| !holders.is_empty()).filter_map(|line| plain_key(line).ok());
    let owners = db.key_owners(&Vec::from_iter(keys.map(|(key, _)| key.fingerprint()))).await?;
    Ok(owners.into_iter().map(|(_, owner)| owner).find(|owner| holders.contains(owner)))
}

async fn why_stopped(
    db: &mut Db,
    new: &NewPerson,
    known: Option<&PersonName>,
) -> Result<Option<String>> {
    let name = known.unwrap_or(&new.name);
    let mut revocations = names::revocations_of(db, name).await?.into_iter();
    if let Some(revocation) = revocations.find(|found| found.scope().is_none()) {
        return Ok(Some(names::why_revoked(name, &revocation)));
    }
    if let Some(person) = db.bare_person(name).await? {
        let standing = person.standing(db.now);
        let fix = |why| match standing {
            Standing::Expired(_) => {
                format!("{why}; to move that, run `keyvouch person set {}`", quoted(name))
            }
            _ => why,
        };
        return Ok(standing.why_not(name).map(fix));
    }
    for word in [name.as_str()].into_iter().chain(new.login.iter().map(|login| login.as_str())) {
        if let Some(removed) = db.removed_person(word).await? {
            return Ok(Some(format!(
                "{removed} was removed; if {name} is to have access, first run `keyvouch person add {}`",
                quoted(name)
            )));
        }
    }
    Ok(None)
}

/// Returns the key if it is new, or why it is skipped. `added` has the person's new keys so far.
async fn add_key(
    write: &mut Write<'_>,
    person: &Person,
    added: &[Fingerprint],
    line: &str,
) -> Result<Result<Option<Fingerprint>, String>> {
    let key = plain_key(line)?.0.fingerprint();
    if added.contains(&key) || person.keys.iter().any(|own| own.fingerprint == key) {
        return Ok(Ok(None));
    }
    if write.db.person_key(&key).await?.is_none() {
        if is_revoked_apart_from(&mut write.db, &key, &person.name).await? {
            return Ok(Err(format!("{key} is revoked")));
        } else if write.db.was_registered(&key).await? {
            return Ok(Err(format!(
                "{key} was removed from a person; to register it again, use `keyvouch person key add`"
            )));
        }
    }
    if let Some(other) =
        write.db.attributed_to(&key).await?.into_iter().find(|other| *other != person.name)
    {
        return Err(Error::conflict(format!("{key} has grants as a key of {other}"))
            .hint("leave it out, or move it with `keyvouch person key add`"));
    }
    let request = RegisterKey { public_key: Some(line.into()), proof: None, note: None };
    write.apply(AddPersonKey(person.name.as_str(), request)).await.map(|_| Ok(Some(key)))
}

/// The people who have a leaver's name, login or key, and still have access.
async fn still_active(db: &mut Db, request: &ImportPeople) -> Result<Vec<PersonName>> {
    let mut known = db.people_in_any_case(&request.leavers).await?;
    for login in request.leavers.iter().filter_map(|name| name.as_str().parse().ok()) {
        known.extend(db.login_holders(&login).await?);
    }
    known.extend(db.key_owners(&request.leavers_keys).await?.into_iter().map(|(_, owner)| owner));
    let mut active = Vec::new();
    for name in BTreeSet::from_iter(known) {
        let person = db.bare_person(&name).await?;
        active.extend(
            person.filter(|person| person.standing(db.now) == Standing::Active).map(|_| name),
        );
    }
    Ok(active)
}

/// The name as an argument of a command that we suggest.
pub(crate) fn quoted(name: &PersonName) -> String {
    shlex::try_quote(name.as_str()).map_or_else(|_| "NAME".into(), Into::into)
}

impl Watched for &ImportPeople {
    async fn subjects(&self, _: &mut Db) -> Result<Subjects> {
        let people = self.people.iter().map(|person| person.name.clone()).collect();
        let lines = self.people.iter().flat_map(|person| &person.keys);
        Ok(Subjects { people, ..Subjects::of_requesters() }.with_lines(lines))
    }
}
