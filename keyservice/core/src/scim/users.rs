//! SCIM's users. Deactivating or deleting one suspends the person.

use keylist::{Note, PersonName};
use keyvouch_api::people::Person;
use keyvouch_api::revocations::RevocationKind;
use serde_json::{Value, json};

use super::patch::{self, Operation, Verb};
use super::sql::{ListedUser, ScimUser, Slice};
use super::values::{Flag, INVALID_PATH, INVALID_VALUE, MUTABILITY, Object, optional, required};
use crate::grants::rules::Expiry;
use crate::people::names;
use crate::prelude::*;
use crate::{people, secret};

/// The attributes of RFC 7643 that a provider may set. The first three mean something here, and the
/// others are only stored, as those of extensions are.
const ATTRIBUTES: [&str; 20] = [
    "userName",
    "active",
    "externalId",
    "name",
    "displayName",
    "nickName",
    "profileUrl",
    "title",
    "userType",
    "preferredLanguage",
    "locale",
    "timezone",
    "emails",
    "phoneNumbers",
    "ims",
    "photos",
    "addresses",
    "entitlements",
    "roles",
    "x509Certificates",
];
/// Providers send these along with the others. Okta makes up a password for every application.
const DROPPED: [&str; 4] = ["schemas", "id", "meta", "password"];

/// What a request wants a user to be.
struct Wanted {
    name: PersonName,
    external_id: Option<Note>,
    active: Option<bool>,
    attributes: Object,
}

/// The body of a PUT or a POST, or of a PATCH.
#[derive(Clone, Copy)]
pub enum Edit<'a> {
    Whole(&'a Object),
    Patch(&'a Object),
}

impl Edit<'_> {
    pub(super) fn operations(self) -> Result<Vec<Operation>> {
        match self {
            Self::Whole(body) => patch::each(Verb::Replace, body),
            Self::Patch(body) => patch::operations(body),
        }
    }

    /// `old` is `None` for a new user.
    fn wanted(self, old: Option<&ScimUser>) -> Result<Wanted> {
        let is_patch = matches!(self, Self::Patch(_));
        let mut document = old.filter(|_| is_patch).map(document).unwrap_or_default();
        // Leaving `active` out must not bring a leaver back.
        document.insert("active".into(), old.map_or(json!(true), |old| json!(old.active)));
        let operations = self.operations()?;
        if operations.len() > limits::SCIM_USER_OPERATIONS {
            return Err(too_large(limits::SCIM_USER_OPERATIONS, "operations"));
        }
        for mut operation in operations {
            let path = &mut operation.path;
            match ATTRIBUTES.into_iter().find(|known| path.names(known)) {
                Some(single)
                    if ATTRIBUTES[..3].contains(&single)
                        && (path.filter.is_some() || path.part.is_some()) =>
                {
                    return Err(Error::invalid(INVALID_PATH, format!("{single} has no parts")));
                }
                Some("userName") if operation.verb == Verb::Remove => {
                    return Err(Error::invalid(MUTABILITY, "userName cannot be removed"));
                }
                Some("active") if operation.verb != Verb::Remove && operation.value.is_null() => {
                    continue;
                }
                Some(known) => path.attribute = known.into(),
                None if DROPPED.iter().any(|name| path.names(name)) => continue,
                None if path.names("groups") && is_patch => {
                    return Err(Error::invalid(MUTABILITY, "groups is read-only")
                        .hint("change the group's members"));
                }
                None if path.names("groups") => continue,
                // A whole user is not refused for an attribute of the provider's own.
                None if !is_patch || path.extension.is_some() || path.attribute.contains(':') => {}
                None => {
                    return Err(Error::invalid(
                        INVALID_PATH,
                        format!("a user has no attribute `{:.100}`", path.attribute),
                    ));
                }
            }
            check_size(&operation.value)?;
            operation.apply(&mut document)?;
            check_size(&document)?;
        }
        patch::prune(&mut document);
        let name = required(&document, "userName")?;
        let external_id =
            optional(&document, "externalId")?.filter(|id: &Note| !id.as_str().is_empty());
        let active = optional(&document, "active")?.map(|Flag(active)| active);
        document.retain(|name, _| !ATTRIBUTES[..3].contains(&name.as_str()));
        Ok(Wanted { name, external_id, active, attributes: document })
    }
}

fn too_large(most: usize, what: &str) -> Error {
    Error::invalid(INVALID_VALUE, format!("a user may have {most} {what} at most"))
        .hint("send fewer attributes")
}

fn check_size(value: &impl serde::Serialize) -> Result<()> {
    match serde_json::to_vec(value).map_err(anyhow::Error::from)?.len() {
        0..=limits::SCIM_USER => Ok(()),
        _ => Err(too_large(limits::SCIM_USER, "bytes")),
    }
}

pub(super) fn document(user: &ScimUser) -> Object {
    let mut document = user.attributes.clone();
    document.insert("userName".into(), json!(user.person));
    document.extend(user.external_id.as_ref().map(|id| ("externalId".into(), json!(id))));
    document
}

