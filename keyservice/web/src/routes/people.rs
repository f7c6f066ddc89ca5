//! REST routes for people, their registered keys, and groups.

use axum::extract::Request;
use keyvouch_api::Force;
use keyvouch_api::import::{ImportPeople, ImportedPeople};
use keyvouch_api::limits::BATCH_BODY;
use keyvouch_api::people::{
    ChangeMembers, ChangePerson, CreateGroup, CreatePerson, DropGroup, Group, Person, PersonFilter,
    PersonKey, RegisterKey, RenamePerson, StopPerson, Suspended,
};
use keyvouch_api::revocations::Revoked;
use keyvouch_core::auth::Action;
use keyvouch_core::change::DryRun;
use keyvouch_core::groups::{ChangeGroup, RemoveGroup};
use keyvouch_core::people::EditPerson;
use keyvouch_core::people::keys::{AddPersonKey, RemovePersonKey};
use keyvouch_core::people::offboarding::{RemovePerson, SuspendPerson};
use keyvouch_core::people::renaming::GiveNewName;

use super::*;

pub fn routes() -> Routes {
    routes! {
        list_people, create_person, import_people, show_person, change_person, remove_person,
        remove_person_with_receipt, suspend_person, register_key, unregister_key, list_groups,
        create_group, show_group, change_members, remove_group, remove_group_with_effects, rename_person
    }
}

/// List people
#[utoipa::path(get, path = "/v1/people", params(PersonFilter), responses((status = 200, body = Listing<Person>)))]
async fn list_people(api: Api, Query(query): Query<PersonFilter>) -> Reply<Listing<Person>> {
    Ok(Json(api.app.people(&api.caller, query).await?))
}

/// Add a person
#[utoipa::path(post, path = "/v1/people", responses((status = 201, body = Person)))]
async fn create_person(api: Api, Json(body): Json<CreatePerson>) -> Created<Person> {
    Ok(created(api.run(body).await?))
}

/// Add up to 10,000 people, with their groups and keys, in one transaction
#[utoipa::path(post, path = "/v1/people-imports", request_body = ImportPeople, responses((status = 200, body = ImportedPeople)))]
async fn import_people(api: Api, request: Request) -> Reply<ImportedPeople> {
    // Authorize first, so that a caller without permission cannot make us read a large body.
    api.caller.authorize(Action::ManagePeople)?;
    let body: ImportPeople = Json::<_, BATCH_BODY>::read(request).await?;
    Ok(Json(api.run(&body).await?))
}

/// Show a person, with their keys and groups
#[utoipa::path(get, path = "/v1/people/{person}", responses((status = 200, body = Person)))]
async fn show_person(api: Api, Path(person): Path<String>) -> Reply<Person> {
    Ok(Json(api.app.person(&api.caller, &person).await?))
}

/// Suspend or resume a person, or change their login name or expiry
#[utoipa::path(patch, path = "/v1/people/{person}", responses((status = 200, body = Changed<Person>)))]
async fn change_person(
    api: Api,
    Path(person): Path<String>,
    Json(body): Json<ChangePerson>,
) -> Reply<Changed<Person>> {
    Ok(Json(api.run(WithEffects(EditPerson(&person, body))).await?))
}

/// Rename a person. Their keys, grants, groups and login name stay theirs
#[utoipa::path(post, path = "/v1/people/{person}/rename", responses((status = 200, body = Changed<Person>)))]
async fn rename_person(
    api: Api,
    Path(person): Path<String>,
    Json(body): Json<RenamePerson>,
) -> Reply<Changed<Person>> {
    Ok(Json(api.run(WithEffects(GiveNewName(&person, body))).await?))
}

/// Remove a person, and end their keys, tokens and grants
#[utoipa::path(delete, path = "/v1/people/{person}", responses((status = 204)))]
async fn remove_person(api: Api, Path(person): Path<String>) -> Empty {
    no_content(api.run(RemovePerson(&person, StopPerson::default())).await)
}

