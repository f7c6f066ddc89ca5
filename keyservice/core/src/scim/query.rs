//! Finding users and groups, and showing them as SCIM does.

use serde_json::{Value, json};

use super::paths::{Filter, without_schema};
use super::sql::{ListedUser, ScimGroup, Slice};
use super::values::{GROUP, INVALID_FILTER, Object, USER, get, items, optional, scalar};
use super::{groups, users};
use crate::db::sql::Sql;
use crate::people::names_sql::fold;
use crate::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    User,
    Group,
}

/// The parameters of a GET, or the body of a search.
pub struct Search {
    filter: Filter,
    start_index: u64,
    count: u64,
    only: Vec<String>,
    excluded: Vec<String>,
}

impl Search {
    pub fn of(parameters: &Object) -> Result<Self> {
        let names = |parameter| {
            let texts =
                get(parameters, parameter).map_or(&[][..], items).iter().filter_map(Value::as_str);
            let names = texts
                .flat_map(|text| text.split(','))
                .map(str::trim)
                .filter(|name| !name.is_empty());
            names.take(100).map(|name| without_schema(name).to_lowercase()).collect()
        };
        let filter = optional::<String>(parameters, "filter")?.map(|text| Filter::parse(&text));
        let count = optional(parameters, "count")?.unwrap_or(i64::from(limits::DEFAULT_PAGE));
        Ok(Self {
            filter: filter.transpose()?.unwrap_or_default(),
            start_index: optional(parameters, "startIndex")?
                .unwrap_or(1_i64)
                .max(1)
                .cast_unsigned(),
            count: count.clamp(0, limits::PAGE.into()).cast_unsigned(),
            only: names("attributes"),
            excluded: names("excludedAttributes"),
        })
    }

    pub fn names_attributes(&self) -> bool {
        !self.only.is_empty()
    }

    /// Whether the reply is to have the attribute, or a part of it. `path` is in lower case.
    fn shows(&self, path: &str) -> bool {
        let is_within = |inner: &str, outer: &str| {
            inner
                .strip_prefix(outer)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', ':']))
        };
        let is_named = self.only.iter().any(|name| is_within(path, name) || is_within(name, path));
        (self.only.is_empty() || is_named)
            && !self.excluded.iter().any(|name| is_within(path, name))
    }

    /// Drops the attributes that were not asked for.
    pub fn trim(&self, mut resource: Value) -> Value {
        if let Value::Object(attributes) = &mut resource {
            attributes.retain(|name, value| {
                let name = name.to_lowercase();
                let mark = if name.starts_with("urn:") { ':' } else { '.' };
                let parts = match value {
                    Value::Array(all) => &mut all[..],
                    single => std::slice::from_mut(single),
                };
                for parts in parts.iter_mut().filter_map(Value::as_object_mut) {
                    parts.retain(|part, _| {
                        self.shows(&format!("{name}{mark}{}", part.to_lowercase()))
                    });
                }
                matches!(&*name, "id" | "schemas") || self.shows(&name)
            });
        }
        resource
    }

    fn conditions(&self, kind: Kind) -> Result<Sql> {
        let mut conditions = sql!("");
        for (name, value) in &self.filter.0 {
            // What cannot be stored matches nothing.
            let value = scalar::<keylist::Note>(name, value)
                .map(|text| text.to_string())
                .unwrap_or_default();
            conditions = conditions.then(match (kind, name.to_lowercase().as_str()) {
                (_, "id") => sql!("AND id = $value"),
                (_, "externalid") => sql!("AND external_id = $value"),
                (Kind::User, "username") => sql!("AND u.person IN (SELECT spelling FROM spellings WHERE folded = ${fold(&value)})"),
                (Kind::Group, "displayname") => sql!("AND LOWER(display_name) = LOWER($value)"),
                (Kind::Group, "members" | "members.value") => sql!(
                    "AND g.group_name IN (SELECT m.group_name FROM members m JOIN scim_users u ON u.person = m.person WHERE u.id = $value)"
                ),
                _ => {
                    return Err(Error::invalid(INVALID_FILTER, format!("`{name:.100}` cannot be filtered by"))
                        .hint("use id, externalId, a user's userName, or a group's displayName or members"));
                }
            });
        }
        Ok(conditions)
    }
}

