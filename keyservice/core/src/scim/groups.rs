//! SCIM's groups. The cost of a PATCH depends on the members that it names, not on the group's size.

use std::collections::{BTreeMap, HashSet};

use keylist::{Note, PersonName};
use serde_json::Value;

use super::patch::{Operation, Verb};
use super::sql::{ScimGroup, Slice};
use super::users::Edit;
use super::values::{INVALID_PATH, INVALID_VALUE, MUTABILITY, items, scalar};
use crate::grants::rules::Expiry;
use crate::groups::urgency;
use crate::prelude::*;
use crate::secret;

/// What a request does to a group.
#[derive(Default)]
struct Wanted {
    display_name: Option<Note>,
    external_id: Option<Option<Note>>,
    /// Whether every member leaves who is not in `members`.
    is_emptied: bool,
    /// By the user's id: whether they are to be a member.
    members: BTreeMap<String, bool>,
}

impl Wanted {
    fn of(edit: Edit) -> Result<Self> {
        let is_whole = matches!(edit, Edit::Whole(_));
        let mut wanted =
            Self { is_emptied: is_whole, external_id: is_whole.then_some(None), ..Self::default() };
        for operation in edit.operations()? {
            let Operation { verb, path, value } = &operation;
            let is_removal = *verb == Verb::Remove || value.is_null();
            match path.attribute.to_lowercase().as_str() {
                "members" => wanted.change_members(&operation)?,
                "displayname" if *verb == Verb::Remove => {
                    return Err(Error::invalid(MUTABILITY, "displayName cannot be removed"));
                }
                "displayname" => wanted.display_name = Some(scalar("displayName", value)?),
                "externalid" => {
                    wanted.external_id =
                        Some((!is_removal).then(|| scalar("externalId", value)).transpose()?)
                }
                // Okta renames a group with a value that repeats its id.
                "id" | "schemas" | "meta" => {}
                _ if is_whole => {}
                other => {
                    return Err(Error::invalid(
                        INVALID_PATH,
                        format!("a group has no attribute `{other:.100}`"),
                    ));
                }
            }
        }
        if is_whole && wanted.display_name.is_none() {
            return Err(Error::invalid(INVALID_VALUE, "displayName is missing"));
        }
        Ok(wanted)
    }

    fn change_members(&mut self, Operation { verb, path, value }: &Operation) -> Result<()> {
        let named = match (path.filter.as_ref().map(|filter| &filter.0[..]), &path.part) {
            (None, None) => value,
            (Some([(name, id)]), None)
                if name.eq_ignore_ascii_case("value") && *verb == Verb::Remove =>
            {
                id
            }
            _ => {
                return Err(Error::invalid(
                    INVALID_PATH,
                    "members can only be added, replaced, or removed by their value",
                ));
            }
        };
        // By the RFC a removal with no filter empties the group, but Entra lists whom it means.
        if *verb == Verb::Replace || *verb == Verb::Remove && named.is_null() {
            (self.is_emptied, self.members) = (true, BTreeMap::new());
        }
        for member in items(named) {
            self.members.insert(scalar("a member", member)?, *verb != Verb::Remove);
        }
        Ok(())
    }

    /// Returns who joins, and who leaves.
    async fn difference(&self, db: &mut Db, group: &Name) -> Result<[Vec<PersonName>; 2]> {
        let ids = Vec::from_iter(self.members.keys().filter_map(|id| id.parse().ok()));
        let known = BTreeMap::from_iter(db.scim_people_by_id(&ids).await?);
        let (mut joining, mut leaving) = (Vec::new(), Vec::new());
        for (id, is_member) in &self.members {
            match (id.parse().ok().and_then(|id| known.get(&id)), is_member) {
                (Some(person), true) => joining.push(person.clone()),
                (Some(person), false) => leaving.push(person.clone()),
                (None, true) => {
                    return Err(Error::invalid(
                        INVALID_VALUE,
                        format!("SCIM has no user `{id:.64}`"),
                    ));
                }
                (None, false) => {}
            }
        }
        if self.is_emptied {
            let staying = HashSet::<_>::from_iter(&joining);
            leaving = db.members(group).await?;
            leaving.retain(|person| !staying.contains(person));
        }
        Ok([joining, leaving])
    }
}

/// A group's name has no blanks or accents, so each run of those becomes a hyphen.
fn name_for(display_name: &Note, id: &Name) -> Name {
    let words =
        display_name.as_str().split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c));
    let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    name.trim_start_matches(['.', '_', '-']).parse().unwrap_or(id.clone())
}