pub(super) async fn find(db: &mut Db, id: &str) -> Result<ListedUser> {
    let found = db.scim_users(sql!("AND u.id = $id"), Slice::FIRST).await?.pop();
    found.ok_or_else(|| Error::new(Code::NotFound, format!("SCIM has no user `{id:.64}`")))
}

fn taken(name: &PersonName) -> Error {
    Error::new(Code::Exists, format!("{name} exists"))
        .hint("if that is the same person, an admin hands them over with `keyvouch person link NAME --scim USERNAME`")
}

/// Makes a user, or with an id changes one. Returns the user as SCIM shows it.
#[derive(Clone)]
pub struct SetUser<'a>(pub Option<&'a str>, pub Edit<'a>);

impl Change for SetUser<'_> {
    type Outcome = Value;

    fn action(&self) -> Action<'_> {
        Action::Provision
    }

    async fn prepare(&self, service: &Service, _: &Actor) -> Result<Urgency> {
        let Self(Some(id), edit) = self else { return Ok(Urgency::Ordinary) };
        let old = find(&mut service.store.read_credentials().await?, id).await?;
        let suspends =
            old.suspended_at.is_none() && edit.wanted(Some(&old.user))?.active == Some(false);
        Ok(if suspends { Urgency::Urgent } else { Urgency::Ordinary })
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Value> {
        let Self(id, edit) = self;
        let old = match id {
            Some(id) => Some(find(&mut write.db, id).await?.user),
            None => None,
        };
        let Wanted { name, external_id, active, attributes } = edit.wanted(old.as_ref())?;
        let mut user = match &old {
            Some(old) => old.clone(),
            None => write.add_user(&name, &external_id).await?,
        };
        // A clash must not keep a leaver in. The reply then shows what has stayed as it was.
        let unless_leaving = |outcome: Result<()>| match outcome {
            Err(error) if old.is_some() && active == Some(false) && !error.is_failure() => Ok(()),
            outcome => outcome,
        };
        unless_leaving(write.rename_user(&mut user, name).await)?;
        unless_leaving(write.set_external_id(&mut user, external_id).await)?;
        user = ScimUser { active, attributes, ..user };
        write.follow_active(&mut user, "deactivated through SCIM").await?;
        if old.as_ref() != Some(&user) {
            write.put_user(user.clone()).await?;
        }
        Ok(write.service.shown_user(find(&mut write.db, user.id.as_str()).await?))
    }
}

/// The person stays, suspended, so that their keys stay banned and an admin can see what they had.
#[derive(Clone)]
pub struct DeleteUser<'a>(pub &'a str);

impl Change for DeleteUser<'_> {
    type Outcome = ();
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::Provision
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let old = find(&mut write.db, self.0).await?.user;
        let mut user =
            ScimUser { active: Some(false), is_deleted: true, attributes: Object::new(), ..old };
        write.follow_active(&mut user, "deleted through SCIM").await?;
        write.leave_scim_groups(&user.person).await?;
        write.put_user(user).await
    }
}

