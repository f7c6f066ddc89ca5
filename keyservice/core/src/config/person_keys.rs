//! Planning registered keys. A source that lists a person's keys owns the whole list.

use std::collections::{BTreeMap, HashMap};

use keylist::{Fingerprint, PersonName};
use keyvouch_api::config::{Fields, ObjectKind, PersonConfig, PlannedAction, fields};
use keyvouch_api::people::Person;
use serde_json::json;

use super::owners::Owned;
use super::planner::{Existing, Label, Planner};
use super::steps::{Scope, Step};
use crate::people::keys::plain_key;
use crate::prelude::*;

struct ListedKey {
    place: String,
    fingerprint: Fingerprint,
    line: String,
}

/// The keys of each person for whom the configuration lists them.
#[derive(Default)]
pub(super) struct ListedKeys {
    by_person: BTreeMap<PersonName, (String, Vec<ListedKey>)>,
    holders: HashMap<Fingerprint, (PersonName, String)>,
}

impl ListedKeys {
    /// For whom one of this person's keys is listed, and where.
    pub fn holder_of_any(&self, person: &Person) -> Option<(&PersonName, &String)> {
        person
            .keys
            .iter()
            .find_map(|key| self.holders.get(&key.fingerprint))
            .map(|(name, place)| (name, place))
    }
}

fn label(name: &PersonName) -> Label {
    Label::new(ObjectKind::PersonKey, None, name)
}

fn shown(fingerprint: Fingerprint) -> Fields {
    fields(&json!({ "fingerprint": fingerprint }))
}

impl Planner<'_> {
    pub(super) fn read_keys(
        &mut self,
        people: &BTreeMap<PersonName, (String, &PersonConfig)>,
    ) -> Result<ListedKeys> {
        let mut listed = ListedKeys::default();
        for (name, (place, config)) in people {
            let Some(lines) = &config.keys else { continue };
            let mut keys = Vec::new();
            for (index, line) in lines.iter().enumerate() {
                let place = format!("{place}.keys[{index}]");
                let parsed = plain_key(line.trim()).map_err(|error| Error { field: None, ..error });
                let Some((key, _)) = self.unless_refused(&place, parsed)? else { continue };
                let fingerprint = key.fingerprint();
                if keylist::Line::parse(line.trim()).is_ok_and(|line| line.hides_a_key()) {
                    let error = Error::new(Code::Invalid, "this holds two keys");
                    self.refuse(&place, error.hint("start each with a `-` on a line of its own"))?;
                }
                match listed.holders.insert(fingerprint, (name.clone(), place.clone())) {
                    None => keys.push(ListedKey { place, fingerprint, line: line.trim().into() }),
                    Some((other, _)) if other == *name => {}
                    Some((other, _)) => {
                        let error =
                            Error::conflict(format!("{fingerprint} is listed for {other} too"));
                        self.refuse(&place, error.hint("a key belongs to one person"))?;
                    }
                }
            }
            listed.by_person.insert(name.clone(), (format!("{place}.keys"), keys));
        }
        Ok(listed)
    }

    /// `stored` has those who were there before the plan, and stay.
    pub(super) async fn plan_keys(
        &mut self,
        listed: ListedKeys,
        stored: Vec<&Person>,
    ) -> Result<()> {
        let stored = BTreeMap::from_iter(stored.into_iter().map(|person| (&person.name, person)));
        for (name, person) in &stored {
            if self.owns(&person.keys_owner) && !listed.by_person.contains_key(name) {
                self.unregister(name, person.keys.iter().map(|key| key.fingerprint).collect())
                    .await?;
                self.release(&label(name), Scope::Service, Owned::PersonKeys.named(name)).await?;
            }
        }
        // Every removal comes first, so that a key can move from one person to another.
        let mut to_add = Vec::new();
        for (name, (place, keys)) in &listed.by_person {
            if self.names.person(name)?.is_none() {
                continue;
            }
            let person = stored.get(name).copied();
            let had = Vec::from_iter(
                person.iter().flat_map(|person| &person.keys).map(|key| key.fingerprint),
            );
            let mut new = Vec::new();
            for key in keys.iter().filter(|key| !had.contains(&key.fingerprint)) {
                if let Some(ban) =
                    self.write.db.revocations_banning(&key.fingerprint).await?.first()
                {
                    self.skip(
                        &key.place,
                        format!(
                            "{} is banned; see `keyvouch revocation show {}`",
                            key.fingerprint, ban.id
                        ),
                    );
                } else if self.may_give_to(&key.place, name, None).await? {
                    new.push((name, key));
                }
            }
            let mut old = had;
            old.retain(|had| keys.iter().all(|key| key.fingerprint != *had));
            if self.claim_keys(place, name, person, !(new.is_empty() && old.is_empty())).await? {
                self.unregister(name, old).await?;
                to_add.extend(new);
            }
        }
        for (name, ListedKey { place, fingerprint, line }) in to_add {
            self.take(place, Step::AddPersonKey(name.clone(), line.clone())).await?;
            self.moved_keys.insert(*fingerprint);
            self.show_added(&label(name), shown(*fingerprint));
        }
        Ok(())
    }

    async fn claim_keys(
        &mut self,
        place: &str,
        name: &PersonName,
        person: Option<&Person>,
        disagrees: bool,
    ) -> Result<bool> {
        let object = Owned::PersonKeys.named(name);
        let Some(person) = person else {
            return self.take(place, Step::Own(Scope::Service, object)).await;
        };
        // The keys of the source's own people are there for it to take, and so is an empty list.
        if person.keys_owner.is_none()
            && disagrees
            && (person.keys.is_empty() || self.owns(&person.owner))
        {
            self.show(PlannedAction::Adopt, &label(name), Fields::new(), Fields::new());
            return self.take(place, Step::Own(Scope::Service, object)).await;
        }
        let owner = person.keys_owner.as_ref();
        self.claim(
            place,
            Existing {
                label: &label(name),
                object,
                scope: Scope::Service,
                owner,
                fields: &Fields::new(),
            },
            disagrees,
        )
        .await
    }

    async fn unregister(&mut self, name: &PersonName, keys: Vec<Fingerprint>) -> Result<()> {
        for key in keys {
            self.moved_keys.insert(key);
            self.remove(&label(name), shown(key), Step::RemovePersonKey(name.clone(), key)).await?;
        }
        Ok(())
    }
}