pub(super) async fn find(db: &mut Db, id: &str) -> Result<ScimGroup> {
    let found = db.scim_groups(sql!("AND g.id = $id"), Slice::FIRST).await?.pop();
    found.ok_or_else(|| Error::new(Code::NotFound, format!("SCIM has no group `{id:.64}`")))
}

/// Makes a group, or with an id changes one. Returns the group as SCIM shows it, unless it is patched.
#[derive(Clone)]
pub struct SetGroup<'a>(pub Option<&'a str>, pub Edit<'a>);

impl Change for SetGroup<'_> {
    type Outcome = Option<Value>;

    fn action(&self) -> Action<'_> {
        Action::Provision
    }

    async fn prepare(&self, service: &Service, _: &Actor) -> Result<Urgency> {
        let wanted = Wanted::of(self.1)?;
        let Some(id) = self.0 else { return Ok(urgency(0, wanted.members.len())) };
        let mut db = service.store.read().await?;
        let group = find(&mut db, id).await?.group;
        let [joining, leaving] = wanted.difference(&mut db, &group).await?;
        Ok(urgency(leaving.len(), joining.len()))
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Option<Value>> {
        let Self(id, edit) = self;
        let wanted = Wanted::of(edit)?;
        let old = match id {
            Some(id) => Some(find(&mut write.db, id).await?),
            None => None,
        };
        let id = old.as_ref().map_or_else(|| secret::id("g"), |old| old.id.clone());
        let display_name =
            wanted.display_name.clone().or(old.as_ref().map(|old| old.display_name.clone()));
        let display_name = display_name.filter(|name| !name.as_str().trim().is_empty());
        let display_name =
            display_name.ok_or_else(|| Error::invalid(INVALID_VALUE, "displayName is empty"))?;
        let external_id = wanted
            .external_id
            .clone()
            .unwrap_or(old.as_ref().and_then(|old| old.external_id.clone()));
        let new = ScimGroup { group: name_for(&display_name, &id), id, display_name, external_id };
        if old.as_ref() != Some(&new) {
            write.name_group(old.as_ref().map(|old| &old.group), &new.group).await?;
            write.db.put_scim_group(&new).await?;
            write.record(None, Event::ScimGroupSet(new.clone())).await?;
        }
        let [joining, leaving] = wanted.difference(&mut write.db, &new.group).await?;
        if let Some(event) =
            write.store_members(&new.group, (&joining, Expiry::Unchanged), &leaving).await?
        {
            write.record_for_provider(event).await?;
        }
        match edit {
            Edit::Whole(_) => write.service.shown_group(&mut write.db, new, true).await.map(Some),
            Edit::Patch(_) => Ok(None),
        }
    }
}

impl Write<'_> {
    /// Creates the group `new`, or renames `old` to it.
    async fn name_group(&mut self, old: Option<&Name>, new: &Name) -> Result<()> {
        if old == Some(new) {
            return Ok(());
        }
        if self.db.group(new.as_str()).await?.is_none()
            && !self.db.clusters_approved_by(new).await?.is_empty()
        {
            let cause = format!("a removed group called {new} is still named as approvers");
            return Err(Error::conflict(cause).hint("an admin must name others first"));
        }
        if self.db.has_group_like(new, old).await? {
            return Err(Error::new(Code::Exists, format!("the group {new} exists"))
                .hint("a provider's group never merges with another; rename one of them"));
        }
        let group = new.clone();
        let event = match old {
            Some(old) => self
                .db
                .rename_group(old, new)
                .await
                .map(|()| Event::GroupRenamed { before: old.clone(), group })?,
            None => self
                .db
                .insert_group(new, &self.origin)
                .await
                .map(|()| Event::GroupCreated { group })?,
        };
        self.record(None, event).await
    }
}

/// Removes the group, with its grants and roles.
#[derive(Clone)]
pub struct DeleteGroup<'a>(pub &'a str);

impl Change for DeleteGroup<'_> {
    type Outcome = ();
    const URGENCY: Urgency = Urgency::BulkRemoval("group.remove", limits::BULK_REMOVAL_GIVES_WAY);

    fn action(&self) -> Action<'_> {
        Action::Provision
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let group = find(&mut write.db, self.0).await?.group;
        let members = write.remove_group(&group).await?;
        write.record_for_provider(Event::GroupRemoved { group, members }).await
    }
}