/// Remove a person, and report which access has ended and which remains
#[utoipa::path(post, path = "/v1/people/{person}/remove", responses((status = 200, body = Revoked)))]
async fn remove_person_with_receipt(
    api: Api,
    Path(person): Path<String>,
    Json(body): Json<StopPerson>,
) -> Reply<Revoked> {
    Ok(Json(api.run(RemovePerson(&person, body)).await?))
}

/// Suspend a person, and report which access has ended and which remains
#[utoipa::path(post, path = "/v1/people/{person}/suspend", responses((status = 200, body = Suspended)))]
async fn suspend_person(
    api: Api,
    Path(person): Path<String>,
    Json(body): Json<StopPerson>,
) -> Reply<Suspended> {
    Ok(Json(api.run(SuspendPerson(&person, body)).await?))
}

/// Register a key to a person
#[utoipa::path(post, path = "/v1/people/{person}/keys", responses(
    (status = 201, body = PersonKey),
    (status = 200, body = PersonKey, description = "It was there already."),
))]
async fn register_key(
    api: Api,
    Path(person): Path<String>,
    Json(body): Json<RegisterKey>,
) -> Created<PersonKey> {
    let (value, is_new) = api.run(AddPersonKey(&person, body)).await?;
    Ok(created_if(is_new, value))
}

/// Remove a person's key and its grants; percent-encode the fingerprint
#[utoipa::path(delete, path = "/v1/people/{person}/keys/{fingerprint}", params(Force), responses((status = 204)))]
async fn unregister_key(
    api: Api,
    Path((person, fingerprint)): Path<(String, String)>,
    Query(Force { force }): Query<Force>,
) -> Empty {
    no_content(api.run(RemovePersonKey(&person, &fingerprint, force == Some(true))).await)
}

/// List groups
#[utoipa::path(get, path = "/v1/groups", params(Paging), responses((status = 200, body = Listing<Group>)))]
async fn list_groups(api: Api, Query(query): Query<Paging>) -> Reply<Listing<Group>> {
    Ok(Json(api.app.groups(&api.caller, query).await?))
}

/// Create a group
#[utoipa::path(post, path = "/v1/groups", responses((status = 201, body = Group)))]
async fn create_group(api: Api, Json(body): Json<CreateGroup>) -> Created<Group> {
    Ok(created(api.run(body).await?))
}

/// Show a group
#[utoipa::path(get, path = "/v1/groups/{group}", responses((status = 200, body = Group)))]
async fn show_group(api: Api, Path(group): Path<String>) -> Reply<Group> {
    Ok(Json(api.app.group(&api.caller, &group).await?))
}

/// Add people to a group or remove them from it, or let the identity provider decide
#[utoipa::path(patch, path = "/v1/groups/{group}", responses((status = 200, body = Changed<Group>)))]
async fn change_members(
    api: Api,
    Path(group): Path<String>,
    Json(body): Json<ChangeMembers>,
) -> Reply<Changed<Group>> {
    Ok(Json(api.run(WithEffects(ChangeGroup(&group, body))).await?))
}

/// Remove a group, with its grants and roles
#[utoipa::path(delete, path = "/v1/groups/{group}", responses((status = 204)))]
async fn remove_group(api: Api, Path(group): Path<String>) -> Empty {
    no_content(api.run(RemoveGroup(&group)).await)
}

/// Remove a group, and report which access ends with it
#[utoipa::path(post, path = "/v1/groups/{group}/remove", responses((status = 200, body = Changed<Group>)))]
async fn remove_group_with_effects(
    api: Api,
    Path(group): Path<String>,
    Json(body): Json<DropGroup>,
) -> Reply<Changed<Group>> {
    let change = WithEffects(RemoveGroup(&group));
    Ok(Json(if body.dry_run == Some(true) {
        api.run(DryRun(change)).await?
    } else {
        api.run(change).await?
    }))
}