pub fn list_response(total: u64, start_index: u64, resources: Vec<Value>) -> Value {
    json!({
        "schemas": ["urn:ietf:params:scim:api:messages:2.0:ListResponse"],
        "totalResults": total,
        "startIndex": start_index,
        "itemsPerPage": resources.len(),
        "Resources": resources,
    })
}

impl Service {
    pub async fn scim_resource(
        &self,
        actor: &Actor,
        kind: Kind,
        id: &str,
        search: &Search,
    ) -> Result<Value> {
        actor.authorize(Action::Provision)?;
        let mut db = self.store.read().await?;
        Ok(search.trim(match kind {
            Kind::User => self.shown_user(users::find(&mut db, id).await?),
            Kind::Group => {
                let group = groups::find(&mut db, id).await?;
                self.shown_group(&mut db, group, search.shows("members")).await?
            }
        }))
    }

    /// Lists resources of each of the kinds, one kind after the other.
    pub async fn scim_search(
        &self,
        actor: &Actor,
        kinds: &[Kind],
        search: &Search,
    ) -> Result<Value> {
        actor.authorize(Action::Provision)?;
        let mut db = self.store.read().await?;
        let (mut total, mut found) = (0, Vec::new());
        for kind in kinds {
            let conditions = search.conditions(*kind)?;
            let slice = Slice {
                skip: (search.start_index - 1).saturating_sub(total),
                most: search.count - found.len() as u64,
            };
            if *kind == Kind::User {
                total += db.count_scim_users(conditions.clone()).await?;
                found.extend(
                    db.scim_users(conditions, slice)
                        .await?
                        .into_iter()
                        .map(|user| self.shown_user(user)),
                );
            } else {
                total += db.count_scim_groups(conditions.clone()).await?;
                for group in db.scim_groups(conditions, slice).await? {
                    found.push(self.shown_group(&mut db, group, search.shows("members")).await?);
                }
            }
        }
        Ok(list_response(
            total,
            search.start_index,
            found.into_iter().map(|one| search.trim(one)).collect(),
        ))
    }

    pub fn scim_url(&self, path: &str) -> String {
        format!("{}/scim/v2/{path}", self.audience(""))
    }

    /// `active` is what holds here, so it is false while an admin's suspension stands.
    pub(super) fn shown_user(
        &self,
        ListedUser { user, suspended_at, created_at }: ListedUser,
    ) -> Value {
        let extensions =
            user.attributes.keys().map(String::as_str).filter(|name| name.contains(':'));
        let mut shown = Value::from(users::document(&user));
        shown["schemas"] = [USER].into_iter().chain(extensions).collect();
        shown["id"] = json!(user.id);
        if user.active.is_some() {
            shown["active"] = suspended_at.is_none().into();
        }
        let location = self.scim_url(&format!("Users/{}", user.id));
        shown["meta"] = json!({ "resourceType": "User", "created": created_at, "lastModified": user.modified_at, "location": location });
        shown
    }

    pub(super) async fn shown_group(
        &self,
        db: &mut Db,
        group: ScimGroup,
        with_members: bool,
    ) -> Result<Value> {
        let meta = json!({ "resourceType": "Group", "location": self.scim_url(&format!("Groups/{}", group.id)) });
        let mut shown = json!({ "schemas": [GROUP], "id": group.id, "displayName": group.display_name, "meta": meta });
        if let Some(id) = group.external_id {
            shown["externalId"] = json!(id);
        }
        if with_members {
            let member = |(id, person)| json!({ "value": id, "display": person, "type": "User", "$ref": self.scim_url(&format!("Users/{id}")) });
            shown["members"] =
                db.scim_members(&group.group).await?.into_iter().map(member).collect();
        }
        Ok(shown)
    }
}