impl Write<'_> {
    fn new_user(&self, person: &PersonName) -> ScimUser {
        ScimUser {
            id: secret::id("u"),
            person: person.clone(),
            external_id: None,
            may_link: false,
            attributes: Object::new(),
            active: Some(true),
            suspension: None,
            is_deleted: false,
            modified_at: self.origin.at,
        }
    }

    async fn add_user(
        &mut self,
        name: &PersonName,
        external_id: &Option<Note>,
    ) -> Result<ScimUser> {
        if let Some(holder) = names::person(&mut self.db, name).await? {
            self.remove_deleted(&holder, external_id).await?;
        }
        let person = self.add_person("userName", name, None, false).await?;
        self.record(None, people::created(&person)).await?;
        Ok(self.new_user(name))
    }

    async fn rename_user(&mut self, user: &mut ScimUser, name: PersonName) -> Result<()> {
        if user.person == name {
            return Ok(());
        }
        match names::person(&mut self.db, &name).await? {
            Some(holder) if holder == user.person => {}
            Some(holder) => self.remove_deleted(&holder, &None).await?,
            None => {
                // They would become this person's, and go with them through every later name.
                for spelling in names::spellings(&mut self.db, &name).await? {
                    if !self.db.attributed_keys(&spelling).await?.is_empty() {
                        return Err(Error::new(Code::Exists, format!("keys are attributed to {spelling}"))
                            .hint("if they are this person's, an admin runs `keyvouch person link NAME --scim USERNAME`"));
                    }
                }
            }
        }
        if let Some(event) = self.rename_person(&user.person, &name).await? {
            self.record(None, event).await?;
        }
        user.person = name;
        Ok(())
    }

    async fn set_external_id(
        &mut self,
        user: &mut ScimUser,
        external_id: Option<Note>,
    ) -> Result<()> {
        if user.external_id == external_id {
            return Ok(());
        }
        // Deactivating this user would leave the account's real person untouched.
        if let Some(id) = &external_id
            && let Some(other) =
                self.db.person_of_account(id).await?.filter(|other| *other != user.person)
        {
            return Err(taken(&other));
        }
        user.may_link = !self.db.has_access_beyond_scim(&user.person).await?;
        user.external_id = external_id;
        Ok(())
    }

    /// Frees the name of a person whom SCIM has deleted, and fails for anyone else. The name may now
    /// be someone else's, who must inherit nothing. Only with the same `external_id` is it the same account.
    async fn remove_deleted(
        &mut self,
        holder: &PersonName,
        external_id: &Option<Note>,
    ) -> Result<()> {
        let user = self
            .db
            .scim_user_of(holder)
            .await?
            .filter(|user| user.is_deleted)
            .ok_or_else(|| taken(holder))?;
        if !self.is_suspended_by_scim(&user).await? || self.db.has_vital_key(holder).await? {
            return Err(Error::new(
                Code::Exists,
                format!("{holder} was deleted, but only an admin can remove them"),
            )
            .hint("an admin runs `keyvouch person remove`"));
        }
        let person = people::find(&mut self.db, holder.as_str()).await?;
        if external_id.is_some() && user.external_id == *external_id {
            self.unlink(holder).await?;
        }
        self.stop_for_scim(RevocationKind::Removal, &person, "SCIM has used the name again")
            .await
            .map(drop)
    }

    async fn put_user(&mut self, user: ScimUser) -> Result<()> {
        let user = ScimUser { modified_at: self.origin.at, ..user };
        self.db.put_scim_user(&user).await?;
        self.record(None, Event::ScimUserSet(user)).await
    }

    /// Suspends the person, or ends the suspension that SCIM made, as `user.active` says.
    async fn follow_active(&mut self, user: &mut ScimUser, reason: &str) -> Result<()> {
        let mut person = people::find(&mut self.db, user.person.as_str()).await?;
        match user.active {
            Some(false) if person.suspended_at.is_none() => {
                user.suspension =
                    Some(self.stop_for_scim(RevocationKind::Suspension, &person, reason).await?);
            }
            Some(true) if self.is_suspended_by_scim(user).await? => {
                let lifted = self.resume(&mut person).await?;
                user.suspension = None;
                self.record(
                    None,
                    Event::PersonResumed { lifted, login: person.login, person: person.name },
                )
                .await?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns the revocation's id.
    async fn stop_for_scim(
        &mut self,
        kind: RevocationKind,
        person: &Person,
        reason: &str,
    ) -> Result<Name> {
        let stop = self.stop(kind, person, reason.parse().ok()).await?;
        if let Some(event) = stop.event {
            self.record_for_provider(event).await?;
        }
        Ok(stop.applied.revocation.id)
    }

    async fn is_suspended_by_scim(&mut self, user: &ScimUser) -> Result<bool> {
        let Some(id) = &user.suspension else { return Ok(false) };
        Ok(self.db.revocation(id.as_str()).await?.is_some_and(|found| found.lifted_at.is_none()))
    }

    /// Once an admin has suspended the person too, SCIM can no longer end that.
    pub(crate) async fn take_suspension_from_scim(&mut self, person: &PersonName) -> Result<()> {
        match self.db.scim_user_of(person).await? {
            Some(user) if self.is_suspended_by_scim(&user).await? => {
                self.put_user(ScimUser { suspension: None, ..user }).await
            }
            _ => Ok(()),
        }
    }

    /// An admin who ends their own suspension may not know that the person has left meanwhile.
    pub(crate) async fn check_scim_allows_resuming(
        &mut self,
        person: &PersonName,
        force: bool,
    ) -> Result<()> {
        match self.db.scim_user_of(person).await? {
            Some(user)
                if !force
                    && user.active == Some(false)
                    && !self.is_suspended_by_scim(&user).await? =>
            {
                Err(Error::needs_force(format!(
                    "the identity provider has deactivated {person} too"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Lets SCIM own a person that it did not make, under the name by which it knows them.
    pub(crate) async fn hand_to_scim(
        &mut self,
        person: &PersonName,
        user_name: &PersonName,
    ) -> Result<()> {
        let is_owned = self.db.scim_user_of(person).await?.is_some_and(|user| !user.is_deleted);
        if let Some(event) = self.rename_person(person, user_name).await? {
            self.record(None, event).await?;
        }
        if !is_owned {
            self.put_user(self.new_user(user_name)).await?;
        }
        self.renew_lease(user_name).await
    }

    pub(crate) async fn leave_scim_groups(&mut self, person: &PersonName) -> Result<()> {
        for group in self.db.scim_groups_of(person).await? {
            if let Some(event) = self
                .store_members(&group, (&[], Expiry::Unchanged), std::slice::from_ref(person))
                .await?
            {
                self.record_for_provider(event).await?;
            }
        }
        Ok(())
    }
}
